//! Posting to a send queue: linking each WQE to the one before it, and ringing for the chain.

use std::num::NonZeroUsize;

use super::cursor::{Cursor, Producer};
use super::wqe::{self, NEXT_ADDRESS, NEXT_SIZE, Summary};
use super::{Generation, InfiniHost};
use crate::Result;
use crate::endian::{Be32, Be64};
use crate::error::unlikely;
use crate::family::{SendFormat, Specialisation};
use crate::mem::{Record, Register, Shared, barrier};
use crate::queue::{Outcome, PostingEnd, WorkQueue, check_batch, post_each};
use crate::request::QpType;
use crate::sync::{Lock, Threading};
use crate::sys::request::{Class, Posted, PostedSend};
use crate::verbs::PostSend;
use crate::wqe::form::Form;
use crate::wqe::{Discard, SendLimits};

const DOORBELL: usize = 0x10;

pub struct SendQueue {
    producer: Lock<Producer>,
    end: PostingEnd<64>,
    limits: SendLimits,
    shape: Shape,
    qpn: u32,
    doorbell: Register<Be64>,
    record: Option<Record>,
}

#[derive(Clone, Copy)]
pub struct Shape {
    generation: Generation,
    qp_type: QpType,
}

/// The WQEs that have been linked since the last doorbell.
struct Chain<'a> {
    cursor: Cursor<'a, 64>,
    count: u32,
    /// The first one, and its offset.
    first: (Summary, u32),
}

impl Chain<'_> {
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
        let (end, doorbell) = (PostingEnd::new(queue), card.uar.register(DOORBELL));
        Self {
            producer: Lock::new(Producer::new(&end), threading),
            end,
            limits,
            shape,
            qpn,
            doorbell,
            record,
        }
    }

    pub fn reset(&self) {
        self.producer.lock().reset(&self.end);
        self.record.iter().for_each(|record| record.set_first(Be32::ZERO));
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
                self.ring_doorbell(producer, self.shape, &chain);
                chain.count = 0;
            }
            self.append(producer, self.shape, &mut chain, posted, posted.request())
        });
        if chain.count > 0 {
            self.ring_doorbell(producer, self.shape, &chain);
        }
        outcome
    }

    #[inline(always)]
    fn start_chain(&self, producer: &Producer) -> Chain<'_> {
        Chain { cursor: producer.cursor(&self.end), count: 0, first: Default::default() }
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
        let claimed = chain.cursor.claim(producer, posted.wr_id())?;
        let summary = wqe::body(claimed.slot, shape.generation, shape.qp_type, &self.limits, form)?;
        let previous = chain.cursor.advance(claimed);
        let [address, size] = summary.link(shape.generation, claimed.offset, chain.count == 0);
        previous.store32(NEXT_ADDRESS, address);
        // A card that is still at work follows the link as soon as it has a size.
        barrier::to_device();
        previous.store32(NEXT_SIZE, size);

        if chain.count == 0 {
            chain.first = (summary, claimed.offset);
        }
        chain.count += 1;
        Ok(())
    }

    #[inline(always)]
    fn ring_doorbell(&self, producer: &mut Producer, shape: Shape, chain: &Chain) {
        producer.save(&chain.cursor);
        let ((first, offset), end) = (chain.first, chain.cursor.position);
        let doorbell = match &self.record {
            Some(record) if shape.generation == Generation::Arbel => {
                record.announce(end);
                // If the card drops the doorbell it reads the record, which must be there by then.
                barrier::flush();
                first.arbel_doorbell(self.qpn, end.wrapping_sub(chain.count), chain.count)
            }
            _ => {
                // The card must find the chain when it comes to look.
                barrier::to_device();
                first.tavor_doorbell(self.qpn, offset)
            }
        };
        self.doorbell.write(doorbell);
    }
}

impl SendFormat<InfiniHost> for SendQueue {
    type Producer = Producer;
    type Shape = Shape;

    fn queue(&self) -> &Shared<WorkQueue<64>> {
        self.end.queue()
    }

    #[inline(always)]
    fn producer(&self) -> &Lock<Producer> {
        &self.producer
    }

    /// The `post_send` in which this queue's generation and type are constants.
    fn specialise(queue: Option<&Self>) -> PostSend<InfiniHost> {
        fn of<const TYPE: u32>(generation: Generation) -> PostSend<InfiniHost> {
            match generation {
                Generation::Tavor => PostSend::new::<Specialised<TYPE, false>>(),
                Generation::Arbel => PostSend::new::<Specialised<TYPE, true>>(),
            }
        }
        let generation = queue.map_or(Generation::Tavor, |queue| queue.shape.generation);
        match queue.map(|queue| queue.shape.qp_type) {
            Some(QpType::Uc) => of::<{ QpType::Uc as u32 }>(generation),
            Some(QpType::Ud) => of::<{ QpType::Ud as u32 }>(generation),
            _ => of::<{ QpType::Rc as u32 }>(generation),
        }
    }

    #[inline(always)]
    fn post_alone<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        posted: &PostedSend,
        form: impl Form<'a>,
    ) -> Result<()> {
        let mut chain = self.start_chain(producer);
        self.append(producer, shape, &mut chain, posted, form)?;
        self.ring_doorbell(producer, shape, &chain);
        Ok(())
    }

    #[inline(always)]
    fn post_common<'a>(
        &self,
        producer: &mut Producer,
        shape: Shape,
        mut posted: &'a PostedSend,
    ) -> Outcome<'a> {
        let mut chain = self.start_chain(producer);
        loop {
            let is_appended = match posted.class() {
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
            if chain.is_full(shape) {
                unlikely();
                return self.post_rest(producer, chain, posted);
            }
        }
        self.ring_doorbell(producer, shape, &chain);
        Ok(())
    }

    fn post_any<'a>(&self, list: &'a PostedSend) -> Outcome<'a> {
        let mut producer = self.producer.lock();
        let chain = self.start_chain(&producer);
        self.post_rest(&mut producer, chain, list)
    }

    #[inline(never)]
    fn check_batch<'a>(
        &self,
        producer: &Producer,
        list: &'a PostedSend,
        count: NonZeroUsize,
    ) -> Outcome<'a> {
        let Shape { generation, qp_type } = self.shape;
        check_batch(list, count, self.queue().room(producer.head.position), |posted| {
            match posted.class() {
                Class::Single(form) => wqe::body(Discard, generation, qp_type, &self.limits, form),
                _ => wqe::body(Discard, generation, qp_type, &self.limits, posted.request()),
            }
            .map(drop)
        })
    }
}

struct Specialised<const TYPE: u32, const IS_ARBEL: bool>;

impl<const TYPE: u32, const IS_ARBEL: bool> Specialisation<InfiniHost>
    for Specialised<TYPE, IS_ARBEL>
{
    const SHAPE: Shape = Shape {
        generation: if IS_ARBEL { Generation::Arbel } else { Generation::Tavor },
        qp_type: QpType::from_raw(TYPE).unwrap(),
    };
}
