//! Turns errors into what C expects, and remembers the reason for each refusal.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::fmt;
use std::sync::RwLock;

use crate::error::{Backlog, Error, Result};
use crate::heap::Box;
use crate::log;

/// The longest reason, with its terminator.
pub const REASON_BYTES: usize = 384;

/// `ferrule_refusal_handler`.
pub type Handler = unsafe extern "C" fn(call: *const c_char, errno: c_int, reason: *const c_char);

pub static HANDLER: RwLock<Option<Handler>> = RwLock::new(None);

thread_local! {
    pub static LAST: Cell<Option<Refusal>> = const { Cell::new(None) };
}

/// glibc allocates a plug-in's thread-local storage at its first use. That is better done now than in
/// a refused post, which may have interrupted `malloc` on this thread.
pub fn prepare_thread() {
    LAST.with(|last| _ = std::hint::black_box(last));
}

/// It is put into words only if somebody asks.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub call: &'static str,
    /// The kind of queue, its number, and the request's `wr_id`.
    pub request: Option<(&'static str, u32, u64)>,
    pub error: Error,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ", self.call)?;
        if let Some((queue, number, wr_id)) = self.request {
            write!(f, "{queue} {number:#x}, wr_id {wr_id}: ")?;
        }
        self.error.fmt(f)
    }
}

impl Refusal {
    /// Records the reason, and returns its errno, which it also sets. The methods take `self` by
    /// value, so that a full queue's refusal stays in registers.
    #[inline(always)]
    pub fn report(self) -> c_int {
        let is_back_pressure = match self.error {
            Error::QueueFull { backlog, .. } => backlog != Backlog::Unsignalled,
            Error::NoRoom { .. } => true,
            _ => false,
        };
        if !is_back_pressure && !matches!(self.error, Error::Kernel { .. }) {
            self.tell_handler();
        }
        self.record()
    }

    #[inline(always)]
    fn record(self) -> c_int {
        LAST.set(Some(self));
        if log::is_enabled() {
            self.log();
        }
        let errno = errno(&self.error);
        super::set_errno(errno);
        errno
    }

    #[cold]
    #[inline(never)]
    fn log(self) {
        log::print(format_args!("{self}"));
    }

    #[cold]
    #[inline(never)]
    fn tell_handler(self) {
        if let Some(handler) = HANDLER.read().ok().and_then(|handler| *handler) {
            let call = log::c_string::<32>(format_args!("{}", self.call));
            let reason = log::c_string::<REASON_BYTES>(format_args!("{self}"));
            // SAFETY: the program gave this function for two C strings, which outlive the call.
            unsafe { handler(call.as_ptr().cast(), errno(&self.error), reason.as_ptr().cast()) };
        }
    }
}

fn errno(error: &Error) -> c_int {
    match *error {
        Error::QueueFull { .. }
        | Error::NoRoom { .. }
        | Error::TooManySges { .. }
        | Error::TooMuchInline { .. }
        | Error::NoMemory { .. } => libc::ENOMEM,
        Error::AboveLimit { .. }
        | Error::Invalid { .. }
        | Error::Missing { .. }
        | Error::ForeignObject { .. }
        | Error::BadOpcode { .. }
        | Error::SgeTooLong { .. }
        | Error::Misuse { .. }
        | Error::BadTransition { .. }
        | Error::BadAttribute { .. } => libc::EINVAL,
        Error::Unsupported { .. } | Error::Lacks { .. } => libc::EOPNOTSUPP,
        Error::InUse { .. } => libc::EBUSY,
        Error::StrayCompletion { .. } => libc::EIO,
        Error::Kernel { errno, .. } => errno,
    }
}

/// Refuses `call`, and returns a positive errno.
#[cold]
#[inline(never)]
pub fn refuse(call: &'static str, error: Error) -> c_int {
    Refusal { call, request: None, error }.report()
}

/// The same, but if the kernel answered a bare EINVAL, `find_rule` may name the rule that was broken.
#[cold]
pub fn explain(call: &'static str, error: Error, find_rule: impl FnOnce() -> Result<()>) -> c_int {
    match error {
        Error::Kernel { errno: libc::EINVAL, .. } => {
            Refusal { call, request: None, error: find_rule().err().unwrap_or(error) }.record()
        }
        _ => refuse(call, error),
    }
}

/// What a verb's function gives, and the form in which C expects that.
pub trait Outcome {
    type C: Default;

    /// A failure is reported as a refusal of `call`.
    fn into_c(self, call: &'static str) -> Self::C;
}

/// 0, or a positive errno.
impl Outcome for Result<()> {
    type C = c_int;

    fn into_c(self, call: &'static str) -> c_int {
        self.map_or_else(|error| refuse(call, error), |()| 0)
    }
}

/// The object, which is now the program's, or null with errno set.
impl<T> Outcome for Result<Box<T>> {
    type C = Option<Box<T>>;

    fn into_c(self, call: &'static str) -> Self::C {
        self.map_err(|error| refuse(call, error)).ok()
    }
}
