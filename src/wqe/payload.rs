//! The data of a request: gather lists, scatter lists and inline data.
//!
//! Each function checks all of it before the first store, so a refused request leaves the ring as
//! it was. Empty entries are dropped, because these cards do not take a byte count of 0 for empty.

use std::ops::RangeInclusive;
use std::slice;

use super::{END_OF_LIST, SEGMENT, Segment, data, inline_header};
use crate::endian::Be32;
use crate::error::{Error, Result, refuse};
pub use crate::mem::CHUNK;
use crate::mem::{Piece, Shuffle, Slot, barrier, total};
use crate::request::Sge;

/// The requests that one compiled copy of a posting function takes. All but the last leave out the
/// code for the others, and refuse them; the caller then goes on to another copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    /// One plain entry, in a lone send or write that has no rare flag, or a lone receive.
    Common,
    /// One plain entry, in a request of a longer list.
    Listed(Shuffle),
    /// [`FEW`] plain entries, in a send, a write or a receive.
    Few,
    /// Any number of plain entries.
    Gather,
    /// Inline data in one piece, in a send or a write.
    Piece,
    /// The same in any number of pieces.
    Inline,
    /// It is the slowest, and the only one whose refusals count.
    Any,
}

/// The entries that [`Path::Few`] takes.
pub const FEW: RangeInclusive<i32> = 2..=4;

impl Path {
    pub fn has_one_entry(self) -> bool {
        matches!(self, Self::Common | Self::Listed(_) | Self::Piece)
    }
}

/// Leaves the request to another [`Path`], unless `holds`.
pub fn expect(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { refuse(WRONG_PATH) }
}

const WRONG_PATH: Error = Error::Misuse { rule: "the request took the wrong path" };

/// A refusal without its reason.
pub(crate) struct WrongPath;

impl From<Error> for WrongPath {
    fn from(_: Error) -> Self {
        Self
    }
}

impl From<WrongPath> for Error {
    fn from(_: WrongPath) -> Self {
        WRONG_PATH
    }
}

/// How the words that can make a chunk valid get into the ring. Unless a type says otherwise, each is
/// stored after all that was written before, since the card may be reading.
pub trait Publish: Copy {
    /// Each [`CHUNK`] becomes valid on its own.
    const IS_CHUNKED: bool = false;

    /// Writes the first word of `place`.
    fn word(self, place: Slot, word: Be32) {
        barrier::to_device();
        place.store(0, word);
    }

    /// Writes a data segment, with its byte count last.
    fn data(self, place: Slot, sge: &Sge) {
        let Segment([count_and_lkey, address]) = data(sge);
        place.store(8, address);
        barrier::to_device();
        place.store(0, count_and_lkey);
    }
}

/// For a send queue of InfiniHost.
#[derive(Clone, Copy, Default)]
pub struct InOrder;

impl Publish for InOrder {}

/// For a send queue of ConnectX.
#[derive(Clone, Copy, Default)]
pub struct InChunks;

impl Publish for InChunks {
    const IS_CHUNKED: bool = true;
}

/// For a receive queue, which no card reads before it is told.
#[derive(Clone, Copy)]
pub struct InAnyOrder;

impl Publish for InAnyOrder {
    fn data(self, place: Slot, sge: &Sge) {
        data(sge).store(place, 0);
    }
}

/// Whether the SGE can go into a data segment as it is: not empty, and shorter than 2 GiB, since
/// the top bit of a byte count means "inline".
pub fn is_plain(sge: &Sge) -> bool {
    sge.length.cast_signed() > 0
}

/// Where a request's data goes. The methods say how many segments they wrote.
#[derive(Clone, Copy)]
pub struct Payload<'a, P> {
    pub slot: Slot<'a>,
    pub offset: u32,
    pub publish: P,
}

impl<P: Publish> Payload<'_, P> {
    /// Writes a data segment for each entry that is not empty, last to first.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the entries fit in the slot")]
    pub fn gather(self, sges: &[Sge], path: Path, shuffle: &Option<Shuffle>) -> Result<u32> {
        let Self { slot, offset, publish } = self;
        match (sges, path) {
            (_, Path::Any) => self.gather_one_by_one(sges),
            ([sge], _) => {
                expect(is_plain(sge))?;
                let place = slot.part(offset, SEGMENT);
                match path {
                    Path::Listed(shuffle) => Self::shuffled(offset, place, shuffle, sge),
                    _ => publish.data(place, sge),
                }
                Ok(1)
            }
            _ => {
                let Some(shuffle) = *shuffle else { return refuse(WRONG_PATH) };
                let written = slot.write_each(
                    offset,
                    sges,
                    is_plain,
                    #[inline(always)]
                    |at, place, sge| Self::shuffled(at, place, shuffle, sge),
                );
                expect(written.is_some()).map(|()| sges.len() as u32)
            }
        }
    }

    /// One store will do, unless the segment may start a chunk.
    #[inline(always)]
    fn shuffled(offset: u32, place: Slot, shuffle: Shuffle, sge: &Sge) {
        match P::IS_CHUNKED && offset.is_multiple_of(CHUNK) {
            true => place.store_in_halves(shuffle.data_segment(sge)),
            false => Segment(shuffle.data_segment(sge)).store_whole(place, 0),
        }
    }

    #[inline(never)]
    fn gather_one_by_one(self, sges: &[Sge]) -> Result<u32> {
        let mut used = 0;
        for sge in sges {
            if sge.length.cast_signed() < 0 {
                return Err(Error::SgeTooLong { length: sge.length });
            }
            used += u32::from(sge.length > 0);
        }
        let mut end = self.offset + used * SEGMENT;
        for sge in sges.iter().rev().filter(|sge| sge.length > 0) {
            end -= SEGMENT;
            self.publish.data(self.slot.part(end, SEGMENT), sge);
        }
        Ok(used)
    }

    /// Copies up to `limit` bytes into the WQE.
    #[inline(always)]
    pub fn inline(self, pieces: &[impl Piece], path: Path, limit: u32) -> Result<u32> {
        let too_much = || refuse(Error::TooMuchInline { bytes: total(pieces), limit });
        let segments = match (pieces, path) {
            ([piece], Path::Piece) => self.copy(slice::from_ref(piece), limit),
            (_, Path::Inline) if !P::IS_CHUNKED => self.copy(pieces, limit),
            _ => Self::copy_pieces(self.slot, (self.offset, limit), pieces, self.publish),
        };
        segments.map_or_else(too_much, Ok)
    }

    /// The loop needs many registers, and its callers are better off without it.
    #[inline(never)]
    fn copy_pieces(
        slot: Slot,
        (offset, limit): (u32, u32),
        pieces: &[impl Piece],
        publish: P,
    ) -> Option<u32> {
        Payload { slot, offset, publish }.copy(pieces, limit)
    }

    fn copy(self, pieces: &[impl Piece], limit: u32) -> Option<u32> {
        let close = |segment: Slot, length| self.publish.word(segment, inline_header(length));
        self.slot.write_inline(self.offset, pieces, (limit, P::IS_CHUNKED), close)
    }
}

impl<'a> Payload<'a, InAnyOrder> {
    /// The scatter list of a receive.
    pub fn scatter(slot: Slot<'a>, offset: u32) -> Self {
        Self { slot, offset, publish: InAnyOrder }
    }

    /// Ends the list if it has fewer than `max_sge` entries, and says whether it had.
    pub fn end(self, used: u32, max_sge: u32) -> bool {
        let end = || END_OF_LIST.store_whole(self.slot, self.offset + used * SEGMENT);
        (used < max_sge).then(end).is_some()
    }
}
