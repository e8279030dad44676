//! libibverbs: its structures, its releases, its tables of functions and its kernel commands.
//!
//! The private headers are not packaged, so the declarations are our own. `layout` checks the
//! public ones against the installed headers.
#![expect(unsafe_code)]

#[cfg(test)]
pub mod check_layout;
mod command;
mod context;
pub mod driver;
mod hint;
#[cfg(test)]
mod layout;
mod library;
mod object;
pub mod ops;
pub mod refusal;
mod release;
mod symbol_versions;
pub mod verbs;
pub mod wr;

use std::ffi::{CStr, c_void};

pub use context::{DeviceAttrOut, DeviceResponse, Installed, Kernel, Opened, install};
pub use library::Library;
#[cfg(test)]
pub use library::stand_in;
pub use object::{Header, KernelObject, Object, Owned, Raw};
pub use release::Verb;

use crate::error::Error;

/// The address of a function, on its way to or from C.
pub type Function = *const c_void;

/// The failure of `command`, which has just set errno.
pub fn last_os_error(command: &'static str) -> Error {
    let errno = std::io::Error::last_os_error().raw_os_error().filter(|&errno| errno > 0);
    Error::Kernel { command, errno: errno.unwrap_or(libc::EIO), hint: "" }
}

#[inline]
fn set_errno(errno: i32) {
    // SAFETY: it is this thread's errno.
    unsafe { *libc::__errno_location() = errno };
}

/// Lends `read` an environment variable without its surrounding spaces. It is empty if it is not
/// set, and in a set-user-id program, whose environment is its caller's.
pub fn with_setting<R>(name: &CStr, read: impl FnOnce(&[u8]) -> R) -> R {
    unsafe extern "C" {
        fn secure_getenv(name: *const libc::c_char) -> *const libc::c_char;
    }
    // SAFETY: it gives null or a C string. Unlike `std::env`, it allocates nothing.
    let value = unsafe { secure_getenv(name.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
    read(value.unwrap_or_default().to_bytes().trim_ascii())
}
