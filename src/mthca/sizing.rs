//! The geometry of a QP's rings. The kernel works it out for itself from the same request, and the
//! two must agree. It then grants whatever the strides have room for.

use super::Generation;
use crate::error::{Error, Result};
use crate::request::{QpCap, QpType};
use crate::wqe::{Geometry, INLINE_HEADER, SEGMENT, SendLimits};

/// A link gives a WQE's size in six bits of segments.
const LARGEST_WQE: u32 = 63 * SEGMENT;

/// A link gives a WQE's offset without its low six bits.
const SMALLEST_STRIDE: u32 = 64;

const IN_WQE: &str = "the most that a WQE holds";
const IN_RING: &str = "the most that a ring holds";

fn ring(generation: Generation, max_wr: u32, wqe_bytes: u32) -> Geometry {
    let count = match generation {
        Generation::Arbel if max_wr > 0 => max_wr.next_power_of_two(),
        _ => max_wr,
    };
    Geometry { offset: 0, stride: wqe_bytes.next_power_of_two().max(SMALLEST_STRIDE), count }
}

/// The ring of an SRQ, which keeps one WQE back.
pub fn srq_ring(generation: Generation, max_wr: u32, max_sge: u32) -> Result<Geometry> {
    Error::at_most("max_wr", max_wr, IN_RING, 1 << 16)?;
    Error::at_most("max_sge", max_sge, IN_WQE, 64)?;
    Ok(ring(generation, max_wr + 1, (1 + max_sge) * SEGMENT))
}

/// The two rings in a QP's buffer. Either may have no slots, and all of a ring's can be posted at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpLayout {
    generation: Generation,
    qp_type: QpType,
    rq: Geometry,
    sq: Geometry,
}

impl QpLayout {
    /// The rings that a QP gets when it asks for `cap`.
    pub fn new(generation: Generation, qp_type: QpType, cap: &QpCap) -> Result<Self> {
        if !matches!(qp_type, QpType::Rc | QpType::Uc | QpType::Ud) {
            return Err(Error::Lacks { feature: "QPs of this qp_type" });
        }
        let most = send_limits(qp_type, LARGEST_WQE);
        Error::at_most("max_send_wr", cap.max_send_wr, IN_RING, 1 << 16)?;
        Error::at_most("max_recv_wr", cap.max_recv_wr, IN_RING, 1 << 16)?;
        Error::at_most("max_send_sge", cap.max_send_sge, IN_WQE, most.max_sge)?;
        Error::at_most("max_recv_sge", cap.max_recv_sge, IN_WQE, LARGEST_WQE / SEGMENT - 1)?;
        Error::at_most("max_inline_data", cap.max_inline_data, IN_WQE, most.max_inline_data)?;

        let data = (cap.max_send_sge * SEGMENT).max(cap.max_inline_data + INLINE_HEADER);
        let rq = ring(generation, cap.max_recv_wr, (1 + cap.max_recv_sge) * SEGMENT);
        let sq = ring(generation, cap.max_send_wr, header_bytes(qp_type) + data);
        let offset = rq.offset_of(rq.count).next_multiple_of(sq.stride);
        Ok(Self { generation, qp_type, rq, sq: Geometry { offset, ..sq } })
    }

    /// The card that it is for.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// The type of QP that it is for.
    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    /// The send ring, which ends the buffer.
    pub fn sq(&self) -> Geometry {
        self.sq
    }

    /// The receive ring, which starts the buffer.
    pub fn rq(&self) -> Geometry {
        self.rq
    }

    /// What a send WQE has room for. A device's own limits may be lower.
    pub fn send_limits(&self) -> SendLimits {
        send_limits(self.qp_type, self.sq.stride)
    }

    /// How many entries a receive WQE has room for. A device's own limit may be lower.
    pub fn max_recv_sge(&self) -> u32 {
        self.rq.stride.min(LARGEST_WQE) / SEGMENT - 1
    }
}

fn send_limits(qp_type: QpType, wqe_bytes: u32) -> SendLimits {
    let room = wqe_bytes.min(LARGEST_WQE).saturating_sub(header_bytes(qp_type));
    let max_sge = room / SEGMENT;
    SendLimits { max_sge, max_sge_rd: max_sge, max_inline_data: room.saturating_sub(INLINE_HEADER) }
}

/// The link, and the largest segment that precedes data on this type of QP.
fn header_bytes(qp_type: QpType) -> u32 {
    if qp_type == QpType::Ud { 4 * SEGMENT } else { 2 * SEGMENT }
}
