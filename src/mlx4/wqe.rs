//! Send WQEs. Their segments are in [`crate::wqe`].
//!
//! The card fetches a WQE in 64-byte chunks, at any moment. The first chunk counts once the owner
//! bit is right, and each later one once its first word is no longer the [`STAMP`].

pub use super::builder::{Sender, build, build_for_blueflame};
use crate::endian::{Be32, Be64};
use crate::error::unlikely;
use crate::mem::{Slot, barrier};
use crate::wqe::SEGMENT;
use crate::wqe::control::{SIZE_BYTE, SIZE_MASK};
use crate::wqe::payload::CHUNK;

/// Where the send doorbell is in the UAR page.
pub const SEND_DOORBELL: usize = 0x14;

/// The first word of a chunk that holds nothing yet.
pub const STAMP: Be32 = Be32::new(u32::MAX);

/// The owner bit: a WQE has it on the odd laps of its ring.
pub(super) const ODD_LAP: Be64 = Be64::new(1 << 63);

/// Gives a WQE whose body is written to the card.
#[inline(always)]
pub(crate) fn publish(slot: Slot, head: Be64) {
    barrier::to_device();
    slot.store(0, head);
}

/// What a WQE's head gains if it goes by BlueFlame, where no doorbell says whose it is.
#[inline(always)]
pub(crate) fn blueflame_marks(position: u32, doorbell: Be32) -> Be64 {
    Be64::pair(Be32::new((position & 0xffff) << 8), doorbell)
}

/// Each post lets the card read ahead into one more slot. Its chunks still hold the last lap's WQE,
/// as far as that reached, and must not pass for the next one.
#[inline(always)]
pub(crate) fn stamp_used<'a>(stride: u32, slot: impl Fn() -> Slot<'a>) {
    if stride > 2 * CHUNK {
        unlikely();
        stamp(slot(), (slot().load::<u8>(SIZE_BYTE) & SIZE_MASK).into());
    } else if stride == 2 * CHUNK {
        // One store is cheaper than finding out whether it is needed.
        slot().store(CHUNK, STAMP);
    }
}

/// Makes a slot look like one that the first lap has not reached.
pub(crate) fn disown(slot: Slot) {
    slot.store(0, ODD_LAP);
    stamp(slot, slot.len() / SEGMENT);
}

#[inline(always)]
fn stamp(slot: Slot, segments: u32) {
    slot.for_later_chunks(segments, |chunk| chunk.store(0, STAMP));
}

/// The word that tells the card to look at a send queue.
#[inline(always)]
pub(crate) const fn doorbell(qp_num: u32) -> Be32 {
    Be32::new(qp_num << 8)
}
