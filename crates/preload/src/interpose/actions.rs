//! Calls that set a signal's action. Once a device page is mapped, that of SIGSEGV stays ours.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{from_ref, null};

use libc::{SIG_ERR, SIGSEGV, sighandler_t, stack_t};

use super::masks;
use crate::mask::{self, Mask};
use crate::{program_action, trap};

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

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the caller's pointer is null or valid.
    let new = unsafe { new.as_ref() }.map(|new| libc::sigaction {
        sa_mask: Mask::of(&new.sa_mask).for_kernel(libc::SIG_BLOCK).to_set(),
        ..*new
    });
    // SAFETY: the caller's arguments, with a copy in place of its action.
    let ask_kernel =
        || unsafe { real_sigaction(signal, new.as_ref().map_or(null(), from_ref), old) };
    let ask_us = |stored: &mut Option<libc::sigaction>| {
        let Some(action) = stored else { return ask_kernel() };
        // SAFETY: the caller's pointer is null or valid.
        if let Some(old) = unsafe { old.as_mut() } {
            *old = *action;
        }
        if let Some(new) = new {
            *action = new;
            trap::stand_in_for(action);
        }
        0
    };
    let result = if signal == SIGSEGV { program_action::with(ask_us) } else { ask_kernel() };
    // SAFETY: the caller's pointer is null or valid.
    if let Some(old) = unsafe { old.as_mut() }.filter(|_| result == 0) {
        old.sa_mask = Mask::of(&old.sa_mask).for_program().to_set();
    }
    result
}

/// For the older calls, which inside the C library would bypass our `sigaction`.
/// Returns the handler that SIGSEGV had.
unsafe fn swap_fault_handler(handler: Option<sighandler_t>, flags: c_int) -> sighandler_t {
    // SAFETY: all zeros is a valid action, and the caller vouches for the handler.
    unsafe {
        let mut old = zeroed();
        let new =
            handler.map(|sa_sigaction| libc::sigaction { sa_sigaction, sa_flags: flags, ..old });
        let result = sigaction(SIGSEGV, new.as_ref().map_or(null(), from_ref), &mut old);
        if result == 0 { old.sa_sigaction } else { SIG_ERR }
    }
}

macro_rules! signal_variants {
    ($($name:ident),+: $flags:expr) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the caller's arguments.
            unsafe {
                if signal == SIGSEGV {
                    return swap_fault_handler(Some(handler), $flags);
                }
                real!($name: fn(c_int, sighandler_t) -> sighandler_t)(signal, handler)
            }
        }
    )+};
}

signal_variants!(signal, bsd_signal, ssignal: libc::SA_RESTART);
// What `signal` means to a program compiled as strict ISO C.
signal_variants!(sysv_signal, __sysv_signal: libc::SA_RESETHAND | libc::SA_NODEFER);

#[unsafe(no_mangle)]
unsafe extern "C" fn sigset(signal: c_int, handler: sighandler_t) -> sighandler_t {
    const SIG_HOLD: sighandler_t = 2;
    if signal != SIGSEGV {
        // SAFETY: the caller's arguments.
        return unsafe { real!(sigset: fn(c_int, sighandler_t) -> sighandler_t)(signal, handler) };
    }
    let holds = handler == SIG_HOLD;
    // SAFETY: the caller's handler.
    let old = unsafe { swap_fault_handler((!holds).then_some(handler), 0) };
    let how = if holds { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK };
    if masks::change(how, Mask(mask::FAULTS)).holds_faults_back() { SIG_HOLD } else { old }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigignore(number: c_int) -> c_int {
    // SAFETY: no code of the program's is involved.
    if unsafe { signal(number, libc::SIG_IGN) } == SIG_ERR { -1 } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: the caller's arguments.
    let (result, new) = unsafe {
        (real!(sigaltstack: fn(*const stack_t, *mut stack_t) -> c_int)(new, old), new.as_ref())
    };
    if let Some(new) = new.filter(|new| result == 0 && new.ss_flags & libc::SS_DISABLE == 0) {
        trap::allow_for_alternate_stack(new.ss_size);
    }
    result
}
