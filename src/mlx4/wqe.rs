//! Builders for send WQEs. The segments that InfiniHost has too are in [`crate::wqe`].
//!
//! A WQE is a control segment, the segments of its operation, and its data. The card fetches it in
//! 64-byte chunks, at any moment. The first chunk counts once the owner bit is right, and each
//! later one once its first word is no longer the [`STAMP`]. So that word is written last.

use super::sizing::SendLayout;
use crate::endian::{Be32, Be64};
use crate::error::{refuse, unlikely};
use crate::request::{Binding, InlineData, Opcode, QpType, SendFlags, SendRequest};
use crate::sys::attributes::access;
use crate::wqe::form::{Form, write_transfer};
use crate::wqe::payload::{InlineFormat, Kind};
use crate::wqe::{self, Descriptor, INLINE_HEADER, SendLimits, Sink, UNIT, Unit};
use crate::{Error, Result};

/// What the card fetches at a time.
pub const CHUNK: u32 = 64;

/// The first word of a chunk that holds nothing yet.
pub const STAMP: Be32 = Be32::new(u32::MAX);

/// In the first word: which lap of the ring the WQE belongs to.
pub(super) const ODD_LAP: u32 = 1 << 31;

/// The last byte of the second word holds the size, and this.
const FENCE: u32 = 1 << 6;

// In the third word.
const SOLICITED: u32 = 1 << 1;
const COMPLETION: u32 = 3 << 2;
const CHECKSUMS: u32 = 3 << 4;
const STRONG_ORDER: u32 = 1 << 7;
/// A raw packet cannot be solicited, and uses that bit for this.
const NO_ICRC: u32 = SOLICITED;

/// What the builders need to know of a send queue.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub qp_type: QpType,
    pub limits: SendLimits,
    pub slots: u32,
    /// Flags that every request has, such as [`SendFlags::SIGNALED`] for `sq_sig_all`.
    pub flags: SendFlags,
    /// The QP's port computes IP checksums for it.
    pub has_checksums: bool,
}

impl Sender {
    pub fn new(qp_type: QpType, layout: &SendLayout) -> Self {
        let SendLayout { limits, slots, .. } = *layout;
        Self { qp_type, limits, slots, flags: SendFlags::default(), has_checksums: false }
    }
}

/// A control segment, apart from its place in the ring.
#[derive(Clone, Copy, Debug)]
pub struct Control {
    /// The opcode, then the fence and the size; the flags, then the immediate data.
    unplaced: Unit,
    /// The size of the whole WQE.
    pub units: u32,
    /// Latency matters more than the CPU's time: the card needs nothing but the WQE to start.
    pub suits_blue_flame: bool,
}

impl Control {
    /// The segment of a WQE of `units`. `immediate` counts only for the opcodes that have one.
    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the tables cover every opcode, and three bits")]
    pub fn new(opcode: Opcode, flags: SendFlags, units: u32, immediate: Be32) -> Self {
        let (opcode, flags) = (opcode as usize, flags.0 as usize % 8);
        let size = Be64::pair(Be32::ZERO, Be32::low_byte(units));
        let immediate = Be32::from_raw(immediate.raw() & BITS.immediate_mask[opcode]);
        let head = BITS.opcode[opcode] | BITS.fence[flags] | size;
        let unplaced = Unit { head, tail: BITS.flags[flags] | Be64::pair(Be32::ZERO, immediate) };
        Self { unplaced, units, suits_blue_flame: false }
    }

    /// Adds to the word of flags, and to the immediate word.
    #[inline(always)]
    fn add(&mut self, flags: u32, immediate: u32) {
        self.unplaced.tail = self.unplaced.tail | wqe::join(flags, immediate);
    }

    /// The segment for the `position`th WQE of a ring of `slots`.
    #[inline(always)]
    pub fn segment(&self, position: u32, slots: u32) -> Unit {
        let owner = wqe::join(if position & slots != 0 { ODD_LAP } else { 0 }, 0);
        Unit { head: self.unplaced.head | owner, ..self.unplaced }
    }

    /// The same for a BlueFlame copy, which has no doorbell to say where it belongs.
    #[inline(always)]
    pub fn blue_flame_segment(&self, position: u32, slots: u32, qpn: u32) -> Unit {
        let Unit { head, tail } = self.segment(position, slots);
        Unit { head: head | Be64::pair(Be32::new((position & 0xffff) << 8), doorbell(qpn)), tail }
    }
}

/// What each opcode, and each combination of the three lowest send flags, puts into a control
/// segment. Looking it up is shorter than working it out, and mixed traffic mispredicts nothing.
struct Bits {
    opcode: [Be64; Opcode::COUNT],
    immediate_mask: [u32; Opcode::COUNT],
    fence: [Be64; 8],
    flags: [Be64; 8],
}

#[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
static BITS: Bits = {
    let (opcode, immediate_mask) = ([Be64::ZERO; _], [0; _]);
    let mut bits = Bits { opcode, immediate_mask, fence: [Be64::ZERO; _], flags: [Be64::ZERO; _] };
    let mut raw = 0;
    while let Some(opcode) = Opcode::from_raw(raw) {
        bits.opcode[raw as usize] = wqe::join(wqe::hardware_opcode(opcode) as u32, 0);
        bits.immediate_mask[raw as usize] = if opcode.has_immediate() { u32::MAX } else { 0 };
        raw += 1;
    }
    let mut asked = SendFlags(0);
    while asked.0 < 8 {
        let flags = asked.select(SendFlags::SIGNALED, COMPLETION)
            | asked.select(SendFlags::SOLICITED, SOLICITED);
        bits.fence[asked.0 as usize] = wqe::join(0, asked.select(SendFlags::FENCE, FENCE));
        bits.flags[asked.0 as usize] = wqe::join(flags, 0);
        asked.0 += 1;
    }
    bits
};

/// The word that tells the card to look at a send queue.
#[inline(always)]
pub const fn doorbell(qpn: u32) -> Be32 {
    Be32::new(qpn << 8)
}

/// A bind segment.
pub fn bind(binding: &Binding) -> [Unit; 2] {
    let bit = |has: bool, bit: u32| u32::from(has) << bit;
    let may = |right| binding.access & right != 0;
    let rights = bit(may(access::REMOTE_ATOMIC), 31)
        | bit(may(access::REMOTE_WRITE), 30)
        | bit(may(access::REMOTE_READ), 29);
    let kind = bit(binding.is_type_2, 31) | bit(may(access::ZERO_BASED), 30);
    [
        Unit::from_words([rights, kind, binding.new_rkey, binding.lkey].map(Be32::new)),
        Unit { head: Be64::new(binding.address), tail: Be64::new(binding.length) },
    ]
}

/// A local-invalidate segment.
pub fn local_invalidate(rkey: u32) -> [Unit; 2] {
    [Unit::from_words([0, 0, rkey, 0].map(Be32::new)), Unit::default()]
}

/// Writes inline segments from `offset` on, and returns the offset after them. No segment crosses
/// into another chunk, so each chunk starts with a header, which is written after its data.
pub fn inline(sink: impl Sink, offset: u32, pieces: &[InlineData]) -> u32 {
    let close = |header: u32, end: u32| {
        sink.order();
        sink.put_word(header, wqe::inline_header(end - header - INLINE_HEADER));
        end
    };
    let (mut header, mut next) = (offset, offset + INLINE_HEADER);
    for piece in pieces {
        let (mut rest, mut length) = (piece.bytes(), piece.len());
        loop {
            let room = CHUNK - next % CHUNK;
            let Some((part, later)) = rest.split_at_checked(room as usize) else { break };
            sink.put_bytes(next, part);
            header = close(header, next + room);
            (next, rest, length) = (header + INLINE_HEADER, later, length - room);
        }
        sink.put_bytes(next, rest);
        next += length;
    }
    if next == header + INLINE_HEADER { header } else { close(header, next) }
}

struct Chunked;

impl InlineFormat for Chunked {
    fn write(sink: impl Sink, offset: u32, pieces: &[InlineData], _total: u32) -> u32 {
        inline(sink, offset, pieces)
    }

    /// With one piece, every segment but the last has a size that is known when compiling.
    #[inline(always)]
    fn write_one(sink: impl Sink, offset: u32, piece: InlineData) -> u32 {
        const WHOLE: u32 = CHUNK - INLINE_HEADER;
        let (mut header, mut rest) = (offset, piece.bytes());
        let room = WHOLE - offset % CHUNK;
        if let Some((part, later @ [_, ..])) = rest.split_at_checked(room as usize) {
            (header, rest) = (segment(sink, header, part), later);
            while let Some((part, later @ [_, ..])) = rest.split_at_checked(WHOLE as usize) {
                (header, rest) = (segment(sink, header, part), later);
            }
        }
        segment(sink, header, rest)
    }
}

/// Writes one inline segment, and returns the offset after it.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "it fits in a chunk")]
fn segment(sink: impl Sink, header: u32, bytes: &[u8]) -> u32 {
    let length = bytes.len() as u32;
    sink.publish_bytes(header, wqe::inline_header(length), bytes);
    header + INLINE_HEADER + length
}

/// Writes all of a WQE but its control segment, which it returns. A refusal writes nothing.
///
/// `qp_type` is the sender's; as an argument it can be a constant. `mac` is the destination of an
/// Ethernet frame, which the card wants in the control segment to see whether to loop it back.
#[inline(always)]
pub(super) fn body<'a>(
    sink: impl Sink,
    qp_type: QpType,
    sender: &Sender,
    form: impl Form<'a>,
    mac: Option<[u8; 6]>,
) -> Result<Control> {
    let opcode = qp_type.opcodes().admit(form.opcode(), qp_type)?;
    let asked = form.request().send_flags() | sender.flags;
    let wants_checksums =
        matches!(qp_type, QpType::Ud | QpType::RawPacket) && asked.has(SendFlags::IP_CHECKSUM);
    if wants_checksums && !sender.has_checksums {
        let rule = "IBV_SEND_IP_CSUM is set, but this QP's port has no checksum offload for it";
        return refuse(Error::Misuse { rule });
    }
    let request = form.request();
    let mut control = if matches!(opcode, Opcode::LocalInvalidate | Opcode::BindWindow) {
        unlikely();
        local_operation(sink, opcode, asked, request)?
    } else {
        let written = write_transfer::<Chunked>(sink, qp_type, opcode, &sender.limits, form)?;
        let control = Control::new(opcode, asked, written.units, request.immediate());
        Control { suits_blue_flame: suits_blue_flame(opcode, written.kind), ..control }
    };
    if opcode == Opcode::SendInvalidate {
        unlikely();
        control.add(0, request.key_to_invalidate());
    }
    if wants_checksums {
        control.add(CHECKSUMS, 0);
    }
    if qp_type == QpType::XrcSend {
        control.add(request.remote_srq() << 8, 0);
    } else if qp_type == QpType::RawPacket {
        let [a, b, rest @ ..] = mac.unwrap_or_default();
        control.add(u32::from_be_bytes([a, b, 0, 0]) | NO_ICRC, u32::from_be_bytes(rest));
    }
    Ok(control)
}

/// A bind or an invalidation. It carries no data, whatever entries the request has.
#[inline(always)]
fn local_operation(
    sink: impl Sink,
    opcode: Opcode,
    asked: SendFlags,
    request: &SendRequest,
) -> Result<Control> {
    let segment = match opcode {
        Opcode::BindWindow => bind(&request.binding()?),
        _ => local_invalidate(request.key_to_invalidate()),
    };
    sink.put_all(UNIT, segment);
    let mut control = Control::new(opcode, asked, 3, Be32::ZERO);
    control.add(STRONG_ORDER, 0);
    Ok(control)
}

/// The same choice as the stock provider makes.
#[inline(always)]
fn suits_blue_flame(opcode: Opcode, payload: Kind) -> bool {
    let is_write = matches!(opcode, Opcode::Write | Opcode::WriteImmediate);
    payload == Kind::Inline || opcode == Opcode::Read || (is_write && payload == Kind::Nothing)
}

/// The WQE for `request` as the `position`th of its queue, when it is announced by a doorbell.
pub fn build(sender: &Sender, request: &SendRequest, position: u32) -> Result<Descriptor> {
    build_with(sender, request, None, |control| control.segment(position, sender.slots))
}

/// Like [`build`], for a frame to `mac` or with a control segment of the caller's choice.
pub fn build_with(
    sender: &Sender,
    request: &SendRequest,
    mac: Option<[u8; 6]>,
    segment: impl FnOnce(&Control) -> Unit,
) -> Result<Descriptor> {
    Descriptor::build(|sink| {
        let control = body(sink, sender.qp_type, sender, request, mac)?;
        sink.publish(0, segment(&control));
        Ok(control.units)
    })
}
