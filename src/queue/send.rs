//! A send queue: it claims a slot, has the WQE written, and lets the family hand that to the card.

use std::ops::Range;

use super::batch::Batch;
use super::post::{Pass, Queue, RC, XRC};
use super::{Cursor, FreeSlots, Owner, Producer};
use crate::endian::Be32;
use crate::error::{Backlog, Error, Result};
use crate::ibv::refusal::Refusal;
use crate::ibv::wr::{Posted, PostedSend};
use crate::mem::{Ring, Shuffle, Slot};
use crate::request::QpType;
use crate::wqe::control::{SIGNALED, TAIL};
use crate::wqe::payload::{Path, WrongPath};
use crate::wqe::send::{Dialect, Encoded, Encoder};

/// How a family hands send WQEs to its card. The type itself holds the queue's doorbell.
pub trait SendFormat: Send {
    type Dialect: Dialect;
    /// What a call remembers of its WQEs until it rings.
    type Chain: Default;

    /// Stores the head of the WQE in `slot`, which makes it the card's. The cursor is still at it.
    fn append(
        &self,
        chain: &mut Self::Chain,
        cursor: &Cursor<64>,
        slot: Slot,
        wqe: Encoded,
        is_alone: bool,
    );

    /// Another request follows the one before the cursor.
    fn proceed(&self, chain: &mut Self::Chain, cursor: &Cursor<64>);

    /// Tells the card of the WQEs before the cursor.
    fn ring(&self, chain: Self::Chain, cursor: &Cursor<64>);

    /// The QP has been reset.
    fn reset(&self) {}

    /// The QP is about to leave the RESET state. Says whether that dropped what was posted in it.
    fn prepare(&self, _ring: &Ring<64>) -> bool {
        false
    }
}

/// What a post needs comes first, so that it takes few cache lines.
#[repr(C)]
pub struct SendQueue<F> {
    pub producer: Producer<64>,
    pub encoder: Encoder,
    pub format: F,
    pub batch: Batch,
    pub owner: Owner,
    /// The positions that have been found to be unsignalled.
    unsignalled: Range<u32>,
}

impl<F: SendFormat> SendQueue<F> {
    pub fn new(producer: Producer<64>, encoder: Encoder, format: F, batch: Batch) -> Self {
        Self { producer, encoder, format, batch, owner: Owner::default(), unsignalled: 0..0 }
    }

    pub fn reset(&mut self) {
        self.producer.restart_at(0);
        self.unsignalled = 0..0;
        self.format.reset();
    }

    pub fn prepare(&mut self) {
        if self.format.prepare(self.producer.ring()) {
            self.reset();
        }
    }
}

impl<F: SendFormat, const TRANSPORT: u32> Queue<TRANSPORT> for SendQueue<F> {
    type Wr = PostedSend;
    type Supply = Producer<64>;
    type Chain = F::Chain;

    fn supply(&self) -> &Producer<64> {
        &self.producer
    }

    fn shuffle(&self) -> Option<Shuffle> {
        self.encoder.shuffle
    }

    #[inline(always)]
    fn append(
        &self,
        Pass { cursor, chain, .. }: &mut Pass<Self, TRANSPORT>,
        wr: &PostedSend,
        path: Path,
        is_alone: bool,
    ) -> Result<()> {
        let transport =
            const { QpType::from_raw(if TRANSPORT == XRC { RC } else { TRANSPORT }).unwrap() };
        let slot = cursor.claim(Some(wr.wr_id()))?;
        let wqe = match path {
            Path::Any => self.encoder.encode_any::<F::Dialect>(slot, wr)?,
            _ => self.encoder.encode::<F::Dialect, WrongPath>(slot, transport, wr, path)?,
        };
        self.format.append(chain, cursor, slot, wqe, is_alone);
        cursor.advance(slot);
        Ok(())
    }

    #[inline(always)]
    fn proceed(&self, pass: &mut Pass<Self, TRANSPORT>) {
        self.format.proceed(&mut pass.chain, &pass.cursor);
    }

    #[inline(always)]
    fn ring(&self, mut pass: Pass<Self, TRANSPORT>) {
        pass.cursor.save();
        self.format.ring(pass.chain, &pass.cursor);
    }

    #[inline(always)]
    fn explain(&mut self, wr: &PostedSend, mut error: Error) -> Refusal {
        let is_signalled = |wqe: Slot| wqe.load::<Be32>(TAIL).get() & SIGNALED != 0;
        if let Error::QueueFull { backlog, .. } = &mut error
            && !self.owner.sq_sig_all
            && !self.producer.any_outstanding(&mut self.unsignalled, is_signalled)
        {
            *backlog = Backlog::Unsignalled;
        }
        self.owner.refusal(*wr.wr_id(), error)
    }
}
