//! The C library functions that this library stands in front of.
//!
//! Their contracts are the C library's. Threads get cancelled inside them, which unwinds through
//! these frames, so no value with a destructor lives across a call to the real function.
//! On x86_64 a variadic argument travels like a fixed one, and is declared as such.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering};

use rustix::io::Errno;

/// The definition of `name` that ours hides, as a function of the given type.
macro_rules! real {
    ($name:ident $(@ $version:literal)?: fn($($argument:ty),*) -> $result:ty) => {{
        static REAL: $crate::interpose::Real = $crate::interpose::Real::new(
            concat!(stringify!($name), "\0"),
            concat!($($version,)? "\0"),
        );
        type Function = unsafe extern "C" fn($($argument),*) -> $result;
        std::mem::transmute::<*mut std::ffi::c_void, Function>(REAL.address())
    }};
}

pub mod actions;
mod descriptors;
mod hooks;
mod inner_calls;
mod masks;
mod memory;
mod paths;
mod rdma;
mod timers;
mod waits;

/// A symbol of the next library, looked up on first use: constructors that run before ours call us.
struct Real {
    name: &'static CStr,
    /// Empty for the default version.
    version: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Real {
    const fn new(name: &'static str, version: &'static str) -> Self {
        let name = CStr::from_bytes_with_nul(name.as_bytes());
        let version = CStr::from_bytes_with_nul(version.as_bytes());
        let (Ok(name), Ok(version)) = (name, version) else { panic!("unterminated symbol") };
        Self { name, version, address: AtomicPtr::new(null_mut()) }
    }

    fn address(&self) -> *mut c_void {
        let mut address = self.address.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: both strings are terminated.
            address = unsafe {
                if self.version.is_empty() {
                    libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr())
                } else {
                    libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), self.version.as_ptr())
                }
            };
            self.address.store(address, Ordering::Relaxed);
        }
        address
    }
}

pub fn errno() -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() }
}

fn set_errno(errno: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// Turns a result into C's convention: the value, or -1 and `errno`.
fn to_c<T: From<i8>>(result: Result<impl TryInto<T>, Errno>) -> T {
    result.and_then(|value| value.try_into().map_err(|_| Errno::OVERFLOW)).unwrap_or_else(|errno| {
        set_errno(errno.raw_os_error());
        T::from(-1)
    })
}

/// Refuses RDMA netlink, so that libibverbs scans sysfs and finds the card even on a host whose
/// kernel has RDMA devices or modules of its own.
#[unsafe(no_mangle)]
unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if domain == libc::AF_NETLINK && protocol == libc::NETLINK_RDMA {
        return to_c(Err::<c_int, _>(Errno::PROTONOSUPPORT));
    }
    // SAFETY: the caller's arguments.
    unsafe { real!(socket: fn(c_int, c_int, c_int) -> c_int)(domain, kind, protocol) }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // Before the program can change its environment.
    crate::settings::get();
    crate::fork::prepare();
    // Makes this process the action's owner.
    crate::program_action::with(|_| {});
    crate::mask::unblock_faults();
    // Looks up the functions that signal handlers commonly call, where `dlsym` would not be safe.
    descriptors::real_write();
    descriptors::real_read();
    masks::real_setcontext();
    masks::real_swapcontext();
    waits::prepare();
    // SAFETY: the calls change nothing.
    unsafe {
        actions::real_sigaction(libc::SIGSEGV, null(), null_mut());
        masks::pthread_sigmask(libc::SIG_BLOCK, null(), null_mut());
    }
}

/// The set-up that programs which never open the device are spared.
pub fn on_device_open() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        inner_calls::redirect();
        crate::refusals::listen();
    });
}
