//! A shared receive queue. Its WQEs complete in any order, so they form a linked list: the card
//! follows links in the ring, and we follow a private copy of them.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use super::{Outcome, Scatter, post_each_receive};
use crate::error::refuse;
use crate::mem::{Cyclic, Record, Ring, Shared, Slot};
use crate::sync::{Lock, Threading};
use crate::sys::request::{EntryLimit, PostedReceive};
use crate::wqe::{END_OF_LIST, Sink, UNIT};
use crate::{Backlog, Error, Result};

#[repr(C)]
pub struct SharedQueue {
    ids: Cyclic<AtomicU64>,
    /// Each WQE is a link, then a scatter list.
    pub ring: Ring<32>,
    /// `max_sge`.
    entries: u32,
    /// For each free WQE, the one that the card will use after it.
    next: Cyclic<AtomicU32>,
    /// Posting takes WQEs from the front of the free list.
    pub list: Lock<FreeList>,
    /// Polling adds them at the back. The last one is never posted, so the two ends never meet.
    last: AtomicU32,
    back: Lock<()>,
}

pub struct FreeList {
    pub first: u32,
    /// How many requests have been posted.
    pub posted: u32,
    /// The WQE that was posted last, for cards that link each WQE to the one before it.
    pub newest: u32,
}

impl SharedQueue {
    /// `link(wqe, index)` makes the ring's `wqe` lead to the WQE at `index`.
    pub fn new(
        ring: Ring<32>,
        entries: u32,
        threading: Threading,
        link: impl Fn(Slot<32>, u32),
    ) -> Result<Shared<Self>> {
        let last = ring.count() - 1;
        let next = Cyclic::<AtomicU32>::with_at_least(ring.count())?;
        for (index, wqe) in ring.slots() {
            if index < last {
                next.at(index).store(index + 1, Ordering::Relaxed);
                link(wqe, index + 1);
            }
            (1..wqe.len() / UNIT).for_each(|entry| wqe.put(entry * UNIT, END_OF_LIST));
        }
        Shared::new(Self {
            ids: Cyclic::with_at_least(ring.count())?,
            ring,
            entries,
            next,
            list: Lock::new(FreeList { first: 0, posted: 0, newest: last }, threading),
            last: AtomicU32::new(last),
            back: Lock::new((), threading),
        })
    }

    #[inline(always)]
    pub fn last_free(&self) -> u32 {
        self.last.load(Ordering::Acquire)
    }

    /// Writes `request` into the first free WQE, and returns that WQE's index.
    #[inline(always)]
    pub fn write(&self, list: &mut FreeList, request: Scatter) -> Result<u32> {
        let index = list.first;
        if index == self.last_free() {
            let depth = self.ring.count() - 1;
            return refuse(Error::QueueFull { queue: "SRQ", depth, backlog: Backlog::Unknown });
        }
        let limit = EntryLimit { most: self.entries, name: "the SRQ's max_sge" };
        request.write(self.ring.at(index), UNIT, limit, true)?;
        self.ids.at(index).store(request.wr_id(), Ordering::Relaxed);
        list.first = self.next.at(index).load(Ordering::Relaxed);
        list.posted = list.posted.wrapping_add(1);
        Ok(index)
    }

    /// Posting, for cards that read a counter from a record.
    #[inline(always)]
    pub fn post_list<'a>(
        &self,
        record: &Record,
        requests: &'a PostedReceive,
    ) -> Outcome<'a, PostedReceive> {
        let mut list = self.list.lock();
        let outcome = post_each_receive(
            requests,
            #[inline(always)]
            |request| self.write(&mut list, request).map(drop),
        );
        record.announce(list.posted);
        outcome
    }

    /// See [`super::Post::post_quickly`].
    #[inline(always)]
    pub fn post_quickly(&self, record: &Record, request: &PostedReceive) -> Option<()> {
        let request = Scatter::common(request)?;
        let mut list = self.list.lock_at_once()?;
        self.write(&mut list, request).ok()?;
        record.announce(list.posted);
        Some(())
    }

    #[inline(always)]
    pub fn id(&self, index: u32) -> u64 {
        self.ids.at(index).load(Ordering::Relaxed)
    }

    /// Puts a completed WQE at the back of the list, and returns its `wr_id`. `link` is as for `new`.
    #[inline(always)]
    pub fn retire(&self, index: u32, link: impl FnOnce(Slot<32>, u32)) -> Option<u64> {
        self.ring.get(index)?;
        let wr_id = self.id(index);
        let _back = self.back.lock();
        let last = self.last.load(Ordering::Relaxed);
        self.next.at(last).store(index, Ordering::Relaxed);
        link(self.ring.at(last), index);
        self.last.store(index, Ordering::Release);
        Some(wr_id)
    }
}
