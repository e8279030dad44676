//! A send queue: it claims a slot, has the WQE written, and lets the family hand that to the card.

use std::ops::Range;

use super::batch::Batch;
use super::{Cursor, FreeSlots, Owner, Pass, Producer, Queue};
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
    type Chain = F::Chain;

    #[inline(always)]
    fn start(&mut self, chain: F::Chain) -> impl Pass<Wr = PostedSend, Chain = F::Chain> {
        let transport = match const { QpType::from_raw(TRANSPORT).unwrap() } {
            QpType::XrcSend => QpType::Rc,
            transport => transport,
        };
        let Self { producer, encoder, format, .. } = self;
        SendPass { cursor: producer.cursor(), chain, encoder, format, transport }
    }

    fn needs_room(&self) -> bool {
        self.producer.needs_room()
    }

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

struct SendPass<'a, F: SendFormat> {
    cursor: Cursor<'a, 64>,
    chain: F::Chain,
    encoder: &'a Encoder,
    format: &'a F,
    transport: QpType,
}

impl<F: SendFormat> Pass for SendPass<'_, F> {
    type Wr = PostedSend;
    type Chain = F::Chain;

    #[inline(always)]
    fn append(&mut self, wr: &PostedSend, path: Path, is_alone: bool) -> Result<()> {
        let slot = self.cursor.claim(Some(wr.wr_id()))?;
        let wqe = match path {
            Path::Any => self.encoder.encode_any::<F::Dialect>(slot, wr)?,
            _ => self.encoder.encode::<F::Dialect, WrongPath>(slot, self.transport, wr, path)?,
        };
        self.format.append(&mut self.chain, &self.cursor, slot, wqe, is_alone);
        self.cursor.advance(slot);
        Ok(())
    }

    #[inline(always)]
    fn make_room(&mut self) -> bool {
        self.cursor.make_room()
    }

    fn position(&self) -> u32 {
        self.cursor.position()
    }

    fn shuffle(&self) -> Option<Shuffle> {
        self.encoder.shuffle
    }

    #[inline(always)]
    fn proceed(&mut self) {
        self.format.proceed(&mut self.chain, &self.cursor);
    }

    #[inline(always)]
    fn pause(mut self) -> F::Chain {
        self.cursor.save();
        self.chain
    }

    #[inline(always)]
    fn ring(mut self) {
        self.cursor.save();
        self.format.ring(self.chain, &self.cursor);
    }
}
