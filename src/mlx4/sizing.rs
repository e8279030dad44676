//! The geometry of a QP's rings. Sizing is stable: asking for what was granted grants the same.

use super::wqe::CHUNK;
use crate::request::QpType;
use crate::wqe::{INLINE_HEADER, SendLimits, UNIT};
use crate::{Error, Result};

/// A WQE's size is six bits of units, so it cannot fill a 1024-byte stride.
pub const LARGEST_WQE: u32 = 63 * UNIT;

/// An RDMA read may take 512 bytes.
const READ_ENTRIES: u32 = 30;

/// How far the card reads ahead of the WQE that it is working on.
const PREFETCH_BYTES: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SendLayout {
    pub stride: u32,
    /// A power of two.
    pub slots: u32,
    /// The slots that always stay unposted, so that the card never reads ahead into live ones.
    pub headroom: u32,
    /// `max_send_wr`.
    pub depth: u32,
    pub limits: SendLimits,
}

impl SendLayout {
    /// The smallest ring with room for `depth` requests of `entries` entries or `inline_bytes`.
    pub fn new(qp_type: QpType, depth: u32, entries: u32, inline_bytes: u32) -> Result<Self> {
        Self::with_reserve(qp_type, depth, entries, inline_bytes, 0)
    }

    /// Also leaves `reserved` bytes of each WQE to a program that builds its own.
    pub(super) fn with_reserve(
        qp_type: QpType,
        depth: u32,
        entries: u32,
        inline_bytes: u32,
        reserved: u32,
    ) -> Result<Self> {
        let header = header_bytes(qp_type) + reserved;
        let most = capacity(header, 1024).unwrap_or(NOTHING);
        Error::at_most("max_send_sge", entries, "the most that a WQE holds", most.entries)?;
        Error::at_most(
            "max_inline_data",
            inline_bytes,
            "the most that a WQE holds",
            most.inline_bytes,
        )?;
        // A completion names its WQE in 16 bits.
        Error::at_most("max_send_wr", depth, "the most that a ring holds", 1 << 15)?;

        let fits = |stride| {
            let limits = capacity(header, stride)?;
            (limits.entries >= entries && limits.inline_bytes >= inline_bytes)
                .then_some((stride, limits))
        };
        let (stride, limits) =
            [64, 128, 256, 512].into_iter().find_map(fits).unwrap_or((1024, most));
        let headroom = PREFETCH_BYTES / stride + 1;
        let slots = (depth + headroom).next_power_of_two();
        Ok(Self { stride, slots, headroom, depth: slots - headroom, limits })
    }

    /// Grants no more than the device reports, since it would refuse to be asked for more.
    #[must_use]
    pub fn within(mut self, max_qp_wr: u32, max_sge: u32) -> Self {
        self.depth = self.depth.min(max_qp_wr);
        self.limits.entries = self.limits.entries.min(max_sge);
        self.limits.read_entries = self.limits.read_entries.min(max_sge);
        self
    }
}

const NOTHING: SendLimits = SendLimits { entries: 0, read_entries: 0, inline_bytes: 0 };

/// The control segment, and the largest segment that precedes data on this type of QP.
fn header_bytes(qp_type: QpType) -> u32 {
    match qp_type {
        QpType::RawPacket => UNIT,
        QpType::Ud => 4 * UNIT,
        _ => 2 * UNIT,
    }
}

fn capacity(header: u32, stride: u32) -> Option<SendLimits> {
    let end = stride.min(LARGEST_WQE);
    let room = end.checked_sub(header)?;
    // Inline data has a header in every chunk that it reaches.
    let chunks = if room == 0 { 0 } else { end.div_ceil(CHUNK) - header / CHUNK };
    let entries = room / UNIT;
    let inline_bytes = room - chunks * INLINE_HEADER;
    Some(SendLimits { entries, read_entries: entries.min(READ_ENTRIES), inline_bytes })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveLayout {
    pub stride: u32,
    /// A power of two.
    pub slots: u32,
    /// `max_recv_wr`.
    pub depth: u32,
    /// `max_recv_sge`.
    pub entries: u32,
}

impl ReceiveLayout {
    /// The kernel works the same geometry out for itself. It insists on one WQE of one entry.
    pub fn new(depth: u32, entries: u32, inline_bytes: u32) -> Result<Self> {
        Error::at_most("max_recv_wr", depth, "the most that a ring holds", 1 << 16)?;
        Error::at_most("max_recv_sge", entries, "the most that a WQE holds", 64)?;
        Error::at_most("inl_recv_sz", inline_bytes, "the most that a WQE holds", 1024)?;
        let (slots, entries) = (depth.next_power_of_two(), entries.next_power_of_two());
        let stride = (entries * UNIT).max(inline_bytes.next_power_of_two());
        Ok(Self { stride, slots, depth: slots, entries })
    }

    /// Grants no more than the device reports.
    #[must_use]
    pub fn within(self, max_qp_wr: u32, max_sge: u32) -> Self {
        Self { depth: self.depth.min(max_qp_wr), entries: self.entries.min(max_sge), ..self }
    }
}

/// Where a QP's two rings lie in its buffer. The kernel is not told: it assumes the same.
pub(super) struct BufferLayout {
    pub send_offset: u32,
    pub receive_offset: u32,
    pub bytes: usize,
}

impl BufferLayout {
    /// The ring with the larger stride comes first, which keeps both aligned.
    pub fn new(send_stride: u32, send_slots: u32, receive: Option<&ReceiveLayout>) -> Self {
        let send_bytes = send_stride * send_slots;
        let (receive_stride, receive_bytes) =
            receive.map_or((0, 0), |r| (r.stride, r.stride * r.slots));
        let (send_offset, receive_offset) =
            if receive_stride > send_stride { (receive_bytes, 0) } else { (0, send_bytes) };
        Self { send_offset, receive_offset, bytes: (send_bytes + receive_bytes) as usize }
    }
}
