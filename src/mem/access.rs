//! The volatile accesses to rings and device pages, in one place so that tests can record them.

#[cfg(test)]
use super::journal;
use crate::endian::Be64;

/// # Safety
/// As for [`std::ptr::read_volatile`].
#[inline(always)]
pub unsafe fn load<T>(source: *const T) -> T {
    #[cfg(test)]
    journal::note(journal::Event::Load { address: source.addr() });
    // SAFETY: the caller's promise.
    unsafe { source.read_volatile() }
}

/// # Safety
/// As for [`std::ptr::write_volatile`].
#[inline(always)]
pub unsafe fn store<T>(target: *mut T, value: T) {
    // SAFETY: the caller's promise.
    unsafe {
        target.write_volatile(value);
        #[cfg(test)]
        journal::note_store(target, size_of::<T>());
    }
}

/// Copies 64 bytes to a write-combining page, with the stores that the stock provider uses: eight
/// ascending words on x86_64. Some aarch64 cores combine only what one instruction stores.
///
/// # Safety
/// Both point at eight aligned words.
#[inline(always)]
pub unsafe fn copy_block(target: *mut Be64, source: *const Be64) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for word in 0..8 {
            store(target.add(word), load(source.add(word)));
        }
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "ld4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{source}]",
            "st4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{target}]",
            source = in(reg) source,
            target = in(reg) target,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack, preserves_flags),
        );
        #[cfg(all(test, target_arch = "aarch64"))]
        (0..8).for_each(|word| journal::note_store(target.add(word), size_of::<Be64>()));
    }
}
