//! Barriers between the CPU and the card. Rust's own fences order CPUs only.

use std::arch::asm;

#[cfg(test)]
use super::journal::{self, Barrier, Event};

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
)))]
compile_error!("Ferrule has device barriers only for Linux on x86_64 and little-endian aarch64");

/// Runs one instruction per architecture. Even an empty one stops the compiler moving accesses.
macro_rules! barrier {
    (x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        #[cfg(test)]
        journal::note(Event::Barrier(Barrier { x86_64: $x86_64, aarch64: $aarch64 }));
        // SAFETY: a barrier changes no register and no memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!($x86_64, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!($aarch64, options(nostack, preserves_flags));
        }
    };
}

/// The card sees earlier stores to memory before any later store: a validity word, a record or a
/// doorbell.
pub fn to_device() {
    barrier!(x86_64: "", aarch64: "dmb oshst");
}

/// Earlier loads of what the card wrote complete before any later load or store.
///
/// x86 never reorders those in ordinary memory; the kernel's driver for these cards relies on
/// that too.
pub fn from_device() {
    barrier!(x86_64: "", aarch64: "dmb oshld");
}

/// Earlier stores have left the CPU, write-combining buffers included.
pub fn flush() {
    barrier!(x86_64: "sfence", aarch64: "dsb st");
}

/// The card sees earlier stores to memory before later write-combining stores.
///
/// The caller must just have taken a real lock: on x86 its atomic instruction is the barrier.
pub fn before_write_combining() {
    barrier!(x86_64: "", aarch64: "dsb st");
}
