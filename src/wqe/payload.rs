//! The data of a request: gather lists, scatter lists and inline data.
//!
//! Each function checks all of it before the first store, so a refused request leaves the ring as
//! it was. Empty entries are dropped, because these cards do not take a byte count of 0 for empty.

use super::segment::shuffled_data;
use super::{END_OF_LIST, INLINE_HEADER, SEGMENT, Segment, Wqe, data, inline_header};
use crate::endian::Be32;
use crate::error::{Error, Result, refuse, unlikely};
use crate::mem::{Shuffle, Slot, barrier, unrolled_backwards};
use crate::request::Sge;

/// What ConnectX fetches at a time, and at any moment. It takes each chunk but a WQE's first for
/// valid as soon as the chunk's first word is no longer a stamp, so that word is written last.
pub const CHUNK: u32 = 64;

/// How the words that can make a chunk valid get into the ring.
pub trait Publish: Copy {
    /// Writes the first word of `place`, after all that was written before.
    fn word(self, place: Slot, word: Be32);

    /// Writes a data segment, with its byte count last.
    fn data(self, place: Slot, segment: Segment);
}

/// Stores them in the ring at once.
#[derive(Clone, Copy)]
pub struct Now;

impl Publish for Now {
    #[inline(always)]
    fn word(self, place: Slot, word: Be32) {
        barrier::to_device();
        place.store(0, word);
    }

    #[inline(always)]
    fn data(self, place: Slot, Segment([count_and_lkey, address]): Segment) {
        place.store(8, address);
        barrier::to_device();
        place.store(0, count_and_lkey);
    }
}

/// Whether the SGE can go into a data segment as it is: not empty, and shorter than 2 GiB, since
/// the top bit of a byte count means "inline".
#[inline(always)]
pub fn is_plain(sge: &Sge) -> bool {
    sge.length.cast_signed() > 0
}

/// Writes a data segment for each entry from `offset` on, last to first, and says how many.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the entries fit in the slot")]
pub fn data_segments(
    slot: Slot,
    offset: u32,
    sges: &[Sge],
    shuffle: Option<Shuffle>,
    store: impl Fn(Slot, Segment, bool) + Copy,
) -> Result<u32> {
    match (sges, shuffle) {
        ([], _) => return Ok(0),
        ([sge], _) if is_plain(sge) => {
            store(slot.part(offset, SEGMENT), data(sge), false);
            return Ok(1);
        }
        (_, Some(shuffle)) if unrolled_backwards(sges, |_, sge| is_plain(sge)) => {
            slot.write_each(
                offset,
                sges,
                #[inline(always)]
                |place, sge| store(place, shuffled_data(shuffle, sge), true),
            );
            return Ok(sges.len() as u32);
        }
        _ => unlikely(),
    }
    let mut used = 0;
    for sge in sges {
        if sge.length.cast_signed() < 0 {
            return refuse(Error::SgeTooLong { length: sge.length });
        }
        used += u32::from(sge.length > 0);
    }
    let mut end = offset + used * SEGMENT;
    for sge in sges.iter().rev().filter(|sge| sge.length > 0) {
        end -= SEGMENT;
        store(slot.part(end, SEGMENT), data(sge), false);
    }
    Ok(used)
}

/// Writes a scatter list at `offset`, and ends it if it has fewer than `room` entries. Returns the
/// number of entries. No card reads a receive before it is told, so the order does not matter.
#[inline(always)]
pub fn scatter(
    slot: Slot,
    offset: u32,
    sges: &[Sge],
    room: u32,
    shuffle: Option<Shuffle>,
) -> Result<u32> {
    let store = |place: Slot, segment: Segment, is_shuffled| match is_shuffled {
        true => segment.store_whole(place, 0),
        false => segment.store(place, 0),
    };
    let used = data_segments(slot, offset, sges, shuffle, store)?;
    if used < room {
        END_OF_LIST.store_whole(slot, offset + used * SEGMENT);
    }
    Ok(used)
}

/// The scatter list of a receive WQE that has room for `max_sge` entries, as far as the card reads it.
pub fn scatter_list(sges: &[Sge], max_sge: u32) -> Result<Wqe> {
    Error::at_most("max_sge", max_sge, "the most that a WQE holds", 64)?;
    if sges.len() > max_sge as usize {
        let count = sges.len() as u64;
        return Err(Error::TooManySges { count, limit_name: "max_recv_sge", limit: max_sge });
    }
    Wqe::build(|slot| Ok(max_sge.min(scatter(slot, 0, sges, max_sge, Shuffle::detect())? + 1)))
}

/// One piece of a request's inline data.
pub trait Piece {
    fn len(&self) -> usize;

    fn bytes(&self) -> &[u8];
}

impl Piece for &[u8] {
    fn len(&self) -> usize {
        <[u8]>::len(self)
    }

    fn bytes(&self) -> &[u8] {
        self
    }
}

/// Writes inline data at `offset`, and says how many segments it takes: none, if it is empty.
#[inline(always)]
pub fn inline(
    slot: Slot,
    offset: u32,
    pieces: &[impl Piece],
    limit: u32,
    is_chunked: bool,
    publish: impl Publish,
) -> Result<u32> {
    let bytes = pieces.iter().fold(0u64, |sum, piece| sum.saturating_add(piece.len() as u64));
    let end = match u32::try_from(bytes) {
        Ok(0) => return Ok(0),
        Ok(total) if total > limit => return refuse(Error::TooMuchInline { bytes, limit }),
        Ok(_) if is_chunked => inline_in_chunks(slot, offset, pieces, publish),
        Ok(total) => {
            slot.store(offset, inline_header(total));
            pieces
                .iter()
                .fold(offset + INLINE_HEADER, |next, piece| copy(slot, next, piece.bytes()))
        }
        Err(_) => return refuse(Error::TooMuchInline { bytes, limit }),
    };
    Ok((end - offset + SEGMENT - 1) >> SEGMENT.ilog2())
}

/// On ConnectX no inline segment crosses into another chunk, so each chunk starts with a header.
/// Returns the offset after the last byte.
#[inline(always)]
fn inline_in_chunks(slot: Slot, offset: u32, pieces: &[impl Piece], publish: impl Publish) -> u32 {
    const WHOLE: usize = (CHUNK - INLINE_HEADER) as usize;
    // Writes the header of the segment from `start` to `end`, and returns where the next one starts.
    let close = |start: u32, end: u32| {
        let length = (end - start - INLINE_HEADER) % CHUNK;
        publish.word(slot.part(start, INLINE_HEADER), inline_header(length));
        end
    };
    let (mut header, mut next) = (offset, offset + INLINE_HEADER);
    for piece in pieces {
        let (mut rest, room) = (piece.bytes(), next.wrapping_neg() % CHUNK);
        if let Some((part, later @ [_, ..])) = rest.split_at_checked(room as usize) {
            (header, rest) = (close(header, copy(slot, next, part)), later);
            while let Some((part, later @ [_, ..])) = rest.split_at_checked(WHOLE) {
                (header, rest) = (close(header, copy(slot, header + INLINE_HEADER, part)), later);
            }
            next = header + INLINE_HEADER;
        }
        next = copy(slot, next, rest.get(..rest.len().min(WHOLE)).unwrap_or_default());
    }
    close(header, next)
}

/// Returns the offset after the bytes.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the bytes fit in the slot")]
fn copy(slot: Slot, offset: u32, bytes: &[u8]) -> u32 {
    slot.copy(offset, bytes);
    offset + bytes.len() as u32
}
