//! Tavor's receive queues and SRQs, which link their WQEs and ring a doorbell. Arbel's only count in
//! a record.

use crate::dma::Register;
use crate::endian::Be64;
use crate::error::unlikely;
use crate::mem::{Slot, barrier};
use crate::mthca::wqe::{LONGEST_RECEIVE_CHAIN, link_tavor_receive, tavor_receive_doorbell};
use crate::queue::{FreeSlots, RecvFormat};
use crate::wqe::SEGMENT;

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
    type Chain = Chain;

    #[inline(always)]
    fn append<'a>(&self, chain: &mut Chain, slots: &impl FreeSlots<'a>, slot: Slot<'a>, sges: u32) {
        let segments = link_tavor_receive([slots.previous(), slot], sges, IS_SRQ);
        if chain.count == 0 {
            unlikely();
            chain.first = slots.offset() | segments;
        }
        chain.count += 1;
    }

    #[inline(always)]
    fn proceed(&self, chain: &mut Chain) {
        if chain.count == LONGEST_RECEIVE_CHAIN {
            unlikely();
            self.ring(std::mem::take(chain), 0);
        }
    }

    #[inline(always)]
    fn ring(&self, Chain { first, count }: Chain, _posted: u32) {
        if count > 0 {
            // The card must find the chain when it comes to look.
            barrier::to_device();
            self.doorbell.write(tavor_receive_doorbell(self.queue_num, first, count));
        }
    }
}
