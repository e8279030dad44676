//! The data of a request: gather lists, scatter lists and inline data.
//!
//! Each function checks all of it before the first store, so a refused request leaves the ring as
//! it was. Empty entries are dropped, because these cards do not take a byte count of 0 for empty.

use super::segment::shuffled_data;
use super::{END_OF_LIST, INLINE_HEADER, SEGMENT, Segment, data, inline_header};
use crate::endian::Be32;
use crate::error::{Error, Result};
use crate::mem::{Shuffle, Slot, barrier};
use crate::request::Sge;

/// What ConnectX fetches at a time, and at any moment. It takes each chunk but a WQE's first for
/// valid as soon as the chunk's first word is no longer a stamp, so that word is written last.
pub const CHUNK: u32 = 64;

/// How the words that can make a chunk valid get into the ring.
pub trait Publish: Copy {
    /// Writes the first word of `place`, after all that was written before.
    #[inline(always)]
    fn word(self, place: Slot, word: Be32) {
        place.store(0, word);
    }

    /// Writes a data segment that was worked out in registers, with its byte count last.
    #[inline(always)]
    fn data(self, place: Slot, segment: Segment) {
        segment.store(place, 0);
    }

    /// The same for one that was shuffled.
    #[inline(always)]
    fn shuffled(self, place: Slot, segment: Segment) {
        self.data(place, segment);
    }
}

/// For memory that no card reads before it is told.
#[derive(Clone, Copy)]
pub struct InAnyOrder;

impl Publish for InAnyOrder {
    #[inline(always)]
    fn shuffled(self, place: Slot, segment: Segment) {
        segment.store_whole(place, 0);
    }
}

/// For a send queue, which the card may be reading.
#[derive(Clone, Copy)]
pub struct InOrder;

impl Publish for InOrder {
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

    #[inline(always)]
    fn shuffled(self, place: Slot, segment: Segment) {
        place.store_in_halves(segment.0);
    }
}

/// Whether the SGE can go into a data segment as it is: not empty, and shorter than 2 GiB, since
/// the top bit of a byte count means "inline".
#[inline(always)]
pub fn is_plain(sge: &Sge) -> bool {
    sge.length.cast_signed() > 0
}

/// Writes the data segment of one plain entry.
#[inline(always)]
pub fn only_segment(place: Slot, sge: &Sge, shuffle: Option<Shuffle>, publish: impl Publish) {
    match shuffle {
        Some(shuffle) => publish.shuffled(place, shuffled_data(shuffle, sge)),
        None => publish.data(place, data(sge)),
    }
}

/// Writes a data segment for each entry from `offset` on, last to first, if all of them are plain.
#[inline(always)]
pub fn plain_segments(
    slot: Slot,
    offset: u32,
    sges: &[Sge],
    shuffle: Shuffle,
    publish: impl Publish,
) -> Option<()> {
    slot.write_each(
        offset,
        sges,
        is_plain,
        #[inline(always)]
        |_, place, sge| publish.shuffled(place, shuffled_data(shuffle, sge)),
    )
}

/// The same for any entries. Says how many segments it wrote, or else which length is too long.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the entries fit in the slot")]
pub fn data_segments(
    slot: Slot,
    offset: u32,
    sges: &[Sge],
    shuffle: Option<Shuffle>,
    publish: impl Publish,
) -> Result<u32, TooLong> {
    let written = match (sges, shuffle) {
        ([_, _, ..], Some(shuffle)) => plain_segments(slot, offset, sges, shuffle, publish),
        ([sge], _) => is_plain(sge).then(|| publish.data(slot.part(offset, SEGMENT), data(sge))),
        _ => sges.is_empty().then_some(()),
    };
    match written {
        Some(()) => Ok(sges.len() as u32),
        None => write_one_by_one(slot, offset, sges, publish),
    }
}

/// An entry's length. Unlike an [`Error`], it is returned in a register.
#[derive(Debug)]
pub struct TooLong(u32);

impl From<TooLong> for Error {
    fn from(TooLong(length): TooLong) -> Self {
        Self::SgeTooLong { length }
    }
}

#[cold]
#[inline(never)]
fn write_one_by_one(
    slot: Slot,
    offset: u32,
    sges: &[Sge],
    publish: impl Publish,
) -> Result<u32, TooLong> {
    let mut used = 0;
    for sge in sges {
        if sge.length.cast_signed() < 0 {
            return Err(TooLong(sge.length));
        }
        used += u32::from(sge.length > 0);
    }
    let mut end = offset + used * SEGMENT;
    for sge in sges.iter().rev().filter(|sge| sge.length > 0) {
        end -= SEGMENT;
        publish.data(slot.part(end, SEGMENT), data(sge));
    }
    Ok(used)
}

/// Ends the scatter list at `offset` if it has fewer than `max_sge` entries, and says whether it had.
#[inline(always)]
pub fn end_list(slot: Slot, offset: u32, used: u32, max_sge: u32) -> bool {
    (used < max_sge).then(|| END_OF_LIST.store_whole(slot, offset + used * SEGMENT)).is_some()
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

#[inline(always)]
pub fn total(pieces: &[impl Piece]) -> u64 {
    let (mut rest, mut sum) = (pieces, 0u64);
    while let [piece, later @ ..] = rest {
        let Some(more) = sum.checked_add(piece.len() as u64) else { return u64::MAX };
        (rest, sum) = (later, more);
    }
    sum
}

/// Writes inline data at `offset`, and says how many segments it takes: none, if it is empty.
/// It gives up on more than `limit` bytes.
///
/// If it `is_chunked`, no inline segment crosses into another chunk, so each chunk starts with a header.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "the bytes fit in the slot")]
pub fn inline(
    slot: Slot,
    offset: u32,
    pieces: &[impl Piece],
    limit: u32,
    is_chunked: bool,
    publish: impl Publish,
) -> Option<u32> {
    const WHOLE: u32 = CHUNK - INLINE_HEADER;
    match total(pieces) {
        0 => return Some(0),
        bytes if bytes > limit.into() => return None,
        _ => {}
    }
    // From the header of the segment that is being filled, which has `used` of `room` bytes.
    let (mut segment, mut used, mut room) = (slot.after(offset), 0, WHOLE - offset % CHUNK);
    let close = |segment: Slot, length: u32| publish.word(segment, inline_header(length));
    for piece in pieces {
        let mut rest = piece.bytes();
        if is_chunked
            && let Some((part, later @ [_, ..])) = rest.split_at_checked((room - used) as usize)
        {
            let next = segment.after((room + INLINE_HEADER) / SEGMENT * SEGMENT);
            segment.copy(INLINE_HEADER + used, part);
            close(segment, room);
            (segment, used, room, rest) = (next, 0, WHOLE, later);
            while rest.len() > WHOLE as usize {
                let ((part, later), next) = (rest.split_at(WHOLE as usize), segment.after(CHUNK));
                segment.copy(INLINE_HEADER, part);
                close(segment, WHOLE);
                (segment, rest) = (next, later);
            }
        }
        segment.copy(INLINE_HEADER + used, rest);
        used += rest.len() as u32;
    }
    close(segment, used);
    let bytes = slot.len() - segment.len() - offset + INLINE_HEADER + used;
    Some((bytes + SEGMENT - 1) >> SEGMENT.ilog2())
}
