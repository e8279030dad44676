//! Pages of the card itself: doorbells, BlueFlame and the clock.

use std::os::fd::RawFd;
use std::ptr::{self, NonNull};

use super::{Slot, access, page_size};
use crate::Result;
use crate::endian::{Be32, Be64};

pub struct DevicePage(NonNull<u8>);

// SAFETY: any thread may access the card, and each access is one instruction.
unsafe impl Send for DevicePage {}
// SAFETY: as above.
unsafe impl Sync for DevicePage {}

impl DevicePage {
    /// Page number `page` of an open device, with `libc::PROT_READ` or `libc::PROT_WRITE`.
    pub fn map(device: RawFd, page: u8, protection: i32) -> Result<Self> {
        let length = page_size();
        let offset = libc::off_t::from(page) * libc::off_t::try_from(length).unwrap_or_default();
        // SAFETY: a new mapping disturbs nothing.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), length, protection, libc::MAP_SHARED, device, offset)
        };
        match NonNull::new(start.cast()) {
            Some(page) if start != libc::MAP_FAILED => Ok(Self(page)),
            _ => Err(crate::sys::last_os_error("mapping a page of the device")),
        }
    }

    pub fn start(&self) -> NonNull<u8> {
        self.0
    }

    /// The register at `offset`, which wraps round within the page.
    pub fn register<T>(&'static self, offset: usize) -> Register<T> {
        const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>() <= 8) };
        // SAFETY: the offset is inside the page, and aligned for `T`.
        Register(unsafe { self.0.add((offset % page_size()) & !(size_of::<T>() - 1)) }.cast())
    }

    /// Copies the first `blocks` 64-byte blocks of `source` to `offset`, in ascending order.
    /// The card assembles them as they come, so `memcpy`, which picks its own order and
    /// widths, would corrupt them. A copy that would leave the slot or the first 4 KiB is not made.
    #[inline(always)]
    pub fn copy_blocks(&self, offset: u32, source: Slot<64>, blocks: u32) {
        const SMALLEST_PAGE: usize = 4096;
        let (offset, words) = (offset as usize & !7, blocks as usize * 8);
        let Some(source) = source.field::<Be64>(0, words) else { return };
        if offset + words * 8 > SMALLEST_PAGE {
            return;
        }
        let target = self.0.as_ptr().wrapping_add(offset).cast::<Be64>();
        for block in 0..blocks as usize {
            // SAFETY: both ranges were checked above.
            unsafe { access::copy_block(target.add(block * 8), source.add(block * 8)) };
        }
    }
}

impl Drop for DevicePage {
    fn drop(&mut self) {
        // SAFETY: `map` made this mapping.
        unsafe { libc::munmap(self.0.as_ptr().cast(), page_size()) };
    }
}

/// A word on a device page. Each access is a single load or store of its full width.
#[derive(Clone, Copy)]
pub struct Register<T>(NonNull<T>);

// SAFETY: as for the page.
unsafe impl<T> Send for Register<T> {}
// SAFETY: as for the page.
unsafe impl<T> Sync for Register<T> {}

impl<T> Register<T> {
    pub fn address(self) -> NonNull<T> {
        self.0
    }

    #[inline(always)]
    pub fn write(self, value: T) {
        // SAFETY: the register is inside a page that is mapped for as long as it is used.
        unsafe { access::store(self.0.as_ptr(), value) };
    }
}

impl Register<Be32> {
    pub fn read(self) -> Be32 {
        // SAFETY: as for `write`.
        let value = unsafe { access::load(self.0.as_ptr()) };
        // Reads of a device are answered in any order otherwise.
        super::barrier::from_device();
        value
    }
}
