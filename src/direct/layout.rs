//! The sizes of queues, for a card of any format.

use crate::error::{Error, Result};
use crate::format::Format;
use crate::mem::Geometry;
use crate::mlx4::sizing::{ReceiveLayout, SendLayout, place_rings};
use crate::mlx4::wqe::Sender;
use crate::mthca::Generation;
use crate::mthca::sizing::QpLayout;
use crate::request::{QpCap, QpType};
use crate::wqe::SEGMENT;
use crate::{mlx4, mthca};

/// Where a QP's two rings lie in its buffer, and what they can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout(pub(super) Family);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    ConnectX {
        sender: Sender,
        sq: Geometry,
        rq: Geometry,
    },
    /// Arbel's links give every receive the size for `max_recv_sge` entries. All that the stride has
    /// room for could be more than the card takes, so this stays as it was asked for.
    InfiniHost {
        layout: QpLayout,
        max_recv_sge: u32,
    },
}

impl Layout {
    /// The rings that the provider makes for a QP that asks for `cap`. A QP whose `max_recv_wr` is 0,
    /// as one with an SRQ, has no receive ring.
    pub fn new(format: Format, qp_type: QpType, cap: &QpCap) -> Result<Self> {
        if let Some(generation) = Generation::of(format) {
            let layout = QpLayout::new(generation, qp_type, cap)?;
            return Ok(Self(Family::InfiniHost { layout, max_recv_sge: cap.max_recv_sge }));
        }
        let (send, receive) = (SendLayout::for_qp(qp_type, cap)?, ReceiveLayout::for_qp(cap)?);
        let has_rq = cap.max_recv_wr > 0 && qp_type != QpType::XrcSend;
        let [sq, rq] = place_rings(send.stride(), send.slots(), has_rq.then_some(&receive));
        Self::from_mlx4dv(qp_type, sq, rq)
    }

    /// The rings of a ConnectX QP that any provider has made. Each is a member of `struct mlx4dv_qp`:
    /// its `count` is `wqe_cnt`, and its `stride` is `1 << wqe_shift`.
    pub fn from_mlx4dv(qp_type: QpType, sq: Geometry, rq: Geometry) -> Result<Self> {
        if qp_type == QpType::XrcReceive {
            return Err(Error::Misuse { rule: "an XRC receive QP has no rings" });
        }
        let sender = SendLayout::of_ring(qp_type, sq)?.into();
        if rq.count > 0 {
            if !rq.stride.is_power_of_two() || !(SEGMENT..=1024).contains(&rq.stride) {
                let rule = "it must be a power of two from 16 to 1024";
                return Err(Error::invalid("the receive ring's stride", rq.stride, rule));
            }
            if !rq.count.is_power_of_two() || rq.count > 1 << 16 {
                let rule = "it must be a power of two up to 65536";
                return Err(Error::invalid("the receive ring's count", rq.count, rule));
            }
            if (sq.offset as usize) < rq.end() && (rq.offset as usize) < sq.end() {
                return Err(Error::Misuse { rule: "the send ring and the receive ring overlap" });
            }
        }
        Ok(Self(Family::ConnectX { sender, sq, rq }))
    }

    /// The QP was created with `sq_sig_all`. ConnectX then needs every WQE marked; InfiniHost has
    /// that from the kernel.
    #[must_use]
    pub fn signal_all(self) -> Self {
        self.with_sender(Sender::signal_all)
    }

    /// The QP's port computes IP checksums, so ConnectX's requests may ask for them.
    #[must_use]
    pub fn with_checksums(self) -> Self {
        self.with_sender(Sender::with_checksums)
    }

    fn with_sender(mut self, change: impl FnOnce(Sender) -> Sender) -> Self {
        if let Family::ConnectX { sender, .. } = &mut self.0 {
            *sender = change(*sender);
        }
        self
    }

    /// The format of the card that it is for.
    pub fn format(&self) -> Format {
        match self.0 {
            Family::ConnectX { .. } => Format::ConnectX,
            Family::InfiniHost { layout, .. } => layout.generation().into(),
        }
    }

    /// The send ring.
    pub fn sq(&self) -> Geometry {
        match self.0 {
            Family::ConnectX { sq, .. } => sq,
            Family::InfiniHost { layout, .. } => layout.sq(),
        }
    }

    /// The receive ring.
    pub fn rq(&self) -> Geometry {
        match self.0 {
            Family::ConnectX { rq, .. } => rq,
            Family::InfiniHost { layout, .. } => layout.rq(),
        }
    }

    /// How many bytes the QP's buffer needs.
    pub fn buffer_len(&self) -> usize {
        self.sq().end().max(self.rq().end())
    }

    /// What the queues take, which is at least what was asked for. A device's own limits may be lower.
    pub fn cap(&self) -> QpCap {
        let (max_send_wr, limits, max_recv_sge) = match self.0 {
            Family::ConnectX { sender: Sender { layout, .. }, rq, .. } => {
                (layout.max_send_wr(), layout.limits(), rq.stride / SEGMENT)
            }
            Family::InfiniHost { layout, max_recv_sge } => {
                (layout.sq().count, layout.send_limits(), max_recv_sge)
            }
        };
        let max_recv_wr = self.rq().count;
        QpCap {
            max_send_wr,
            max_recv_wr,
            max_send_sge: limits.max_sge,
            max_recv_sge: if max_recv_wr > 0 { max_recv_sge } else { 0 },
            max_inline_data: limits.max_inline_data,
        }
    }
}

/// The capacities of an SRQ, as in `struct ibv_srq_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SrqCap {
    /// How many receives may be outstanding.
    pub max_wr: u32,
    /// The most scatter entries in a receive.
    pub max_sge: u32,
}

impl SrqCap {
    /// The ring that the provider makes for such an SRQ. Its `end` is the buffer's length.
    pub fn ring(&self, format: Format) -> Result<Geometry> {
        match Generation::of(format) {
            None => mlx4::sizing::srq_ring(self.max_wr, self.max_sge),
            Some(generation) => mthca::sizing::srq_ring(generation, self.max_wr, self.max_sge),
        }
    }
}
