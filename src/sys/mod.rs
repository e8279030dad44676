//! libibverbs: its structures, its releases and its kernel commands.
//!
//! The private headers are not packaged, so the declarations are our own. `layout` checks the
//! public ones against the installed headers.
#![expect(unsafe_code)]

pub mod attributes;
pub mod batch;
mod command;
pub mod domain;
pub mod driver;
mod hint;
#[cfg(test)]
mod layout;
mod library;
pub mod mlx4dv;
mod object;
pub mod objects;
mod release;
pub mod request;
pub mod stock;
mod symbol_versions;

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ptr;

pub use command::{Kernel, Registration};
#[cfg(test)]
pub use library::stand_in;
pub use library::{Library, is_linked_as_libmlx4};
pub use object::{Blank, Header, Object};
pub use release::{VERB_COUNT, Verb};

use crate::Error;

/// The address of a function whose type only C and the function itself know.
pub type Function = *const c_void;

/// A structure that libibverbs and the program also read and write.
#[repr(transparent)]
pub struct Raw<T>(UnsafeCell<T>);

// SAFETY: verbs lets any thread use any object, and says which calls may run together.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.0.get()
    }
}

/// Null, or a verbs object that the program named in the current call. Only C can make another.
#[repr(transparent)]
pub struct Named<T>(*mut T);

impl<T> Clone for Named<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Named<T> {}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

impl<T> Named<T> {
    pub fn get(self) -> *mut T {
        self.0
    }
}

impl<T> From<&Raw<T>> for Named<T> {
    fn from(object: &Raw<T>) -> Self {
        Self(object.get())
    }
}

/// The failure of `command`, which has just set errno.
pub fn last_os_error(command: &'static str) -> Error {
    let errno = std::io::Error::last_os_error().raw_os_error().filter(|&errno| errno > 0);
    Error::Kernel { command, errno: errno.unwrap_or(libc::EIO), hint: "" }
}
