//! The segments that all three formats lay out alike, and a reader that walks a WQE through them.

use crate::words::{array, be16, be32, be64, low8, low24};
use crate::{
    AddressVector, AvSource, Bind, Datagram, Format, GlobalRoute, Malformed, Opcode, Operation,
    Payload, ReceiveRequest, RemoteAddress, Service, Sge,
};

/// WQE sizes are counted in units of this many bytes, and every segment starts on a multiple of it.
pub(crate) const UNIT: usize = 16;
/// mlx4 reads ahead in chunks of this size.
pub(crate) const CHUNK: usize = 64;
/// As the first word of a chunk, this tells mlx4 that the chunk is not written yet.
pub(crate) const STAMP: u32 = 0xffff_ffff;
pub(crate) const INLINE: u32 = 1 << 31;
pub(crate) const INLINE_HEADER: usize = 4;
/// The key that ends a scatter list.
pub(crate) const END_OF_LIST: u32 = 0x100;
pub(crate) const VECTOR_LENGTH: usize = 32;
pub(crate) const DATAGRAM_LENGTH: usize = 48;

// In the second word of the first segment.
pub(crate) const SIZE_MASK: u32 = 0x3f;
pub(crate) const FENCE: u32 = 1 << 6;
// In its third.
pub(crate) const SOLICITED: u32 = 1 << 1;
pub(crate) const SIGNALED: u32 = 1 << 3;
pub(crate) const IP_CHECKSUM: u32 = 1 << 4;
pub(crate) const TRANSPORT_CHECKSUM: u32 = 1 << 5;

pub(crate) const OPCODE_MASK: u32 = 0x1f;

pub(crate) const BIND_READ: u32 = 1 << 29;
pub(crate) const BIND_WRITE: u32 = 1 << 30;
pub(crate) const BIND_ATOMIC: u32 = 1 << 31;
pub(crate) const BIND_ZERO_BASED: u32 = 1 << 30;
pub(crate) const BIND_TYPE_2: u32 = 1 << 31;

const VECTOR_HAS_GRH: u8 = 0x80;

/// Looks up a send opcode that both the card and the service have.
pub(crate) fn opcode(format: Format, service: Service, code: u32) -> Result<Opcode, Malformed> {
    let invalidates =
        |opcode: &Opcode| matches!(opcode, Opcode::SendWithInvalidate | Opcode::LocalInvalidate);
    let known =
        Opcode::from_code(code).filter(|opcode| format == Format::Mlx4 || !invalidates(opcode));
    let opcode = known.ok_or(Malformed::UnknownOpcode { code })?;
    if opcode.exists_on(service) {
        Ok(opcode)
    } else {
        Err(Malformed::OpcodeOnService { opcode, service })
    }
}

/// The WQE that takes the first `units` of `slot`.
pub(crate) fn wqe_in(slot: &[u8], units: u32) -> Result<&[u8], Malformed> {
    match units as usize * UNIT {
        0 => Err(Malformed::ZeroSize),
        size => slot.get(..size).ok_or(Malformed::Oversize { size, stride: slot.len() }),
    }
}

/// Walks a private copy of a WQE, and zeroes what the card does not act on.
pub(crate) struct Reader {
    format: Format,
    bytes: Vec<u8>,
    position: usize,
}

impl Reader {
    /// Starts on the WQE that takes the first `units` of `slot`.
    pub(crate) fn new(format: Format, slot: &[u8], units: u32) -> Result<Self, Malformed> {
        Ok(Self { format, bytes: wqe_in(slot, units)?.to_vec(), position: 0 })
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The next `length` bytes, for the caller to read and to zero in part.
    pub(crate) fn segment(
        &mut self,
        segment: &'static str,
        length: usize,
    ) -> Result<&mut [u8], Malformed> {
        let (start, needed, size) = (self.position, self.position + length, self.bytes.len());
        self.position = needed;
        self.bytes.get_mut(start..needed).ok_or(Malformed::MissingSegment { segment, size, needed })
    }

    /// Reads the segments that `opcode` needs. `immediate` is the last word of the first segment.
    pub(crate) fn operation(
        &mut self,
        opcode: Opcode,
        immediate: u32,
    ) -> Result<Operation, Malformed> {
        Ok(match opcode {
            Opcode::Nop => Operation::Nop,
            Opcode::Send => Operation::Send,
            Opcode::SendWithImmediate => Operation::SendWithImmediate { immediate },
            Opcode::SendWithInvalidate => Operation::SendWithInvalidate { rkey: immediate },
            Opcode::Write => Operation::Write { remote: self.remote()? },
            Opcode::WriteWithImmediate => {
                Operation::WriteWithImmediate { remote: self.remote()?, immediate }
            }
            Opcode::Read => Operation::Read { remote: self.remote()? },
            Opcode::CompareAndSwap => {
                let (remote, operands) = (self.remote()?, self.segment("atomic", UNIT)?);
                Operation::CompareAndSwap {
                    remote,
                    swap: be64(operands, 0),
                    compare: be64(operands, 8),
                }
            }
            Opcode::FetchAndAdd => Operation::FetchAndAdd {
                remote: self.remote()?,
                add: be64(self.segment("atomic", UNIT)?, 0),
            },
            Opcode::Bind => Operation::Bind(bind(self.segment("bind", 2 * UNIT)?)),
            Opcode::LocalInvalidate => {
                Operation::LocalInvalidate { rkey: be32(self.segment("invalidate", 2 * UNIT)?, 8) }
            }
        })
    }

    fn remote(&mut self) -> Result<RemoteAddress, Malformed> {
        let segment = self.segment("remote-address", UNIT)?;
        Ok(RemoteAddress { address: be64(segment, 0), rkey: be32(segment, 8) })
    }

    /// Reads the data and inline segments that fill the rest of a send WQE.
    pub(crate) fn payload(&mut self, opcode: Opcode) -> Result<Payload, Malformed> {
        let (mut entries, mut inline) = (Vec::new(), Vec::new());
        while self.position < self.bytes.len() {
            let offset = self.position;
            match be32(&self.bytes, offset) {
                0 => return Err(Malformed::ZeroCount { offset }),
                STAMP if self.format == Format::Mlx4 => {
                    return Err(Malformed::StillStamped { offset });
                }
                count if count & INLINE == 0 => {
                    entries.push(data_segment(self.segment("data", UNIT)?))
                }
                _ if opcode.has_response() => return Err(Malformed::InlineScatter { offset }),
                count => inline.extend_from_slice(self.inline_piece((count & !INLINE) as usize)?),
            }
            if !entries.is_empty() && !inline.is_empty() {
                return Err(Malformed::InlineAmongEntries { offset });
            }
        }
        Ok(if inline.is_empty() { Payload::Gather(entries) } else { Payload::Inline(inline) })
    }

    /// Joins the inline pieces that come next, up to the first data segment.
    pub(crate) fn inline_pieces(&mut self) -> Result<Vec<u8>, Malformed> {
        let mut joined = Vec::new();
        while self.position < self.bytes.len() && be32(&self.bytes, self.position) & INLINE != 0 {
            let length = be32(&self.bytes, self.position) & !INLINE;
            joined.extend_from_slice(self.inline_piece(length as usize)?);
        }
        Ok(joined)
    }

    fn inline_piece(&mut self, length: usize) -> Result<&[u8], Malformed> {
        let (offset, size) = (self.position, self.bytes.len());
        let end = offset + INLINE_HEADER + length;
        if end > size {
            return Err(Malformed::InlinePastEnd { offset, length, size });
        }
        if self.format == Format::Mlx4 && offset / CHUNK != (end - 1) / CHUNK {
            return Err(Malformed::InlineCrossesChunk { offset, length });
        }
        self.position = end.next_multiple_of(UNIT);
        self.bytes[end..self.position].fill(0);
        Ok(&self.bytes[offset + INLINE_HEADER..end])
    }
}

fn bind(segment: &[u8]) -> Bind {
    let (rights, kind) = (be32(segment, 0), be32(segment, 4));
    Bind {
        new_rkey: be32(segment, 8),
        lkey: be32(segment, 12),
        address: be64(segment, 16),
        length: be64(segment, 24),
        remote_read: rights & BIND_READ != 0,
        remote_write: rights & BIND_WRITE != 0,
        remote_atomic: rights & BIND_ATOMIC != 0,
        type_2: kind & BIND_TYPE_2 != 0,
        zero_based: kind & BIND_ZERO_BASED != 0,
    }
}

fn data_segment(segment: &[u8]) -> Sge {
    Sge { length: be32(segment, 0), lkey: be32(segment, 4), address: be64(segment, 8) }
}

/// Whether a scatter list stops before this entry. An entry that was never written stops it too:
/// a stride widened for inline receive has room for more entries than the provider fills.
pub(crate) fn ends_list(entry: &[u8]) -> bool {
    be32(entry, 4) == END_OF_LIST || entry.iter().all(|&byte| byte == 0)
}

/// Decodes a receive WQE whose scatter list starts at byte `start`.
pub(crate) fn receive(wqe: &[u8], start: usize) -> Result<(ReceiveRequest, Vec<u8>), Malformed> {
    let mut scatter = Vec::new();
    let mut bytes = vec![0; start];
    for entry in wqe[start..].chunks_exact(UNIT).take_while(|entry| !ends_list(entry)) {
        let mut segment = data_segment(entry);
        if segment.length & INLINE != 0 {
            return Err(Malformed::InlineScatter { offset: bytes.len() });
        }
        if segment.length == 0 {
            segment.length = Sge::ZERO_COUNT_LENGTH;
        }
        scatter.push(segment);
        bytes.extend_from_slice(entry);
    }
    Ok((ReceiveRequest { scatter }, bytes))
}

/// Adds the destination, which follows the address vector or the pointer to it.
pub(crate) fn datagram(segment: &[u8], route: AvSource) -> Datagram {
    Datagram {
        route,
        qpn: low24(be32(segment, VECTOR_LENGTH)),
        qkey: be32(segment, VECTOR_LENGTH + 4),
    }
}

/// Decodes the fields of an address vector that every card has.
pub(crate) fn address_vector(vector: &[u8]) -> AddressVector {
    let class_and_flow = be32(vector, 12);
    let global = GlobalRoute {
        dgid: array(vector, 16),
        sgid_index: vector[9],
        sgid: None,
        hop_limit: vector[11],
        traffic_class: low8(class_and_flow >> 20),
        flow_label: class_and_flow & 0xf_ffff,
    };
    AddressVector {
        port: vector[0] & 0x3,
        pd: low24(be32(vector, 0)),
        dlid: be16(vector, 6),
        source_path_bits: vector[5] & !VECTOR_HAS_GRH,
        service_level: vector[12] >> 4,
        static_rate: vector[10] & 0xf,
        global: (vector[5] & VECTOR_HAS_GRH != 0).then_some(global),
        mac: None,
        vlan: None,
    }
}
