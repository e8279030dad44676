//! The fields of send and receive WQEs. The verdict comes from the decoders that the card runs.

use super::field::Show::{Decimal, Gid, Hex, Mac, SendOpcode, Units, Unshifted};
use super::field::{Field, Section, Spec, bits, bytes, flag, section};
use super::{Problem, Report};
use crate::doorbell::{OFFSET_MASK, OpcodeAndSize};
use crate::segments::{
    self, DATAGRAM_LENGTH, FENCE, INLINE, INLINE_HEADER, IP_CHECKSUM, OPCODE_MASK, SIGNALED,
    SIZE_MASK, SOLICITED, TRANSPORT_CHECKSUM, UNIT,
};
use crate::words::be32;
use crate::{Format, Malformed, Opcode, ReceiveRequest, Service, Sge, mlx4, mthca};

const CONTROL: &[Spec] = &[
    bits("owner bit", 0, mlx4::wqe::OWNER, Decimal),
    bits("BlueFlame index", 0, mlx4::wqe::BLUE_FLAME_INDEX, Decimal),
    bits("opcode", 0, OPCODE_MASK, SendOpcode),
    bits("BlueFlame QPN", 4, mlx4::wqe::BLUE_FLAME_QPN, Hex),
    flag("fence", 4, FENCE),
    bits("size", 4, SIZE_MASK, Units),
    flag("strong ordering", 8, 1 << 7),
];
const XRC: &[Spec] = &[bytes("remote SRQ", 8, 3, Hex)];
const RAW_PACKET: &[Spec] =
    &[bytes("MAC, bytes 0-1", 8, 2, Mac), bytes("MAC, bytes 2-5", 12, 4, Mac)];
const IMMEDIATE: &[Spec] = &[bytes("immediate", 12, 4, Hex)];
const INVALIDATED_KEY: &[Spec] = &[bytes("rkey to invalidate", 12, 4, Hex)];
const FLAGS: &[Spec] = &[
    flag("TCP/UDP checksum", 8, TRANSPORT_CHECKSUM),
    flag("IP checksum", 8, IP_CHECKSUM),
    flag("signalled", 8, SIGNALED),
    flag("solicited", 8, SOLICITED),
];
const LINK: &[Spec] = &[
    bits("next WQE's offset", 0, OFFSET_MASK, Unshifted),
    flag("next WQE's DBD", 4, mthca::DBD),
    bits("next WQE's size", 4, SIZE_MASK, Units),
];
const SEND_LINK: &[Spec] =
    &[bits("next WQE's opcode", 0, OPCODE_MASK, SendOpcode), flag("next WQE's fence", 4, FENCE)];
const MLX4_SRQ_LINK: &[Spec] = &[bytes("next WQE's index", 2, 2, Decimal)];
const FREE_LIST: &[Spec] = &[bytes("free-list link", 12, 4, Hex)];

const VECTOR: &[Spec] = &[
    bits("port", 0, 0x0300_0000, Decimal),
    bytes("PD", 1, 3, Hex),
    flag("GRH", 4, 0x80_0000),
    bits("source path bits", 4, 0x7f_0000, Decimal),
    bytes("destination LID", 6, 2, Hex),
    bytes("GID index", 9, 1, Decimal),
    bytes("static rate", 10, 1, Hex),
    bytes("hop limit", 11, 1, Decimal),
    bits("service level", 12, 0xf000_0000, Decimal),
    bits("traffic class", 12, 0x0ff0_0000, Decimal),
    bits("flow label", 12, 0xf_ffff, Hex),
    bytes("destination GID", 16, 16, Gid),
];
const ETHERNET: &[Spec] = &[
    flag("VLAN present", 0, mlx4::wqe::VECTOR_HAS_VLAN),
    bytes("VLAN tag", mlx4::wqe::VLAN, 2, Hex),
    bytes("MAC", mlx4::wqe::MAC, 6, Mac),
];
const VECTOR_IN_MEMORY: &[Spec] =
    &[bytes("vector's lkey", 4, 4, Hex), bytes("vector's address", 8, 8, Hex)];
const DESTINATION: &[Spec] = &[bytes("destination QPN", 33, 3, Hex), bytes("Q_Key", 36, 4, Hex)];

const REMOTE: &[Spec] = &[bytes("address", 0, 8, Hex), bytes("rkey", 8, 4, Hex)];
const ATOMIC: &[Spec] = &[bytes("swap or add", 0, 8, Hex), bytes("compare", 8, 8, Hex)];
const BIND: &[Spec] = &[
    flag("remote atomic", 0, segments::BIND_ATOMIC),
    flag("remote write", 0, segments::BIND_WRITE),
    flag("remote read", 0, segments::BIND_READ),
    flag("type 2", 4, segments::BIND_TYPE_2),
    flag("zero-based", 4, segments::BIND_ZERO_BASED),
    bytes("new rkey", 8, 4, Hex),
    bytes("region's lkey", 12, 4, Hex),
    bytes("address", 16, 8, Hex),
    bytes("length", 24, 8, Decimal),
];
const INVALIDATE: &[Spec] = &[bytes("rkey", 8, 4, Hex)];
const DATA: &[Spec] =
    &[bytes("byte count", 0, 4, Decimal), bytes("lkey", 4, 4, Hex), bytes("address", 8, 8, Hex)];
const INLINE_COUNT: &[Spec] = &[bits("byte count", 0, !INLINE, Decimal)];

/// What the card knows about a send WQE from outside it.
#[derive(Clone, Copy, Debug)]
pub enum SendContext {
    Mlx4,
    /// On InfiniHost the opcode and the size are in the previous WQE. Without `units`, the size
    /// is guessed from the dump.
    Tavor {
        opcode: Opcode,
        units: Option<u32>,
    },
    Arbel {
        opcode: Opcode,
        units: Option<u32>,
    },
}

/// Shows a send WQE of a QP with this `service`.
pub fn send(context: SendContext, service: Service, dump: &[u8]) -> Report {
    if dump.len() < UNIT {
        return Report {
            sections: Vec::new(),
            problem: Some(Problem::Truncated { length: dump.len(), needed: UNIT }),
        };
    }
    let (format, code, units) = match context {
        SendContext::Mlx4 => {
            (Format::Mlx4, be32(dump, 0) & OPCODE_MASK, Some(mlx4::wqe::units(dump)))
        }
        SendContext::Tavor { opcode, units } => (Format::Tavor, opcode as u32, units),
        SendContext::Arbel { opcode, units } => (Format::Arbel, opcode as u32, units),
    };
    let (mut sections, header_end) = headers(format, service, Opcode::from_code(code), dump);
    let units = units.unwrap_or_else(|| guess_units(dump, header_end));
    let needed = units as usize * UNIT;
    sections.extend(payload(&dump[..needed.min(dump.len())], header_end));

    let opcode_and_size = OpcodeAndSize { opcode: code, units, fence: false };
    let problem = match format {
        _ if needed > dump.len() => Some(Problem::Truncated { length: dump.len(), needed }),
        Format::Mlx4 => mlx4::wqe::decode(dump, service, false, false).err().map(Problem::from),
        _ => mthca::wqe::decode(format, service, opcode_and_size, dump).err().map(Problem::from),
    };
    sections.retain(|section| !section.fields.is_empty());
    Report { sections, problem }
}

/// The size of an InfiniHost WQE: to the end of its inline data, or to where only zeros are left.
fn guess_units(dump: &[u8], header_end: usize) -> u32 {
    let first_count = dump.get(header_end..header_end + INLINE_HEADER).map(|count| be32(count, 0));
    let used = match first_count.filter(|count| count & INLINE != 0) {
        Some(count) => header_end + INLINE_HEADER + (count & !INLINE) as usize,
        None => dump.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1).max(header_end),
    };
    (1..SIZE_MASK).find(|&units| units as usize * UNIT >= used).unwrap_or(SIZE_MASK)
}

/// The segments before the payload, and where they end.
fn headers(
    format: Format,
    service: Service,
    opcode: Option<Opcode>,
    dump: &[u8],
) -> (Vec<Section>, usize) {
    let last_word = match opcode {
        _ if service == Service::RawPacket => RAW_PACKET,
        Some(Opcode::SendWithImmediate | Opcode::WriteWithImmediate) => IMMEDIATE,
        Some(Opcode::SendWithInvalidate) => INVALIDATED_KEY,
        _ => &[],
    };
    let (mut sections, mut end) = (Vec::new(), 0);
    let mut add = |title, length, tables: &[&[Spec]]| {
        sections.push(section(title, tables, dump, end));
        end += length;
    };
    match (format, service) {
        (Format::Mlx4, Service::Xrc) => {
            add("control segment", UNIT, &[XRC, CONTROL, FLAGS, last_word])
        }
        (Format::Mlx4, _) => add("control segment", UNIT, &[CONTROL, FLAGS, last_word]),
        _ => add("next segment", UNIT, &[LINK, SEND_LINK, FLAGS, last_word]),
    }
    match (service, format) {
        (Service::Ud, Format::Mlx4) => {
            add("datagram segment", DATAGRAM_LENGTH, &[VECTOR, ETHERNET, DESTINATION])
        }
        (Service::Ud, Format::Tavor) => {
            add("datagram segment", DATAGRAM_LENGTH, &[VECTOR_IN_MEMORY, DESTINATION])
        }
        (Service::Ud, Format::Arbel) => {
            add("datagram segment", DATAGRAM_LENGTH, &[VECTOR, DESTINATION])
        }
        _ => {}
    }
    match opcode.filter(|opcode| opcode.exists_on(service)) {
        Some(Opcode::Write | Opcode::WriteWithImmediate | Opcode::Read) => {
            add("remote-address segment", UNIT, &[REMOTE])
        }
        Some(Opcode::CompareAndSwap | Opcode::FetchAndAdd) => {
            add("remote-address segment", UNIT, &[REMOTE]);
            add("atomic segment", UNIT, &[ATOMIC]);
        }
        Some(Opcode::Bind) => add("bind segment", 2 * UNIT, &[BIND]),
        Some(Opcode::LocalInvalidate) => add("invalidate segment", 2 * UNIT, &[INVALIDATE]),
        _ => {}
    }
    (sections, end)
}

fn payload(wqe: &[u8], mut start: usize) -> Vec<Section> {
    let mut sections = Vec::new();
    while start + INLINE_HEADER <= wqe.len() {
        let count = be32(wqe, start);
        if count & INLINE == 0 {
            sections.push(section("data segment", &[DATA], wqe, start));
            start += UNIT;
            continue;
        }
        let mut inline = section("inline segment", &[INLINE_COUNT], wqe, start);
        let (first, end) = (
            start + INLINE_HEADER,
            wqe.len().min(start + INLINE_HEADER + (count & !INLINE) as usize),
        );
        let rows = wqe[first..end].chunks(UNIT).zip((first..).step_by(UNIT));
        inline.fields.extend(rows.map(|(row, offset)| Field {
            offset,
            name: "data",
            value: hex::encode(row),
        }));
        sections.push(inline);
        start = end.next_multiple_of(UNIT);
    }
    sections
}

/// Shows a WQE of a receive queue, or of an SRQ if it is `shared`.
pub fn receive(format: Format, shared: bool, dump: &[u8]) -> Report {
    let link: &[&[Spec]] = match (format, shared) {
        (Format::Mlx4, false) => &[],
        (Format::Mlx4, true) => &[MLX4_SRQ_LINK],
        (_, false) => &[LINK],
        (_, true) => &[LINK, FREE_LIST],
    };
    let start = if link.is_empty() { 0 } else { UNIT };
    let mut sections = vec![section("next segment", link, dump, 0)];
    for (entry, offset) in dump.chunks_exact(UNIT).zip((0..).step_by(UNIT)).skip(start / UNIT) {
        let is_last = segments::ends_list(entry);
        sections.push(section(
            if is_last { "end of the list" } else { "scatter entry" },
            &[DATA],
            dump,
            offset,
        ));
        if is_last {
            break;
        }
    }
    sections.retain(|section| !section.fields.is_empty());

    let (length, needed) = (dump.len(), dump.len().max(1).next_multiple_of(UNIT));
    if length < needed {
        return Report { sections, problem: Some(Problem::Truncated { length, needed }) };
    }
    // The card takes such an entry, but never as the program meant it.
    let zero_count = |(request, _): (ReceiveRequest, _)| {
        let position =
            request.scatter.iter().position(|entry| entry.length == Sge::ZERO_COUNT_LENGTH)?;
        Some(Malformed::ZeroCount { offset: start + position * UNIT })
    };
    Report {
        sections,
        problem: segments::receive(dump, start).map_or_else(Some, zero_count).map(Problem::from),
    }
}
