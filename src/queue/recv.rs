//! The receive queue of a QP or of a work queue.

use std::sync::atomic::Ordering;

use super::{Cursor, Entry, Pass, Producer};
use crate::dma::Dbrec;
use crate::endian::Be32;
use crate::error::{Error, Result, refuse};
use crate::ibv::wr::{Kind, Posted, PostedRecv};
use crate::mem::Shuffle;
use crate::wqe::SEGMENT;
use crate::wqe::payload::{InAnyOrder, data_segments, end_list, only_segment};
use crate::wqe::send::Shape;

/// How a family hands receive WQEs to its card. The type itself holds the queue's doorbell.
pub trait RecvFormat: Send {
    /// The bytes before a WQE's scatter list.
    const HEADER: u32;
    /// A scatter list that is shorter than the queue's longest gets an entry that ends it.
    const ENDS_LIST: bool = true;
    /// [`RecvFormat::append`] uses the WQE before.
    const LINKS_WQES: bool = false;
    /// What a call remembers of its WQEs until it rings.
    type Chain: Default;

    /// The WQE in `entry` now has a scatter list of `sges` entries.
    fn append(&self, _chain: &mut Self::Chain, _entry: Entry, _sges: u32) {}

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

/// Writes a queue's receive WQEs.
pub(super) struct Scatterer<F> {
    max_sge: u32,
    pub shuffle: Option<Shuffle>,
    pub format: F,
}

impl<F: RecvFormat> Scatterer<F> {
    pub fn new(max_sge: u32, format: F) -> Self {
        Self { max_sge, shuffle: Shuffle::detect(), format }
    }

    #[inline(always)]
    pub fn write(
        &self,
        chain: &mut F::Chain,
        entry: Entry,
        wr: &PostedRecv,
        limit_name: &'static str,
    ) -> Result<()> {
        // A negative count is caught as a huge one.
        if wr.num_sge().cast_unsigned() > self.max_sge {
            return refuse(Error::too_many_sges(wr.num_sge().into(), limit_name, self.max_sge));
        }
        let used = data_segments(entry.slot, F::HEADER, wr.sges()?, self.shuffle, InAnyOrder)?;
        F::ENDS_LIST.then(|| end_list(entry.slot, F::HEADER, used, self.max_sge));
        entry.wr_id.store(wr.wr_id(), Ordering::Relaxed);
        self.format.append(chain, entry, used);
        Ok(())
    }

    #[inline(always)]
    pub fn write_common(
        &self,
        chain: &mut F::Chain,
        entry: Entry,
        wr: &PostedRecv,
        kind: Kind,
    ) -> Option<()> {
        let Shape::One(sge, shuffle) = wr.shape(kind)? else { return None };
        if self.max_sge != 1 {
            (self.max_sge > 0).then_some(())?;
            F::ENDS_LIST.then(|| end_list(entry.slot, F::HEADER, 1, self.max_sge));
        }
        entry.wr_id.store(wr.wr_id(), Ordering::Relaxed);
        only_segment(entry.slot.part(F::HEADER, SEGMENT), sge, shuffle, InAnyOrder);
        self.format.append(chain, entry, 1);
        Some(())
    }
}

#[repr(C)]
pub struct RecvQueue<F> {
    pub producer: Producer<16>,
    writer: Scatterer<F>,
}

impl<F: RecvFormat> RecvQueue<F> {
    pub fn new(producer: Producer<16>, max_sge: u32, format: F) -> Self {
        Self { producer, writer: Scatterer::new(max_sge, format) }
    }

    pub fn format(&self) -> &F {
        &self.writer.format
    }

    #[inline(always)]
    pub fn start(&mut self) -> impl Pass<Wr = PostedRecv> {
        RecvPass { cursor: self.producer.cursor(), chain: Default::default(), writer: &self.writer }
    }

    pub fn reset(&mut self) {
        self.producer.restart_at(0);
        self.writer.format.reset();
    }
}

struct RecvPass<'a, F: RecvFormat> {
    cursor: Cursor<'a, 16>,
    chain: F::Chain,
    writer: &'a Scatterer<F>,
}

impl<F: RecvFormat> Pass for RecvPass<'_, F> {
    type Wr = PostedRecv;

    #[inline(always)]
    fn append(&mut self, wr: &PostedRecv, _is_alone: bool) -> Result<()> {
        let entry = self.cursor.claim(true)?;
        self.writer.write(&mut self.chain, entry, wr, "max_recv_sge")?;
        self.cursor.advance();
        Ok(())
    }

    #[inline(always)]
    fn append_common(&mut self, wr: &PostedRecv, kind: Kind, is_alone: bool) -> Option<()> {
        let entry = self.cursor.claim(!is_alone).ok()?;
        self.writer.write_common(&mut self.chain, entry, wr, kind)?;
        self.cursor.advance();
        Some(())
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.cursor.position()
    }

    #[inline(always)]
    fn shuffle(&self) -> Option<Shuffle> {
        self.writer.shuffle
    }

    #[inline(always)]
    fn proceed(&mut self) {
        self.writer.format.proceed(&mut self.chain);
    }

    #[inline(always)]
    fn ring(mut self) {
        self.cursor.save();
        self.writer.format.ring(self.chain, self.cursor.position());
    }
}
