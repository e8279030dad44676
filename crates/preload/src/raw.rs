//! What this library does without the C library, whose functions others intercept.

#![allow(unsafe_code)]

use std::arch::{asm, global_asm};
use std::ffi::c_long;

pub type Arguments = [usize; 6];

/// Makes a system call. A failure gives the negated `errno`, and leaves the variable alone.
pub unsafe fn syscall(number: c_long, [a, b, c, d, e, f]: Arguments) -> isize {
    let result;
    // SAFETY: the caller vouches for the call. The instruction clobbers only rcx and r11.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

// The compiler's calls to these two stay inside the library. ThreadSanitizer would see them but
// not our locks, and report races. Showing it the locks would hide the program's own races.
global_asm!(
    ".globl memcpy, memset",
    ".hidden memcpy, memset",
    "memcpy:",
    "mov rax, rdi",
    "mov rcx, rdx",
    "rep movsb",
    "ret",
    "memset:",
    "mov r8, rdi",
    "mov eax, esi",
    "mov rcx, rdx",
    "rep stosb",
    "mov rax, r8",
    "ret",
);
