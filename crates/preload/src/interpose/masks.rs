//! Calls that set a thread's signal mask. `crate::mask` says what becomes of SIGSEGV in them.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::ptr::{from_ref, null, null_mut};

use libc::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, sigset_t, ucontext_t};

use crate::mask::Mask;

/// Lets `call` pass the kernel's form of the mask at `set`, and gives the program its own at `old`.
/// Only the kernel's word of each is touched. Zero means success.
pub unsafe fn translated<T: Default + PartialEq>(
    how: c_int,
    set: *const sigset_t,
    old: *mut sigset_t,
    call: impl FnOnce(*const sigset_t) -> T,
) -> T {
    // SAFETY: the caller's pointers are null, or to masks.
    unsafe {
        let set = set.cast::<u64>().as_ref().map(|&set| Mask(set).for_kernel(how).to_set());
        let result = call(set.as_ref().map_or(null(), from_ref));
        if let Some(old) = old.cast::<u64>().as_mut().filter(|_| result == T::default()) {
            *old = Mask(*old).for_program().0;
        }
        result
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_sigmask(
    how: c_int,
    set: *const sigset_t,
    old: *mut sigset_t,
) -> c_int {
    // SAFETY: the caller's arguments, with a copy in place of its set.
    unsafe {
        let real = real!(pthread_sigmask: fn(c_int, *const sigset_t, *mut sigset_t) -> c_int);
        translated(how, set, old, |set| real(how, set, old))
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

/// For the older calls, which inside the C library would bypass our `sigprocmask`.
pub fn change(how: c_int, mask: Mask) -> Mask {
    let mut old = Mask(0).to_set();
    // SAFETY: both sets are initialised.
    unsafe { pthread_sigmask(how, &mask.to_set(), &mut old) };
    Mask::of(&old)
}

fn change_first_32(how: c_int, mask: u32) -> u32 {
    u32::try_from(change(how, Mask(mask.into())).0 & u64::from(u32::MAX)).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn sigblock(mask: u32) -> u32 {
    change_first_32(SIG_BLOCK, mask)
}

#[unsafe(no_mangle)]
extern "C" fn sigsetmask(mask: u32) -> u32 {
    change_first_32(SIG_SETMASK, mask)
}

fn change_one(how: c_int, signal: c_int) -> c_int {
    let mut set = Mask(0).to_set();
    // SAFETY: the set is initialised.
    unsafe {
        if libc::sigaddset(&mut set, signal) == 0 { sigprocmask(how, &set, null_mut()) } else { -1 }
    }
}

#[unsafe(no_mangle)]
extern "C" fn sighold(signal: c_int) -> c_int {
    change_one(SIG_BLOCK, signal)
}

#[unsafe(no_mangle)]
extern "C" fn sigrelse(signal: c_int) -> c_int {
    change_one(SIG_UNBLOCK, signal)
}

/// Lets `call` pass the kernel's form of the mask at `set`.
pub unsafe fn under(set: *const sigset_t, call: impl FnOnce(*const sigset_t) -> c_int) -> c_int {
    // SAFETY: the caller's pointer.
    unsafe { translated(SIG_SETMASK, set, null_mut(), call) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigsuspend(set: *const sigset_t) -> c_int {
    // SAFETY: the caller's argument.
    unsafe { under(set, |set| real!(sigsuspend: fn(*const sigset_t) -> c_int)(set)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_attr_setsigmask_np(
    attributes: *mut c_void,
    set: *const sigset_t,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        let real = real!(pthread_attr_setsigmask_np: fn(*mut c_void, *const sigset_t) -> c_int);
        under(set, |set| real(attributes, set))
    }
}

/// Defines a function that switches to the context in the register `$target`. It ends in a jump,
/// because a context that is saved must be the caller's own.
macro_rules! context_switch {
    ($name:ident, $real:ident, $target:literal) => {
        pub fn $real() -> unsafe extern "C" fn() {
            // SAFETY: the function is only jumped to, so its type does not matter.
            unsafe { real!($name: fn() -> ()) }
        }

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn prepare(target: *mut ucontext_t) -> unsafe extern "C" fn() {
                // SAFETY: the caller's context is null or valid.
                unsafe {
                    if let Some(target) = target.as_mut() {
                        target.uc_sigmask = Mask::of(&target.uc_sigmask).without_faults().to_set();
                    }
                }
                $real()
            }
            naked_asm!(
                "push rdi",
                "push rsi",
                "push rax", // Aligns the stack.
                concat!("mov rdi, ", $target),
                "call {prepare}",
                "pop rsi",
                "pop rsi",
                "pop rdi",
                "jmp rax",
                prepare = sym prepare,
            )
        }
    };
}

context_switch!(setcontext, real_setcontext, "rdi");
context_switch!(swapcontext, real_swapcontext, "rsi");
