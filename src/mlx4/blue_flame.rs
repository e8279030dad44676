//! The register to which a whole WQE can be written, which saves the card from fetching it.

use super::wqe::CHUNK;
use crate::mem::{DevicePage, Slot, barrier};
use crate::sync::{Lock, Threading};
use crate::wqe::UNIT;

pub struct BlueFlame {
    page: DevicePage,
    /// The register's halves are used in turn, so that one copy cannot merge with the next.
    half: u32,
    /// The offset of the half to use next. Every QP of the context shares it, in any thread domain.
    /// Taking it is also a barrier that the copy needs.
    next: Lock<u32>,
}

impl BlueFlame {
    pub fn new(page: DevicePage, register_bytes: u32) -> Self {
        Self { page, half: register_bytes / 2, next: Lock::new(0, Threading::ATOMIC) }
    }

    #[inline(always)]
    pub fn fits(&self, units: u32) -> bool {
        units * UNIT <= self.half
    }

    #[inline(always)]
    pub fn push(&self, wqe: Slot<64>, units: u32) {
        let mut next = self.next.lock_atomically();
        // The card may fall back on the ring, so the WQE must be complete there first.
        barrier::before_write_combining();
        self.page.copy_blocks(*next, wqe, (units * UNIT).div_ceil(CHUNK));
        // Otherwise the copy could linger in this CPU while another overtakes it.
        barrier::flush();
        *next ^= self.half;
    }
}
