//! Keeps SIGSEGV ours and unblocked: a thread that rang a doorbell with it blocked would die.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{from_ref, null, null_mut};

use libc::{SIGSEGV, sighandler_t, sigset_t};

use crate::program_action;

fn none() -> sigset_t {
    // SAFETY: all zeros is the empty set.
    unsafe { zeroed() }
}

pub fn all() -> sigset_t {
    let mut set = none();
    // SAFETY: the set is initialised.
    unsafe { libc::sigfillset(&mut set) };
    set
}

fn without_faults(mut set: sigset_t) -> sigset_t {
    // SAFETY: the set is initialised.
    unsafe { libc::sigdelset(&mut set, SIGSEGV) };
    set
}

unsafe fn real_sigmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        real!(pthread_sigmask: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int)(how, set, old)
    }
}

pub unsafe fn real_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        real!(sigaction: fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int)(
            signal, new, old,
        )
    }
}

/// Undoes a mask that the process inherited.
pub fn unblock_faults() {
    let mut faults = none();
    // SAFETY: the set is initialised.
    unsafe {
        libc::sigaddset(&mut faults, SIGSEGV);
        real_sigmask(libc::SIG_UNBLOCK, &faults, null_mut());
    }
}

/// For work under a lock that a signal handler may want too.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut before = none();
    // SAFETY: both sets are initialised.
    unsafe { real_sigmask(libc::SIG_BLOCK, &all(), &mut before) };
    let result = work();
    // SAFETY: as above.
    unsafe { real_sigmask(libc::SIG_SETMASK, &before, null_mut()) };
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_sigmask(
    how: c_int,
    set: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    // SAFETY: the caller's arguments, with a copy in place of its set.
    unsafe {
        match set.as_ref() {
            Some(&set) if how != libc::SIG_UNBLOCK => real_sigmask(how, &without_faults(set), old),
            _ => real_sigmask(how, set, old),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the caller's arguments.
    match unsafe { pthread_sigmask(how, set, old) } {
        0 => 0,
        errno => {
            super::set_errno(errno);
            -1
        }
    }
}

/// Defines functions whose last argument is a mask. The others are listed.
macro_rules! mask_takers {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type,)* set: *const sigset_t) -> c_int {
            // SAFETY: the caller's arguments, with a copy in place of its set.
            unsafe {
                let set = set.as_ref().map(|&set| without_faults(set));
                let set = set.as_ref().map_or(null(), from_ref);
                real!($name: fn($($type,)* *const sigset_t) -> c_int)($($argument,)* set)
            }
        }
    )*};
}

type Opaque = *mut c_void;

mask_takers! {
    sigsuspend();
    ppoll(descriptors: Opaque, count: libc::nfds_t, timeout: Opaque);
    pselect(count: c_int, read: Opaque, write: Opaque, except: Opaque, timeout: Opaque);
    epoll_pwait(poller: c_int, events: Opaque, count: c_int, timeout: c_int);
    pthread_attr_setsigmask_np(attributes: Opaque);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller's pointer is null or valid.
    let new = unsafe { new.as_ref() }
        .map(|new| libc::sigaction { sa_mask: without_faults(new.sa_mask), ..*new });
    // SAFETY: the caller's arguments, with a copy in place of its action.
    let ask_kernel =
        || unsafe { real_sigaction(signal, new.as_ref().map_or(null(), from_ref), old) };
    if signal != SIGSEGV {
        return ask_kernel();
    }
    program_action::with(|action| {
        let Some(action) = action else { return ask_kernel() };
        // SAFETY: the caller's pointer is null or valid.
        if let Some(old) = unsafe { old.as_mut() } {
            *old = *action;
        }
        *action = new.unwrap_or(*action);
        0
    })
}

/// Defines a variant of `signal`, which inside the C library would bypass our `sigaction`.
macro_rules! signal_variant {
    ($name:ident, $flags:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the caller's arguments; all zeros is a valid action.
            unsafe {
                if signal != SIGSEGV {
                    return real!($name: fn(c_int, sighandler_t) -> sighandler_t)(signal, handler);
                }
                let new = libc::sigaction { sa_sigaction: handler, sa_flags: $flags, ..zeroed() };
                let mut old = new;
                if sigaction(signal, &new, &mut old) == 0 { old.sa_sigaction } else { libc::SIG_ERR }
            }
        }
    };
}

signal_variant!(signal, libc::SA_RESTART);
// What `signal` means to a program compiled as strict ISO C.
signal_variant!(__sysv_signal, libc::SA_RESETHAND | libc::SA_NODEFER);
