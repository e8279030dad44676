//! The register to which a whole WQE can be written, which saves the card from fetching it.

use crate::dma::DevicePage;
use crate::mem::{Slot, barrier};
use crate::sync::{Lock, Locking};

pub struct BlueFlame {
    page: DevicePage,
    /// The size of half the register. The halves are used in turn, so that one copy cannot merge
    /// with the next.
    pub half: u32,
    /// The offset of the half to use next. Every QP of the context shares it, in any thread domain.
    /// Taking it is also a barrier that the copy needs.
    next: Lock<u32>,
}

impl BlueFlame {
    pub fn new(page: DevicePage, register_bytes: u32) -> Self {
        Self {
            page,
            half: register_bytes.min(4096) / 128 * 64,
            next: Lock::new(0, Locking::UNBIASED),
        }
    }

    #[inline(always)]
    pub fn push(&self, wqe: Slot, bytes: u32) {
        let mut next = self.next.lock_unbiased();
        // The card may fall back on the ring, so the WQE must be complete there first.
        barrier::before_write_combining();
        self.page.write_combining(*next, wqe, bytes);
        // Otherwise the copy could linger in this CPU while another overtakes it.
        barrier::flush();
        *next ^= self.half;
    }
}
