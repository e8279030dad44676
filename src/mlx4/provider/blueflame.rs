//! The register to which a whole WQE can be written, which saves the card from fetching it.

use std::sync::atomic::{AtomicU32, Ordering};

use crossbeam_utils::Backoff;

use crate::dma::DevicePage;
use crate::mem::{Slot, barrier};

const BUSY: u32 = u32::MAX;

/// Every QP of a context shares it, in any thread domain.
pub struct BlueFlame {
    page: DevicePage,
    /// The size of half the register. The halves are used in turn, so that one copy cannot merge
    /// with the next.
    pub half: u32,
    /// The offset of the half to use next, or `BUSY` during a copy. Taking it needs an atomic
    /// instruction, which is also a barrier that the copy needs.
    next: AtomicU32,
}

impl BlueFlame {
    pub fn new(page: DevicePage, register_bytes: u32) -> Self {
        Self { page, half: register_bytes.min(4096) / 128 * 64, next: AtomicU32::new(0) }
    }

    #[inline(never)]
    pub fn push(&self, wqe: Slot, bytes: u32) {
        match self.try_take() {
            Some(offset) => self.copy(offset, wqe, bytes),
            None => self.wait_and_push(wqe, bytes),
        }
    }

    #[inline(always)]
    fn copy(&self, offset: u32, wqe: Slot, bytes: u32) {
        // The card may fall back on the ring, so the WQE must be complete there first.
        barrier::before_write_combining();
        self.page.write_combining(offset, wqe, bytes);
        // Otherwise the copy could linger in this CPU while another overtakes it.
        barrier::flush();
        self.next.store(offset ^ self.half, Ordering::Release);
    }

    #[inline(always)]
    fn try_take(&self) -> Option<u32> {
        Some(self.next.swap(BUSY, Ordering::Acquire)).filter(|&offset| offset != BUSY)
    }

    #[cold]
    #[inline(never)]
    fn wait_and_push(&self, wqe: Slot, bytes: u32) {
        let backoff = Backoff::new();
        loop {
            backoff.snooze();
            if self.next.load(Ordering::Relaxed) != BUSY
                && let Some(offset) = self.try_take()
            {
                return self.copy(offset, wqe, bytes);
            }
        }
    }
}
