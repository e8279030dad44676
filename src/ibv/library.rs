//! The libibverbs of this process. Nothing private is bound at link time, so that one binary
//! serves every release, and finds a libibverbs that was loaded with `RTLD_LOCAL`.

#[cfg(test)]
pub mod stand_in;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{fmt, mem};

use super::command::Commands;
use super::driver::{Device, Driver};
use super::release::{Abi, Release};
use super::verbs::*;
use super::{Function, Raw, last_os_error, symbol_versions};
use crate::error::Result;
use crate::log;
use crate::request::AhAttr;

/// A command or response buffer, which its length follows.
pub(super) type Bytes = *mut c_void;

/// An argument that we have no use for, and pass as null.
type Unused = Option<&'static Opaque>;

/// Declares a table of libibverbs' functions, whose symbols are their names after `$prefix`.
macro_rules! functions {
    ($table:ident, $prefix:literal: $($name:ident($($argument:tt)*) $(-> $result:ty)?;)*) => {
        pub(super) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument)*) $(-> $result)?,)*
        }

        impl $table {
            pub(super) fn find(handle: *mut std::ffi::c_void) -> Option<Self> {
                Some(Self {$($name: {
                    let name = concat!($prefix, stringify!($name)).split("_since_").next()?;
                    // SAFETY: it has this signature in every release on which we call it.
                    unsafe { super::library::symbol(handle, format_args!("{name}")) }?
                }),*})
            }
        }
    };
}
pub(super) use functions;

// `f_since_N` is the function `f` from private ABI N on, where it gained an argument.
functions! { Functions, "":
    _verbs_init_and_alloc_context(&'static Device, c_int, usize, usize, u32) -> *mut c_void;
    verbs_set_ops(*mut c_void, *const Function);
    verbs_uninit_context(*mut c_void);
    ibv_dontfork_range(*mut c_void, usize) -> c_int;
    ibv_dofork_range(*mut c_void, usize) -> c_int;
    ibv_qp_to_qp_ex(&mut Qp) -> *mut Qp;
    ibv_query_gid(&Raw<Context>, u8, c_int, &mut u128) -> c_int;
    ibv_resolve_eth_l2_from_gid(&Raw<Context>, &AhAttr, &mut [u8; 6], &mut u16) -> c_int;
    ibv_cmd_get_context(*mut c_void, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_get_context_since_57(*mut c_void, Bytes, usize, Unused, Bytes, usize) -> c_int;
    ibv_cmd_query_device_any(&Raw<Context>, Option<&Opaque>, *mut c_void, usize, Bytes, &mut usize) -> c_int;
    ibv_cmd_query_port(&Raw<Context>, u8, *mut c_void, Bytes, usize) -> c_int;
    ibv_cmd_alloc_pd(&Raw<Context>, &Raw<Pd>, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_open_xrcd(&Raw<Context>, &Raw<Xrcd>, c_int, &Opaque, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_create_cq_ex(
        &Raw<Context>, &CqInitAttrEx, &Raw<Cq>, Bytes, usize, Bytes, usize, u32
    ) -> c_int;
    ibv_cmd_create_cq_ex_since_59(
        &Raw<Context>, &CqInitAttrEx, Unused, &Raw<Cq>, Bytes, usize, Bytes, usize, u32
    ) -> c_int;
    ibv_cmd_create_srq_ex(&Raw<Context>, &Raw<Srq>, &mut SrqInitAttrEx, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_create_qp_ex2(
        &Raw<Context>, &Raw<Qp>, &mut QpInitAttrEx, Bytes, usize, Bytes, usize
    ) -> c_int;
    ibv_cmd_create_qp_ex2_since_64(
        &Raw<Context>, &Raw<Qp>, &mut QpInitAttrEx, Bytes, usize, Bytes, usize, Unused
    ) -> c_int;
    ibv_cmd_open_qp(&Raw<Context>, &Raw<Qp>, c_int, &Opaque, Bytes, usize, Bytes, usize) -> c_int;
}

pub struct Library {
    pub(super) release: &'static Release,
    pub(super) call: Functions,
    pub(super) commands: Commands,
    /// The library keeps the pointer for good, and our shared object is never unloaded.
    pub(super) register_driver: extern "C" fn(&'static Driver),
    /// Which word of [`Qp::tail`] is `verbs_qp`'s mask.
    qp_mask_word: usize,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// `VERBS_QP_EX`.
const QP_IS_EXTENDED: u64 = 1 << 1;

impl Library {
    /// The library, once [`Library::load`] has succeeded.
    pub fn loaded() -> Option<&'static Self> {
        LIBRARY.get()
    }

    /// If we cannot be a provider in this process, it says why on stderr.
    pub fn load() -> Option<&'static Self> {
        let step_aside = |why: &dyn fmt::Display| {
            log::print(format_args!("{why}; leaving the devices to the stock provider"));
            None
        };
        // SAFETY: this finds the copy that is loading us, or loads the one that we will serve.
        let handle = unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            return step_aside(&"libibverbs.so.1 was not found");
        }
        // SAFETY: the handle is open for good.
        let versions = unsafe { symbol_versions::names_in(handle) };
        let abi = versions.map(Abi::from_versions).unwrap_or_default();
        match Release::find(abi).map(|release| Self::bind(handle, release)) {
            Ok(Some(library)) => Some(LIBRARY.get_or_init(|| library)),
            Ok(None) => step_aside(&"this libibverbs lacks part of its release's interface"),
            Err(unknown) => step_aside(&unknown),
        }
    }

    fn bind(handle: *mut c_void, release: &'static Release) -> Option<Self> {
        let (call, commands) = (Functions::find(handle)?, Commands::find(handle)?);
        let name = format_args!("verbs_register_driver_{}", release.abi.private);
        // SAFETY: it has this signature in every release that we know.
        let register_driver = unsafe { symbol(handle, name) }?;
        Some(Self { release, qp_mask_word: find_qp_mask(&call)?, call, commands, register_driver })
    }

    /// Makes `ibv_qp_to_qp_ex` accept the QP.
    pub(super) fn mark_extended(&self, qp: &mut Qp) {
        if let Some(mask) = qp.tail.get_mut(self.qp_mask_word) {
            *mask |= QP_IS_EXTENDED;
        }
    }

    /// Keeps pinned pages from being shared copy-on-write, if the program called `ibv_fork_init`.
    pub fn hide_from_children(&self, start: *mut c_void, length: usize) -> Result<()> {
        // SAFETY: it only gives advice on the range.
        match unsafe { (self.call.ibv_dontfork_range)(start, length) } {
            0 => Ok(()),
            _ => Err(last_os_error("ibv_dontfork_range")),
        }
    }

    pub fn show_to_children(&self, start: *mut c_void, length: usize) {
        // SAFETY: it only gives advice on the range, which is about to be freed come what may.
        unsafe { (self.call.ibv_dofork_range)(start, length) };
    }
}

/// `ibv_qp_ex` grew twice within one ABI, and no symbol shows it. So ask the library where it looks.
fn find_qp_mask(call: &Functions) -> Option<usize> {
    (0..QP_TAIL_WORDS).find(|&word| {
        // SAFETY: all zeroes is a valid QP, and the function only reads the mask.
        unsafe {
            let mut qp: Qp = mem::zeroed();
            qp.tail = std::array::from_fn(|index| if index == word { QP_IS_EXTENDED } else { 0 });
            !(call.ibv_qp_to_qp_ex)(&mut qp).is_null()
        }
    })
}

/// # Safety
/// `handle` is open, and `F` is a function pointer, called only if it has the symbol's signature.
pub(super) unsafe fn symbol<F>(handle: *mut c_void, name: fmt::Arguments) -> Option<F> {
    // SAFETY: the caller's promise, and the name is a C string.
    unsafe {
        let function = libc::dlsym(handle, log::c_string::<64>(name).as_ptr().cast());
        (!function.is_null()).then(|| mem::transmute_copy(&function))
    }
}
