//! Receive queues and SRQs ring no doorbell: the card reads a counter from a record.

use crate::dma::Dbrec;
use crate::endian::Be32;
use crate::queue::RecvFormat;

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
