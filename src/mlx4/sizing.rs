//! The geometry of a QP's rings.
//!
//! No queue is granted less than the stock provider grants it, unless that would not fit in a WQE or
//! exceeds the device's limits. Asking for what was granted grants the same, except on a raw-packet
//! QP, where the stock provider's sizing leaves room for a header that is not there.

use crate::error::{Error, Result};
use crate::request::{QpCap, QpType};
use crate::wqe::payload::CHUNK;
use crate::wqe::{Geometry, INLINE_HEADER, SEGMENT, SendLimits};

/// A WQE's size is six bits of segments, so it cannot fill a 1024-byte stride.
pub const LARGEST_WQE: u32 = 63 * SEGMENT;

pub(super) const LARGEST_STRIDE: u32 = 1024;

/// An RDMA read may take 512 bytes.
const MAX_SGE_RD: u32 = 30;

/// How far the card reads ahead of the WQE that it is working on.
const PREFETCH_BYTES: u32 = 2048;

/// The ring of a send queue, and what it can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendLayout {
    qp_type: QpType,
    stride: u32,
    slots: u32,
    max_send_wr: u32,
    limits: SendLimits,
}

impl SendLayout {
    /// The ring has at least its headroom.
    pub(super) fn of_slots(qp_type: QpType, stride: u32, slots: u32) -> Self {
        let (max_send_wr, limits) =
            (slots - headroom(stride), limits(header_bytes(qp_type), stride));
        Self { qp_type, stride, slots, max_send_wr, limits }
    }

    /// Makes the stride longer by `reserved` bytes, for a program that builds its own WQEs.
    pub(super) fn with_reserve(qp_type: QpType, cap: &QpCap, reserved: u32) -> Result<Self> {
        let QpCap { max_send_wr, max_send_sge, max_inline_data, .. } = *cap;
        let (header, in_wqe) = (header_bytes(qp_type), "the most that a WQE holds");
        let most = limits(header + reserved, LARGEST_STRIDE);
        Error::at_most("max_send_sge", max_send_sge, in_wqe, most.max_sge)?;
        Error::at_most("max_inline_data", max_inline_data, in_wqe, most.max_inline_data)?;
        // A completion names its WQE in 16 bits.
        Error::at_most("max_send_wr", max_send_wr, "the most that a ring holds", 1 << 15)?;

        // Inline data has a header in every chunk that it reaches. Unless it is a datagram's, it is
        // taken to start in the middle of one.
        let start = if qp_type == QpType::Ud { 0 } else { CHUNK / 2 };
        let headers = (start + max_inline_data).div_ceil(CHUNK - INLINE_HEADER);
        let data = (max_inline_data + headers * INLINE_HEADER).max(max_send_sge * SEGMENT);
        // Even without data there is room for a bind, and for an atomic if the QP has those.
        let least =
            if matches!(qp_type, QpType::Rc | QpType::XrcSend) { CHUNK } else { 3 * SEGMENT };
        let bytes = (header + data).max(least) + reserved;
        let stride = bytes.next_power_of_two().clamp(CHUNK, LARGEST_STRIDE);
        Ok(Self::of_slots(qp_type, stride, (max_send_wr + headroom(stride)).next_power_of_two()))
    }

    /// Grants no more than the device reports, since it would refuse to be asked for more.
    #[must_use]
    pub fn within(mut self, max_qp_wr: u32, max_sge: u32) -> Self {
        self.max_send_wr = self.max_send_wr.min(max_qp_wr);
        self.limits.max_sge = self.limits.max_sge.min(max_sge);
        self.limits.max_sge_rd = self.limits.max_sge_rd.min(max_sge);
        self
    }

    /// The type of QP that it is for.
    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    /// The bytes from one WQE to the next: a power of two from 64 to 1024.
    pub fn stride(&self) -> u32 {
        self.stride
    }

    /// How many WQEs the ring has: a power of two.
    pub fn slots(&self) -> u32 {
        self.slots
    }

    /// The slots that always stay unposted, so that the card never reads ahead into live ones.
    pub fn headroom(&self) -> u32 {
        headroom(self.stride)
    }

    /// How many requests may be outstanding.
    pub fn max_send_wr(&self) -> u32 {
        self.max_send_wr
    }

    /// What one WQE can hold.
    pub fn limits(&self) -> SendLimits {
        self.limits
    }
}

pub(super) fn headroom(stride: u32) -> u32 {
    PREFETCH_BYTES / stride + 1
}

/// The control segment, and the largest segment that precedes data on this type of QP.
fn header_bytes(qp_type: QpType) -> u32 {
    match qp_type {
        QpType::RawPacket => SEGMENT,
        QpType::Ud => 4 * SEGMENT,
        _ => 2 * SEGMENT,
    }
}

fn limits(header: u32, stride: u32) -> SendLimits {
    let end = stride.min(LARGEST_WQE);
    let room = end.saturating_sub(header);
    let chunks = if room == 0 { 0 } else { end.div_ceil(CHUNK) - header / CHUNK };
    let max_sge = room / SEGMENT;
    SendLimits {
        max_sge,
        max_sge_rd: max_sge.min(MAX_SGE_RD),
        max_inline_data: room - chunks * INLINE_HEADER,
    }
}

/// The ring of a receive queue, and what it can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceiveLayout {
    /// The bytes from one WQE to the next.
    pub stride: u32,
    /// How many WQEs the ring has: a power of two.
    pub slots: u32,
    /// How many requests may be outstanding.
    pub max_recv_wr: u32,
    /// The most entries of a request.
    pub max_recv_sge: u32,
}

impl ReceiveLayout {
    /// The kernel works the same geometry out for itself. It insists on one WQE of one entry.
    pub fn new(max_recv_wr: u32, max_recv_sge: u32, inl_recv_sz: u32) -> Result<Self> {
        Error::at_most("max_recv_wr", max_recv_wr, "the most that a ring holds", 1 << 16)?;
        Error::at_most("max_recv_sge", max_recv_sge, "the most that a WQE holds", 64)?;
        Error::at_most("inl_recv_sz", inl_recv_sz, "the most that a WQE holds", 1024)?;
        let (slots, max_recv_sge) =
            (max_recv_wr.next_power_of_two(), max_recv_sge.next_power_of_two());
        let stride = (max_recv_sge * SEGMENT).max(inl_recv_sz.next_power_of_two());
        Ok(Self { stride, slots, max_recv_wr: slots, max_recv_sge })
    }

    /// Grants no more than the device reports.
    #[must_use]
    pub fn within(self, max_qp_wr: u32, max_sge: u32) -> Self {
        let (max_recv_wr, max_recv_sge) =
            (self.max_recv_wr.min(max_qp_wr), self.max_recv_sge.min(max_sge));
        Self { max_recv_wr, max_recv_sge, ..self }
    }
}

/// Where a QP's send ring and receive ring lie in its buffer. The kernel is not told, and assumes
/// the same: the ring with the larger stride comes first, which keeps both aligned.
pub(crate) fn place_rings(
    send_stride: u32,
    send_slots: u32,
    receive: Option<&ReceiveLayout>,
) -> [Geometry; 2] {
    let mut sq = Geometry { offset: 0, stride: send_stride, count: send_slots };
    let (stride, count) = receive.map_or((SEGMENT, 0), |layout| (layout.stride, layout.slots));
    let mut rq = Geometry { offset: 0, stride, count };
    let (first, second) = if rq.stride > sq.stride { (rq, &mut sq) } else { (sq, &mut rq) };
    second.offset = first.offset_of(first.count);
    [sq, rq]
}

/// The ring of an SRQ, which keeps one WQE back.
pub fn srq_ring(max_wr: u32, max_sge: u32) -> Result<Geometry> {
    Error::at_most("max_wr", max_wr, "the most that a ring holds", (1 << 16) - 1)?;
    Error::at_most("max_sge", max_sge, "the most that a WQE holds", 63)?;
    let stride = ((1 + max_sge) * SEGMENT).next_power_of_two().max(2 * SEGMENT);
    Ok(Geometry { offset: 0, stride, count: (max_wr + 1).next_power_of_two() })
}
