//! A receive queue: that of a QP or of a work queue, or the posting side of an SRQ.

use super::post::{Pass, Queue, RECEIVING};
use super::{FreeSlots, Owner, Producer, Supply};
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
    fn reset(&self);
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
        let shuffle = Shuffle::detect().filter(|_| max_sge > 0);
        Self { producer, max_sge, shuffle, format, owner: Owner::default() }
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
    type Supply = S;
    type Chain = F::Chain;

    fn supply(&self) -> &S {
        &self.producer
    }

    fn shuffle(&self) -> Option<Shuffle> {
        self.shuffle
    }

    fn max_recv_sge(&self) -> u32 {
        self.max_sge
    }

    #[inline(always)]
    fn append(
        &self,
        pass: &mut Pass<Self, RECEIVING>,
        wr: &PostedRecv,
        path: Path,
        is_alone: bool,
    ) -> Result<()> {
        let slot = pass.cursor.claim(Some(wr.wr_id()))?;
        let list = Payload::scatter(slot, F::HEADER);
        let num_sge = if path.has_one_entry() { 1 } else { wr.num_sge() };
        // A lone request is better off with a second look than with a register.
        let max_sge = || if is_alone { self.max_sge } else { pass.max_recv_sge };
        // A negative count is caught as a huge one. A list's queue is known to take one entry.
        if num_sge.cast_unsigned() > max_sge() && !matches!(path, Path::Listed(_)) {
            return refuse(Error::too_many_sges(num_sge.into(), S::MAX_SGE, max_sge()));
        }
        let used = list.gather(wr.sges(path)?, path, &self.shuffle)?;
        if F::ENDS_LIST {
            list.end(used, max_sge());
        }
        self.format.append(&mut pass.chain, &pass.cursor, slot, used);
        pass.cursor.advance(slot);
        Ok(())
    }

    #[inline(always)]
    fn proceed(&self, pass: &mut Pass<Self, RECEIVING>) {
        self.format.proceed(&mut pass.chain);
    }

    #[inline(always)]
    fn ring(&self, mut pass: Pass<Self, RECEIVING>) {
        pass.cursor.save();
        self.format.ring(pass.chain, pass.cursor.position());
    }

    #[inline(always)]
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
