//! Receive queues and SRQs. Tavor's link their WQEs and ring a doorbell. Arbel's only count in a record.

use super::doorbell::Doorbell;
use crate::error::unlikely;
use crate::mem::{Slot, barrier};
use crate::mthca::wqe::{LONGEST_RECEIVE_CHAIN, link_tavor_receive, tavor_receive_doorbell};
use crate::queue::{FreeSlots, RecvFormat};
use crate::wqe::SEGMENT;

pub struct Rq<const IS_ARBEL: bool, const IS_SRQ: bool>(pub Doorbell);

/// The receives that have been linked since the last doorbell.
#[derive(Default)]
pub struct Chain {
    /// The offset of the first, with its size in the low bits.
    first: u32,
    count: u32,
}

impl<const IS_ARBEL: bool, const IS_SRQ: bool> RecvFormat for Rq<IS_ARBEL, IS_SRQ> {
    const HEADER: u32 = SEGMENT;
    /// Only the links of a Tavor QP's own queue give each WQE's size.
    const ENDS_LIST: bool = IS_ARBEL || IS_SRQ;
    type Chain = Chain;

    #[inline(always)]
    fn append<'a>(&self, chain: &mut Chain, slots: &impl FreeSlots<'a>, slot: Slot<'a>, sges: u32) {
        if IS_ARBEL {
            return;
        }
        let segments = link_tavor_receive([slots.previous(), slot], sges, IS_SRQ);
        if chain.count == 0 {
            unlikely();
            chain.first = slots.offset() | segments;
        }
        chain.count += 1;
    }

    #[inline(always)]
    fn proceed(&self, chain: &mut Chain) {
        if !IS_ARBEL && chain.count == LONGEST_RECEIVE_CHAIN {
            unlikely();
            self.ring(std::mem::take(chain), 0);
        }
    }

    #[inline(always)]
    fn ring(&self, Chain { first, count }: Chain, posted: u32) {
        if IS_ARBEL {
            self.0.dbrec.as_ref().inspect(|dbrec| dbrec.set_posted(posted));
        } else if count > 0 {
            // The card must find the chain when it comes to look.
            barrier::to_device();
            self.0.register.write(tavor_receive_doorbell(self.0.queue_num, first, count));
        }
    }

    fn reset(&self) {
        self.0.restart();
    }
}
