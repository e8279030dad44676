//! Enough of the public verbs API for `doctor` and `selftest`. libibverbs is loaded when first
//! needed, so that the tool starts on a machine without it.
#![allow(unsafe_code)]

pub mod abi;
mod device;
mod library;
mod memory;
mod post;
mod queues;

use std::ffi::c_int;
use std::io;
use std::marker::PhantomData;
use std::ptr::NonNull;

pub use device::{Context, Device};
pub use library::Library;
pub use memory::{Mr, Mw, Pd};
pub use post::{Operands, Request};
pub use queues::{Ah, Qp, QpInit};

/// `union ibv_gid`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct Gid(pub [u8; 16]);

/// A verb that failed.
#[derive(Debug, thiserror::Error)]
#[error("{verb} failed: {cause}")]
pub struct Error {
    verb: &'static str,
    pub cause: io::Error,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn unsupported(verb: &'static str) -> Self {
        Self { verb, cause: io::ErrorKind::Unsupported.into() }
    }

    fn from_errno(verb: &'static str) -> Self {
        Self { verb, cause: io::Error::last_os_error() }
    }
}

/// Verbs return an errno value, or -1 with `errno` set.
fn check(verb: &'static str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(Error { verb, cause: io::Error::from_raw_os_error(status) }),
        _ => Err(Error::from_errno(verb)),
    }
}

type Destructor<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// An object of libibverbs, destroyed on drop and before whatever it borrows from.
struct Owned<'parent, T> {
    object: NonNull<T>,
    destroy: Destructor<T>,
    parent: PhantomData<&'parent ()>,
}

impl<T> Owned<'_, T> {
    /// # Safety
    /// `object` is null or has just been created, and `destroy` is the verb that destroys it.
    unsafe fn new(verb: &'static str, object: *mut T, destroy: Destructor<T>) -> Result<Self> {
        let object = NonNull::new(object).ok_or_else(|| Error::from_errno(verb))?;
        Ok(Self { object, destroy, parent: PhantomData })
    }

    fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// For the fields of an attribute structure or a work request, which must not outlive it.
    fn pointer(&self) -> abi::Ptr<T> {
        // SAFETY: every structure that gets it borrows the object, or lasts for one call.
        unsafe { abi::Ptr::new(self.raw()) }
    }

    fn fields(&self) -> &T {
        // SAFETY: the object is alive, and no call changes it while one of its fields is read.
        unsafe { self.object.as_ref() }
    }
}

impl<T> Drop for Owned<'_, T> {
    fn drop(&mut self) {
        // SAFETY: `new` was given this object's destructor, and its dependents borrow from it.
        unsafe { (self.destroy)(self.raw()) };
    }
}
