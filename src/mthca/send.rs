//! Posting to a send queue: linking each WQE to the one before it, and ringing for the chain.

use super::qp::Queues;
use super::wqe::{self, NEXT_ADDRESS, NEXT_SIZE, Summary};
use super::{Generation, InfiniHost};
use crate::Result;
use crate::endian::{Be32, Be64};
use crate::mem::{Record, Register, Shared, barrier};
use crate::queue::{Head, Post, Refused, WorkQueue, check_batch, post_each};
use crate::request::QpType;
use crate::sync::{Lock, Threading};
use crate::sys::request::{Posted, PostedSend};
use crate::verbs::{PostSend, SendPath};
use crate::wqe::payload::{Common, Form};
use crate::wqe::{Discard, SendLimits};

const DOORBELL: usize = 0x10;

/// The count in Arbel's doorbell has eight bits.
const ARBEL_CHAIN: u32 = 255;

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
            _ => PostSend::REFUSE,
        }
    }

    pub fn post_batch<'a>(
        &self,
        list: &'a PostedSend,
        count: usize,
    ) -> Result<(), Refused<'a, PostedSend>> {
        let mut producer = self.producer.lock();
        let Shape { generation, qp_type } = self.shape;
        check_batch(list, count, self.queue.room(producer.head.position), |request| {
            wqe::body(Discard, generation, qp_type, &self.limits, request.request()).map(drop)
        })?;
        self.post(&mut producer, self.shape, list)
    }

    #[inline(always)]
    fn post<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        list: &'a PostedSend,
    ) -> Result<(), Refused<'a, PostedSend>> {
        let mut chain = Chain::default();
        let outcome = post_each(
            list,
            #[inline(always)]
            |posted| {
                match Common::of(posted.request()) {
                    Some(common) => self.append(producer, shape, &mut chain, posted, common)?,
                    None => self.append(producer, shape, &mut chain, posted, posted.request())?,
                }
                if shape.generation == Generation::Arbel && chain.count == ARBEL_CHAIN {
                    self.ring_doorbell(producer, shape, std::mem::take(&mut chain));
                }
                Ok(())
            },
        );
        if chain.count > 0 {
            self.ring_doorbell(producer, shape, chain);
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

impl<const TYPE: u32, const IS_ARBEL: bool> SendPath<InfiniHost> for Specialised<TYPE, IS_ARBEL> {
    #[inline(always)]
    fn of(queues: &Queues) -> Option<impl Post<PostedSend>> {
        let generation = if IS_ARBEL { Generation::Arbel } else { Generation::Tavor };
        Some((queues.send.as_ref()?, Shape { generation, qp_type: QpType::from_raw(TYPE)? }))
    }
}

impl Post<PostedSend> for (&SendQueue, Shape) {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedSend) -> Result<(), Refused<'a, PostedSend>> {
        let (queue, shape) = *self;
        queue.post(&mut queue.producer.lock(), shape, list)
    }

    #[inline(always)]
    fn post_one(&self, request: &PostedSend) -> Result<()> {
        let (queue, shape) = *self;
        queue.post_alone(&mut queue.producer.lock(), shape, request, request.request())
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedSend) -> Option<()> {
        let ((queue, shape), common) = (*self, Common::of(request.request())?);
        queue.post_alone(&mut *queue.producer.lock_at_once()?, shape, request, common).ok()
    }
}
