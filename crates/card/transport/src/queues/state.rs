//! A QP's life: what each change of state sets off, and the flushing of what a failed QP holds.

use std::rc::Rc;

use ferrule_rings::{Outcome, Syndrome};

use super::{QpContext, QpSpec, Queues, ReceiveQueue, ReceiveSide, RecvSide, RqId, SendQueue};
use crate::cause::ErrorCause;
use crate::process::Owner;
use crate::reports::Reports;
use crate::timers::Timer;
use crate::{Event, QpAttributes, QpEvent, QpId, QpState};

const FLUSHED: Outcome = Outcome::Failed(Syndrome::Flushed);

impl Queues {
    pub fn create_qp(&mut self, spec: QpSpec, owner: Owner) {
        let QpSpec { id, pd, service, block_loopback, scatter_fcs, .. } = spec;
        let recv = match spec.receive {
            ReceiveSide::None => RecvSide::None,
            ReceiveSide::Own { ring, cq } => {
                self.rqs.insert(RqId::Own(id), ReceiveQueue::new(*ring, owner.clone(), pd, None));
                RecvSide::Queue { rq: RqId::Own(id), cq }
            }
            ReceiveSide::Shared { srq, cq } => RecvSide::Queue { rq: RqId::Shared(srq), cq },
            ReceiveSide::XrcTarget { domain } => RecvSide::XrcTarget { domain },
            ReceiveSide::Spread(rss) => RecvSide::Rss(Rc::new(rss)),
        };
        let attributes = QpAttributes::default();
        let context = QpContext {
            id,
            owner,
            pd,
            service,
            attributes,
            recv,
            block_loopback,
            scatter_fcs,
            by_rdma_cm: false,
        };
        self.qps.insert(context, spec.send);
    }

    pub fn modify_qp(&mut self, id: QpId, attributes: QpAttributes, reports: &mut Reports) {
        let Some(qp) = self.qps.get_mut(id) else { return };
        let before = std::mem::replace(&mut qp.context.attributes, attributes).state;
        match (before, attributes.state) {
            (_, QpState::Reset) => self.reset_qp(id),
            (_, QpState::Error) => {
                qp.context.attributes.state = before;
                self.fail_qp(id, ErrorCause::Modified, reports);
            }
            (QpState::Reset, QpState::Init) => qp.sq.iter_mut().for_each(SendQueue::start),
            (QpState::ReadyToSend, QpState::SendDrain) => self.note_if_drained(id, reports),
            (QpState::SendError, QpState::ReadyToSend) => qp.error = None,
            _ => {}
        }
    }

    pub fn destroy_qp(&mut self, id: QpId) {
        self.reset_qp(id);
        self.qps.remove(id, self.timers.now);
        self.destroy_rq(RqId::Own(id));
    }

    pub fn destroy_rq(&mut self, id: RqId) {
        self.unwatch(id);
        self.rqs.remove(id);
    }

    /// Forgets all posted work, without completions.
    fn reset_qp(&mut self, id: QpId) {
        self.stop_sending(id);
        self.stop_receiving(id);
        self.unwatch(RqId::Own(id));
        self.rqs.reset(RqId::Own(id));
        let Some(qp) = self.qps.get_mut(id) else { return };
        qp.context.attributes = QpAttributes::default();
        (qp.established, qp.error) = (false, None);
        qp.sq.iter_mut().for_each(SendQueue::reset);
    }

    fn stop_sending(&mut self, id: QpId) {
        self.end_rnr_wait(id);
        self.timers.cancel(Timer::Send(id));
    }

    /// Gives back the receive of a message that will not be finished, and lets a requester that
    /// waits for a receive find out that none will come.
    fn stop_receiving(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(id) else { return };
        if let Some(incoming) = qp.incoming.take() {
            self.rqs.give_back(incoming.receive);
        }
        if let Some(requester) = qp.rnr_requester.take() {
            self.wake(requester);
        }
    }

    pub fn note_if_drained(&mut self, id: QpId, reports: &mut Reports) {
        let Some(qp) = self.qps.get_mut(id).filter(|qp| !qp.is_draining()) else { return };
        let attributes = &mut qp.context.attributes;
        if attributes.state == QpState::SendDrain && std::mem::take(&mut attributes.notify_drained)
        {
            reports.events.push(Event::Qp(id, QpEvent::SendQueueDrained));
        }
    }

    /// Puts a QP into its error state, and flushes it.
    pub fn fail_qp(&mut self, id: QpId, cause: ErrorCause, reports: &mut Reports) {
        let Some(qp) =
            self.qps.get_mut(id).filter(|qp| qp.context.attributes.state != QpState::Error)
        else {
            return;
        };
        let state = qp.context.state_after(cause);
        (qp.context.attributes.state, qp.error) = (state, Some(cause));
        if matches!(cause, ErrorCause::BrokenCq(_) | ErrorCause::Injected) {
            reports.events.push(Event::Qp(id, QpEvent::Fatal));
        }
        if state == QpState::Error {
            if matches!(qp.context.recv, RecvSide::Queue { rq: RqId::Shared(_), .. }) {
                reports.events.push(Event::Qp(id, QpEvent::LastWqeReached));
            }
            self.stop_receiving(id);
        }
        self.stop_sending(id);
        self.flush_sends(id, reports);
        self.flush_receives(id, reports);
    }

    pub fn flush_sends(&mut self, id: QpId, reports: &mut Reports) {
        while self.qps.get(id).is_some_and(|qp| qp.sends_waiting() > 0) {
            self.retire_send(id, Some(FLUSHED), None, reports);
        }
    }

    /// If the QP is in state ERR, flushes its own receive queue and watches it for more.
    pub(super) fn flush_receives(&mut self, id: QpId, reports: &mut Reports) -> bool {
        let failed = self.qps.context(id).filter(|qp| qp.attributes.state == QpState::Error);
        let target = failed.and_then(|qp| self.rqs.target(qp, None));
        let Some(target) = target.filter(|target| target.rq == RqId::Own(id)) else { return false };
        self.rqs.fetch(target.rq, None, reports);
        while let Some(receive) = self.rqs.pop(&target) {
            self.retire_receive(&receive, FLUSHED, reports);
        }
        self.watch(target.rq);
        true
    }
}
