//! WQEs, links and doorbells. The segments are in [`crate::wqe`].
//!
//! A WQE starts with its link to the next one, then has its own flags and immediate data.

use super::Generation;
use super::dialect::{Mthca, encoder};
use super::sizing::QpLayout;
use crate::endian::{Be32, Be64};
use crate::error::Result;
use crate::mem::{Ring, Slot, barrier};
use crate::request::SendRequest;
use crate::wqe::control::{FENCE, Head, SIGNALED, SIZE_MASK, TAIL};
use crate::wqe::{END_OF_LIST, SEGMENT, Wqe};

// The offsets of a link's two words.
pub(super) const NEXT_ADDRESS: u32 = 0;
pub(super) const NEXT_SIZE: u32 = 4;

/// In the first word, in the opcode's place, when it leads to a receive.
pub(super) const RECEIVE: u32 = 1;
/// In the second word, the DBD bit: a doorbell is rung for the next WQE, which counts against it.
pub(super) const HAS_DOORBELL: u32 = 1 << 7;

/// What the card must know of a send before it fetches it: its place, opcode, size and fence. It
/// learns that from the WQE before, or from the doorbell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link(pub(super) Be64);

impl Link {
    #[inline(always)]
    pub(super) fn to(head: Head, offset: u32) -> Self {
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
    pub(super) fn store(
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
    pub fn tavor_doorbell(self, qp_num: u32) -> Be64 {
        self.doorbell(u32::MAX) | Be64::join(0, qp_num << 8)
    }

    /// Arbel's doorbell for `count` WQEs, at most 255, of which this is the queue's `position`th.
    #[inline(always)]
    pub fn arbel_doorbell(self, qp_num: u32, position: u32, count: u32) -> Be64 {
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

/// Tavor's doorbell for `count` receives, at most 256. The first is at `offset` in its buffer, and
/// is `segments` long; an SRQ gives no size.
#[inline(always)]
pub fn tavor_receive_doorbell(queue_num: u32, offset: u32, segments: u32, count: u32) -> Be64 {
    Be64::join(offset | segments, queue_num << 8 | count & 0xff)
}

/// Sets up a new, zeroed send ring.
pub(super) fn prepare_sq(generation: Generation, ring: &Ring<64>) {
    for (index, slot) in ring.slots().filter(|_| generation == Generation::Arbel) {
        slot.store(NEXT_ADDRESS, Be32::new(ring.geometry().offset_of(ring.after(index))));
    }
}

/// Sets up a new, zeroed receive ring whose WQEs have up to `max_sge` entries.
pub(super) fn prepare_rq(generation: Generation, ring: &Ring<16>, max_sge: u32) {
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

/// The WQE for `request` as the `position`th of its queue, with an empty link of its own, and the
/// link that leads to it.
pub fn build(layout: &QpLayout, request: &SendRequest, position: u32) -> Result<(Wqe, Link)> {
    let (mut link, ring) = (Link::default(), layout.sq());
    let wqe = Wqe::build(|slot| {
        let encoder = encoder(layout.qp_type(), layout.send_limits());
        let head = encoder.encode_request::<Mthca>(slot, request)?.head;
        link = Link::to(head, ring.offset_of(position % ring.count.max(1)));
        Ok(head.segments())
    })?;
    Ok((wqe, link))
}
