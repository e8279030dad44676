//! A receive queue that rings no doorbell: the card reads a counter from a record.
//! ConnectX and Arbel both work so.

use std::num::NonZeroU32;

use super::{Head, Outcome, Post, PostingEnd, WorkQueue, post_each};
use crate::Result;
use crate::endian::Be32;
use crate::error::unlikely;
use crate::mem::{Record, Shared, Slot, barrier};
use crate::request::Sge;
use crate::sync::{Lock, Threading};
use crate::sys::request::{EntryLimit, Posted, PostedReceive};
use crate::wqe::payload;
use crate::wqe::{END_OF_LIST, Sink, UNIT};

/// Each WQE's scatter list starts at `OFFSET`.
#[repr(C)]
pub struct ReceiveQueue<const OFFSET: u32> {
    head: Lock<Head>,
    /// `max_recv_sge`. Both families grant at least 1.
    entries: NonZeroU32,
    end: PostingEnd<16>,
    pub record: Record,
}

impl<const OFFSET: u32> ReceiveQueue<OFFSET> {
    pub fn new(
        queue: Shared<WorkQueue<16>>,
        entries: u32,
        record: Record,
        threading: Threading,
    ) -> Self {
        Self {
            head: Lock::new(Head::default(), threading),
            entries: NonZeroU32::new(entries).unwrap_or(NonZeroU32::MIN),
            end: PostingEnd::new(queue),
            record,
        }
    }

    pub fn queue(&self) -> &Shared<WorkQueue<16>> {
        self.end.queue()
    }

    pub fn reset(&self) {
        self.queue().reset(&mut self.head.lock());
        self.record.set_first(Be32::ZERO);
    }

    #[inline(always)]
    fn write(&self, slot: Slot<16>, request: Scatter) -> Result<()> {
        let limit = EntryLimit { most: self.entries.get(), name: "max_recv_sge" };
        request.write(slot, OFFSET, limit, true).map(drop)
    }

    #[inline(always)]
    fn announce(&self, head: &mut Head, position: u32) {
        head.position = position;
        self.record.announce(position);
    }
}

impl<const OFFSET: u32> Post for ReceiveQueue<OFFSET> {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedReceive) -> Outcome<'a, PostedReceive> {
        let mut head = self.head.lock();
        let (slots, mut position) = (self.end.slots(), head.position);
        let outcome = post_each_receive(
            list,
            #[inline(always)]
            |request| {
                self.write(slots.claim(&mut head, position, request.wr_id())?, request)?;
                position = position.wrapping_add(1);
                Ok(())
            },
        );
        self.announce(&mut head, position);
        outcome
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedReceive) -> Option<()> {
        let scatter = Scatter::common(request)?;
        let mut head = self.head.lock_at_once()?;
        self.write(self.end.claim(&mut head, request).ok()?, scatter).ok()?;
        let position = head.position;
        self.announce(&mut head, position.wrapping_add(1));
        Some(())
    }
}

impl Record {
    /// Tells the card how many receives have been posted.
    #[inline(always)]
    pub fn announce(&self, count: u32) {
        // The card must not find the count before the WQEs.
        barrier::to_device();
        self.set_first(Be32::new(count & 0xffff));
    }
}

/// Posts each request of a list in turn. `post` is compiled twice, once for the common kind.
#[inline(always)]
pub fn post_each_receive<'a>(
    list: &'a PostedReceive,
    mut post: impl FnMut(Scatter<'a>) -> Result<()>,
) -> Outcome<'a, PostedReceive> {
    post_each(
        list,
        #[inline(always)]
        |request| match Scatter::common(request) {
            Some(common) => post(common),
            None => post(Scatter { request, only: None }),
        },
    )
}

/// A receive request, and its entry if that is a single plain one. That kind is written without a
/// loop, and where the compiler knows that it is of that kind, nothing else is left.
#[derive(Clone, Copy)]
pub struct Scatter<'a> {
    request: &'a PostedReceive,
    only: Option<&'a Sge>,
}

impl<'a> Scatter<'a> {
    #[inline(always)]
    pub fn common(request: &'a PostedReceive) -> Option<Self> {
        Some(Self { request, only: Some(request.only_entry()?) })
    }

    #[inline(always)]
    pub fn wr_id(self) -> u64 {
        self.request.wr_id()
    }

    /// Writes the entries at `offset`, and returns how many that was. If the list `is_terminated`,
    /// one that is shorter than the limit gets an end marker.
    #[inline(always)]
    pub fn write(
        self,
        sink: impl Sink,
        offset: u32,
        limit: EntryLimit,
        is_terminated: bool,
    ) -> Result<u32> {
        let room = if is_terminated { limit.most } else { 0 };
        let Some(entry) = self.only else {
            unlikely();
            return payload::scatter(sink, offset, self.request.entries(limit)?, room);
        };
        sink.put(offset, payload::only_segment(entry, limit)?);
        if room > 1 {
            unlikely();
            sink.put(offset + UNIT, END_OF_LIST);
        }
        Ok(1)
    }
}
