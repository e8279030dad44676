//! The geometry of a QP's rings. The kernel works it out for itself from the same request, and the
//! two must agree. It then grants whatever the strides have room for.

use super::Generation;
use crate::request::{Capabilities, QpType};
use crate::wqe::{INLINE_HEADER, SendLimits, UNIT};
use crate::{Error, Result};

/// A link gives a WQE's size in six bits of units.
const LARGEST_WQE: u32 = 63 * UNIT;

/// A link gives a WQE's offset without its low six bits.
const SMALLEST_STRIDE: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingLayout {
    /// Where the ring starts in its buffer.
    pub offset: u32,
    pub stride: u32,
    /// May be 0. All of them can be posted at once.
    pub slots: u32,
}

impl RingLayout {
    fn new(generation: Generation, depth: u32, wqe_bytes: u32) -> Self {
        let slots = match generation {
            Generation::Arbel if depth > 0 => depth.next_power_of_two(),
            _ => depth,
        };
        Self { offset: 0, stride: wqe_bytes.next_power_of_two().max(SMALLEST_STRIDE), slots }
    }

    /// An SRQ, which keeps one WQE back.
    pub fn shared(generation: Generation, depth: u32, entries: u32) -> Self {
        Self::new(generation, depth + 1, (1 + entries) * UNIT)
    }

    pub fn end(&self) -> u32 {
        self.offset + self.stride * self.slots
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpLayout {
    pub receive: RingLayout,
    pub send: RingLayout,
}

impl QpLayout {
    pub fn new(generation: Generation, qp_type: QpType, asked: &Capabilities) -> Result<Self> {
        let most = send_limits(qp_type, LARGEST_WQE);
        let (in_wqe, in_ring) = ("the most that a WQE holds", "the most that a ring holds");
        Error::at_most("max_send_wr", asked.max_send_wr, in_ring, 1 << 16)?;
        Error::at_most("max_recv_wr", asked.max_recv_wr, in_ring, 1 << 16)?;
        Error::at_most("max_send_sge", asked.max_send_sge, in_wqe, most.entries)?;
        Error::at_most("max_recv_sge", asked.max_recv_sge, in_wqe, LARGEST_WQE / UNIT - 1)?;
        Error::at_most("max_inline_data", asked.max_inline_data, in_wqe, most.inline_bytes)?;

        let data = (asked.max_send_sge * UNIT).max(asked.max_inline_data + INLINE_HEADER);
        let receive =
            RingLayout::new(generation, asked.max_recv_wr, (1 + asked.max_recv_sge) * UNIT);
        let send = RingLayout::new(generation, asked.max_send_wr, header_bytes(qp_type) + data);
        Ok(Self {
            receive,
            send: RingLayout { offset: receive.end().next_multiple_of(send.stride), ..send },
        })
    }
}

/// What a send WQE of `bytes` can hold. A device's own limits may be lower.
pub fn send_limits(qp_type: QpType, bytes: u32) -> SendLimits {
    let room = bytes.min(LARGEST_WQE).saturating_sub(header_bytes(qp_type));
    let entries = room / UNIT;
    SendLimits { entries, read_entries: entries, inline_bytes: room.saturating_sub(INLINE_HEADER) }
}

/// The link, and the largest segment that precedes data on this type of QP.
fn header_bytes(qp_type: QpType) -> u32 {
    if qp_type == QpType::Ud { 4 * UNIT } else { 2 * UNIT }
}
