//! The data of a request: gather lists, inline data and scatter lists.
//!
//! Each function checks the whole payload before its first store, so a refused request leaves the
//! ring as it was.
//!
//! Empty entries are dropped, because these cards do not take a byte count of 0 for empty.

use super::{
    Descriptor, END_OF_LIST, INLINE, Sink, UNIT, atomic_segments, data, datagram, remote_address,
};
use crate::error::refuse;
use crate::request::{InlineData, Opcode, QpType, SendRequest, Sge};
use crate::sys::request::{EntryLimit, Payload};
use crate::{Error, Result};

/// What one send WQE of a queue can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendLimits {
    /// `max_send_sge`.
    pub entries: u32,
    /// The entries of an RDMA read.
    pub read_entries: u32,
    /// `max_inline_data`.
    pub inline_bytes: u32,
}

/// Which way a request's data goes, which decides what it may carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Out,
    Read,
    Atomic,
}

impl SendLimits {
    #[inline(always)]
    pub(crate) fn entry_limit(&self, direction: Direction) -> EntryLimit {
        match direction {
            Direction::Out => EntryLimit { most: self.entries, name: "max_send_sge" },
            Direction::Read if self.read_entries < self.entries => {
                EntryLimit { most: self.read_entries, name: "max_sge_rd" }
            }
            Direction::Read => EntryLimit { most: self.entries, name: "max_send_sge" },
            // The atomic segment takes the place of an entry.
            Direction::Atomic => EntryLimit {
                most: self.entries.saturating_sub(1),
                name: "the limit for an atomic on this QP",
            },
        }
    }
}

/// How a family lays out inline data.
pub trait InlineFormat {
    /// Writes `total` bytes, which is not 0, from `offset` on. Returns the offset after them.
    fn write(sink: impl Sink, offset: u32, pieces: &[InlineData], total: u32) -> u32;
}

/// What [`write_transfer`] wrote.
#[derive(Clone, Copy)]
pub struct Written {
    /// The size of the WQE, in units.
    pub units: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Nothing,
    Gather,
    Inline,
    /// Inline entries, all of them empty.
    EmptyInline,
}

/// Whether an entry can go into a data segment as it is.
#[inline(always)]
pub fn is_plain(entry: &Sge) -> bool {
    entry.length.cast_signed() > 0
}

/// Writes what follows the first unit of a send, write, read or atomic. Both families agree on it,
/// apart from inline data.
#[inline(always)]
pub fn write_transfer<I: InlineFormat>(
    sink: impl Sink,
    qp_type: QpType,
    opcode: Opcode,
    limits: &SendLimits,
    request: &SendRequest,
) -> Result<Written> {
    if qp_type == QpType::Ud {
        let (address, qpn, qkey) = request.destination()?;
        let written = write::<I>(sink, 4 * UNIT, request, limits, Direction::Out)?;
        sink.put_all(UNIT, datagram(address, qpn, qkey));
        return Ok(written);
    }
    match opcode {
        Opcode::Write | Opcode::WriteImmediate | Opcode::Read => {
            let direction = if opcode == Opcode::Read { Direction::Read } else { Direction::Out };
            let written = write::<I>(sink, 2 * UNIT, request, limits, direction)?;
            sink.put(UNIT, remote_address(request.remote()));
            Ok(written)
        }
        Opcode::CompareSwap | Opcode::FetchAdd => {
            let written = write::<I>(sink, 3 * UNIT, request, limits, Direction::Atomic)?;
            sink.put_all(UNIT, atomic_segments(opcode, request));
            Ok(written)
        }
        _ => write::<I>(sink, UNIT, request, limits, Direction::Out),
    }
}

/// Writes the payload of `request` at `offset`.
#[inline(always)]
fn write<I: InlineFormat>(
    sink: impl Sink,
    offset: u32,
    request: &SendRequest,
    limits: &SendLimits,
    direction: Direction,
) -> Result<Written> {
    let written = |end: u32, kind| Ok(Written { units: end.div_ceil(UNIT), kind });
    let limit = limits.entry_limit(direction);
    if let Some(entry) = request.only_entry()
        && is_plain(entry)
        && limit.most > 0
    {
        sink.publish(offset, data(entry));
        return written(offset + UNIT, Kind::Gather);
    }
    match request.payload(limit)? {
        Payload::Gather(entries) => match gather(sink, offset, entries)? {
            end if end == offset => written(end, Kind::Nothing),
            end => written(end, Kind::Gather),
        },
        Payload::Inline([]) => written(offset, Kind::Nothing),
        Payload::Inline(_) if direction != Direction::Out => refuse(Error::Misuse {
            rule: "IBV_SEND_INLINE is set, but a read or an atomic has no data to send",
        }),
        Payload::Inline(pieces) => {
            let bytes = pieces.iter().map(|piece| u64::from(piece.len())).sum();
            match u32::try_from(bytes) {
                Ok(0) => written(offset, Kind::EmptyInline),
                Ok(total) if total <= limits.inline_bytes => {
                    written(I::write(sink, offset, pieces, total), Kind::Inline)
                }
                _ => refuse(Error::TooMuchInline { bytes, limit: limits.inline_bytes }),
            }
        }
    }
}

/// Writes the data segments last to first, so that the first word of each 64-byte chunk, which
/// makes the chunk valid to a card that reads ahead, is the last one written in it.
#[inline(always)]
fn gather(sink: impl Sink, offset: u32, entries: &[Sge]) -> Result<u32> {
    let end = offset + count_used(entries)? * UNIT;
    let mut next = end;
    for entry in entries.iter().rev().filter(|entry| entry.length != 0) {
        next -= UNIT;
        sink.publish(next, data(entry));
    }
    Ok(end)
}

/// How many of the entries are not empty.
#[inline(always)]
fn count_used(entries: &[Sge]) -> Result<u32> {
    let mut used = 0;
    for entry in entries {
        if entry.length & INLINE != 0 {
            return refuse(Error::EntryTooLong { length: entry.length });
        }
        used += u32::from(entry.length != 0);
    }
    Ok(used)
}

/// Writes a scatter list at `offset`, and ends it if it has fewer than `room` entries. Returns the
/// number of entries.
#[inline(always)]
pub fn scatter(sink: impl Sink, offset: u32, entries: &[Sge], room: u32) -> Result<u32> {
    let used = count_used(entries)?;
    let mut next = offset;
    for entry in entries.iter().filter(|entry| entry.length != 0) {
        sink.put(next, data(entry));
        next += UNIT;
    }
    if used < room {
        sink.put(next, END_OF_LIST);
    }
    Ok(used)
}

/// The scatter list of a receive WQE that has `room` entries, as far as the card reads it.
pub fn scatter_list(entries: &[Sge], room: u32) -> Result<Descriptor> {
    if entries.len() > room as usize {
        let count = entries.len() as u64;
        return Err(Error::TooManyEntries { count, limit_name: "max_recv_sge", limit: room });
    }
    Descriptor::build(|sink| Ok(room.min(scatter(sink, 0, entries, room)? + 1)))
}
