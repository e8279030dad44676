//! Queue pairs, and the table that holds them.

use std::rc::Rc;
use std::time::Instant;

use ferrule_rings::{ReceiveRing, Service};
use rustc_hash::FxHashMap;

use super::{RqId, SendQueue, SendSide, TakenReceive};
use crate::cause::{Discard, DiscardReason, ErrorCause, QpName};
use crate::process::Owner;
use crate::protection::Accessor;
use crate::recent::Recent;
use crate::{CqId, PortId, ProcessId, QpAttributes, QpId, QpState, Rss, SrqId, Traffic};

/// A new QP, in state RESET. A work queue is a raw-packet QP with its own receive ring and no
/// send side, and receives from RTR on.
pub struct QpSpec {
    pub id: QpId,
    pub process: ProcessId,
    /// The address of the program's `ibv_qp` or `ibv_wq`.
    pub user_handle: u64,
    /// Unused by an XRC target, which takes the PD of the SRQ that each request names.
    pub pd: u32,
    pub service: Service,
    pub send: Option<SendSide>,
    pub receive: ReceiveSide,
    /// Do not receive its own multicast.
    pub block_loopback: bool,
    /// Deliver each frame's check sequence with it.
    pub scatter_fcs: bool,
}

pub enum ReceiveSide {
    None,
    Own { ring: Box<ReceiveRing>, cq: CqId },
    Shared { srq: SrqId, cq: CqId },
    XrcTarget { domain: u32 },
    Spread(Rss),
}

/// Where a QP's incoming messages go.
#[derive(Clone)]
pub(crate) enum RecvSide {
    None,
    Queue { rq: RqId, cq: CqId },
    XrcTarget { domain: u32 },
    Rss(Rc<Rss>),
}

/// A QP without its queues. A request works on copies of these, as both ends may be one QP.
#[derive(Clone)]
pub(crate) struct QpContext {
    pub id: QpId,
    pub owner: Owner,
    pub pd: u32,
    pub service: Service,
    pub attributes: QpAttributes,
    pub recv: RecvSide,
    pub block_loopback: bool,
    pub scatter_fcs: bool,
    /// Whether rdma_cm has chosen its attributes, so that advice about them has to be in its terms.
    pub by_rdma_cm: bool,
}

impl QpContext {
    pub fn process(&self) -> ProcessId {
        self.owner.process.id
    }

    pub fn port(&self) -> PortId {
        PortId { device: self.id.device, number: self.attributes.port }
    }

    pub fn name(&self) -> QpName {
        let process = &self.owner.process;
        QpName { qp: self.id, pid: process.pid, node: process.node.borrow().clone() }
    }

    pub fn accessor(&self) -> Accessor {
        Accessor { qp: self.id, pd: self.pd }
    }

    pub fn is_reliable(&self) -> bool {
        matches!(self.service, Service::Rc | Service::Xrc)
    }

    pub fn discards(&self, reason: DiscardReason) -> Discard {
        Discard { at: Some(self.name()), reason }
    }

    /// A failed send stops only the send queue of an unreliable QP.
    pub fn state_after(&self, cause: ErrorCause) -> QpState {
        if matches!(cause, ErrorCause::Send(_)) && !self.is_reliable() {
            QpState::SendError
        } else {
            QpState::Error
        }
    }
}

/// A long send of which some slices have come, and the receive that it is filling.
pub(crate) struct Incoming {
    pub from: QpId,
    pub received: u64,
    pub receive: TakenReceive,
}

pub(crate) struct Qp {
    pub context: QpContext,
    pub sq: Option<SendQueue>,
    pub incoming: Option<Box<Incoming>>,
    /// Whether a packet has come in since the last reset.
    pub established: bool,
    /// What put it into an error state.
    pub error: Option<ErrorCause>,
    pub traffic: Traffic,
    /// The requester that sleeps until this QP has a receive.
    pub(super) rnr_requester: Option<QpId>,
}

impl Qp {
    /// Whether it is in SQD with a send still under way.
    pub fn is_draining(&self) -> bool {
        self.context.attributes.state == QpState::SendDrain
            && self.sq.as_ref().is_some_and(|sq| sq.progress.is_some())
    }

    pub fn sends_waiting(&self) -> usize {
        self.sq.as_ref().map_or(0, |sq| sq.pending.len())
    }
}

/// How a QP that once existed went away.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DestroyedQp {
    pub pid: u32,
    pub exited: bool,
    /// When it went, if it had ever sent or received.
    pub left_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Qps {
    live: FxHashMap<QpId, Qp>,
    destroyed: Recent<QpId, DestroyedQp>,
}

impl Qps {
    pub(super) fn insert(&mut self, context: QpContext, send: Option<SendSide>) {
        let sq = send.map(|send| SendQueue::new(send, &mut context.owner.process.rng.borrow_mut()));
        let qp = Qp {
            context,
            sq,
            incoming: None,
            established: false,
            error: None,
            traffic: Traffic::default(),
            rnr_requester: None,
        };
        self.live.insert(qp.context.id, qp);
    }

    pub(super) fn remove(&mut self, id: QpId, now: Instant) {
        let Some(qp) = self.live.remove(&id) else { return };
        let process = &qp.context.owner.process;
        let left_at = (qp.traffic.messages_sent + qp.traffic.messages_received > 0).then_some(now);
        let destroyed = DestroyedQp { pid: process.pid, exited: process.exited.get(), left_at };
        self.destroyed.insert(id, destroyed);
    }

    pub fn get(&self, id: QpId) -> Option<&Qp> {
        self.live.get(&id)
    }

    pub fn get_mut(&mut self, id: QpId) -> Option<&mut Qp> {
        self.live.get_mut(&id)
    }

    pub fn context(&self, id: QpId) -> Option<&QpContext> {
        self.get(id).map(|qp| &qp.context)
    }

    pub fn sq_mut(&mut self, id: QpId) -> Option<&mut SendQueue> {
        self.get_mut(id)?.sq.as_mut()
    }

    pub fn destroyed(&self, id: QpId) -> Option<DestroyedQp> {
        self.destroyed.get(&id).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Qp> {
        self.live.values()
    }
}
