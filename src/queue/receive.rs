//! A receive queue that rings no doorbell: the card reads a counter from a record.
//! ConnectX and Arbel both work so.

use super::{Head, Post, Refused, WorkQueue, post_each};
use crate::Result;
use crate::endian::Be32;
use crate::mem::{Record, Shared, barrier};
use crate::sync::{Lock, Threading};
use crate::sys::request::{EntryLimit, Posted, PostedReceive};
use crate::wqe::{self, END_OF_LIST, Sink, UNIT, payload};

/// Each WQE's scatter list starts at `OFFSET`.
pub struct ReceiveQueue<const OFFSET: u32> {
    head: Lock<Head>,
    /// `max_recv_sge`.
    entries: u32,
    pub queue: Shared<WorkQueue<16>>,
    pub record: Record,
}

impl<const OFFSET: u32> ReceiveQueue<OFFSET> {
    pub fn new(
        queue: Shared<WorkQueue<16>>,
        entries: u32,
        record: Record,
        threading: Threading,
    ) -> Self {
        Self { head: Lock::new(Head::default(), threading), entries, queue, record }
    }

    pub fn reset(&self) {
        self.queue.reset(&mut self.head.lock());
        self.record.set_first(Be32::ZERO);
    }

    #[inline(always)]
    fn write(&self, head: &mut Head, position: u32, request: &PostedReceive) -> Result<()> {
        let queue = &*self.queue;
        queue.check_room(head, position)?;
        let limit = EntryLimit { most: self.entries, name: "max_recv_sge" };
        write_scatter_list(queue.ring.wrapping(position), OFFSET, request, limit, true)?;
        queue.set_id(position, request.wr_id());
        Ok(())
    }

    #[inline(always)]
    fn announce(&self, head: &mut Head, position: u32) {
        head.position = position;
        self.record.announce(position);
    }
}

impl<const OFFSET: u32> Post<PostedReceive> for ReceiveQueue<OFFSET> {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedReceive) -> Result<(), Refused<'a, PostedReceive>> {
        let mut head = self.head.lock();
        let mut position = head.position;
        let outcome = post_each(list, |request| {
            self.write(&mut head, position, request)?;
            position = position.wrapping_add(1);
            Ok(())
        });
        self.announce(&mut head, position);
        outcome
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedReceive) -> Option<()> {
        let mut head = self.head.lock_at_once()?;
        let position = head.position;
        request.only_entry().filter(|entry| payload::is_plain(entry))?;
        self.write(&mut head, position, request).ok()?;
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

/// Writes the entries of `request` at `offset`, and returns how many that was. If the list
/// `is_terminated`, one that is shorter than the limit gets an end marker.
#[inline(always)]
pub fn write_scatter_list(
    sink: impl Sink,
    offset: u32,
    request: &PostedReceive,
    limit: EntryLimit,
    is_terminated: bool,
) -> Result<u32> {
    let room = if is_terminated { limit.most } else { 0 };
    if let Some(entry) = request.only_entry()
        && payload::is_plain(entry)
        && limit.most > 0
    {
        sink.put(offset, wqe::data(entry));
        if room > 1 {
            sink.put(offset + UNIT, END_OF_LIST);
        }
        return Ok(1);
    }
    payload::scatter(sink, offset, request.entries(limit)?, room)
}
