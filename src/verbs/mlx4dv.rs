//! The four functions of `libmlx4.so.1`, under its symbol version.
//!
//! A program can hand them the objects of any provider, so each checks that they are ours. Those of
//! the stock provider, which takes over on a libibverbs that we do not know, are passed on to it.

use std::arch::global_asm;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering;

use super::api::driver_of;
use super::context::Opened;
use super::outcome::{created, status};
use super::queues::create_extended_qp;
use crate::family::QpFormat;
use crate::mem::Allocator;
use crate::mlx4::{ConnectX, QpOptions, Wq};
use crate::object::{Context, Cq, Qp, Srq};
use crate::sys::attributes::QpInit;
use crate::sys::mlx4dv::{self, Exchange};
use crate::sys::{objects, stock};
use crate::{Error, Result};

// The directives work only in the object file that defines the functions, so they stay here.
global_asm!(
    ".symver mlx4dv_init_obj, mlx4dv_init_obj@@@MLX4_1.0",
    ".symver mlx4dv_query_device, mlx4dv_query_device@@@MLX4_1.0",
    ".symver mlx4dv_create_qp, mlx4dv_create_qp@@@MLX4_1.0",
    ".symver mlx4dv_set_context_attr, mlx4dv_set_context_attr@@@MLX4_1.0",
);

/// # Safety
/// `context` is null or open, with any provider.
unsafe fn ours(context: *const objects::Context) -> Result<&'static Context<ConnectX>> {
    // SAFETY: the caller's promise. A context of that driver is of this type.
    unsafe {
        match driver_of(context) == Some(c"mlx4") {
            true => Ok((*context.cast::<Opened<ConnectX>>()).get()),
            false => {
                Err(Error::Lacks { feature: "mlx4dv: it is not a ConnectX that Ferrule serves" })
            }
        }
    }
}

macro_rules! inferred {
    ($argument:ident) => {
        _
    };
}

/// Returns what the stock provider's function gives, if that provider serves `$context`.
macro_rules! leave_to_stock {
    ($context:expr, $name:literal($($argument:ident),*)) => {
        // SAFETY: the program passes an open context, and both functions have the one signature.
        unsafe {
            let context = $context;
            if !context.is_null()
                && driver_of(context).is_none()
                && let Some(function) = stock::mlx4dv_function::<unsafe extern "C" fn($(inferred!($argument)),*) -> _>(context, $name)
            {
                return function($($argument),*);
            }
        }
    };
}

/// Fills in `exchange.out`. If the structure has an `optional` last member, at that offset, it is
/// written only if the program's mask, which comes just before it, asks for it.
///
/// # Safety
/// `exchange` is the program's, and a ConnectX makes a `T` from each `H`.
unsafe fn describe<H, T, Out>(
    exchange: &Exchange<H, Out>,
    optional: Option<usize>,
    description: impl FnOnce(&T) -> Out,
) -> Result<()> {
    let (object, out) = (exchange.r#in.get(), exchange.out.cast::<u8>());
    if object.is_null() || out.is_null() {
        return Err(Error::Missing { field: "in or out" });
    }
    // SAFETY: every object starts with its context, and `out` is as long as its mask says.
    unsafe {
        ours(object.cast::<*const objects::Context>().read())?;
        let mask = optional.map(|offset| out.add(offset).cast::<u64>().sub(1));
        let wanted = mask.map_or(0, |mask| mask.read() & 1);
        let length = optional.filter(|_| wanted == 0).unwrap_or(size_of::<Out>());
        let description = description(&*object.cast());
        out.copy_from_nonoverlapping((&raw const description).cast(), length);
        mask.inspect(|mask| mask.write(wanted));
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx4dv_init_obj(objects: &mlx4dv::Objects, kinds: u64) -> c_int {
    leave_to_stock!(objects.context(kinds), c"mlx4dv_init_obj"(objects, kinds));
    let describe_one = |bit: u32| {
        let qp_extra = Some(memoffset::offset_of!(mlx4dv::Qp, uar_mmap_offset));
        let cq_extra = Some(memoffset::offset_of!(mlx4dv::Cq, cq_uar));
        // SAFETY: the program has filled in the members that `kinds` names.
        unsafe {
            match bit {
                0 => describe(&objects.qp, qp_extra, Qp::<ConnectX>::describe),
                1 => describe(&objects.cq, cq_extra, Cq::<ConnectX>::hand_over),
                2 => describe(&objects.srq, None, Srq::<ConnectX>::describe),
                _ => describe(&objects.rwq, None, Wq::describe),
            }
        }
    };
    status("mlx4dv_init_obj", (0..4).filter(|bit| kinds >> bit & 1 != 0).try_for_each(describe_one))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx4dv_query_device(
    context: *const objects::Context,
    out: &mut mlx4dv::Context,
) -> c_int {
    leave_to_stock!(context, c"mlx4dv_query_device"(context, out));
    // SAFETY: the program passes an open context.
    let result = unsafe { ours(context) }.map(|context| {
        let max_inl_recv_sz = context.family.max_inline_receive;
        *out = mlx4dv::Context { version: 0, max_inl_recv_sz, comp_mask: 0 };
    });
    status("mlx4dv_query_device", result)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx4dv_create_qp(
    context: *const objects::Context,
    init: *mut QpInit,
    extra: Option<&mut mlx4dv::QpInit>,
) -> *mut Qp<ConnectX> {
    leave_to_stock!(context, c"mlx4dv_create_qp"(context, init, extra));
    let create = || {
        let inline_receive_bytes = match extra.as_deref() {
            None | Some(mlx4dv::QpInit { comp_mask: 0, .. }) => None,
            Some(&mlx4dv::QpInit { comp_mask: 1, inl_recv_sz }) => Some(inl_recv_sz),
            Some(&mlx4dv::QpInit { comp_mask, .. }) => {
                return Err(Error::invalid(
                    "comp_mask",
                    comp_mask.cast_signed(),
                    "only bit 0 has a meaning",
                ));
            }
        };
        // SAFETY: the program passes an open context, and its own attributes.
        let qp = unsafe {
            create_extended_qp(ours(context)?, init, QpOptions { inline_receive_bytes })
        }?;
        if let Some(extra) = extra {
            extra.inl_recv_sz = qp.format.receive_queue().map_or(0, |queue| queue.ring.stride());
        }
        Ok(qp)
    };
    created("mlx4dv_create_qp", create()).map_or(ptr::null_mut(), Box::into_raw)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx4dv_set_context_attr(
    context: *const objects::Context,
    attribute: c_int,
    value: *const c_void,
) -> c_int {
    leave_to_stock!(context, c"mlx4dv_set_context_attr"(context, attribute, value));
    // SAFETY: the program passes an open context, and a value of the attribute's type.
    let set = || unsafe {
        let context = ours(context)?;
        match attribute {
            _ if value.is_null() => return Err(Error::Missing { field: "attr" }),
            mlx4dv::SET_LOG_WQ_RANGE => {
                context.family.log_wq_range.store(*value.cast(), Ordering::Relaxed)
            }
            mlx4dv::SET_ALLOCATORS => {
                let allocator = (*value.cast::<mlx4dv::Allocators>()).get();
                context.set_allocator(allocator.map_or(Allocator::System, Allocator::Context));
            }
            _ => Error::only_bits("attr_type", attribute.cast_unsigned(), 1u32)?,
        }
        Ok(())
    };
    status("mlx4dv_set_context_attr", set())
}
