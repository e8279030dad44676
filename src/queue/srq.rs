//! A shared receive queue. Its WQEs complete in any order, so the free ones form a linked list in the
//! ring, which the card follows. We keep the same order in an array, which is quicker to walk.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

use super::work::Wqes;
use super::{FreeSlots, RecvQueue, Supply};
use crate::dma::DmaRing;
use crate::error::{Backlog, Error, Result, refuse, unlikely};
use crate::heap::{Arc, Cyclic};
use crate::mem::Slot;
use crate::sync::{Lock, Locking};
use crate::wqe::cqe::CqeFormat;
use crate::wqe::{END_OF_LIST, SEGMENT};

/// Posting takes WQEs from the front of the list, and polling adds them at the back. The last one is
/// never posted, so the two ends never meet.
#[repr(C)]
pub struct FreeList {
    /// Each WQE is a link, then a scatter list.
    pub wqes: Wqes<32>,
    /// The indices of the free WQEs, each at the position at which it will be posted. It has a spare
    /// place, so the one that was posted last is still there too.
    order: Cyclic<AtomicU32>,
    /// The position of the last.
    end: AtomicU32,
    /// It is a real lock even in a thread domain, since any CQ may complete the SRQ's requests.
    pub back: Lock<()>,
}

impl FreeList {
    pub fn new<C: CqeFormat>(ring: DmaRing<32>) -> Result<Arc<Self>> {
        let (last, order) =
            (ring.count() - 1, Cyclic::<AtomicU32>::with_at_least(ring.count() + 1)?);
        order.at(u32::MAX).store(last, Ordering::Relaxed);
        for (index, wqe) in ring.slots() {
            order.at(index).store(index, Ordering::Relaxed);
            if index < last {
                C::link_srq(wqe, index + 1);
            }
            (1..wqe.len() / SEGMENT).for_each(|entry| END_OF_LIST.store(wqe, entry * SEGMENT));
        }
        let back = Lock::new((), Locking::BIASED);
        Arc::new(Self { wqes: Wqes::new(ring)?, order, end: AtomicU32::new(last), back })
    }

    fn end(&self) -> u32 {
        self.end.load(Ordering::Acquire)
    }

    /// The index of the free WQE at `position`.
    pub fn at(&self, position: u32) -> u32 {
        self.order.at(position).load(Ordering::Relaxed)
    }

    pub fn last(&self) -> u32 {
        self.at(self.end())
    }

    /// The index of the WQE that a receive's CQE names.
    #[inline(always)]
    pub fn index_in<C: CqeFormat>(&self, cqe: crate::wqe::cqe::Cqe) -> Option<u32> {
        C::wqe_index(cqe, &self.wqes.ring).filter(|&index| self.wqes.ring.get(index).is_some())
    }

    /// Puts a completed WQE at the back of the list. The caller holds the lock on the back.
    #[inline(always)]
    pub fn retire<C: CqeFormat>(&self, _back: &(), index: u32) {
        let end = self.end.load(Ordering::Relaxed);
        let (last, next) = (self.order.at(end), self.order.at(end.wrapping_add(1)));
        next.store(index, Ordering::Relaxed);
        C::link_srq(self.wqes.ring.at(last.load(Ordering::Relaxed)), index);
        self.end.store(end.wrapping_add(1), Ordering::Release);
    }
}

/// The posting side of an SRQ.
pub type SharedQueue<F> = RecvQueue<F, Front>;

/// The front of a [`FreeList`].
pub struct Front {
    pub list: Arc<FreeList>,
    /// How many requests have been posted.
    pub position: Cell<u32>,
}

impl Supply for Front {
    const MAX_SGE: &str = "the SRQ's max_sge";
    type Cursor<'a> = FrontCursor<'a>;

    #[inline(always)]
    fn cursor(&self) -> FrontCursor<'_> {
        let (list, position) = (&*self.list, self.position.get());
        FrontCursor { list, position, end: list.end(), previous: None, saved: &self.position }
    }
}

/// A [`Front`] during one call, with what changes from request to request in registers.
pub struct FrontCursor<'a> {
    list: &'a FreeList,
    position: u32,
    end: u32,
    previous: Option<Slot<'a>>,
    saved: &'a Cell<u32>,
}

impl<'a> FreeSlots<'a> for FrontCursor<'a> {
    fn make_room(&mut self) -> bool {
        let was_full = self.position == self.end;
        self.end = self.list.end();
        was_full && self.position != self.end
    }

    #[inline(always)]
    fn claim(&self, wr_id: Option<&u64>) -> Result<Slot<'a>> {
        if self.position == self.end {
            let depth = self.list.wqes.ring.count() - 1;
            return refuse(Error::QueueFull { queue: "SRQ", depth, backlog: Backlog::Unknown });
        }
        Ok(self.list.wqes.claim(self.list.at(self.position), wr_id))
    }

    fn offset(&self) -> u32 {
        self.list.wqes.ring.geometry().offset_of(self.list.at(self.position))
    }

    #[inline(always)]
    fn previous(&self) -> Slot<'a> {
        match self.previous {
            Some(slot) => slot,
            None => {
                unlikely();
                self.list.wqes.ring.at(self.list.at(self.position.wrapping_sub(1)))
            }
        }
    }

    fn advance(&mut self, slot: Slot<'a>) {
        (self.position, self.previous) = (self.position.wrapping_add(1), Some(slot));
    }

    fn position(&self) -> u32 {
        self.position
    }

    fn save(&mut self) {
        self.saved.set(self.position);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Front {
        /// Makes a new SRQ look as if it had had `position` requests.
        pub fn start_at(&mut self, position: u32) {
            let (list, last) = (&self.list, self.list.last());
            for nth in 0..=last {
                list.order.at(position.wrapping_add(nth)).store(nth, Ordering::Relaxed);
            }
            list.order.at(position.wrapping_sub(1)).store(last, Ordering::Relaxed);
            list.end.store(position.wrapping_add(last), Ordering::Relaxed);
            self.position.set(position);
        }
    }
}
