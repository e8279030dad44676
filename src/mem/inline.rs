//! Copies inline data into a slot. One check of the total covers all of the stores.

use std::ptr::{self, NonNull};

use super::slot::{ALIGNMENT, CHUNK, Slot, out_of_bounds};
use crate::error::likely;

/// The size of the word before the data of an inline segment.
pub const INLINE_HEADER: u32 = 4;

/// The data that a whole chunk holds.
const WHOLE: usize = (CHUNK - INLINE_HEADER) as usize;

/// One piece of a request's inline data.
///
/// # Safety
/// `span` always gives the same answer. Unless that is empty, it can be read while `self` lives.
pub unsafe trait Piece {
    fn span(&self) -> *const [u8];

    fn bytes(&self) -> &[u8] {
        // SAFETY: the trait's promise.
        if self.span().is_empty() { &[] } else { unsafe { &*self.span() } }
    }
}

// SAFETY: it is a slice.
unsafe impl Piece for &[u8] {
    fn span(&self) -> *const [u8] {
        *self
    }
}

/// The length of all the pieces.
#[inline(always)]
pub fn total(mut pieces: &[impl Piece]) -> u64 {
    let mut sum = 0u64;
    while let [piece, later @ ..] = pieces {
        let Some(more) = sum.checked_add(piece.span().len() as u64) else { return u64::MAX };
        (pieces, sum) = (later, more);
    }
    sum
}

impl Slot<'_> {
    /// Writes the pieces as inline segments from `offset` on, unless they have more than `limit` bytes.
    /// Returns how many 16-byte units that takes: none, if they are empty.
    ///
    /// Once a segment has its data, `close` gets it and its length, to write the header. If the slot
    /// `is_chunked`, each chunk that the data reaches starts a new segment.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the bytes fit in the slot")]
    pub fn write_inline(
        self,
        offset: u32,
        pieces: &[impl Piece],
        (limit, is_chunked): (u32, bool),
        close: impl Fn(Slot, u32),
    ) -> Option<u32> {
        let bytes = total(pieces);
        if likely(bytes.wrapping_sub(1) < limit.into()).is_none() {
            return (bytes == 0).then_some(0);
        }
        let (before, capacity) = match is_chunked {
            true => (offset - offset / CHUNK * INLINE_HEADER, self.len() / CHUNK * WHOLE as u32),
            false => (offset.saturating_add(INLINE_HEADER), self.len()),
        };
        if u64::from(before) + bytes > capacity.into() || !offset.is_multiple_of(ALIGNMENT) {
            out_of_bounds();
        }
        // SAFETY: the data and a header for each segment fit, as has just been checked. Each header is
        // at `offset` or starts a chunk, so it is aligned. No piece lies in a slot.
        unsafe {
            let close = |header: NonNull<u8>, length| close(Slot::new(header, 16), length as u32);
            let data_of = |header: NonNull<u8>| header.add(INLINE_HEADER as usize);
            let first = self.start().add(offset as usize);
            // The segment that is being filled has `used` of `room` bytes.
            let (mut header, mut used, mut room) = (first, 0, WHOLE - (offset % CHUNK) as usize);
            for piece in pieces {
                let (mut source, mut left) = (piece.span().cast::<u8>(), piece.span().len());
                if is_chunked && left > room - used {
                    let part = room - used;
                    let target = data_of(header).add(used);
                    match part {
                        // What is left of a send's first chunk takes three stores.
                        44 => copy_ends(source, target, part, (32, 16)),
                        _ => copy(source, target, part, true),
                    }
                    close(header, room);
                    (source, left, header) =
                        (source.add(part), left - part, data_of(header).add(room));
                    while left > WHOLE {
                        // Unrolling would cost a division.
                        std::hint::black_box(());
                        copy(source, data_of(header), WHOLE, true);
                        close(header, WHOLE);
                        (source, left, header) = (source.add(WHOLE), left - WHOLE, header.add(64));
                    }
                    (used, room) = (0, WHOLE);
                }
                copy(source, data_of(header).add(used), left, is_chunked);
                used += left;
            }
            close(header, used);
            Some((data_of(header).add(used).offset_from_unsigned(first) as u32 + 15) >> 4)
        }
    }
}

/// # Safety
/// As for [`ptr::copy_nonoverlapping`]. If it `is_short`, `length` is at most 64.
#[inline(always)]
unsafe fn copy(source: *const u8, target: NonNull<u8>, length: usize, is_short: bool) {
    // SAFETY: the caller's promise, and each arm below passes sizes of at most `length`.
    let ends = |front, back| unsafe { copy_ends(source, target, length, (front, back)) };
    // A few moves from each end, which may overlap, are quicker than `memcpy`.
    if !is_short && length > 64 {
        ends(length, 0);
    } else if length >= 16 {
        if length > 32 { ends(32, 32) } else { ends(16, 16) }
    } else if length >= 4 {
        if length >= 8 { ends(8, 8) } else { ends(4, 4) }
    } else if length > 0 {
        if length >= 2 { ends(2, 1) } else { ends(1, 0) }
    }
}

/// Copies `front` bytes from the start and `back` from the end, which together cover `length`. The
/// stores are not volatile: the next barrier keeps them in place.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`], and neither is more than `length`.
#[inline(always)]
unsafe fn copy_ends(
    source: *const u8,
    target: NonNull<u8>,
    length: usize,
    (front, back): (usize, usize),
) {
    let target = target.as_ptr();
    // SAFETY: the caller's promise.
    unsafe {
        ptr::copy_nonoverlapping(source, target, front);
        ptr::copy_nonoverlapping(source.add(length - back), target.add(length - back), back);
        #[cfg(test)]
        super::journal::note_store(target, length);
    }
}
