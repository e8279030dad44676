//! The data of a request: gather lists, inline data and scatter lists.
//!
//! Each function checks the whole payload before its first store, so a refused request leaves the
//! ring as it was.
//!
//! Empty entries are dropped, because these cards do not take a byte count of 0 for empty.

use super::{
    Descriptor, END_OF_LIST, INLINE, Sink, UNIT, Unit, atomic, data, datagram, remote_address,
};
use crate::error::{refuse, unlikely};
use crate::request::{InlineData, Opcode, QpType, SendFlags, SendRequest, Sge};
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

/// A send request, in a form that the builders are compiled for.
pub trait Form<'a>: Copy {
    fn request(self) -> &'a SendRequest<'a>;

    fn opcode(self) -> u32;

    fn flags(self) -> SendFlags;

    /// Writes the payload at `offset`.
    fn write<I: InlineFormat>(
        self,
        sink: impl Sink,
        offset: u32,
        limits: &SendLimits,
        direction: Direction,
    ) -> Result<Written>;
}

/// The commonest kind of request: a send or a write of one entry that needs no special care.
/// Knowing that much cuts most of a builder away.
#[derive(Clone, Copy)]
pub struct Common<'a> {
    request: &'a SendRequest<'a>,
    opcode: u32,
    flags: SendFlags,
    entry: PlainEntry<'a>,
}

impl<'a> Common<'a> {
    #[inline(always)]
    pub fn of(request: &'a SendRequest<'a>) -> Option<Self> {
        let (opcode, flags) = (request.raw_opcode(), request.send_flags());
        if opcode > Opcode::SendImmediate as u32 {
            return None;
        }
        Some(Self { request, opcode, flags, entry: PlainEntry::new(request.only_entry()?)? })
    }
}

/// An entry that can go into a data segment as it is.
#[derive(Clone, Copy)]
pub struct PlainEntry<'a>(&'a Sge);

impl<'a> PlainEntry<'a> {
    #[inline(always)]
    pub fn new(entry: &'a Sge) -> Option<Self> {
        (entry.length.cast_signed() > 0).then_some(Self(entry))
    }

    /// Its segment, if the WQE may have one.
    #[inline(always)]
    pub fn segment(self, limit: EntryLimit) -> Result<Unit> {
        match limit.most {
            0 => refuse(Error::TooManyEntries { count: 1, limit_name: limit.name, limit: 0 }),
            _ => Ok(data(self.0)),
        }
    }
}

impl<'a> Form<'a> for Common<'a> {
    #[inline(always)]
    fn request(self) -> &'a SendRequest<'a> {
        self.request
    }

    #[inline(always)]
    fn opcode(self) -> u32 {
        self.opcode
    }

    #[inline(always)]
    fn flags(self) -> SendFlags {
        self.flags
    }

    #[inline(always)]
    fn write<I: InlineFormat>(
        self,
        sink: impl Sink,
        offset: u32,
        limits: &SendLimits,
        direction: Direction,
    ) -> Result<Written> {
        sink.publish(offset, self.entry.segment(limits.entry_limit(direction))?);
        Ok(Written { units: offset / UNIT + 1, kind: Kind::Gather })
    }
}

impl<'a> Form<'a> for &'a SendRequest<'a> {
    #[inline(always)]
    fn request(self) -> Self {
        self
    }

    #[inline(always)]
    fn opcode(self) -> u32 {
        self.raw_opcode()
    }

    #[inline(always)]
    fn flags(self) -> SendFlags {
        self.send_flags()
    }

    #[inline(always)]
    fn write<I: InlineFormat>(
        self,
        sink: impl Sink,
        offset: u32,
        limits: &SendLimits,
        direction: Direction,
    ) -> Result<Written> {
        // Rounding up cannot overflow here, which `div_ceil` would allow for.
        let written =
            |end: u32, kind| Ok(Written { units: (end + UNIT - 1) >> UNIT.ilog2(), kind });
        match self.payload(limits.entry_limit(direction))? {
            Payload::Gather(entries) => match gather(sink, offset, entries)? {
                end if end == offset => written(end, Kind::Nothing),
                end => written(end, Kind::Gather),
            },
            Payload::Inline([]) => written(offset, Kind::Nothing),
            Payload::Inline(_) if direction != Direction::Out => refuse(Error::Misuse {
                rule: "IBV_SEND_INLINE is set, but a read or an atomic has no data to send",
            }),
            Payload::Inline([piece]) if (1..=limits.inline_bytes).contains(&piece.len()) => {
                written(I::write(sink, offset, &[*piece], piece.len()), Kind::Inline)
            }
            Payload::Inline(pieces) => {
                match inline_pieces::<I>(sink, offset, pieces, limits.inline_bytes) {
                    Ok(end) if end == offset => written(end, Kind::EmptyInline),
                    Ok(end) => written(end, Kind::Inline),
                    Err(bytes) => {
                        refuse(Error::TooMuchInline { bytes, limit: limits.inline_bytes })
                    }
                }
            }
        }
    }
}

/// Writes what follows the first unit of a send, write, read or atomic. Both families agree on it,
/// apart from inline data.
#[inline(always)]
pub fn write_transfer<'a, I: InlineFormat>(
    sink: impl Sink,
    qp_type: QpType,
    opcode: Opcode,
    limits: &SendLimits,
    form: impl Form<'a>,
) -> Result<Written> {
    let request = form.request();
    if qp_type == QpType::Ud {
        let (address, qpn, qkey) = request.destination()?;
        let written = form.write::<I>(sink, 4 * UNIT, limits, Direction::Out)?;
        sink.put_all(UNIT, datagram(address, qpn, qkey));
        return Ok(written);
    }
    let (written, remote) = match opcode {
        Opcode::Write | Opcode::WriteImmediate => {
            (form.write::<I>(sink, 2 * UNIT, limits, Direction::Out)?, request.remote())
        }
        Opcode::Read => {
            (form.write::<I>(sink, 2 * UNIT, limits, Direction::Read)?, request.remote())
        }
        Opcode::CompareSwap | Opcode::FetchAdd => {
            let written = form.write::<I>(sink, 3 * UNIT, limits, Direction::Atomic)?;
            let (remote, compare_add, swap) = request.operands();
            let swaps = opcode == Opcode::CompareSwap;
            sink.put(
                2 * UNIT,
                if swaps { atomic(swap, compare_add) } else { atomic(compare_add, 0) },
            );
            (written, remote)
        }
        _ => return form.write::<I>(sink, UNIT, limits, Direction::Out),
    };
    sink.put(UNIT, remote_address(remote));
    Ok(written)
}

/// Returns the offset after the data, or its length if that is over `limit`.
#[inline(never)]
fn inline_pieces<I: InlineFormat>(
    sink: impl Sink,
    offset: u32,
    pieces: &[InlineData],
    limit: u32,
) -> Result<u32, u64> {
    let bytes = pieces.iter().map(|piece| u64::from(piece.len())).sum();
    match u32::try_from(bytes) {
        Ok(0) => Ok(offset),
        Ok(total) if total <= limit => Ok(I::write(sink, offset, pieces, total)),
        _ => Err(bytes),
    }
}

/// Writes the data segments last to first, so that the first word of each 64-byte chunk, which
/// makes the chunk valid to a card that reads ahead, is the last one written in it.
#[inline(always)]
fn gather(sink: impl Sink, offset: u32, entries: &[Sge]) -> Result<u32> {
    if entries.iter().all(|entry| PlainEntry::new(entry).is_some()) {
        return Ok(sink.publish_backwards(offset, entries, data));
    }
    unlikely();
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
