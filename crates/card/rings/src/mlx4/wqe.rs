//! Decodes one mlx4 send WQE.

use crate::segments::{
    self, DATAGRAM_LENGTH, FENCE, IP_CHECKSUM, OPCODE_MASK, Reader, SIGNALED, SIZE_MASK, SOLICITED,
    TRANSPORT_CHECKSUM, UNIT,
};
use crate::words::{array, be16, be32, low16, put32};
use crate::{AvSource, Datagram, Format, Lso, Malformed, Opcode, Payload, SendRequest, Service};

pub(crate) const OWNER: u32 = 1 << 31;
/// A BlueFlame post leaves its WQE's index in the first word and its QP's number in the second.
pub(crate) const BLUE_FLAME_INDEX: u32 = 0xffff << 8;
pub(crate) const BLUE_FLAME_QPN: u32 = 0xff_ffff << 8;

/// In the second word of a raw-packet WQE, below the tag. The driver gives such QPs numbers that
/// leave this bit clear in a BlueFlame post.
const INSERT_VLAN: u32 = 1 << 14;

/// A large send's opcode, with a bit that `mlx4_en` always sets beside it.
const LSO: u32 = 0x0e | 1 << 6;

/// A read's WQE may take 512 bytes.
const MOST_READ_ENTRIES: usize = 30;
pub(crate) const VECTOR_HAS_VLAN: u32 = 1 << 29;
pub(crate) const VLAN: usize = 40;
pub(crate) const MAC: usize = 42;

pub(crate) fn units(wqe: &[u8]) -> u32 {
    be32(wqe, 4) & SIZE_MASK
}

pub(crate) fn blue_flame_index(wqe: &[u8]) -> u16 {
    low16(be32(wqe, 0) >> 8)
}

/// Gives the request, and the bytes that the card acts on. `slot` holds at least one unit.
/// `offloads` lets the WQE ask for a VLAN tag or for segmentation.
pub(crate) fn decode(
    slot: &[u8],
    service: Service,
    ethernet: bool,
    offloads: bool,
) -> Result<(SendRequest, Vec<u8>), Malformed> {
    let [opcode_word, size_word, flags, immediate] = [0, 4, 8, 12].map(|offset| be32(slot, offset));
    let mut reader = Reader::new(Format::Mlx4, slot, units(slot))?;
    let is_lso = offloads && opcode_word & !(OWNER | BLUE_FLAME_INDEX) == LSO;
    let code = if is_lso { Opcode::Send as u32 } else { opcode_word };
    let bits = code & !(OWNER | BLUE_FLAME_INDEX | OPCODE_MASK);
    if bits != 0 {
        return Err(Malformed::ReservedBits { offset: 0, bits });
    }
    let opcode = segments::opcode(Format::Mlx4, service, code & OPCODE_MASK)?;
    let raw = service == Service::RawPacket;
    if raw && opcode == Opcode::Send && flags & SOLICITED == 0 {
        return Err(Malformed::RawWithIcrc);
    }

    let control = reader.segment("control", UNIT)?;
    put32(control, 0, opcode_word & !BLUE_FLAME_INDEX);
    let insert_vlan = (offloads && size_word & INSERT_VLAN != 0).then(|| low16(size_word >> 16));
    if insert_vlan.is_none() {
        put32(control, 4, size_word & !BLUE_FLAME_QPN);
    }
    let datagram = match service {
        Service::Ud => Some(datagram(reader.segment("datagram", DATAGRAM_LENGTH)?, ethernet)),
        _ => None,
    };
    let lso = is_lso.then(|| lso(&mut reader).map(Box::new)).transpose()?;
    let operation = reader.operation(opcode, immediate)?;
    let payload = reader.payload(opcode)?;
    if let (Opcode::Read, Payload::Gather(entries)) = (opcode, &payload)
        && entries.len() > MOST_READ_ENTRIES
    {
        return Err(Malformed::ReadTooWide { entries: entries.len(), limit: MOST_READ_ENTRIES });
    }

    let request = SendRequest {
        operation,
        payload,
        signaled: flags & SIGNALED != 0,
        solicited: flags & SOLICITED != 0 && !raw,
        fence: size_word & FENCE != 0,
        ip_checksum: flags & IP_CHECKSUM != 0,
        transport_checksum: flags & TRANSPORT_CHECKSUM != 0,
        datagram,
        remote_srq: (service == Service::Xrc).then_some(flags >> 8),
        loopback_mac: raw.then(|| [8, 9, 12, 13, 14, 15].map(|offset| slot[offset])),
        insert_vlan,
        lso,
    };
    Ok((request, reader.into_bytes()))
}

fn lso(reader: &mut Reader) -> Result<Lso, Malformed> {
    const SIZES: usize = 4;
    let sizes = reader.segment("LSO", SIZES)?;
    let (mss, length) = (be16(sizes, 0), usize::from(be16(sizes, 2)));
    let padded = reader.segment("LSO", (SIZES + length).next_multiple_of(UNIT) - SIZES)?;
    Ok(Lso { mss, headers: padded[..length].to_vec() })
}

fn datagram(segment: &mut [u8], ethernet: bool) -> Datagram {
    let mut vector = segments::address_vector(segment);
    if ethernet {
        // Ethernet has 8 priorities, in the top 3 of the 4 bits.
        vector.service_level >>= 1;
        vector.mac = Some(array(segment, MAC));
        vector.vlan = (be32(segment, 0) & VECTOR_HAS_VLAN != 0).then(|| be16(segment, VLAN));
    } else {
        segment[MAC..].fill(0);
    }
    if vector.vlan.is_none() {
        segment[VLAN..MAC].fill(0);
    }
    segments::datagram(segment, AvSource::Vector(vector))
}
