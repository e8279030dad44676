//! A receive queue: that of a QP or of a work queue, or the posting side of an SRQ.

use super::post::RECEIVING;
use super::{FreeSlots, Owner, Pass, Producer, Queue};
use crate::dma::Dbrec;
use crate::endian::Be32;
use crate::error::{Error, Result, refuse};
use crate::ibv::refusal::Refusal;
use crate::ibv::wr::{Posted, PostedRecv};
use crate::mem::{Shuffle, Slot};
use crate::wqe::payload::{Path, Payload};

/// How a family hands receive WQEs to its card. The type itself holds the queue's doorbell.
pub trait RecvFormat: Send {
    /// The bytes before a WQE's scatter list.
    const HEADER: u32;
    /// A scatter list that is shorter than the queue's longest gets an entry that ends it.
    const ENDS_LIST: bool = true;
    /// What a call remembers of its WQEs until it rings.
    type Chain: Default;

    /// The WQE in the claimed slot now has a scatter list of `sges` entries.
    fn append<'a>(&self, _: &mut Self::Chain, _: &impl FreeSlots<'a>, _: Slot<'a>, _sges: u32) {}

    /// Another request follows the one that was appended last.
    fn proceed(&self, _chain: &mut Self::Chain) {}

    /// Tells the card that the queue has had `posted` requests by now.
    fn ring(&self, chain: Self::Chain, posted: u32);

    /// The QP has been reset.
    fn reset(&self) {}
}

/// A queue that rings no doorbell: the card reads a counter from a record. ConnectX and Arbel work so.
pub struct Counted<const HEADER: u32>(pub Dbrec);

impl<const HEADER: u32> RecvFormat for Counted<HEADER> {
    const HEADER: u32 = HEADER;
    type Chain = ();

    #[inline(always)]
    fn ring(&self, (): (), posted: u32) {
        self.0.set_posted(posted);
    }

    fn reset(&self) {
        self.0.set_first(Be32::ZERO);
    }
}

/// Where a receive queue's free slots come from.
pub trait Supply {
    /// What refusals call the most entries of a request.
    const MAX_SGE: &str;

    fn free_slots(&mut self) -> impl FreeSlots<'_>;

    /// As for [`Queue`].
    fn needs_room(&self) -> bool {
        false
    }
}

impl Supply for Producer<16> {
    const MAX_SGE: &str = "max_recv_sge";

    #[inline(always)]
    fn free_slots(&mut self) -> impl FreeSlots<'_> {
        self.cursor()
    }

    fn needs_room(&self) -> bool {
        self.needs_room()
    }
}

#[repr(C)]
pub struct RecvQueue<F, S = Producer<16>> {
    pub producer: S,
    max_sge: u32,
    shuffle: Option<Shuffle>,
    pub format: F,
    pub owner: Owner,
}

impl<F, S> RecvQueue<F, S> {
    pub fn new(producer: S, max_sge: u32, format: F) -> Self {
        Self {
            producer,
            max_sge,
            shuffle: Shuffle::detect().filter(|_| max_sge > 0),
            format,
            owner: Owner::default(),
        }
    }
}

impl<F: RecvFormat> RecvQueue<F> {
    pub fn reset(&mut self) {
        self.producer.restart_at(0);
        self.format.reset();
    }
}

impl<F: RecvFormat, S: Supply> Queue<RECEIVING> for RecvQueue<F, S> {
    type Wr = PostedRecv;
    type Chain = F::Chain;

    #[inline(always)]
    fn start(&mut self, chain: F::Chain) -> impl Pass<Wr = PostedRecv, Chain = F::Chain> {
        let Self { producer, max_sge, shuffle, format, .. } = self;
        let limit = (&*max_sge, S::MAX_SGE);
        RecvPass { slots: producer.free_slots(), chain, max_sge: *max_sge, limit, shuffle, format }
    }

    fn needs_room(&self) -> bool {
        self.producer.needs_room()
    }

    fn explain(&mut self, wr: &PostedRecv, error: Error) -> Refusal {
        let error = match error {
            // The stock provider's ENOMEM is peculiar to it, and so is kept to its kind of QP.
            Error::TooManySges { count: value, limit_name, limit } if self.owner.is_extended => {
                Error::AboveLimit { field: "num_sge", value, limit_name, limit: limit.into() }
            }
            _ => error,
        };
        self.owner.refusal(*wr.wr_id(), error)
    }
}

struct RecvPass<'a, F: RecvFormat, S> {
    slots: S,
    chain: F::Chain,
    max_sge: u32,
    /// Where that came from, and what refusals call it.
    limit: (&'a u32, &'static str),
    shuffle: &'a Option<Shuffle>,
    format: &'a F,
}

impl<'a, F: RecvFormat, S: FreeSlots<'a>> Pass for RecvPass<'a, F, S> {
    type Wr = PostedRecv;
    type Chain = F::Chain;

    #[inline(always)]
    fn append(&mut self, wr: &PostedRecv, path: Path, is_alone: bool) -> Result<()> {
        let slot = self.slots.claim(Some(wr.wr_id()))?;
        // A lone request is better off with a second look than with a register.
        let max_sge = || if is_alone { *self.limit.0 } else { self.max_sge };
        let list = Payload::scatter(slot, F::HEADER);
        let num_sge = if path.has_one_entry() { 1 } else { wr.entries() };
        // A negative count is caught as a huge one. A list's queue is known to take one entry.
        if num_sge.cast_unsigned() > max_sge() && !matches!(path, Path::Listed(_)) {
            return refuse(Error::too_many_sges(num_sge.into(), self.limit.1, max_sge()));
        }
        let used = list.gather(wr.sges(path)?, path, self.shuffle)?;
        if F::ENDS_LIST {
            list.end(used, max_sge());
        }
        self.format.append(&mut self.chain, &self.slots, slot, used);
        self.slots.advance(slot);
        Ok(())
    }

    #[inline(always)]
    fn make_room(&mut self) -> bool {
        self.slots.make_room()
    }

    fn position(&self) -> u32 {
        self.slots.position()
    }

    fn shuffle(&self) -> Option<Shuffle> {
        *self.shuffle
    }

    #[inline(always)]
    fn proceed(&mut self) {
        self.format.proceed(&mut self.chain);
    }

    #[inline(always)]
    fn pause(mut self) -> F::Chain {
        self.slots.save();
        self.chain
    }

    #[inline(always)]
    fn ring(mut self) {
        self.slots.save();
        self.format.ring(self.chain, self.slots.position());
    }
}
