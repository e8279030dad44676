//! A shared receive queue. Its WQEs complete in any order, so the free ones form a linked list: the
//! card follows links in the ring, and we follow a private copy of them.

use std::sync::atomic::{AtomicU32, Ordering};

use super::recv::Scatterer;
use super::work::Wqes;
use super::{Entry, Pass, RecvFormat};
use crate::dma::DmaRing;
use crate::error::{Backlog, Error, Result, refuse};
use crate::heap::{Arc, Cyclic};
use crate::ibv::wr::{Kind, PostedRecv};
use crate::mem::Shuffle;
use crate::sync::{Lock, Locking};
use crate::wqe::cqe::CqeFormat;
use crate::wqe::{END_OF_LIST, SEGMENT};

/// Posting takes WQEs from the front of the list, and polling adds them at the back. The last one is
/// never posted, so the two ends never meet.
#[repr(C)]
pub struct FreeList {
    /// Each WQE is a link, then a scatter list.
    pub wqes: Wqes<32>,
    /// For each free WQE, the one that the card will use after it.
    next: Cyclic<AtomicU32>,
    last: AtomicU32,
    /// It is a real lock even in a thread domain, since any CQ may complete the SRQ's requests.
    pub back: Lock<()>,
}

impl FreeList {
    pub fn new<C: CqeFormat>(ring: DmaRing<32>) -> Result<Arc<Self>> {
        let (last, next) = (ring.count() - 1, Cyclic::<AtomicU32>::with_at_least(ring.count())?);
        for (index, wqe) in ring.slots() {
            if index < last {
                next.at(index).store(index + 1, Ordering::Relaxed);
                C::link_srq(wqe, index + 1);
            }
            (1..wqe.len() / SEGMENT).for_each(|entry| END_OF_LIST.store(wqe, entry * SEGMENT));
        }
        let back = Lock::new((), Locking::BIASED);
        Arc::new(Self { wqes: Wqes::new(ring)?, next, last: AtomicU32::new(last), back })
    }

    #[inline(always)]
    pub fn last(&self) -> u32 {
        self.last.load(Ordering::Acquire)
    }

    /// The index of the WQE that a receive's CQE names.
    #[inline(always)]
    pub fn index_in<C: CqeFormat>(&self, cqe: crate::wqe::cqe::Cqe) -> Option<u32> {
        C::wqe_index(cqe, &self.wqes.ring).filter(|&index| self.wqes.ring.get(index).is_some())
    }

    /// Puts a completed WQE at the back of the list. The caller holds the lock on the back.
    #[inline(always)]
    pub fn retire<C: CqeFormat>(&self, _back: &(), index: u32) {
        let last = self.last.load(Ordering::Relaxed);
        C::link_srq(self.wqes.ring.at(last), index);
        self.next.at(last).store(index, Ordering::Relaxed);
        self.last.store(index, Ordering::Release);
    }
}

/// The posting side of an SRQ.
pub struct SharedQueue<F> {
    pub front: Front,
    pub list: Arc<FreeList>,
    writer: Scatterer<F>,
}

#[derive(Clone, Copy)]
pub struct Front {
    /// The first free WQE.
    pub first: u32,
    /// How many requests have been posted.
    pub posted: u32,
    /// The WQE that was posted last, for cards that link each WQE to the next.
    newest: u32,
}

impl<F: RecvFormat> SharedQueue<F> {
    pub fn new(list: Arc<FreeList>, max_sge: u32, format: F) -> Self {
        let front = Front { first: 0, posted: 0, newest: list.last() };
        Self { front, list, writer: Scatterer::new(max_sge, format) }
    }

    pub fn format(&self) -> &F {
        &self.writer.format
    }

    #[inline(always)]
    pub fn start(&mut self) -> impl Pass<Wr = PostedRecv> {
        let Self { front: saved, list, writer } = self;
        SrqPass { front: *saved, saved, chain: Default::default(), list, writer }
    }
}

struct SrqPass<'a, F: RecvFormat> {
    front: Front,
    saved: &'a mut Front,
    chain: F::Chain,
    list: &'a FreeList,
    writer: &'a Scatterer<F>,
}

impl<'a, F: RecvFormat> SrqPass<'a, F> {
    #[inline(always)]
    fn claim(&self) -> Result<Entry<'a>> {
        let (Front { first, newest, .. }, wqes) = (self.front, &self.list.wqes);
        if first == self.list.last() {
            let depth = wqes.ring.count() - 1;
            return refuse(Error::QueueFull { queue: "SRQ", depth, backlog: Backlog::Unknown });
        }
        let (slot, wr_id) = wqes.at(first);
        let previous = if F::LINKS_WQES { wqes.ring.at(newest) } else { slot };
        let offset = wqes.ring.geometry().offset_of(first);
        Ok(Entry { slot, previous, offset, wr_id })
    }

    #[inline(always)]
    fn advance(&mut self) {
        let Front { first, posted, newest } = self.front;
        let next = self.list.next.at(first).load(Ordering::Relaxed);
        self.front = Front {
            first: next,
            posted: posted.wrapping_add(1),
            newest: if F::LINKS_WQES { first } else { newest },
        };
    }
}

impl<F: RecvFormat> Pass for SrqPass<'_, F> {
    type Wr = PostedRecv;

    #[inline(always)]
    fn append(&mut self, wr: &PostedRecv, _is_alone: bool) -> Result<()> {
        let entry = self.claim()?;
        self.writer.write(&mut self.chain, entry, wr, "the SRQ's max_sge")?;
        self.advance();
        Ok(())
    }

    #[inline(always)]
    fn append_common(&mut self, wr: &PostedRecv, kind: Kind, _is_alone: bool) -> Option<()> {
        let entry = self.claim().ok()?;
        self.writer.write_common(&mut self.chain, entry, wr, kind)?;
        self.advance();
        Some(())
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.front.posted
    }

    #[inline(always)]
    fn shuffle(&self) -> Option<Shuffle> {
        self.writer.shuffle
    }

    #[inline(always)]
    fn proceed(&mut self) {
        self.writer.format.proceed(&mut self.chain);
    }

    #[inline(always)]
    fn ring(self) {
        *self.saved = self.front;
        self.writer.format.ring(self.chain, self.front.posted);
    }
}
