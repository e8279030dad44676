//! Send WQEs. Their segments are in [`crate::wqe`].
//!
//! The card fetches a WQE in 64-byte chunks, at any moment. The first chunk counts once the owner
//! bit is right, and each later one once its first word is no longer the [`STAMP`].

use super::dialect::{Mlx4, encoder};
use super::sizing::SendLayout;
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result};
use crate::mem::{Ring, Slot, barrier};
use crate::request::{QpType, SendRequest};
use crate::wqe::control::{Head, SIZE_BYTE, SIZE_MASK};
use crate::wqe::payload::CHUNK;
use crate::wqe::send::{Encoded, PortFeatures};
use crate::wqe::{SEGMENT, Wqe};

/// The first word of a chunk that holds nothing yet.
pub const STAMP: Be32 = Be32::new(u32::MAX);

/// The owner bit: a WQE has it on the odd laps of its ring.
const ODD_LAP: Be64 = Be64::new(1 << 63);

/// Gives a WQE whose body is written to the card.
#[inline(always)]
pub(super) fn publish(slot: Slot, head: Be64) {
    barrier::to_device();
    slot.store(0, head);
}

/// What a WQE's head gains if it goes by BlueFlame, where no doorbell says whose it is.
#[inline(always)]
pub(super) fn blueflame_marks(position: u32, doorbell: Be32) -> Be64 {
    Be64::pair(Be32::new((position & 0xffff) << 8), doorbell)
}

/// Each post lets the card read ahead into one more slot, at `position`. Its chunks still hold the
/// last lap's WQE, as far as that reached, and must not pass for the next one.
#[inline(always)]
pub(super) fn stamp_used(ring: &Ring<64>, position: u32) {
    if ring.geometry().stride > CHUNK {
        let slot = ring.wrapping(position);
        match slot.len() == 2 * CHUNK {
            // One store is cheaper than finding out whether it is needed.
            true => slot.store(CHUNK, STAMP),
            false => stamp(slot, u32::from(slot.load::<u8>(SIZE_BYTE) & SIZE_MASK) * SEGMENT),
        }
    }
}

/// Makes a slot look like one that the first lap has not reached.
pub(super) fn disown(slot: Slot) {
    slot.store(0, ODD_LAP);
    stamp(slot, slot.len());
}

#[inline(always)]
fn stamp(slot: Slot, bytes: u32) {
    let (mut offset, end) = (CHUNK, bytes.min(slot.len() / CHUNK * CHUNK));
    while offset < end {
        slot.store(offset, STAMP);
        offset += CHUNK;
    }
}

/// The word that tells the card to look at a send queue.
#[inline(always)]
pub const fn doorbell(qp_num: u32) -> Be32 {
    Be32::new(qp_num << 8)
}

/// What the builders need to know of a send queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    qp_type: QpType,
    layout: SendLayout,
    sq_sig_all: bool,
    has_checksums: bool,
}

impl Sender {
    /// A queue of this type and layout. Building fails if the layout is for another type.
    pub fn new(qp_type: QpType, layout: &SendLayout) -> Self {
        Self { qp_type, layout: *layout, sq_sig_all: false, has_checksums: false }
    }

    /// Every request is signalled, as with `sq_sig_all`.
    #[must_use]
    pub fn signal_all(self) -> Self {
        Self { sq_sig_all: true, ..self }
    }

    /// The QP's port computes IP checksums, so requests may ask for them.
    #[must_use]
    pub fn with_checksums(self) -> Self {
        Self { has_checksums: true, ..self }
    }

    /// Writes the WQE's body, and returns its head for `position`.
    fn encode(&self, slot: Slot, request: &SendRequest, position: u32) -> Result<Encoded> {
        if self.qp_type != self.layout.qp_type() {
            return Err(Error::Misuse { rule: "the layout was made for another type of QP" });
        }
        let mut encoder = encoder(&self.layout, self.sq_sig_all);
        encoder.port = PortFeatures { is_ethernet: true, has_checksums: self.has_checksums };
        let wqe = encoder.encode_request::<Mlx4>(slot, request)?;
        let owner = if position & self.layout.slots() != 0 { ODD_LAP } else { Be64::ZERO };
        Ok(Encoded { head: Head(wqe.head.0 | owner), ..wqe })
    }
}

/// The WQE for `request` as the `position`th of its queue, when a doorbell announces it.
pub fn build(sender: &Sender, request: &SendRequest, position: u32) -> Result<Wqe> {
    Wqe::build(|slot| {
        let head = sender.encode(slot, request, position)?.head;
        publish(slot, head.0);
        Ok(head.segments())
    })
}

/// The same WQE as it is copied to the BlueFlame register, or `None` if the stock provider would
/// ring the doorbell for it. The copy must also fit in half of the register, usually 256 bytes.
pub fn build_for_blueflame(
    sender: &Sender,
    request: &SendRequest,
    position: u32,
    qp_num: u32,
) -> Result<Option<Wqe>> {
    let mut suits = false;
    let wqe = Wqe::build(|slot| {
        let Encoded { head, suits_blueflame } = sender.encode(slot, request, position)?;
        publish(slot, head.0 | blueflame_marks(position, doorbell(qp_num)));
        suits = suits_blueflame;
        Ok(head.segments())
    })?;
    Ok(suits.then_some(wqe))
}
