//! Decodes one InfiniHost send WQE.

use super::LINK_LENGTH;
use crate::doorbell::OpcodeAndSize;
use crate::segments::{
    self, DATAGRAM_LENGTH, IP_CHECKSUM, Reader, SIGNALED, SOLICITED, TRANSPORT_CHECKSUM, UNIT,
    VECTOR_LENGTH,
};
use crate::words::{array, be32, be64};
use crate::{
    AddressVector, AvSource, Datagram, Format, Malformed, Opcode, SendRequest, Service, Sge,
};

/// Both ports' GIDs are in one table.
const GIDS_PER_PORT: u8 = 32;
/// Arbel needs this as the last word of a vector that has no GRH.
const NO_GRH_MARKER: u32 = 2;

impl AddressVector {
    /// The length of an address vector in memory.
    const LENGTH: u32 = 32;

    pub fn from_infinihost(bytes: &[u8; VECTOR_LENGTH]) -> Self {
        let mut vector = segments::address_vector(bytes);
        if let Some(global) = &mut vector.global {
            global.sgid_index =
                global.sgid_index.wrapping_sub(vector.port.saturating_sub(1) * GIDS_PER_PORT);
        }
        vector
    }
}

/// Gives the request, and the bytes that the card acts on.
pub(crate) fn decode(
    format: Format,
    service: Service,
    opcode_and_size: OpcodeAndSize,
    slot: &[u8],
) -> Result<(SendRequest, Vec<u8>), Malformed> {
    let mut reader = Reader::new(format, slot, opcode_and_size.units)?;
    let opcode = segments::opcode(format, service, opcode_and_size.opcode)?;

    let next = reader.segment("next", UNIT)?;
    let (flags, immediate) = (be32(next, 8), be32(next, 12));
    next[..LINK_LENGTH].fill(0);
    if !matches!(opcode, Opcode::SendWithImmediate | Opcode::WriteWithImmediate) {
        next[12..].fill(0);
    }
    let datagram = match service {
        Service::Ud => Some(datagram(format, reader.segment("datagram", DATAGRAM_LENGTH)?)?),
        _ => None,
    };
    let request = SendRequest {
        operation: reader.operation(opcode, immediate)?,
        payload: reader.payload(opcode)?,
        signaled: flags & SIGNALED != 0,
        solicited: flags & SOLICITED != 0,
        fence: opcode_and_size.fence,
        ip_checksum: flags & IP_CHECKSUM != 0,
        transport_checksum: flags & TRANSPORT_CHECKSUM != 0,
        datagram,
        remote_srq: None,
        loopback_mac: None,
        insert_vlan: None,
        lso: None,
    };
    Ok((request, reader.into_bytes()))
}

fn datagram(format: Format, segment: &[u8]) -> Result<Datagram, Malformed> {
    let route = if format == Format::Tavor {
        AvSource::InMemory(Sge {
            lkey: be32(segment, 4),
            address: be64(segment, 8),
            length: AddressVector::LENGTH,
        })
    } else {
        let vector = AddressVector::from_infinihost(&array(segment, 0));
        let found = be32(segment, VECTOR_LENGTH - 4);
        if vector.global.is_none() && found != NO_GRH_MARKER {
            return Err(Malformed::VectorWithoutMarker { found });
        }
        AvSource::Vector(vector)
    };
    Ok(segments::datagram(segment, route))
}
