//! Builders for send WQEs. The segments that InfiniHost has too are in [`crate::wqe`].
//!
//! A WQE is a control segment, the segments of its operation, and its data. The card fetches it in
//! 64-byte chunks, at any moment. The first chunk counts once the owner bit is right, and each
//! later one once its first word is no longer the [`STAMP`]. So that word is written last.

use super::sizing::SendLayout;
use crate::endian::{Be32, Be64};
use crate::error::refuse;
use crate::request::{Binding, InlineData, Opcode, QpType, SendFlags, SendRequest};
use crate::sys::attributes::access;
use crate::wqe::payload::{self, Form, InlineFormat, Kind, Written};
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
    pub opcode: Opcode,
    /// The size of the whole WQE.
    pub units: u32,
    pub is_fenced: bool,
    /// The flags, under the remote SRQ's number or the start of a MAC address.
    pub flags: Be32,
    pub immediate: Be32,
    /// Latency matters more than the CPU's time: the card needs nothing but the WQE to start.
    pub suits_blue_flame: bool,
}

impl Control {
    /// The segment for the `position`th WQE of a ring of `slots`.
    #[inline(always)]
    pub fn segment(&self, position: u32, slots: u32) -> Unit {
        self.with_marks(position & slots != 0, Be32::ZERO, Be32::ZERO)
    }

    /// The same for a BlueFlame copy, which has no doorbell to say where it belongs.
    #[inline(always)]
    pub fn blue_flame_segment(&self, position: u32, slots: u32, qpn: u32) -> Unit {
        self.with_marks(position & slots != 0, Be32::new((position & 0xffff) << 8), doorbell(qpn))
    }

    #[inline(always)]
    fn with_marks(&self, is_odd_lap: bool, index: Be32, qpn: Be32) -> Unit {
        let owner = Be32::new(if is_odd_lap { ODD_LAP } else { 0 });
        let opcode = Be32::low_byte(wqe::hardware_opcode(self.opcode).into());
        let size = Be32::low_byte(self.units | if self.is_fenced { FENCE } else { 0 });
        Unit::from_words([owner | index | opcode, qpn | size, self.flags, self.immediate])
    }
}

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
#[inline(always)]
pub fn inline(sink: impl Sink, offset: u32, pieces: &[InlineData]) -> u32 {
    let (mut header, mut next) = (offset, offset + INLINE_HEADER);
    for piece in pieces {
        let (mut rest, mut length) = (piece.bytes(), piece.len());
        let room = CHUNK - next % CHUNK;
        if let Some((part, later)) = rest.split_at_checked(room as usize) {
            sink.put_bytes(next, part);
            header = close(sink, header, next + room);
            (rest, length) = (later, length - room);
            // From here on the chunks are whole, so their copies have a constant size.
            while let Some((part, later)) = rest.split_first_chunk::<{ WHOLE as usize }>() {
                sink.put_bytes(header + INLINE_HEADER, part);
                header = close(sink, header, header + CHUNK);
                (rest, length) = (later, length - WHOLE);
            }
            next = header + INLINE_HEADER;
        }
        sink.put_bytes(next, rest);
        next += length;
    }
    if next == header + INLINE_HEADER { header } else { close(sink, header, next) }
}

/// The data of an inline segment that fills its chunk.
const WHOLE: u32 = CHUNK - INLINE_HEADER;

/// Makes the inline segment from `header` to `end` valid, and returns `end`.
#[inline(always)]
fn close(sink: impl Sink, header: u32, end: u32) -> u32 {
    sink.order();
    sink.put_word(header, wqe::inline_header(end - header - INLINE_HEADER));
    end
}

struct Chunked;

impl InlineFormat for Chunked {
    #[inline(always)]
    fn write(sink: impl Sink, offset: u32, pieces: &[InlineData], _total: u32) -> u32 {
        inline(sink, offset, pieces)
    }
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
    let asked = form.flags() | sender.flags;
    let mut flags = Be32::low_byte(
        asked.select(SendFlags::SIGNALED, COMPLETION)
            | asked.select(SendFlags::SOLICITED, SOLICITED),
    );
    if matches!(qp_type, QpType::Ud | QpType::RawPacket) && asked.has(SendFlags::IP_CHECKSUM) {
        if !sender.has_checksums {
            let rule = "IBV_SEND_IP_CSUM is set, but this QP's port has no checksum offload for it";
            return refuse(Error::Misuse { rule });
        }
        flags = flags | Be32::new(CHECKSUMS);
    }

    let (written, mut immediate) = operation(sink, qp_type, opcode, &sender.limits, form)?;
    if matches!(opcode, Opcode::LocalInvalidate | Opcode::BindWindow) {
        flags = flags | Be32::new(STRONG_ORDER);
    }
    if qp_type == QpType::XrcSend {
        flags = flags | Be32::new(form.request().remote_srq() << 8);
    } else if qp_type == QpType::RawPacket {
        let [a, b, rest @ ..] = mac.unwrap_or_default();
        flags = flags | Be32::new(u32::from_be_bytes([a, b, 0, 0]) | NO_ICRC);
        immediate = Be32::new(u32::from_be_bytes(rest));
    }
    let suits_blue_flame = match written.kind {
        Kind::Inline => true,
        Kind::EmptyInline => false,
        Kind::Gather => opcode == Opcode::Read,
        Kind::Nothing => matches!(opcode, Opcode::Read | Opcode::Write | Opcode::WriteImmediate),
    };
    let is_fenced = asked.has(SendFlags::FENCE);
    Ok(Control { opcode, units: written.units, is_fenced, flags, immediate, suits_blue_flame })
}

/// Writes the segments of an operation and its data, and returns its immediate word too.
#[inline(always)]
fn operation<'a>(
    sink: impl Sink,
    qp_type: QpType,
    opcode: Opcode,
    limits: &SendLimits,
    form: impl Form<'a>,
) -> Result<(Written, Be32)> {
    let request = form.request();
    let without_data = |segment: [Unit; 2]| {
        sink.put_all(UNIT, segment);
        Written { units: 3, kind: Kind::Nothing }
    };
    let written = match opcode {
        Opcode::LocalInvalidate => without_data(local_invalidate(request.key_to_invalidate())),
        Opcode::BindWindow => without_data(bind(&request.binding()?)),
        _ => payload::write_transfer::<Chunked>(sink, qp_type, opcode, limits, form)?,
    };
    let immediate = match opcode {
        Opcode::SendImmediate | Opcode::WriteImmediate => request.immediate(),
        Opcode::SendInvalidate => Be32::new(request.key_to_invalidate()),
        _ => Be32::ZERO,
    };
    Ok((written, immediate))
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
