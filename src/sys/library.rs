//! The libibverbs of this process. Nothing private is bound at link time, so that one binary
//! serves every release, and finds a libibverbs that was loaded with `RTLD_LOCAL`.

#[cfg(test)]
pub mod stand_in;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{fmt, mem};

use super::attributes::{self, Opaque};
use super::driver::{Device, Driver};
use super::objects::*;
use super::release::{Abi, Release, UnknownRelease};
use super::{Function, Raw, last_os_error, symbol_versions};
use crate::log;
use crate::request::Path;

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
    _verbs_init_and_alloc_context(*const Device, c_int, usize, usize, u32) -> *mut c_void;
    verbs_set_ops(*mut c_void, *const Function);
    verbs_uninit_context(*mut c_void);
    ibv_dontfork_range(*mut c_void, usize) -> c_int;
    ibv_dofork_range(*mut c_void, usize) -> c_int;
    ibv_qp_to_qp_ex(*mut Qp) -> *mut Qp;
    ibv_query_gid(*mut Context, u8, c_int, *mut u64) -> c_int;
    ibv_resolve_eth_l2_from_gid(*mut Context, *const Path, *mut u8, *mut u16) -> c_int;
    ibv_cmd_query_device_any(*mut Context, *const Opaque, *mut c_void, usize, Bytes, *mut usize) -> c_int;
    ibv_cmd_query_port(*mut Context, u8, *mut c_void, Bytes, usize) -> c_int;
    ibv_cmd_alloc_pd(*mut Context, *mut Pd, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_dealloc_pd(*mut Pd) -> c_int;
    ibv_cmd_reg_mr(*mut Pd, usize, usize, u64, u32, *mut Mr, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_rereg_mr(*mut Mr, u32, usize, usize, u64, u32, *mut Pd, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_dereg_mr(*mut Mr) -> c_int;
    ibv_cmd_alloc_mw(*mut Pd, u32, *mut Mw, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_dealloc_mw(*mut Mw) -> c_int;
    ibv_cmd_open_xrcd(*mut Context, *mut Xrcd, c_int, *const Opaque, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_close_xrcd(*mut Xrcd) -> c_int;
    ibv_cmd_resize_cq(*mut Cq, u32, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_modify_cq(*mut Cq, *const Opaque, Bytes, usize) -> c_int;
    ibv_cmd_destroy_cq(*mut Cq) -> c_int;
    ibv_cmd_create_srq_ex(*mut Context, *mut Srq, *mut attributes::SrqInit, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_modify_srq(*mut Srq, *mut attributes::SrqSizes, u32, Bytes, usize) -> c_int;
    ibv_cmd_query_srq(*mut Srq, *mut attributes::SrqSizes, Bytes, usize) -> c_int;
    ibv_cmd_destroy_srq(*mut Srq) -> c_int;
    ibv_cmd_open_qp(*mut Context, *mut Qp, c_int, *const Opaque, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_query_qp(*mut Qp, *mut attributes::Qp, u32, *mut attributes::BasicQpInit, Bytes, usize) -> c_int;
    ibv_cmd_modify_qp(*mut Qp, *const attributes::Qp, u32, Bytes, usize) -> c_int;
    ibv_cmd_destroy_qp(*mut Qp) -> c_int;
    ibv_cmd_attach_mcast(*mut Qp, *const Opaque, u16) -> c_int;
    ibv_cmd_detach_mcast(*mut Qp, *const Opaque, u16) -> c_int;
    ibv_cmd_create_flow(*mut Qp, *mut Flow, *const Opaque, Bytes, usize) -> c_int;
    ibv_cmd_destroy_flow(*mut Flow) -> c_int;
    ibv_cmd_create_wq(*mut Context, *mut attributes::WqInit, *mut Wq, Bytes, usize, Bytes, usize) -> c_int;
    ibv_cmd_modify_wq(*mut Wq, *const attributes::Wq, Bytes, usize) -> c_int;
    ibv_cmd_destroy_wq(*mut Wq) -> c_int;
    ibv_cmd_create_rwq_ind_table(*mut Context, *const Opaque, *mut IndirectionTable, Bytes, usize) -> c_int;
    ibv_cmd_destroy_rwq_ind_table(*mut IndirectionTable) -> c_int;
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
    CreateCq(*mut Context, *const attributes::CqInit; *mut Cq, Bytes, usize, Bytes, usize, u32);
    CreateQp(*mut Context, *mut Qp, *mut attributes::QpInit, Bytes, usize, Bytes, usize;);
}

pub struct Library {
    pub(super) release: &'static Release,
    pub(super) call: Functions,
    pub(super) get_context: GetContext,
    pub(super) create_cq: CreateCq,
    pub(super) create_qp: CreateQp,
    register_driver: unsafe extern "C" fn(&'static Driver),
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
                register_driver: mem::transmute::<Function, unsafe extern "C" fn(&Driver)>(
                    register,
                ),
                qp_mask_word: find_qp_mask(&call).ok_or(Unusable::Incomplete)?,
                call,
            }
        };
        Ok(LIBRARY.get_or_init(|| library))
    }

    pub fn register(&self, driver: &'static Driver) {
        // SAFETY: the library keeps the pointer for good, and this object is never unloaded.
        unsafe { (self.register_driver)(driver) };
    }

    /// Makes `ibv_qp_to_qp_ex` accept a QP that has just been created.
    pub fn extend_qp(&self, qp: &Raw<Qp>, functions: QpFunctions) {
        // SAFETY: the program has not seen the QP yet.
        let qp = unsafe { &mut *qp.get() };
        qp.functions = functions;
        if let Some(mask) = qp.tail.get_mut(self.qp_mask_word) {
            *mask |= QP_IS_EXTENDED;
        }
    }

    /// Keeps pinned pages from being shared copy-on-write, if the program called `ibv_fork_init`.
    pub fn hide_from_children(&self, start: *mut c_void, length: usize) -> crate::Result<()> {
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
            !(call.ibv_qp_to_qp_ex)(&raw mut qp).is_null()
        }
    })
}

fn symbol(handle: *mut c_void, name: fmt::Arguments) -> Result<Function, Unusable> {
    let mut text = [0; 64];
    log::format_into(&mut text, name);
    let name = CStr::from_bytes_until_nul(&text).unwrap_or_default();
    // SAFETY: the handle is open, and the name is a C string.
    match unsafe { libc::dlsym(handle, name.as_ptr()) } {
        function if function.is_null() => Err(Unusable::Incomplete),
        function => Ok(function),
    }
}

/// Whether the program asked for the direct-verbs library itself. libibverbs loads the same file,
/// but by a driver's name.
pub fn is_linked_as_libmlx4() -> bool {
    const NAME: &CStr = c"libmlx4.so.1";
    /// The start of `struct link_map`.
    #[repr(C)]
    struct Loaded {
        _base: usize,
        path: *const c_char,
    }

    // SAFETY: nothing is loaded. An open handle has a link map, whose path is a C string.
    unsafe {
        let handle = libc::dlopen(NAME.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return false;
        }
        let mut loaded = std::ptr::null::<Loaded>();
        let is_linked = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut loaded).cast()) == 0
            && CStr::from_ptr((*loaded).path).to_bytes().ends_with(NAME.to_bytes());
        libc::dlclose(handle);
        is_linked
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
