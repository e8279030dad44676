//! A shared receive queue. Its WQEs complete in any order, so they form a linked list: the card
//! follows links in the ring, and we follow a private copy of them.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Refused, post_each, write_scatter_list};
use crate::error::refuse;
use crate::mem::{Cyclic, Record, Ring, Shared, Slot};
use crate::sync::{Lock, Threading};
use crate::sys::request::{EntryLimit, Posted, PostedReceive};
use crate::wqe::{END_OF_LIST, Sink, UNIT, payload};
use crate::{Backlog, Error, Result};

#[repr(C)]
pub struct SharedQueue {
    ids: Cyclic<AtomicU64>,
    /// Each WQE is a link, then a scatter list.
    pub ring: Ring<32>,
    /// `max_sge`.
    entries: u32,
    pub list: Lock<FreeList>,
}

/// The free WQEs, in the order in which the card will use them. The last one is never posted, so
/// that there is always a link to write to.
pub struct FreeList {
    pub first: u32,
    pub last: u32,
    next: Cyclic<u32>,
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
        let mut next = Cyclic::with_at_least(ring.count())?;
        for (index, wqe) in ring.slots() {
            if index < last {
                *next.at_mut(index) = index + 1;
                link(wqe, index + 1);
            }
            (UNIT..wqe.len()).step_by(UNIT as usize).for_each(|entry| wqe.put(entry, END_OF_LIST));
        }
        let list = Lock::new(FreeList { first: 0, last, next, posted: 0, newest: last }, threading);
        Shared::new(Self { ids: Cyclic::with_at_least(ring.count())?, ring, entries, list })
    }

    /// Writes `request` into the first free WQE, and returns that WQE's index.
    #[inline(always)]
    pub fn write(&self, list: &mut FreeList, request: &PostedReceive) -> Result<u32> {
        let index = list.first;
        if index == list.last {
            let depth = self.ring.count() - 1;
            return refuse(Error::QueueFull { queue: "SRQ", depth, backlog: Backlog::Unknown });
        }
        let limit = EntryLimit { most: self.entries, name: "the SRQ's max_sge" };
        write_scatter_list(self.ring.at(index), UNIT, request, limit, true)?;
        self.ids.at(index).store(request.wr_id(), Ordering::Relaxed);
        list.first = *list.next.at(index);
        list.posted = list.posted.wrapping_add(1);
        Ok(index)
    }

    /// Posting, for cards that read a counter from a record.
    #[inline(always)]
    pub fn post_list<'a>(
        &self,
        record: &Record,
        requests: &'a PostedReceive,
    ) -> Result<(), Refused<'a, PostedReceive>> {
        let mut list = self.list.lock();
        let outcome = post_each(requests, |request| self.write(&mut list, request).map(drop));
        record.announce(list.posted);
        outcome
    }

    /// See [`super::Post::post_quickly`].
    #[inline(always)]
    pub fn post_quickly(&self, record: &Record, request: &PostedReceive) -> Option<()> {
        let mut list = self.list.lock_at_once()?;
        request.only_entry().filter(|entry| payload::is_plain(entry))?;
        self.write(&mut list, request).ok()?;
        record.announce(list.posted);
        Some(())
    }

    #[inline(always)]
    pub fn id(&self, index: u32) -> u64 {
        self.ids.at(index).load(Ordering::Relaxed)
    }

    /// Puts a completed WQE at the end of the list, and returns its `wr_id`. `link` is as for `new`.
    #[inline(always)]
    pub fn retire(&self, index: u32, link: impl FnOnce(Slot<32>, u32)) -> Option<u64> {
        self.ring.get(index)?;
        let wr_id = self.id(index);
        let mut list = self.list.lock();
        let last = std::mem::replace(&mut list.last, index);
        *list.next.at_mut(last) = index;
        link(self.ring.at(last), index);
        Some(wr_id)
    }
}
