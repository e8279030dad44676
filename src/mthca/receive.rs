//! A QP's receive queue. Arbel's is the common kind that counts in a record; Tavor's links its WQEs
//! and rings a doorbell.

use super::InfiniHost;
use super::cursor::{Cursor, Producer};
use super::wqe::{
    COMPLETION, FLAGS, HAS_DOORBELL, NEXT_ADDRESS, NEXT_SIZE, RECEIVE, tavor_receive_doorbell,
};
use crate::Result;
use crate::endian::{Be32, Be64};
use crate::mem::{Record, Register, Shared, barrier};
use crate::queue::{
    Outcome, Post, PostingEnd, ReceiveQueue, Scatter, WorkQueue, post_each_receive,
};
use crate::sync::{Lock, Threading};
use crate::sys::request::{EntryLimit, PostedReceive};
use crate::wqe::{END_OF_LIST, Sink, UNIT};

/// Tavor's receive doorbell, which serves SRQs too.
#[derive(Clone, Copy)]
pub struct Doorbell {
    register: Register<Be64>,
    queue: u32,
}

/// The receives that have been linked since the last doorbell.
#[derive(Default)]
pub struct Chain {
    first_offset: u32,
    first_units: u32,
    count: u32,
}

impl Doorbell {
    const OFFSET: usize = 0x18;
    /// The count has eight bits, and 0 stands for this.
    const LONGEST_CHAIN: u32 = 256;

    pub fn new(card: &'static InfiniHost, queue: u32) -> Self {
        Self { register: card.uar.register(Self::OFFSET), queue }
    }

    /// Adds a WQE to the chain, and rings if it can take no more.
    #[inline(always)]
    pub fn extend(self, chain: &mut Chain, offset: u32, units: u32) {
        if chain.count == 0 {
            (chain.first_offset, chain.first_units) = (offset, units);
        }
        chain.count += 1;
        if chain.count == Self::LONGEST_CHAIN {
            self.ring(std::mem::take(chain));
        }
    }

    #[inline(always)]
    pub fn ring(self, Chain { first_offset, first_units, count }: Chain) {
        if count > 0 {
            // The card must find the chain when it comes to look.
            barrier::to_device();
            self.register.write(tavor_receive_doorbell(
                self.queue,
                first_offset,
                first_units,
                count,
            ));
        }
    }
}

pub enum Receiver {
    Tavor(TavorQueue),
    Arbel(ReceiveQueue<UNIT>),
}

pub struct TavorQueue {
    producer: Lock<Producer>,
    end: PostingEnd<16>,
    entries: u32,
    doorbell: Doorbell,
}

impl Receiver {
    /// `entries` is what the kernel granted. Only Arbel has a `record`.
    pub fn new(
        queue: Shared<WorkQueue<16>>,
        entries: u32,
        record: Option<Record>,
        doorbell: Doorbell,
        threading: Threading,
    ) -> Self {
        let ring = &queue.ring;
        for (index, slot) in ring.slots() {
            let next = ring.offset_of(ring.after(index));
            if record.is_some() {
                // Every WQE is taken to have the full size, and its list ends itself.
                slot.store32(NEXT_ADDRESS, Be32::new(next));
                slot.store32(NEXT_SIZE, Be32::new(1 + entries));
                (1..slot.len() / UNIT).for_each(|entry| slot.put(entry * UNIT, END_OF_LIST));
            } else {
                slot.store32(NEXT_ADDRESS, Be32::new(next | RECEIVE));
                slot.store32(FLAGS, Be32::new(COMPLETION));
            }
        }
        match record {
            Some(record) => Self::Arbel(ReceiveQueue::new(queue, entries, record, threading)),
            None => {
                let end = PostingEnd::new(queue);
                let producer = Lock::new(Producer::new(&end), threading);
                Self::Tavor(TavorQueue { producer, end, entries, doorbell })
            }
        }
    }

    pub fn queue(&self) -> &Shared<WorkQueue<16>> {
        match self {
            Self::Tavor(tavor) => tavor.end.queue(),
            Self::Arbel(arbel) => arbel.queue(),
        }
    }

    pub fn reset(&self) {
        match self {
            Self::Tavor(tavor) => tavor.producer.lock().reset(&tavor.end),
            Self::Arbel(arbel) => arbel.reset(),
        }
    }
}

impl TavorQueue {
    #[inline(always)]
    fn append(
        &self,
        producer: &mut Producer,
        cursor: &mut Cursor<16>,
        chain: &mut Chain,
        request: Scatter,
    ) -> Result<()> {
        let claimed = cursor.claim(producer, request.wr_id())?;
        let limit = EntryLimit { most: self.entries, name: "max_recv_sge" };
        // The link gives the size, so the list needs no end marker.
        let units = 1 + request.write(claimed.slot, UNIT, limit, false)?;
        claimed.slot.store32(NEXT_SIZE, Be32::new(HAS_DOORBELL));
        // The card may follow the link as soon as it has a size.
        barrier::to_device();
        cursor.advance(claimed).store32(NEXT_SIZE, Be32::low_byte(HAS_DOORBELL | units));
        self.doorbell.extend(chain, claimed.offset, units);
        Ok(())
    }
}

impl Post for TavorQueue {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedReceive) -> Outcome<'a, PostedReceive> {
        let (mut producer, mut chain) = (self.producer.lock(), Chain::default());
        let mut cursor = producer.cursor(&self.end);
        let outcome = post_each_receive(
            list,
            #[inline(always)]
            |request| self.append(&mut producer, &mut cursor, &mut chain, request),
        );
        producer.save(&cursor);
        self.doorbell.ring(chain);
        outcome
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedReceive) -> Option<()> {
        let request = Scatter::common(request)?;
        let (mut producer, mut chain) = (self.producer.lock_at_once()?, Chain::default());
        let mut cursor = producer.cursor(&self.end);
        self.append(&mut producer, &mut cursor, &mut chain, request).ok()?;
        producer.save(&cursor);
        self.doorbell.ring(chain);
        Some(())
    }
}

impl Post for Receiver {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedReceive) -> Outcome<'a, PostedReceive> {
        match self {
            Self::Tavor(tavor) => tavor.post_list(list),
            Self::Arbel(arbel) => arbel.post_list(list),
        }
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedReceive) -> Option<()> {
        match self {
            Self::Tavor(tavor) => tavor.post_quickly(request),
            Self::Arbel(arbel) => arbel.post_quickly(request),
        }
    }
}
