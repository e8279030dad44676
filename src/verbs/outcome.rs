//! Turns results into what C expects, and remembers the reason for each refusal.

use std::cell::Cell;
use std::ffi::c_int;
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::object::Destroy;
use crate::queue::Refused;
use crate::sys::request::Posted;
use crate::{Error, Result, log};

/// A refusal. It is put into words only if somebody asks.
#[derive(Clone, Copy)]
pub struct Reason {
    pub call: &'static str,
    /// The kind of queue, its number, and the request's `wr_id`.
    pub request: Option<(&'static str, u32, u64)>,
    pub error: Error,
}

thread_local! {
    pub static LAST_REASON: Cell<Option<Reason>> = const { Cell::new(None) };
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ", self.call)?;
        if let Some((queue, number, wr_id)) = self.request {
            write!(f, "{queue} {number:#x}, wr_id {wr_id}: ")?;
        }
        self.error.fmt(f)
    }
}

impl Reason {
    /// Records the reason, and returns its errno, which it also sets.
    #[cold]
    #[inline(never)]
    pub fn report(self) -> c_int {
        LAST_REASON.set(Some(self));
        if log::is_enabled() {
            log::print(format_args!("{self}"));
        }
        let errno = errno(self.error);
        // SAFETY: it is this thread's errno.
        unsafe { *libc::__errno_location() = errno };
        errno
    }
}

fn errno(error: Error) -> c_int {
    match error {
        Error::QueueFull { .. }
        | Error::NoRoom { .. }
        | Error::TooManyEntries { .. }
        | Error::TooMuchInline { .. }
        | Error::NoMemory { .. } => libc::ENOMEM,
        Error::AboveLimit { .. }
        | Error::Invalid { .. }
        | Error::Missing { .. }
        | Error::ForeignObject { .. }
        | Error::BadOpcode { .. }
        | Error::EntryTooLong { .. }
        | Error::Misuse { .. }
        | Error::BadTransition { .. }
        | Error::BadAttribute { .. } => libc::EINVAL,
        Error::Unsupported { .. } | Error::Lacks { .. } => libc::EOPNOTSUPP,
        Error::InUse { .. } => libc::EBUSY,
        Error::StrayCompletion { .. } => libc::EIO,
        Error::Kernel { errno, .. } => errno,
    }
}

#[cold]
#[inline(never)]
pub fn refuse(call: &'static str, error: Error) -> c_int {
    Reason { call, request: None, error }.report()
}

/// Where the program wants to hear which request was refused.
pub type BadRequest<'a, R> = Option<&'a mut MaybeUninit<*const R>>;

/// Reports a refused request.
#[cold]
#[inline(never)]
pub fn report_refusal<R: Posted>(
    call: &'static str,
    (kind, number): (&'static str, u32),
    refused: &Refused<R>,
    bad: BadRequest<R>,
    explain: impl FnOnce(Error) -> Error,
) -> c_int {
    if let Some(bad) = bad {
        bad.write(refused.request);
    }
    let error = explain(refused.error);
    Reason { call, request: Some((kind, number, refused.request.wr_id())), error }.report()
}

/// 0, or a positive errno.
pub fn status(call: &'static str, result: Result<()>) -> c_int {
    result.map_or_else(|error| refuse(call, error), |()| 0)
}

/// The object, which is now the program's, or null with errno set.
pub fn created<T>(call: &'static str, result: Result<Box<T>>) -> Option<Box<T>> {
    result.map_err(|error| refuse(call, error)).ok()
}

/// An object that the program gives back. It stays the program's if it cannot be destroyed.
#[repr(transparent)]
pub struct Returned<T>(NonNull<T>);

impl<T: Destroy> Returned<T> {
    pub fn destroy(self, call: &'static str) -> c_int {
        // SAFETY: it came from `created`, and the program does not use it after this succeeds.
        unsafe {
            let result = self.0.as_ref().destroy();
            status(call, result.map(|()| drop(Box::from_raw(self.0.as_ptr()))))
        }
    }
}
