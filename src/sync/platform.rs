//! What the biased lock needs from the machine. `tests/lock.rs` has loom's version of this file.

use std::arch::asm;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
pub use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};
use std::time::Duration;

pub use crossbeam_utils::Backoff;

pub(super) use crate::error::unlikely;

/// How many entries in a row make a lock's first owner.
pub const FIRST_STREAK: u32 = 15;

static HAS_HEAVY_FENCE: AtomicBool = AtomicBool::new(false);

/// Asks the kernel for the heavy fence. Without it, every lock stays a plain spinlock.
pub fn allow_bias() {
    if !has_heavy_fence() && membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) {
        HAS_HEAVY_FENCE.store(true, Ordering::Relaxed);
    }
}

pub fn has_heavy_fence() -> bool {
    HAS_HEAVY_FENCE.load(Ordering::Relaxed)
}

/// A relaxed load and a comparison in one instruction, which the compiler never makes of them.
#[inline(always)]
pub fn holds(word: &AtomicUsize, value: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: it only reads the word. That is named from the flags before it, whose address is
        // in a register anyway.
        unsafe {
            asm!(
                "cmp [{0} + 8], {1}", "jne {2}",
                in(reg) word.as_ptr().wrapping_sub(1), in(reg) value, label { return false },
                options(nostack),
            );
        }
        true
    }
    #[cfg(target_arch = "aarch64")]
    return word.load(Ordering::Relaxed) == value;
}

/// Changes `flag` from 1 to 0, and says whether it was 1. The change is one instruction, so a signal
/// that switches user-level threads cannot split it. It need not be atomic towards other CPUs.
///
/// It writes nothing if it finds 0: another thread may be about to complete this one's batch, and
/// its unlock must not be overwritten.
#[inline(always)]
pub fn take(flag: &AtomicU8) -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: it reads and writes only the flag's byte, which no other thread writes while it is 1.
        unsafe {
            asm!(
                "cmp byte ptr [{0}], 0", "je {1}", "shr byte ptr [{0}], 1", "jnc {1}",
                in(reg) flag.as_ptr(), label { return false }, options(nostack),
            );
        }
        true
    }
    #[cfg(target_arch = "aarch64")]
    return flag.compare_exchange(1, 0, Ordering::Acquire, Ordering::Relaxed).is_ok();
}

/// A full fence, but only against [`heavy_fence`].
pub fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Makes every thread of the process run a full fence.
pub fn heavy_fence() {
    if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        // The program has sandboxed itself since. A store leaves its CPU within microseconds, and
        // at the latest on a timer interrupt, so waiting for a few of those does the same.
        std::sync::atomic::fence(Ordering::SeqCst);
        std::thread::sleep(Duration::from_millis(30));
    }
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// The thread pointer: unique among running threads, not 0, and a multiple of 16.
#[inline(always)]
pub fn this_thread() -> usize {
    let pointer;
    // SAFETY: it only reads what each ABI guarantees to be there, which never changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags));
    }
    pointer
}
