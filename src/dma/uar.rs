//! Pages of the card itself: the UAR with its doorbells, BlueFlame and the clock.

use std::ptr::{self, NonNull};

use super::page_size;
use crate::endian::Be32;
use crate::error::Result;
use crate::ibv::{Kernel, last_os_error};
use crate::mem::{Slot, barrier};

pub struct DevicePage(NonNull<u8>);

// SAFETY: any thread may unmap the page.
unsafe impl Send for DevicePage {}
// SAFETY: any thread may access the card, and each access is one instruction.
unsafe impl Sync for DevicePage {}

impl DevicePage {
    /// Page number `page` of an open device, with `libc::PROT_READ` or `libc::PROT_WRITE`.
    pub fn map(kernel: &Kernel, page: u8, protection: i32) -> Result<Self> {
        let (device, length) = (kernel.context().cmd_fd(), page_size());
        let offset = libc::off_t::from(page) * libc::off_t::try_from(length).unwrap_or_default();
        // SAFETY: a new mapping disturbs nothing.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), length, protection, libc::MAP_SHARED, device, offset)
        };
        match NonNull::new(start.cast()) {
            Some(page) if start != libc::MAP_FAILED => Ok(Self(page)),
            _ => Err(last_os_error("mapping a page of the device")),
        }
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    /// The register at `offset`, which wraps round within the page.
    pub fn register<T>(&'static self, offset: usize) -> Register<T> {
        const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>() <= 8) };
        // SAFETY: the offset is inside the page, and aligned for `T`.
        Register(unsafe { self.0.add((offset % page_size()) & !(size_of::<T>() - 1)) }.cast())
    }

    /// Copies the 64-byte blocks that hold the first `length` bytes of `wqe` to `offset`, in
    /// ascending order. The card assembles them as they come, so `memcpy`, which picks its own
    /// order and widths, would corrupt them.
    #[inline(always)]
    pub fn write_combining(&self, offset: u32, wqe: Slot, length: u32) {
        const SMALLEST_PAGE: u32 = 4096;
        // SAFETY: the page is at least that long, and stays mapped while it is borrowed.
        let page = unsafe { Slot::new(self.0, SMALLEST_PAGE) };
        let mut done = 0;
        loop {
            copy_block(page.part((offset + done) & (SMALLEST_PAGE - 64), 64), wqe.part(done, 64));
            done += 64;
            if done >= length {
                break;
            }
        }
    }
}

/// The stores that the stock provider uses: eight ascending words.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn copy_block(target: Slot, source: Slot) {
    target.copy_words(source, 64);
}

/// Some aarch64 cores combine only what one instruction stores.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn copy_block(target: Slot, source: Slot) {
    let [target, source] = [target, source].map(|slot| slot.part(0, 64).start().as_ptr());
    // SAFETY: both have just been checked to have 64 bytes.
    unsafe {
        std::arch::asm!(
            "ld4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{source}]",
            "st4 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{target}]",
            source = in(reg) source,
            target = in(reg) target,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack, preserves_flags),
        );
        #[cfg(test)]
        (0..8).for_each(|word| crate::mem::journal::note_store(target.add(8 * word), 8));
    }
}

impl Drop for DevicePage {
    fn drop(&mut self) {
        // SAFETY: `map` made this mapping.
        unsafe { libc::munmap(self.0.as_ptr().cast(), page_size()) };
    }
}

/// A word on a device page that stays mapped. Each access is one load or store of its full width.
#[derive(Clone, Copy)]
pub struct Register<T>(NonNull<T>);

// SAFETY: it is only an address on a page that any thread may access.
unsafe impl<T> Send for Register<T> {}
// SAFETY: each access is one instruction.
unsafe impl<T> Sync for Register<T> {}

impl<T> Register<T> {
    #[inline(always)]
    pub fn write(self, value: T) {
        // SAFETY: the register is aligned, and inside a page that was borrowed for good.
        unsafe {
            self.0.write_volatile(value);
            #[cfg(test)]
            crate::mem::journal::note_store(self.0.as_ptr(), size_of::<T>());
        }
    }
}

impl Register<Be32> {
    pub fn read(self) -> Be32 {
        // SAFETY: the register is four aligned bytes of a page that was borrowed for good.
        let value = unsafe { self.0.read_volatile() };
        #[cfg(test)]
        crate::mem::journal::note(crate::mem::journal::Event::Load {
            address: self.0.addr().get(),
        });
        // Reads of a device are answered in any order otherwise.
        barrier::from_device();
        value
    }
}
