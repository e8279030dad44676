//! Takes WQEs from an InfiniHost send queue. The doorbell describes the first, and links the rest.

use super::record::{self, DbType};
use super::{Link, wqe};
use crate::doorbell::OpcodeAndSize;
use crate::ring::SlotReader;
use crate::words::low16;
use crate::{Format, Malformed, Memory, Posted, SendGeometry, SendRequest, SendRing};

/// A Tavor doorbell has no count, so this guesses how many slots are worth reading at once.
const USUAL_CHAIN: u32 = 4;

/// Tavor: follows links until one has no size, or belongs to another doorbell.
pub(crate) fn follow_chain(
    ring: &mut SendRing,
    memory: &dyn Memory,
    offset: u32,
    first: OpcodeAndSize,
    out: &mut dyn FnMut(Posted<SendRequest>),
) -> Result<(), Malformed> {
    let extent = ring.geometry.extent;
    ring.cursor.check_room(&extent, 1, 0)?;
    ring.cursor.expect_offset(&extent, offset)?;
    let mut slots = SlotReader::new(memory, extent, USUAL_CHAIN);
    let announced = Link::from_doorbell(offset, first);
    let stored = Link::of(slots.slot(extent.before(ring.cursor.index))?);

    let mut link = take(ring, &mut slots, announced, out)?;
    let mut count = 1;
    while link.opcode_and_size().units != 0 && !link.has_dbd() {
        ring.cursor.check_room(&extent, 1, 0)?;
        link = take(ring, &mut slots, link, out)?;
        count += 1;
    }
    // A list that fills the ring ends in the slot before its first, and so overwrites that link.
    if count == extent.entries {
        return Ok(());
    }
    check_agreement(stored, announced)?;
    if link.opcode_and_size().units != 0 {
        return Err(Malformed::LinkNotCleared {
            index: extent.before(ring.cursor.index),
            found: link.words(),
        });
    }
    Ok(())
}

/// Arbel: follows as many links as the doorbell counts.
pub(crate) fn follow_count(
    ring: &mut SendRing,
    memory: &dyn Memory,
    head: u16,
    count: u8,
    first: OpcodeAndSize,
    out: &mut dyn FnMut(Posted<SendRequest>),
) -> Result<(), Malformed> {
    let SendGeometry { extent, record, qpn, .. } = ring.geometry;
    if count == 0 {
        return Err(Malformed::DoorbellCount);
    }
    if head != low16(ring.cursor.head) {
        return Err(Malformed::DoorbellHead { found: head, expected: low16(ring.cursor.head) });
    }
    ring.cursor.check_room(&extent, count.into(), 0)?;
    let mut slots = SlotReader::new(memory, extent, u32::from(count) + 1);
    let announced = Link::from_doorbell(extent.offset_of(ring.cursor.index), first);
    let stored = Link::of(slots.slot(extent.before(ring.cursor.index))?);

    let mut link = announced;
    for _ in 0..count {
        link = take(ring, &mut slots, link, out)?;
    }
    if let Some(address) = record {
        let (found, expected) =
            (record::counter(memory, address, DbType::Sq, qpn)?, low16(ring.cursor.head));
        if found != u32::from(expected) {
            return Err(Malformed::RecordBehind { found, expected });
        }
    }
    check_agreement(stored, announced)
}

/// Takes the WQE that `link` describes, and gives the link in it.
fn take(
    ring: &mut SendRing,
    slots: &mut SlotReader<'_>,
    link: Link,
    out: &mut dyn FnMut(Posted<SendRequest>),
) -> Result<Link, Malformed> {
    let SendGeometry { format, service, extent, signal_all, .. } = ring.geometry;
    let found = slots.slot(ring.cursor.index)?;
    let slot = ring.cursor.take(&extent, link.has_dbd());
    let mut decoded = link
        .check(slot.offset, format == Format::Arbel)
        .and_then(|()| wqe::decode(format, service, link.opcode_and_size(), found));
    if let Ok((request, _)) = &mut decoded {
        request.signaled |= signal_all;
    }
    out(Posted::new(slot, found, decoded));
    Ok(Link::of(found))
}

/// A card that is still busy reaches a doorbell's first WQE through the link before it, and an
/// idle one through the doorbell. Both must say the same.
fn check_agreement(stored: Link, announced: Link) -> Result<(), Malformed> {
    if stored == announced {
        return Ok(());
    }
    Err(Malformed::LinkDisagrees { found: stored.words(), expected: announced.words() })
}
