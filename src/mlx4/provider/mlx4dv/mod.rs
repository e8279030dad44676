//! The four functions of `libmlx4.so.1`, through which a program drives ConnectX rings itself.
//!
//! A program can hand them the objects of any provider, so each checks that they are ours. Those of
//! the stock provider, which takes over where we step aside, are passed on to it.
#![expect(unsafe_code)]

mod structs;

use std::arch::global_asm;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering;
use std::{mem, ptr};

use memoffset::offset_of;

use self::structs::{self as dv, Exchange};
use super::ConnectX;
use super::qp::QpOptions;
use crate::dma::Allocator;
use crate::error::{Error, Result};
use crate::ibv::refusal::Outcome;
use crate::ibv::verbs::{self, Ptr, QpInitAttrEx};
use crate::ibv::{Header, Object, driver};
use crate::provider::{Context, Opened, Qp};
use crate::sync::lock_mutex;

// The directives work only in the object file that defines the functions, so they stay here.
global_asm!(
    ".symver mlx4dv_init_obj, mlx4dv_init_obj@@@MLX4_1.0",
    ".symver mlx4dv_query_device, mlx4dv_query_device@@@MLX4_1.0",
    ".symver mlx4dv_create_qp, mlx4dv_create_qp@@@MLX4_1.0",
    ".symver mlx4dv_set_context_attr, mlx4dv_set_context_attr@@@MLX4_1.0",
);

fn ours(context: Ptr<verbs::Context>) -> Result<&'static Context<ConnectX>> {
    let feature = "mlx4dv: it is not a ConnectX that Ferrule serves";
    Opened::named(context).map(|opened| &**opened).ok_or(Error::Lacks { feature })
}

/// The function `name` of the other provider that serves `context`, if it has one.
fn stock_function(context: Ptr<verbs::Context>, name: &CStr) -> Option<*mut c_void> {
    let driver = driver::of(context).filter(|_| !driver::serves(context))?;
    // SAFETY: a driver is a static of its provider, which libibverbs never unloads.
    unsafe {
        let mut place: libc::Dl_info = mem::zeroed();
        if libc::dladdr(driver.cast(), &mut place) == 0 {
            return None;
        }
        let library = libc::dlopen(place.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let function = libc::dlvsym(library, name.as_ptr(), c"MLX4_1.0".as_ptr());
        libc::dlclose(library);
        (!function.is_null()).then_some(function)
    }
}

/// Returns what the stock provider's function gives, if that provider serves `$context`.
macro_rules! leave_to_stock {
    ($context:expr, $name:literal($($argument:ident: $type:ty),*)) => {
        if let Some(stock) = stock_function($context, $name) {
            // SAFETY: it is the same function of the same header, given the program's arguments.
            return unsafe {
                mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> _>(stock)($($argument),*)
            };
        }
    };
}

/// Fills in `exchange.out`. If the structure has an `optional` last member, at that offset, it is
/// written only if the program's mask, which comes just before it, asks for it.
///
/// # Safety
/// `exchange` is the program's, and `T` is the state that a ConnectX keeps behind an `H`.
unsafe fn describe<H: Header + 'static, T: Send + Sync + 'static, Out>(
    exchange: &Exchange<H, Out>,
    optional: Option<usize>,
    description: fn(&Object<H, T>) -> Out,
) -> Result<()> {
    let out = exchange.out.cast::<u8>();
    if exchange.r#in.is_null() || out.is_null() {
        return Err(Error::Missing { field: "in or out" });
    }
    let kernel = &ours(exchange.r#in.context())?.kernel;
    // SAFETY: the caller's promise, and `out` is as long as its mask says.
    unsafe {
        let description = description(Object::named(kernel, exchange.r#in, "in")?);
        let mask = optional.map(|offset| out.add(offset).cast::<u64>().sub(1));
        let wanted = mask.map_or(0, |mask| mask.read() & 1);
        let length = optional.filter(|_| wanted == 0).unwrap_or(size_of::<Out>());
        out.copy_from_nonoverlapping((&raw const description).cast(), length);
        mask.inspect(|mask| mask.write(wanted));
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx4dv_init_obj(objects: &dv::Objects, kinds: u64) -> c_int {
    leave_to_stock!(objects.context(kinds), c"mlx4dv_init_obj"(objects: _, kinds: _));
    // SAFETY: the program has filled in the members that `kinds` names.
    let describe_one = |bit: u32| unsafe {
        match bit {
            0 => describe(&objects.qp, Some(offset_of!(dv::Qp, uar_mmap_offset)), dv::describe_qp),
            1 => describe(&objects.cq, Some(offset_of!(dv::Cq, cq_uar)), dv::describe_cq),
            2 => describe(&objects.srq, None, dv::describe_srq),
            _ => describe(&objects.rwq, None, dv::describe_wq),
        }
    };
    (0..4).filter(|bit| kinds >> bit & 1 != 0).try_for_each(describe_one).into_c("mlx4dv_init_obj")
}

#[unsafe(no_mangle)]
extern "C" fn mlx4dv_query_device(context: Ptr<verbs::Context>, out: &mut dv::Context) -> c_int {
    leave_to_stock!(context, c"mlx4dv_query_device"(context: _, out: _));
    let result = ours(context).map(|context| {
        let max_inl_recv_sz = context.family.max_inl_recv_sz;
        *out = dv::Context { version: 0, max_inl_recv_sz, comp_mask: 0 };
    });
    result.into_c("mlx4dv_query_device")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx4dv_create_qp(
    context: Ptr<verbs::Context>,
    attr: *mut QpInitAttrEx,
    extra: Option<&mut dv::QpInit>,
) -> *mut Qp<ConnectX> {
    leave_to_stock!(context, c"mlx4dv_create_qp"(context: _, attr: _, extra: _));
    let create = || {
        let inl_recv_sz = match extra.as_deref() {
            None | Some(dv::QpInit { comp_mask: 0, .. }) => None,
            Some(&dv::QpInit { comp_mask: 1, inl_recv_sz }) => Some(inl_recv_sz),
            Some(&dv::QpInit { comp_mask, .. }) => {
                let rule = "only bit 0 has a meaning";
                return Err(Error::invalid("comp_mask", comp_mask.cast_signed(), rule));
            }
        };
        // SAFETY: the program passes its own attributes.
        let qp = unsafe { Qp::new_ex(ours(context)?, attr, QpOptions { inl_recv_sz }) }?;
        if let Some(extra) = extra {
            let rq = qp.rq.as_ref().map(|rq| rq.lock());
            extra.inl_recv_sz = rq.map_or(0, |rq| rq.producer.ring().geometry().stride);
        }
        Ok(qp)
    };
    create().into_c("mlx4dv_create_qp").map_or(ptr::null_mut(), |qp| qp.into_raw().as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx4dv_set_context_attr(
    context: Ptr<verbs::Context>,
    attr_type: c_int,
    attr: *const c_void,
) -> c_int {
    leave_to_stock!(context, c"mlx4dv_set_context_attr"(context: _, attr_type: _, attr: _));
    // SAFETY: the program passes a value of the attribute's type.
    let result = ours(context).and_then(|context| unsafe {
        match attr_type {
            _ if attr.is_null() => return Err(Error::Missing { field: "attr" }),
            dv::SET_LOG_WQ_RANGE => {
                context.family.log_wq_range.store(*attr.cast(), Ordering::Relaxed)
            }
            dv::SET_ALLOCATORS => {
                let dv::Allocators { alloc, free, data } = *attr.cast();
                let custom =
                    alloc.zip(free).map(|(alloc, free)| Allocator::of_context(alloc, free, data));
                *lock_mutex(&context.allocator) = custom.unwrap_or_default();
            }
            _ => Error::only_bits("attr_type", attr_type.cast_unsigned(), 1u32)?,
        }
        Ok(())
    });
    result.into_c("mlx4dv_set_context_attr")
}
