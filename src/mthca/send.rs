//! Posting to a send queue: linking each WQE to the one before it, and ringing for the chain.

use std::num::NonZeroUsize;

use super::qp::Queues;
use super::wqe::{self, NEXT_ADDRESS, NEXT_SIZE, Summary};
use super::{Generation, InfiniHost};
use crate::Result;
use crate::endian::{Be32, Be64};
use crate::error::unlikely;
use crate::family::SendPath;
use crate::mem::{Record, Register, Shared, barrier};
use crate::queue::{Head, Outcome, WorkQueue, check_batch, post_each};
use crate::request::QpType;
use crate::sync::{Lock, Threading};
use crate::sys::request::{Class, Posted, PostedSend};
use crate::verbs::PostSend;
use crate::wqe::form::Form;
use crate::wqe::{Discard, SendLimits};

const DOORBELL: usize = 0x10;

pub struct SendQueue {
    producer: Lock<Producer>,
    pub queue: Shared<WorkQueue<64>>,
    limits: SendLimits,
    shape: Shape,
    qpn: u32,
    doorbell: Register<Be64>,
    record: Option<Record>,
}

/// Where posting stands, in a ring whose length need not be a power of two.
pub struct Producer {
    pub head: Head,
    /// The slot of the newest WQE, whose link is the next to be written.
    pub newest: u32,
}

impl Producer {
    pub fn new<const MIN: u32>(queue: &WorkQueue<MIN>) -> Self {
        Self { head: Head::default(), newest: queue.ring.count() - 1 }
    }

    pub fn reset<const MIN: u32>(&mut self, queue: &WorkQueue<MIN>) {
        queue.reset(&mut self.head);
        *self = Self::new(queue);
    }
}

#[derive(Clone, Copy)]
struct Shape {
    generation: Generation,
    qp_type: QpType,
}

/// The WQEs that have been linked since the last doorbell.
#[derive(Clone, Copy, Default)]
struct Chain {
    first: Summary,
    first_offset: u32,
    count: u32,
}

impl Chain {
    /// The count in Arbel's doorbell has eight bits. Tavor's has no count.
    #[inline(always)]
    fn is_full(&self, shape: Shape) -> bool {
        shape.generation == Generation::Arbel && self.count == 255
    }
}

impl SendQueue {
    pub fn new(
        card: &'static InfiniHost,
        queue: Shared<WorkQueue<64>>,
        (qp_type, qpn): (QpType, u32),
        limits: SendLimits,
        record: Option<Record>,
        threading: Threading,
    ) -> Self {
        let shape = Shape { generation: card.generation(), qp_type };
        if shape.generation == Generation::Arbel {
            for (index, slot) in queue.ring.slots() {
                slot.store32(
                    NEXT_ADDRESS,
                    Be32::new(queue.ring.offset_of(queue.ring.after(index))),
                );
            }
        }
        let (producer, doorbell) =
            (Lock::new(Producer::new(&queue), threading), card.uar.register(DOORBELL));
        Self { producer, queue, limits, shape, qpn, doorbell, record }
    }

    pub fn reset(&self) {
        self.producer.lock().reset(&self.queue);
        self.record.iter().for_each(|record| record.set_first(Be32::ZERO));
    }

    /// The `post_send` in which this queue's generation and type are constants.
    pub fn specialise(&self) -> PostSend<InfiniHost> {
        fn of<const TYPE: u32>(generation: Generation) -> PostSend<InfiniHost> {
            match generation {
                Generation::Tavor => PostSend::new::<Specialised<TYPE, false>>(),
                Generation::Arbel => PostSend::new::<Specialised<TYPE, true>>(),
            }
        }
        match self.shape.qp_type {
            QpType::Rc => of::<{ QpType::Rc as u32 }>(self.shape.generation),
            QpType::Uc => of::<{ QpType::Uc as u32 }>(self.shape.generation),
            QpType::Ud => of::<{ QpType::Ud as u32 }>(self.shape.generation),
            _ => PostSend::NONE,
        }
    }

    pub fn post<'a>(&self, list: &'a PostedSend) -> Outcome<'a> {
        self.post_rest(&mut self.producer.lock(), Chain::default(), list)
    }

    #[inline(never)]
    fn check_batch<'a>(
        &self,
        producer: &Producer,
        list: &'a PostedSend,
        count: NonZeroUsize,
    ) -> Outcome<'a> {
        let Shape { generation, qp_type } = self.shape;
        check_batch(list, count, self.queue.room(producer.head.position), |posted| {
            wqe::body(Discard, generation, qp_type, &self.limits, posted.request()).map(drop)
        })
    }

    /// Posts requests for as long as they are of the common classes, and all goes well.
    #[inline(always)]
    fn post_common<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        mut posted: &'a PostedSend,
    ) -> Outcome<'a> {
        let mut chain = Chain::default();
        loop {
            let is_appended = match posted.class() {
                _ if chain.is_full(shape) => false,
                Class::Single(form) => {
                    self.append(producer, shape, &mut chain, posted, form).is_ok()
                }
                Class::Inlined(form) => {
                    self.append(producer, shape, &mut chain, posted, form).is_ok()
                }
                Class::Gathered(form) => {
                    self.append(producer, shape, &mut chain, posted, form).is_ok()
                }
                Class::Other => false,
            };
            if !is_appended {
                unlikely();
                return self.post_rest(producer, chain, posted);
            }
            let Some(next) = posted.next() else { break };
            posted = next;
        }
        self.ring_doorbell(producer, shape, chain);
        Ok(())
    }

    /// Adds requests of any kind to `chain`, and rings for it.
    #[inline(never)]
    fn post_rest<'a>(
        &self,
        producer: &mut Producer,
        mut chain: Chain,
        list: &'a PostedSend,
    ) -> Outcome<'a> {
        let outcome = post_each(list, |posted| {
            if chain.is_full(self.shape) {
                self.ring_doorbell(producer, self.shape, std::mem::take(&mut chain));
            }
            self.append(producer, self.shape, &mut chain, posted, posted.request())
        });
        if chain.count > 0 {
            self.ring_doorbell(producer, self.shape, chain);
        }
        outcome
    }

    #[inline(always)]
    fn post_alone<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()> {
        let mut chain = Chain::default();
        self.append(producer, shape, &mut chain, posted, form)?;
        self.ring_doorbell(producer, shape, chain);
        Ok(())
    }

    #[inline(always)]
    fn append<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        chain: &mut Chain,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()> {
        let queue = &*self.queue;
        let position = producer.head.position.wrapping_add(chain.count);
        queue.check_room(&mut producer.head, position)?;
        let index = queue.ring.after(producer.newest);
        let (previous, slot) = (queue.ring.at(producer.newest), queue.ring.at(index));
        let offset = queue.ring.offset_of(index);
        // The slot is free, so this is harmless even if the request is refused.
        queue.set_id(index, posted.wr_id());
        let summary = wqe::body(slot, shape.generation, shape.qp_type, &self.limits, form)?;

        let [address, size] = summary.link(shape.generation, offset, chain.count == 0);
        previous.store32(NEXT_ADDRESS, address);
        // A card that is still at work follows the link as soon as it has a size.
        barrier::to_device();
        previous.store32(NEXT_SIZE, size);

        if chain.count == 0 {
            (chain.first, chain.first_offset) = (summary, offset);
        }
        chain.count += 1;
        producer.newest = index;
        Ok(())
    }

    #[inline(always)]
    fn ring_doorbell(&self, producer: &mut Producer, shape: Shape, chain: Chain) {
        let first = producer.head.position;
        let end = first.wrapping_add(chain.count);
        producer.head.position = end;
        let doorbell = match &self.record {
            Some(record) if shape.generation == Generation::Arbel => {
                record.announce(end);
                // If the card drops the doorbell it reads the record, which must be there by then.
                barrier::flush();
                chain.first.arbel_doorbell(self.qpn, first, chain.count)
            }
            _ => {
                // The card must find the chain when it comes to look.
                barrier::to_device();
                chain.first.tavor_doorbell(self.qpn, chain.first_offset)
            }
        };
        self.doorbell.write(doorbell);
    }
}

struct Specialised<const TYPE: u32, const IS_ARBEL: bool>;

impl<const TYPE: u32, const IS_ARBEL: bool> Specialised<TYPE, IS_ARBEL> {
    const SHAPE: Shape = Shape {
        generation: if IS_ARBEL { Generation::Arbel } else { Generation::Tavor },
        qp_type: QpType::from_raw(TYPE).unwrap(),
    };
}

impl<const TYPE: u32, const IS_ARBEL: bool> SendPath<InfiniHost> for Specialised<TYPE, IS_ARBEL> {
    #[inline(always)]
    fn post_quickly<'a>(queues: &Queues, posted: &PostedSend, form: impl Form<'a>) -> Option<()> {
        let queue = queues.send.as_ref()?;
        queue.post_alone(&mut *queue.producer.lock_at_once()?, Self::SHAPE, posted, form).ok()
    }

    #[inline(always)]
    fn post_list<'a>(
        queues: &Queues,
        list: &'a PostedSend,
        whole: Option<NonZeroUsize>,
    ) -> Option<Outcome<'a>> {
        let queue = queues.send.as_ref()?;
        let mut producer = queue.producer.lock();
        if let Some(Err(refused)) = whole.map(|count| queue.check_batch(&producer, list, count)) {
            return Some(Err(refused));
        }
        Some(queue.post_common(&mut producer, Self::SHAPE, list))
    }
}
