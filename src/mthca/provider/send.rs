//! Hands send WQEs to the card: it links each one to the one before, and rings for the chain.

use crate::dma::{Dbrec, Register};
use crate::endian::{Be32, Be64};
use crate::mem::barrier;
use crate::mthca::Generation;
use crate::mthca::dialect::Mthca;
use crate::mthca::wqe::Link;
use crate::queue::{Cursor, Entry, SendFormat};
use crate::wqe::send::Encoded;

pub const DOORBELL: usize = 0x10;

/// The WQEs that have been linked since the last doorbell.
#[derive(Default)]
pub struct Chain {
    first: Link,
    count: u32,
}

impl Chain {
    #[inline(always)]
    fn append(&mut self, generation: Generation, entry: Entry, wqe: Encoded) {
        let link = Link::to(wqe.head, entry.offset);
        link.store(generation, [entry.previous, entry.slot], self.count == 0);
        if self.count == 0 {
            self.first = link;
        }
        self.count += 1;
    }
}

pub struct TavorSq {
    pub doorbell: Register<Be64>,
    pub qp_num: u32,
}

impl SendFormat for TavorSq {
    type Dialect = Mthca;
    type Chain<'a> = Chain;

    #[inline(always)]
    fn append(&self, chain: &mut Chain, _: &Cursor<64>, entry: Entry, wqe: Encoded, _: bool) {
        chain.append(Generation::Tavor, entry, wqe);
    }

    /// Tavor's doorbell has no count, so one serves any chain.
    #[inline(always)]
    fn proceed(&self, _: &mut Chain, _: &Cursor<64>) {}

    #[inline(always)]
    fn ring(&self, chain: Chain, _: &Cursor<64>) {
        // The card must find the chain when it comes to look.
        barrier::to_device();
        self.doorbell.write(chain.first.tavor_doorbell(self.qp_num));
    }
}

pub struct ArbelSq {
    pub doorbell: Register<Be64>,
    pub qp_num: u32,
    pub dbrec: Dbrec,
}

impl SendFormat for ArbelSq {
    type Dialect = Mthca;
    type Chain<'a> = Chain;

    #[inline(always)]
    fn append(&self, chain: &mut Chain, _: &Cursor<64>, entry: Entry, wqe: Encoded, _: bool) {
        chain.append(Generation::Arbel, entry, wqe);
    }

    /// The count in the doorbell has eight bits.
    #[inline(always)]
    fn proceed(&self, chain: &mut Chain, cursor: &Cursor<64>) {
        if chain.count == 255 {
            crate::error::unlikely();
            self.ring(std::mem::take(chain), cursor);
        }
    }

    #[inline(always)]
    fn ring(&self, Chain { first, count }: Chain, cursor: &Cursor<64>) {
        if count > 0 {
            let end = cursor.position();
            self.dbrec.set_posted(end);
            // If the card drops the doorbell it reads the record, which must be there by then.
            barrier::flush();
            self.doorbell.write(first.arbel_doorbell(self.qp_num, end.wrapping_sub(count), count));
        }
    }

    fn reset(&self) {
        self.dbrec.set_first(Be32::ZERO);
    }
}
