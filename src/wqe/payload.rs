//! The data of a request: gather lists, inline data and scatter lists.
//!
//! Each function checks the whole payload before its first store, so a refused request leaves the
//! ring as it was.
//!
//! Empty entries are dropped, because these cards do not take a byte count of 0 for empty.

use super::{Descriptor, END_OF_LIST, INLINE, Sink, UNIT, Unit, data};
use crate::error::{refuse, unlikely};
use crate::request::{InlineData, Sge};
use crate::sys::request::EntryLimit;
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

    #[inline(always)]
    fn write_one(sink: impl Sink, offset: u32, piece: InlineData) -> u32 {
        Self::write(sink, offset, &[piece], piece.len())
    }
}

/// What was written.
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

impl Written {
    #[inline(always)]
    fn up_to(end: u32, kind: Kind) -> Self {
        // Rounding up cannot overflow here, which `div_ceil` would allow for.
        Self { units: (end + UNIT - 1) >> UNIT.ilog2(), kind }
    }
}

/// The segment of a plain entry, if the WQE may have one.
#[inline(always)]
pub fn only_segment(entry: &Sge, limit: EntryLimit) -> Result<Unit> {
    match limit.most {
        0 => refuse(Error::TooManyEntries { count: 1, limit_name: limit.name, limit: 0 }),
        _ => Ok(data(entry)),
    }
}

#[inline(always)]
pub fn write_entry(
    sink: impl Sink,
    offset: u32,
    entry: &Sge,
    limit: EntryLimit,
) -> Result<Written> {
    sink.publish(offset, only_segment(entry, limit)?);
    Ok(Written::up_to(offset + UNIT, Kind::Gather))
}

#[inline(always)]
pub fn write_entries(sink: impl Sink, offset: u32, entries: &[Sge]) -> Result<Written> {
    let end = gather(sink, offset, entries)?;
    Ok(Written {
        units: end / UNIT,
        kind: if end == offset { Kind::Nothing } else { Kind::Gather },
    })
}

/// `piece` is not empty.
#[inline(always)]
pub fn write_piece<I: InlineFormat>(
    sink: impl Sink,
    offset: u32,
    piece: InlineData,
    limit: u32,
) -> Result<Written> {
    if piece.len() > limit {
        return refuse(Error::TooMuchInline { bytes: piece.len().into(), limit });
    }
    Ok(Written::up_to(I::write_one(sink, offset, piece), Kind::Inline))
}

#[inline(always)]
pub fn write_pieces<I: InlineFormat>(
    sink: impl Sink,
    offset: u32,
    pieces: &[InlineData],
    limit: u32,
) -> Result<Written> {
    let bytes = pieces.iter().map(|piece| u64::from(piece.len())).sum();
    match (pieces, u32::try_from(bytes)) {
        ([], _) => Ok(Written::up_to(offset, Kind::Nothing)),
        (_, Ok(0)) => Ok(Written::up_to(offset, Kind::EmptyInline)),
        ([piece], _) => write_piece::<I>(sink, offset, *piece, limit),
        (_, Ok(total)) if total <= limit => {
            Ok(Written::up_to(I::write(sink, offset, pieces, total), Kind::Inline))
        }
        _ => refuse(Error::TooMuchInline { bytes, limit }),
    }
}

/// Writes the data segments last to first, so that the first word of each 64-byte chunk, which
/// makes the chunk valid to a card that reads ahead, is the last one written in it.
#[inline(always)]
fn gather(sink: impl Sink, offset: u32, entries: &[Sge]) -> Result<u32> {
    // The short lists are the usual ones, and a constant length does away with both loops.
    let end = if let Ok(two) = <&[Sge; 2]>::try_from(entries) {
        gather_plain(sink, offset, two)
    } else if let Ok(three) = <&[Sge; 3]>::try_from(entries) {
        gather_plain(sink, offset, three)
    } else if let Ok(four) = <&[Sge; 4]>::try_from(entries) {
        gather_plain(sink, offset, four)
    } else {
        gather_plain(sink, offset, entries)
    };
    if let Some(end) = end {
        return Ok(end);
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

#[inline(always)]
fn gather_plain(sink: impl Sink, offset: u32, entries: &[Sge]) -> Option<u32> {
    if !entries.iter().all(Sge::is_plain) {
        unlikely();
        return None;
    }
    Some(sink.publish_backwards(offset, entries, data))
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
