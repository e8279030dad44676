//! Loads libibverbs, and finds out which release it is.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use libloading::os::unix::{self, RTLD_NOW};

use super::Gid;
use super::abi::{
    Ah, Context, Cq, DeviceAttr, Mr, Opaque, Pd, PortAttr, Qp, QpAttr, QpInitAttrEx, Srq,
    SrqInitAttr,
};
use crate::request::{Access, AhAttr};

const SONAME: &str = "libibverbs.so.1";

#[derive(Debug, thiserror::Error)]
#[error("cannot load {SONAME}")]
pub struct LoadError(#[from] libloading::Error);

/// Declares each function once: its field, its type and the `ibv_` symbol behind it.
macro_rules! library {
    ($($name:ident: fn($($argument:ty),*) -> $result:ty,)*) => {
        pub struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Library {
            pub fn load() -> Result<Self, LoadError> {
                // SAFETY: libibverbs may be loaded at any time.
                let handle = unsafe { unix::Library::open(Some(SONAME), RTLD_NOW) }?;
                // SAFETY: the types are those of `verbs.h`, and the library is never unloaded.
                let library = unsafe {
                    Self { $($name: *handle.get(concat!("ibv_", stringify!($name)).as_bytes())?,)* }
                };
                mem::forget(handle);
                Ok(library)
            }
        }
    };
}

library! {
    get_device_list: fn(*mut c_int) -> *mut *mut Opaque,
    get_device_name: fn(*mut Opaque) -> *const c_char,
    open_device: fn(*mut Opaque) -> *mut Context,
    close_device: fn(*mut Context) -> c_int,
    query_device: fn(*mut Context, *mut DeviceAttr) -> c_int,
    query_port: fn(*mut Context, u8, *mut PortAttr) -> c_int,
    query_gid: fn(*mut Context, u8, c_int, *mut Gid) -> c_int,
    alloc_pd: fn(*mut Context) -> *mut Pd,
    dealloc_pd: fn(*mut Pd) -> c_int,
    reg_mr: fn(*mut Pd, *mut c_void, usize, Access) -> *mut Mr,
    dereg_mr: fn(*mut Mr) -> c_int,
    create_cq: fn(*mut Context, c_int, usize, usize, c_int) -> *mut Cq,
    resize_cq: fn(*mut Cq, c_int) -> c_int,
    destroy_cq: fn(*mut Cq) -> c_int,
    create_srq: fn(*mut Pd, *mut SrqInitAttr) -> *mut Srq,
    destroy_srq: fn(*mut Srq) -> c_int,
    create_ah: fn(*mut Pd, *mut AhAttr) -> *mut Ah,
    destroy_ah: fn(*mut Ah) -> c_int,
    create_qp: fn(*mut Pd, *mut QpInitAttrEx) -> *mut Qp,
    modify_qp: fn(*mut Qp, *mut QpAttr, u32) -> c_int,
    destroy_qp: fn(*mut Qp) -> c_int,
    attach_mcast: fn(*mut Qp, *const Gid, u16) -> c_int,
    detach_mcast: fn(*mut Qp, *const Gid, u16) -> c_int,
}

impl Library {
    pub fn file(&self) -> PathBuf {
        file_of(self.open_device as *const c_void)
    }

    /// The rdma-core release, which the file's name ends in: `libibverbs.so.1.14.44.0`.
    pub fn release(&self) -> Option<String> {
        let file = self.file();
        let version = file.file_name()?.to_str()?.strip_prefix(SONAME)?;
        version.splitn(3, '.').nth(2).map(str::to_owned)
    }
}

/// The file that a function was loaded from, with links followed.
pub(super) fn file_of(function: *const c_void) -> PathBuf {
    let mut info = mem::MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and on success fills `info` with a file name in it.
    let name = unsafe {
        if libc::dladdr(function, info.as_mut_ptr()) == 0 {
            return PathBuf::new();
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}
