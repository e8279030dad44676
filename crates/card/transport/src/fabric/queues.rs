//! The commands about QPs, SRQs and CQs.

use std::time::Instant;

use super::{COMMAND_TURN, Error, Fabric};
use crate::cause::ErrorCause;
use crate::explain::Explainer;
use crate::network::Destination;
use crate::process::InlineProbe;
use crate::queues::{Cq, Qp, ReceiveQueue, RqId};
use crate::{
    CqId, CqSpec, Moderation, ProcessId, QpAttributes, QpId, QpSpec, QpState, SrqId, SrqSpec,
};

impl Fabric {
    pub fn create_qp(&mut self, spec: QpSpec) -> Result<(), Error> {
        let owner = self.owner(spec.process, spec.user_handle)?;
        if let probe @ InlineProbe::Refused(_) = &mut *owner.process.inline_probe.borrow_mut() {
            *probe = InlineProbe::Answered;
        }
        self.queues.create_qp(spec, owner);
        Ok(())
    }

    /// The QP's context as it is now: errors change its state, and traffic its PSNs.
    pub fn qp_attributes(&self, id: QpId) -> Option<QpAttributes> {
        self.queues.qps.context(id).map(|qp| qp.attributes)
    }

    /// Whether the QP is in SQD with a send still under way.
    pub fn qp_is_draining(&self, id: QpId) -> bool {
        self.queues.qps.get(id).is_some_and(Qp::is_draining)
    }

    /// Replaces the QP's context. The driver has checked the transition and the values.
    pub fn modify_qp(
        &mut self,
        now: Instant,
        id: QpId,
        attributes: QpAttributes,
    ) -> Result<(), Error> {
        use QpState::{Init, ReadyToReceive, ReadyToSend, SendDrain};
        self.set_time(now);
        let qp = self.queues.qps.get(id).ok_or(Error::Unknown("QP"))?;
        let (before, was_draining) = (qp.context.attributes.state, qp.is_draining());
        self.queues.modify_qp(id, attributes, &mut self.reports);
        match (before, attributes.state) {
            (Init, ReadyToReceive) | (ReadyToReceive, ReadyToSend) => self.check_read_depths(id),
            (SendDrain, ReadyToSend) if !was_draining => self.turn(now, COMMAND_TURN).run(id),
            _ => {}
        }
        Ok(())
    }

    /// Compares the read depths of a QP and its peer, in the direction that its new state opens.
    fn check_read_depths(&mut self, id: QpId) {
        let qps = &self.queues.qps;
        let Some(qp) = qps.context(id).filter(|qp| qp.is_reliable()) else { return };
        let peer = self.network.route(qps, qp, Destination::of_peer(qp)).ok();
        let Some(peer) = peer.filter(|peer| peer.attributes.dest_qpn == id.number) else { return };
        let (initiator, responder) =
            if qp.attributes.state == QpState::ReadyToSend { (qp, peer) } else { (peer, qp) };
        Explainer::new(&self.network, &self.keys, &self.queues, &mut self.reports)
            .check_read_depths(initiator, responder);
    }

    /// A guest's driver says this when it attaches a QP to a group, not when it creates the QP.
    pub fn set_block_loopback(&mut self, id: QpId, block: bool) {
        if let Some(qp) = self.queues.qps.get_mut(id) {
            qp.context.block_loopback = block;
        }
    }

    /// Notes that a program has rdma_cm connect one of its QPs.
    pub fn set_by_rdma_cm(&mut self, process: ProcessId, id: QpId) {
        if let Some(qp) = self.queues.qps.get_mut(id).filter(|qp| qp.context.process() == process) {
            qp.context.by_rdma_cm = true;
        }
    }

    /// Fails a QP as a fault in the card would: a fatal event, state ERR and flushes.
    pub fn fail_qp(&mut self, now: Instant, id: QpId) -> Result<(), Error> {
        self.set_time(now);
        self.queues.qps.get(id).ok_or(Error::Unknown("QP"))?;
        self.queues.rqs.fetch(RqId::Own(id), None, &mut self.reports);
        Explainer::new(&self.network, &self.keys, &self.queues, &mut self.reports)
            .injected_qp_error(id);
        self.queues.fail_qp(id, ErrorCause::Injected, &mut self.reports);
        Ok(())
    }

    /// Also takes the QP out of its multicast groups and steering rules.
    pub fn destroy_qp(&mut self, id: QpId) {
        self.queues.destroy_qp(id);
        self.network.forget_qp(id);
    }

    pub fn create_srq(&mut self, spec: SrqSpec) -> Result<(), Error> {
        let owner = self.owner(spec.process, spec.user_handle)?;
        let srq = ReceiveQueue::new(spec.ring, owner, spec.pd, spec.xrc);
        self.queues.rqs.insert(RqId::Shared(spec.id), srq);
        Ok(())
    }

    /// Asks for one event when a message leaves fewer than `limit` receives.
    pub fn arm_srq(&mut self, id: SrqId, limit: u32) -> Result<(), Error> {
        self.queues.rqs.get_mut(RqId::Shared(id)).ok_or(Error::Unknown("SRQ"))?.limit = limit;
        Ok(())
    }

    /// 0 once the event has been raised.
    pub fn srq_limit(&self, id: SrqId) -> Option<u32> {
        self.queues.rqs.get(RqId::Shared(id)).map(|srq| srq.limit)
    }

    pub fn destroy_srq(&mut self, id: SrqId) {
        self.queues.destroy_rq(RqId::Shared(id));
    }

    pub fn create_cq(
        &mut self,
        CqSpec { id, process, user_handle, ring }: CqSpec,
    ) -> Result<(), Error> {
        let khz = self.network.device(id.device).map_or(0, |device| device.clock_khz);
        self.queues.cqs.insert(id, Cq::new(ring, self.owner(process, user_handle)?, khz));
        Ok(())
    }

    /// Moves the CQ to a new ring of `entries` at `buffer`.
    pub fn resize_cq(&mut self, id: CqId, buffer: u64, entries: u32) -> Result<(), Error> {
        let cq = self.queues.cqs.get_mut(id)?;
        Ok(cq.ring.resize(cq.owner.memory(), buffer, entries)?)
    }

    pub fn moderate_cq(&mut self, id: CqId, moderation: Moderation) -> Result<(), Error> {
        self.queues.cqs.get_mut(id)?.moderation = moderation;
        Ok(())
    }

    pub fn destroy_cq(&mut self, id: CqId) {
        self.queues.cqs.remove(id, &mut self.queues.timers);
    }
}
