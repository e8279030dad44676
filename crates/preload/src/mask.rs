//! Signal masks, in which SIGSEGV is never blocked: a thread that rang a doorbell would die.
//!
//! Where the program blocks SIGSEGV, the kernel's mask has SIGSTKFLT instead, which Linux never
//! sends. `siglongjmp`, `swapcontext` and new threads thus carry the program's choice along.

#![allow(unsafe_code)]

use std::ffi::c_int;

use libc::sigset_t;

use crate::raw;

/// One bit for each signal, as the kernel has it.
#[derive(Clone, Copy)]
pub struct Mask(pub u64);

pub const FAULTS: u64 = 1 << (libc::SIGSEGV - 1);
const STAND_IN: u64 = 1 << (libc::SIGSTKFLT - 1);

impl Mask {
    pub const ALL: Self = Self(u64::MAX);

    /// The C library's sets begin with the kernel's, and the rest is unused.
    pub fn of(set: &sigset_t) -> Self {
        // SAFETY: a set is an array of such words.
        Self(unsafe { std::ptr::from_ref(set).cast::<u64>().read() })
    }

    pub fn to_set(self) -> sigset_t {
        let mut words = [0; 16];
        words[0] = self.0;
        // SAFETY: a set is an array of such words.
        unsafe { std::mem::transmute::<[u64; 16], sigset_t>(words) }
    }

    /// What to give the kernel, with `how`, in place of this mask of the program's.
    pub fn for_kernel(self, how: c_int) -> Self {
        Self(match (self.0 & FAULTS != 0, how) {
            (false, _) => self.0 & !STAND_IN,
            (true, libc::SIG_UNBLOCK) => self.0 | STAND_IN,
            (true, _) => self.0 & !FAULTS | STAND_IN,
        })
    }

    /// The same, for a mask that the kernel may have had already.
    pub fn without_faults(self) -> Self {
        if self.0 & FAULTS == 0 { self } else { self.for_kernel(libc::SIG_SETMASK) }
    }

    /// What to show the program in place of this mask of the kernel's.
    pub fn for_program(self) -> Self {
        if self.holds_faults_back() { Self(self.0 | FAULTS) } else { self }
    }

    /// Whether this mask of the kernel's stands for one that blocks SIGSEGV.
    pub fn holds_faults_back(self) -> bool {
        self.0 & STAND_IN != 0
    }

    /// Changes the thread's mask, and returns the old one.
    pub fn apply(self, how: c_int) -> Self {
        let mut old = 0_u64;
        let (new_at, old_at) = (&raw const self.0 as usize, &raw mut old as usize);
        let arguments = [how.cast_unsigned() as usize, new_at, old_at, size_of_val(&old), 0, 0];
        // SAFETY: both pointers are to masks of the size given.
        unsafe { raw::syscall(libc::SYS_rt_sigprocmask, arguments) };
        Self(old)
    }
}

/// Corrects a mask that the thread got behind our back.
pub fn unblock_faults() {
    Mask(0).apply(libc::SIG_BLOCK).without_faults().apply(libc::SIG_SETMASK);
}

/// For work under a lock that a signal handler may want too.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let before = Mask::ALL.apply(libc::SIG_BLOCK);
    let result = work();
    before.apply(libc::SIG_SETMASK);
    result
}
