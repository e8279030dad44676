//! WQEs, links and doorbells. The segments are in [`crate::wqe`].
//!
//! A WQE starts with its link to the next one, then has its own flags and immediate data.

use super::Generation;
pub use super::builder::build;
use crate::endian::{Be32, Be64};
use crate::mem::{Ring, Slot, barrier};
use crate::wqe::control::{FENCE, Head, SIGNALED, SIZE_MASK, TAIL};
use crate::wqe::{END_OF_LIST, SEGMENT};

/// Where the send doorbell is in the UAR page.
pub const SEND_DOORBELL: usize = 0x10;
/// Where Tavor's receive doorbell is.
pub const RECEIVE_DOORBELL: usize = 0x18;
/// Where the doorbell for CQs is.
pub const CQ_DOORBELL: usize = 0x20;

/// The count in Arbel's send doorbell has eight bits.
pub(crate) const LONGEST_SEND_CHAIN: u32 = 255;
/// So has the count in Tavor's receive doorbell, where 0 stands for this.
pub(crate) const LONGEST_RECEIVE_CHAIN: u32 = 256;

// The offsets of a link's two words.
pub(super) const NEXT_ADDRESS: u32 = 0;
pub(super) const NEXT_SIZE: u32 = 4;

/// In the first word, in the opcode's place, when it leads to a receive.
pub(super) const RECEIVE: u32 = 1;
/// In the second word, the DBD bit: a doorbell is rung for the next WQE, which counts against it.
pub(super) const HAS_DOORBELL: u32 = 1 << 7;

/// What the card must know of a send before it fetches it: its place, opcode, size and fence. It
/// learns that from the WQE before, or from the doorbell.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Link(pub(super) Be64);

impl Link {
    #[inline(always)]
    pub(crate) fn to(head: Head, offset: u32) -> Self {
        Self(head.0 | Be64::pair(Be32::new(offset), Be32::ZERO))
    }

    /// The first two words of the WQE before. On Tavor, only the first WQE of a doorbell `starts_doorbell`.
    #[inline(always)]
    pub fn words(self, generation: Generation, starts_doorbell: bool) -> [Be32; 2] {
        let has_doorbell = starts_doorbell || generation == Generation::Arbel;
        (self.0 | Be64::join(0, if has_doorbell { HAS_DOORBELL } else { 0 })).words()
    }

    /// Makes `previous` lead to the send in `slot`.
    #[inline(always)]
    pub(crate) fn store(
        self,
        generation: Generation,
        [previous, slot]: [Slot; 2],
        starts_doorbell: bool,
    ) {
        if generation == Generation::Tavor {
            // Tavor follows links until one is empty, so the last lap's must go.
            slot.store(NEXT_ADDRESS, Be64::ZERO);
        }
        let [address, size] = self.words(generation, starts_doorbell);
        previous.store(NEXT_ADDRESS, address);
        // A card that is still at work follows the link as soon as it has a size.
        barrier::to_device();
        previous.store(NEXT_SIZE, size);
    }

    /// Tavor's doorbell for a chain that starts with this WQE.
    #[inline(always)]
    pub(crate) fn tavor_doorbell(self, qp_num: u32) -> Be64 {
        self.doorbell(u32::MAX) | Be64::join(0, qp_num << 8)
    }

    /// Arbel's doorbell for `count` WQEs, at most 255, of which this is the queue's `position`th.
    #[inline(always)]
    pub(crate) fn arbel_doorbell(self, qp_num: u32, position: u32, count: u32) -> Be64 {
        self.doorbell(0x1f) | Be64::join(count << 24 | (position & 0xffff) << 8, qp_num << 8)
    }

    /// The size, the fence, and the bits of the first word that are in `mask`.
    #[inline(always)]
    fn doorbell(self, mask: u32) -> Be64 {
        // The fence moves from bit 6 of the last byte to bit 5 of the fourth.
        let fence = Be64(u64::from_le((self.0 & Be64::new(FENCE.into())).0.to_le() >> 33));
        self.0 & Be64::join(mask, SIZE_MASK.into()) | fence
    }
}

/// Makes `previous` lead to the receive in `slot`, on Tavor, and returns the size that the link gives.
/// That is 0 in an SRQ, where each scatter list ends itself.
#[inline(always)]
pub(crate) fn link_tavor_receive([previous, slot]: [Slot; 2], sges: u32, is_srq: bool) -> u32 {
    let (segments, end_of_chain) = if is_srq { (0, 0) } else { (1 + sges, HAS_DOORBELL) };
    slot.store(NEXT_SIZE, Be32::new(end_of_chain));
    // The card may follow the link as soon as it is marked.
    barrier::to_device();
    previous.store(NEXT_SIZE, Be32::new(HAS_DOORBELL | segments));
    segments
}

/// Tavor's doorbell for `count` receives. `first` is the offset of the first, with its size in the
/// low bits.
#[inline(always)]
pub(crate) fn tavor_receive_doorbell(queue_num: u32, first: u32, count: u32) -> Be64 {
    Be64::join(first, queue_num << 8 | count & 0xff)
}

/// Tavor's doorbell that gives `count` CQEs back, at least one.
#[inline(always)]
pub(crate) fn tavor_consume_doorbell(cqn: u32, count: u32) -> Be64 {
    const CONSUME: u32 = 1;
    Be64::join(CONSUME << 24 | cqn, count - 1)
}

/// Sets up a new, zeroed send ring.
pub(crate) fn prepare_sq(generation: Generation, ring: &Ring<64>) {
    for (index, slot) in ring.slots().filter(|_| generation == Generation::Arbel) {
        slot.store(NEXT_ADDRESS, Be32::new(ring.geometry().offset_of(ring.after(index))));
    }
}

/// Sets up a new, zeroed receive ring whose WQEs have up to `max_sge` entries.
pub(crate) fn prepare_rq(generation: Generation, ring: &Ring<16>, max_sge: u32) {
    for (index, slot) in ring.slots() {
        let next = ring.geometry().offset_of(ring.after(index));
        match generation {
            Generation::Tavor => {
                slot.store(NEXT_ADDRESS, Be32::new(next | RECEIVE));
                slot.store(TAIL, Be32::new(SIGNALED));
            }
            // Every WQE is taken to have the full size, and its list ends itself.
            Generation::Arbel => {
                slot.store(NEXT_ADDRESS, Be64::join(next, 1 + max_sge));
                (1..slot.len() / SEGMENT)
                    .for_each(|entry| END_OF_LIST.store(slot, entry * SEGMENT));
            }
        }
    }
}
