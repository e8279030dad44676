//! The libibverbs of this process. Nothing private is bound at link time, so that one binary
//! serves every release, and finds a libibverbs that was loaded with `RTLD_LOCAL`.

#[cfg(test)]
pub mod stand_in;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{fmt, mem};

use super::driver::{Device, Driver};
use super::release::{Abi, Release, UnknownRelease};
use super::verbs::*;
use super::{Function, Raw, last_os_error, symbol_versions};
use crate::log;
use crate::request::{Access, AhAttr};

/// A command or response buffer, which its length follows.
type Bytes = *mut c_void;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            fn find(handle: *mut c_void) -> Result<Self, Unusable> {
                Ok(Self {$(
                    $name: {
                        type Signature = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                        let function = symbol(handle, format_args!(stringify!($name)))?;
                        // SAFETY: it has this signature in every release that we know.
                        unsafe { mem::transmute::<Function, Signature>(function) }
                    },
                )*})
            }
        }
    };
}

functions! {
    _verbs_init_and_alloc_context(&'static Device, c_int, usize, usize, u32) -> *mut c_void;
    verbs_set_ops(*mut c_void, *const Function);
    verbs_uninit_context(*mut c_void);
    ibv_dontfork_range(*mut c_void, usize) -> c_int;
    ibv_dofork_range(*mut c_void, usize) -> c_int;
    ibv_qp_to_qp_ex(&mut Qp) -> *mut Qp;
    ibv_query_gid(&Raw<Context>, u8, c_int, &mut u128) -> c_int;
    ibv_resolve_eth_l2_from_gid(&Raw<Context>, &AhAttr, &mut [u8; 6], &mut u16) -> c_int;
    ibv_cmd_query_device_any(&Raw<Context>, Option<&Opaque>, *mut c_void, usize, Bytes, &mut usize) -> c_int;
    ibv_cmd_query_port(&Raw<Context>, u8, *mut c_void, Bytes, usize) -> c_int;
    ibv_cmd_alloc_pd(&Raw<Context>, &Raw<Pd>, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_dealloc_pd(&Raw<Pd>) -> c_int;
    ibv_cmd_reg_mr(&Raw<Pd>, usize, usize, u64, Access, &Raw<Mr>, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_rereg_mr(&Raw<Mr>, u32, usize, usize, u64, Access, Option<&Raw<Pd>>, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_dereg_mr(&Raw<Mr>) -> c_int;
    ibv_cmd_alloc_mw(&Raw<Pd>, u32, &Raw<Mw>, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_dealloc_mw(&Raw<Mw>) -> c_int;
    ibv_cmd_open_xrcd(&Raw<Context>, &Raw<Xrcd>, c_int, &Opaque, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_close_xrcd(&Raw<Xrcd>) -> c_int;
    ibv_cmd_resize_cq(&Raw<Cq>, u32, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_modify_cq(&Raw<Cq>, &Opaque, Bytes, usize) -> c_int;
    ibv_cmd_destroy_cq(&Raw<Cq>) -> c_int;
    ibv_cmd_create_srq_ex(&Raw<Context>, &Raw<Srq>, &mut SrqInitAttrEx, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_modify_srq(&Raw<Srq>, &mut SrqAttr, u32, Bytes, usize) -> c_int;
    ibv_cmd_query_srq(&Raw<Srq>, &mut SrqAttr, Bytes, usize) -> c_int;
    ibv_cmd_destroy_srq(&Raw<Srq>) -> c_int;
    ibv_cmd_open_qp(&Raw<Context>, &Raw<Qp>, c_int, &Opaque, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_query_qp(&Raw<Qp>, &mut QpAttr, u32, &mut QpInitAttr, Bytes, usize) -> c_int;
    ibv_cmd_modify_qp(&Raw<Qp>, &QpAttr, u32, Bytes, usize) -> c_int;
    ibv_cmd_destroy_qp(&Raw<Qp>) -> c_int;
    ibv_cmd_attach_mcast(&Raw<Qp>, &Opaque, u16) -> c_int;
    ibv_cmd_detach_mcast(&Raw<Qp>, &Opaque, u16) -> c_int;
    ibv_cmd_create_flow(&Raw<Qp>, &Raw<Flow>, &Opaque, Bytes, usize) -> c_int;
    ibv_cmd_destroy_flow(&Raw<Flow>) -> c_int;
    ibv_cmd_create_wq(&Raw<Context>, &mut WqInitAttr, &Raw<Wq>, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_modify_wq(&Raw<Wq>, &WqAttr, Bytes, usize) -> c_int;
    ibv_cmd_destroy_wq(&Raw<Wq>) -> c_int;
    ibv_cmd_create_rwq_ind_table(&Raw<Context>, &Opaque, &Raw<RwqIndTable>, Bytes, usize) -> c_int;
    ibv_cmd_destroy_rwq_ind_table(&Raw<RwqIndTable>) -> c_int;
}

/// A function that gained an argument at some private ABI number.
#[derive(Clone, Copy)]
pub(super) enum Changed<Old, New> {
    Old(Old),
    New(New),
}

impl<Old: Copy, New: Copy> Changed<Old, New> {
    /// # Safety
    /// `function` has the signature `New` if `is_new`, and `Old` otherwise.
    unsafe fn choose(function: Function, is_new: bool) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            match is_new {
                false => Self::Old(mem::transmute_copy(&function)),
                true => Self::New(mem::transmute_copy(&function)),
            }
        }
    }
}

/// An argument that we have no use for, and pass as null.
type Unused = Option<&'static Opaque>;

macro_rules! changed {
    ($($name:ident($($before:ty),*; $($after:ty),*);)*) => {$(
        pub(super) type $name = Changed<
            unsafe extern "C" fn($($before,)* $($after),*) -> c_int,
            unsafe extern "C" fn($($before,)* Unused, $($after),*) -> c_int,
        >;
    )*};
}

// The semicolon marks the place of the new argument.
changed! {
    GetContext(*mut c_void, Bytes, usize; Bytes, usize);
    CreateCq(&Raw<Context>, &CqInitAttrEx; &Raw<Cq>, Bytes, usize, Bytes, usize, u32);
    CreateQp(&Raw<Context>, &Raw<Qp>, &mut QpInitAttrEx, Bytes, usize, Bytes, usize;);
}

pub struct Library {
    pub(super) release: &'static Release,
    pub(super) call: Functions,
    pub(super) get_context: GetContext,
    pub(super) create_cq: CreateCq,
    pub(super) create_qp: CreateQp,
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

    pub fn load() -> Result<&'static Self, Unusable> {
        // SAFETY: this finds the copy that is loading us, or loads the one that we will serve.
        let handle = unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            return Err(Unusable::NotFound);
        }
        // SAFETY: the handle is open for good.
        let versions = unsafe { symbol_versions::defined_by(handle) };
        let abi = versions.map(Abi::from_versions).unwrap_or_default();
        let release = Release::find(abi).map_err(Unusable::Unknown)?;

        let call = Functions::find(handle)?;
        let find = |name: &str| symbol(handle, format_args!("{name}"));
        let register = symbol(handle, format_args!("verbs_register_driver_{}", abi.private))?;
        // SAFETY: these are the signatures, and the ABI numbers at which they changed.
        let library = unsafe {
            Self {
                release,
                get_context: Changed::choose(find("ibv_cmd_get_context")?, abi.private >= 57),
                create_cq: Changed::choose(find("ibv_cmd_create_cq_ex")?, abi.private >= 59),
                create_qp: Changed::choose(find("ibv_cmd_create_qp_ex2")?, abi.private >= 64),
                register_driver: mem::transmute::<Function, extern "C" fn(&Driver)>(register),
                qp_mask_word: find_qp_mask(&call).ok_or(Unusable::Incomplete)?,
                call,
            }
        };
        Ok(LIBRARY.get_or_init(|| library))
    }

    /// Makes `ibv_qp_to_qp_ex` accept the QP.
    pub(super) fn mark_extended(&self, qp: &mut Qp) {
        if let Some(mask) = qp.tail.get_mut(self.qp_mask_word) {
            *mask |= QP_IS_EXTENDED;
        }
    }

    /// Keeps pinned pages from being shared copy-on-write, if the program called `ibv_fork_init`.
    pub fn hide_from_children(
        &self,
        start: *mut c_void,
        length: usize,
    ) -> crate::error::Result<()> {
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

fn symbol(handle: *mut c_void, name: fmt::Arguments) -> Result<Function, Unusable> {
    let mut text = [0; 64];
    let name = log::c_string(&mut text, name);
    // SAFETY: the handle is open, and the name is a C string.
    match unsafe { libc::dlsym(handle, name.as_ptr()) } {
        function if function.is_null() => Err(Unusable::Incomplete),
        function => Ok(function),
    }
}

/// Why we cannot be a provider in this process.
pub enum Unusable {
    NotFound,
    Unknown(UnknownRelease),
    Incomplete,
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotFound => f.write_str("libibverbs.so.1 was not found"),
            Self::Unknown(release) => release.fmt(f),
            Self::Incomplete => {
                f.write_str("this libibverbs lacks part of its release's interface")
            }
        }
    }
}
