//! Builders for WQEs, links and doorbells. The segments that ConnectX has too are in [`crate::wqe`].
//!
//! A WQE starts with its link to the next one, then its own flags and immediate data.

use super::Generation;
use crate::Result;
use crate::endian::{Be32, Be64};
use crate::request::{InlineData, Opcode, Opcodes, QpType, SendFlags, SendRequest};
use crate::wqe::form::{Form, write_transfer};
use crate::wqe::payload::InlineFormat;
use crate::wqe::{self, Descriptor, INLINE_HEADER, SendLimits, Sink, Unit, join};

pub(super) const OPCODES: Opcodes = Opcodes::ALL.without(Opcodes::of(&[
    Opcode::LocalInvalidate,
    Opcode::BindWindow,
    Opcode::SendInvalidate,
]));

// The offsets of a WQE's first three words.
pub(super) const NEXT_ADDRESS: u32 = 0;
pub(super) const NEXT_SIZE: u32 = 4;
pub(super) const FLAGS: u32 = 8;

/// In the first word, the opcode's place when it leads to a receive.
pub(super) const RECEIVE: u32 = 1;
/// In the second word: a doorbell is rung for the next WQE, which counts against it.
pub(super) const HAS_DOORBELL: u32 = 1 << 7;
const FENCE: u32 = 1 << 6;
/// The size in the second word, and the opcode in the first.
pub(super) const LOW_BITS: u32 = 0x3f;

pub(super) const COMPLETION: u32 = 1 << 3;
const SOLICITED: u32 = 1 << 1;
/// Every send has it.
const SEND: u32 = 1;

/// What the card must know of a send before it fetches it, from the link or the doorbell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub opcode: u8,
    pub units: u32,
    pub is_fenced: bool,
}

impl Summary {
    /// The two words of the link to this WQE, at `offset` in its buffer.
    #[inline(always)]
    pub fn link(self, generation: Generation, offset: u32, starts_doorbell: bool) -> [Be32; 2] {
        let has_doorbell = starts_doorbell || generation == Generation::Arbel;
        let marks =
            if has_doorbell { HAS_DOORBELL } else { 0 } | if self.is_fenced { FENCE } else { 0 };
        [Be32::new(offset | u32::from(self.opcode)), Be32::low_byte(marks | self.units)]
    }

    /// Tavor's doorbell for a chain that starts with this WQE, at `offset`.
    #[inline(always)]
    pub fn tavor_doorbell(self, qpn: u32, offset: u32) -> Be64 {
        self.doorbell(qpn, offset)
    }

    /// Arbel's doorbell for `count` WQEs, at most 255, of which this is the queue's `position`th.
    #[inline(always)]
    pub fn arbel_doorbell(self, qpn: u32, position: u32, count: u32) -> Be64 {
        self.doorbell(qpn, count << 24 | (position & 0xffff) << 8)
    }

    #[inline(always)]
    fn doorbell(self, qpn: u32, place: u32) -> Be64 {
        let fence = u32::from(self.is_fenced) << 5;
        join(place | fence | u32::from(self.opcode), qpn << 8 | self.units)
    }
}

/// Tavor's doorbell for `count` receives, at most 256. The first is at `offset` and is `units` long;
/// an SRQ gives no size.
#[inline(always)]
pub fn tavor_receive_doorbell(queue: u32, offset: u32, units: u32, count: u32) -> Be64 {
    join(offset | units, queue << 8 | count & 0xff)
}

/// Writes one inline segment of `total` bytes at `offset`, and returns the offset after it.
#[inline(always)]
pub fn inline(sink: impl Sink, offset: u32, pieces: &[InlineData], total: u32) -> u32 {
    sink.put_word(offset, wqe::inline_header(total));
    let mut next = offset + INLINE_HEADER;
    for piece in pieces {
        sink.put_bytes(next, piece.bytes());
        next += piece.len();
    }
    next
}

struct Contiguous;

impl InlineFormat for Contiguous {
    #[inline(always)]
    fn write(sink: impl Sink, offset: u32, pieces: &[InlineData], total: u32) -> u32 {
        inline(sink, offset, pieces, total)
    }
}

#[inline(always)]
#[expect(clippy::indexing_slicing, reason = "the table covers two bits")]
fn flags_word(asked: SendFlags) -> Be32 {
    const fn word(flags: u32) -> Be32 {
        Be32::new(SEND | flags)
    }
    // By `SIGNALED` and `SOLICITED`, which are neighbours.
    const WORDS: [Be32; 4] =
        [word(0), word(COMPLETION), word(SOLICITED), word(COMPLETION | SOLICITED)];
    WORDS[(asked.0 / SendFlags::SIGNALED.0 % 4) as usize]
}

/// Writes a send WQE, which nothing leads to yet. A refusal writes nothing.
#[inline(always)]
pub(super) fn body<'a>(
    sink: impl Sink,
    generation: Generation,
    qp_type: QpType,
    limits: &SendLimits,
    form: impl Form<'a>,
) -> Result<Summary> {
    let opcode = Opcodes(OPCODES.0 & qp_type.opcodes().0).admit(form.opcode(), qp_type)?;
    let asked = form.request().send_flags();
    let written = write_transfer::<Contiguous>(sink, qp_type, opcode, limits, form)?;
    let flags = flags_word(asked);
    let immediate = wqe::immediate(opcode, form.request().immediate());
    match generation {
        // Tavor follows links until one is empty, so the previous lap's must go.
        Generation::Tavor => {
            sink.put(0, Unit::from_words([Be32::ZERO, Be32::ZERO, flags, immediate]))
        }
        Generation::Arbel => {
            sink.put_word(FLAGS, flags);
            sink.put_word(FLAGS + 4, immediate);
        }
    }
    let is_fenced = asked.has(SendFlags::FENCE);
    Ok(Summary { opcode: wqe::hardware_opcode(opcode), units: written.units, is_fenced })
}

/// The WQE for `request`, with an empty link, and what leads to it.
pub fn build(
    generation: Generation,
    qp_type: QpType,
    limits: &SendLimits,
    request: &SendRequest,
) -> Result<(Descriptor, Summary)> {
    let mut summary = Summary::default();
    let descriptor = Descriptor::build(|sink| {
        summary = body(sink, generation, qp_type, limits, request)?;
        Ok(summary.units)
    })?;
    Ok((descriptor, summary))
}
