//! A QP's receive queue. Arbel's is the common kind that counts in a record; Tavor's links its WQEs
//! and rings a doorbell.

use super::InfiniHost;
use super::send::Producer;
use super::wqe::{
    COMPLETION, FLAGS, HAS_DOORBELL, NEXT_ADDRESS, NEXT_SIZE, RECEIVE, tavor_receive_doorbell,
};
use crate::Result;
use crate::endian::{Be32, Be64};
use crate::mem::{Record, Register, Shared, barrier};
use crate::queue::{Outcome, Post, ReceiveQueue, Scatter, WorkQueue, post_each};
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
    queue: Shared<WorkQueue<16>>,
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
                let producer = Lock::new(Producer::new(&queue), threading);
                Self::Tavor(TavorQueue { producer, queue, entries, doorbell })
            }
        }
    }

    pub fn queue(&self) -> &Shared<WorkQueue<16>> {
        match self {
            Self::Tavor(tavor) => &tavor.queue,
            Self::Arbel(arbel) => &arbel.queue,
        }
    }

    pub fn reset(&self) {
        match self {
            Self::Tavor(tavor) => tavor.producer.lock().reset(&tavor.queue),
            Self::Arbel(arbel) => arbel.reset(),
        }
    }
}

impl TavorQueue {
    #[inline(always)]
    fn append(&self, producer: &mut Producer, chain: &mut Chain, request: Scatter) -> Result<()> {
        let (queue, position) = (&*self.queue, producer.head.position);
        queue.check_room(&mut producer.head, position)?;
        let index = queue.ring.after(producer.newest);
        let (previous, slot) = (queue.ring.at(producer.newest), queue.ring.at(index));
        let offset = queue.ring.offset_of(index);
        queue.set_id(index, request.wr_id());
        let limit = EntryLimit { most: self.entries, name: "max_recv_sge" };
        // The link gives the size, so the list needs no end marker.
        let units = 1 + request.write(slot, UNIT, limit, false)?;
        slot.store32(NEXT_SIZE, Be32::new(HAS_DOORBELL));
        // The card may follow the link as soon as it has a size.
        barrier::to_device();
        previous.store32(NEXT_SIZE, Be32::low_byte(HAS_DOORBELL | units));

        (producer.newest, producer.head.position) = (index, position.wrapping_add(1));
        self.doorbell.extend(chain, offset, units);
        Ok(())
    }
}

impl Post for Receiver {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedReceive) -> Outcome<'a, PostedReceive> {
        let tavor = match self {
            Self::Arbel(arbel) => return arbel.post_list(list),
            Self::Tavor(tavor) => tavor,
        };
        let (mut producer, mut chain) = (tavor.producer.lock(), Chain::default());
        let outcome = post_each(
            list,
            #[inline(always)]
            |request| tavor.append(&mut producer, &mut chain, Scatter::of(request)),
        );
        tavor.doorbell.ring(chain);
        outcome
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedReceive) -> Option<()> {
        let tavor = match self {
            Self::Arbel(arbel) => return arbel.post_quickly(request),
            Self::Tavor(tavor) => tavor,
        };
        let request = Scatter::common(request)?;
        let (mut producer, mut chain) = (tavor.producer.lock_at_once()?, Chain::default());
        tavor.append(&mut producer, &mut chain, request).ok()?;
        tavor.doorbell.ring(chain);
        Some(())
    }
}
