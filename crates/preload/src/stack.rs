//! A stack for the fault handler. The program sized its own stacks without knowing of doorbells.

#![allow(unsafe_code)]

use std::arch::{asm, naked_asm};
use std::ffi::c_void;

use crate::fork::NewChild;
use crate::lock::Lock;

/// Threads share it, as they take turns on the connection anyway.
static STACK: Lock<[u128; 4096]> = Lock::new([0; _]);

/// Tells valgrind of the stack, by its client request, which does nothing on a real CPU.
/// The thread's signals must be blocked.
pub fn prepare() {
    const VALGRIND_STACK_REGISTER: usize = 0x1501;
    let bounds = STACK.with(|stack| stack.as_ptr_range());
    let request = [VALGRIND_STACK_REGISTER, bounds.start.addr(), bounds.end.addr(), 0, 0, 0];
    // SAFETY: the rotations add up to two whole turns, and valgrind only reads the request.
    unsafe {
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &request, inout("rdx") 0 => _,
        );
    }
}

pub fn take_over(child: &NewChild) {
    STACK.take_over(child, |_| {});
}

/// Runs `work` on our stack. The thread's signals must be blocked.
pub fn run<F: FnMut()>(mut work: F) {
    unsafe extern "C" fn enter<F: FnMut()>(work: *mut c_void) {
        // SAFETY: this is the closure of `run`, which waits for us.
        unsafe { (*work.cast::<F>())() }
    }
    // SAFETY: the lock makes the stack ours, and its end is aligned.
    STACK.with(|stack| unsafe {
        call_on((&raw mut work).cast(), enter::<F>, stack.as_mut_ptr_range().end.sub(1));
    });
}

#[unsafe(naked)]
unsafe extern "C" fn call_on(
    argument: *mut c_void,
    function: unsafe extern "C" fn(*mut c_void),
    top: *mut u128,
) {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbp",
        "pop rbp",
        "ret"
    )
}
