//! Decodes an InfiniHost receive WQE, as the link that leads to it describes it.

use super::Link;
use crate::doorbell::OpcodeAndSize;
use crate::segments::{self, UNIT};
use crate::{Format, Malformed, ReceiveDoorbell, ReceiveGeometry, ReceiveRequest};

pub(crate) fn link_from(doorbell: &ReceiveDoorbell) -> Link {
    Link::from_doorbell(
        doorbell.offset,
        OpcodeAndSize { opcode: 0, units: doorbell.units, fence: false },
    )
}

/// Gives the request in the `slot` at `offset`, and the bytes that the card acts on.
pub(crate) fn decode(
    geometry: &ReceiveGeometry,
    link: Link,
    offset: u32,
    slot: &[u8],
) -> Result<(ReceiveRequest, Vec<u8>), Malformed> {
    link.check(offset, geometry.format == Format::Tavor)?;
    if geometry.shared {
        return segments::receive(slot, UNIT);
    }
    let wqe = segments::wqe_in(slot, link.opcode_and_size().units)?;
    // Tavor leaves stale entries behind the size. Arbel's lists end with a key, inside a preset size.
    let (request, bytes) =
        segments::receive(if geometry.format == Format::Tavor { wqe } else { slot }, UNIT)?;
    if bytes.len() > wqe.len() {
        return Err(Malformed::ScatterPastSize { size: wqe.len() });
    }
    Ok((request, bytes))
}
