//! Tavor's receive queues and SRQs, which link their WQEs and ring a doorbell. Arbel's only count in
//! a record.

use crate::dma::Register;
use crate::endian::{Be32, Be64};
use crate::error::unlikely;
use crate::mem::barrier;
use crate::mthca::wqe::{HAS_DOORBELL, NEXT_SIZE, tavor_receive_doorbell};
use crate::queue::{Entry, RecvFormat};
use crate::wqe::SEGMENT;

pub const DOORBELL: usize = 0x18;

/// The count in the doorbell has eight bits, and 0 stands for this.
const LONGEST_CHAIN: u32 = 256;

pub struct TavorRq<const IS_SRQ: bool> {
    pub doorbell: Register<Be64>,
    pub queue_num: u32,
}

/// The receives that have been linked since the last doorbell.
#[derive(Default)]
pub struct Chain {
    /// The offset of the first, with its size in the low bits.
    first: u32,
    count: u32,
}

impl<const IS_SRQ: bool> RecvFormat for TavorRq<IS_SRQ> {
    const HEADER: u32 = SEGMENT;
    /// The links of a QP's own queue give each WQE's size, and those of an SRQ do not.
    const ENDS_LIST: bool = IS_SRQ;
    const LINKS_WQES: bool = true;
    type Chain = Chain;

    #[inline(always)]
    fn append(&self, chain: &mut Chain, entry: Entry, sges: u32) {
        let (segments, end_of_chain) = if IS_SRQ { (0, 0) } else { (1 + sges, HAS_DOORBELL) };
        entry.slot.store(NEXT_SIZE, Be32::new(end_of_chain));
        // The card may follow the link as soon as it is marked.
        barrier::to_device();
        entry.previous.store(NEXT_SIZE, Be32::new(HAS_DOORBELL | segments));
        if chain.count == 0 {
            chain.first = entry.offset | segments;
        }
        chain.count += 1;
    }

    #[inline(always)]
    fn proceed(&self, chain: &mut Chain) {
        if chain.count == LONGEST_CHAIN {
            unlikely();
            self.ring(std::mem::take(chain), 0);
        }
    }

    #[inline(always)]
    fn ring(&self, Chain { first, count }: Chain, _posted: u32) {
        if count > 0 {
            // The card must find the chain when it comes to look.
            barrier::to_device();
            self.doorbell.write(tavor_receive_doorbell(self.queue_num, first, 0, count));
        }
    }
}
