//! A send queue: it claims a slot, has the WQE written, and lets the family hand that to the card.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::batch::Batch;
use super::{Cursor, Entry, Pass, Producer};
use crate::endian::Be32;
use crate::error::Result;
use crate::ibv::wr::{Kind, Posted, PostedSend};
use crate::mem::{Ring, Shuffle, Slot};
use crate::request::QpType;
use crate::wqe::control::{SIGNALED, TAIL};
use crate::wqe::send::{Dialect, Encoded, Encoder};

/// How a family hands send WQEs to its card. The type itself holds the queue's doorbell.
pub trait SendFormat: Send {
    type Dialect: Dialect;
    /// What a call remembers of its WQEs until it rings.
    type Chain<'a>: Default;

    /// Stores the head of the WQE in `entry`, which makes it the card's. The cursor is still at it.
    fn append<'a>(
        &self,
        chain: &mut Self::Chain<'a>,
        cursor: &Cursor<'a, 64>,
        entry: Entry<'a>,
        wqe: Encoded,
        is_alone: bool,
    );

    /// Another request follows the one before the cursor.
    fn proceed<'a>(&self, chain: &mut Self::Chain<'a>, cursor: &Cursor<'a, 64>);

    /// Tells the card of the WQEs before the cursor.
    fn ring<'a>(&self, chain: Self::Chain<'a>, cursor: &Cursor<'a, 64>);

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
    pub(super) batch: Batch,
    /// The positions that [`SendQueue::has_signalled`] has found to be unsignalled.
    unsignalled: Range<u32>,
}

impl<F: SendFormat> SendQueue<F> {
    pub fn new(producer: Producer<64>, encoder: Encoder, format: F, batch: Batch) -> Self {
        Self { producer, encoder, format, batch, unsignalled: 0..0 }
    }

    /// `transport` is as for [`Encoder`].
    #[inline(always)]
    pub fn start(&mut self, transport: QpType) -> SendPass<'_, F> {
        SendPass::new(&mut self.producer, &self.encoder, &self.format, transport)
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

    /// Whether any outstanding request asked for a completion.
    pub fn has_signalled(&mut self) -> bool {
        let is_signalled = |wqe: Slot| wqe.load::<Be32>(TAIL).get() & SIGNALED != 0;
        self.producer.any_outstanding(&mut self.unsignalled, is_signalled)
    }
}

pub struct SendPass<'a, F: SendFormat> {
    pub(super) cursor: Cursor<'a, 64>,
    chain: F::Chain<'a>,
    encoder: &'a Encoder,
    format: &'a F,
    transport: QpType,
}

impl<'a, F: SendFormat> SendPass<'a, F> {
    #[inline(always)]
    pub(super) fn new(
        producer: &'a mut Producer<64>,
        encoder: &'a Encoder,
        format: &'a F,
        transport: QpType,
    ) -> Self {
        Self { cursor: producer.cursor(), chain: Default::default(), encoder, format, transport }
    }

    /// Hands a finished WQE to the card.
    #[inline(always)]
    pub(super) fn commit(&mut self, entry: Entry<'a>, wqe: Encoded, is_alone: bool) {
        self.format.append(&mut self.chain, &self.cursor, entry, wqe, is_alone);
        self.cursor.advance();
    }
}

impl<F: SendFormat> Pass for SendPass<'_, F> {
    type Wr = PostedSend;

    #[inline(always)]
    fn append(&mut self, wr: &PostedSend, is_alone: bool) -> Result<()> {
        let entry = self.cursor.claim(true)?;
        entry.wr_id.store(wr.wr_id(), Ordering::Relaxed);
        let wqe = self.encoder.encode::<F::Dialect>(entry.slot, self.transport, wr)?;
        self.commit(entry, wqe, is_alone);
        Ok(())
    }

    #[inline(always)]
    fn append_common(&mut self, wr: &PostedSend, kind: Kind, is_alone: bool) -> Option<()> {
        // Rare transports are not worth the code for every kind.
        (matches!(kind, Kind::One(_)) || matches!(self.transport, QpType::Rc | QpType::Ud))
            .then_some(())?;
        let (shape, entry) = (wr.shape(kind)?, self.cursor.claim(!is_alone).ok()?);
        entry.wr_id.store(wr.wr_id(), Ordering::Relaxed);
        let wqe =
            self.encoder.encode_common::<F::Dialect>(entry.slot, self.transport, wr, shape)?;
        self.commit(entry, wqe, is_alone);
        Some(())
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.cursor.position()
    }

    #[inline(always)]
    fn shuffle(&self) -> Option<Shuffle> {
        self.encoder.shuffle
    }

    #[inline(always)]
    fn proceed(&mut self) {
        self.format.proceed(&mut self.chain, &self.cursor);
    }

    #[inline(always)]
    fn ring(mut self) {
        self.cursor.save();
        self.format.ring(self.chain, &self.cursor);
    }
}
