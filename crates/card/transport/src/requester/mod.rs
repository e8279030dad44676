//! Works through a send queue in order, one request at a time and a long one in slices.

mod connected;
mod datagram;
mod frame;
mod outcome;
mod post;
mod retry;
mod wire;

use std::rc::Rc;

use ferrule_rings::{Operation, Payload, SendRequest, Service};

use crate::cause::{Failure, LocalFault};
use crate::dma::{Buffer, Dma, Source};
use crate::explain::{Attempt, Explainer};
use crate::network::Network;
use crate::protection::Keys;
use crate::queues::{Pending, Progress, QpContext, Queues, Stage};
use crate::reports::Reports;
use crate::responder::Responder;
use crate::timers::Timer;
use crate::{Access, QpId, QpState};

/// The most bytes that move in one step. It is a multiple of every MTU.
pub(crate) const SLICE: u64 = 128 << 10;
/// Each step is charged this many bytes of the turn's budget, besides those that it moves.
pub(crate) const STEP_COST: u64 = 4 << 10;

/// One turn of the card's work on send queues, with the parts that it works on.
pub(crate) struct Requester<'a> {
    pub network: &'a mut Network,
    pub keys: &'a mut Keys,
    pub queues: &'a mut Queues,
    pub dma: &'a mut Dma,
    pub reports: &'a mut Reports,
    /// What is left of the turn, in bytes.
    pub budget: u64,
}

/// The state of a request after a step.
#[derive(PartialEq, Eq)]
enum Step {
    Retired,
    /// Its next step can follow at once.
    Unfinished,
    /// It waits, for its timer if it has one.
    Waiting,
}

impl Requester<'_> {
    /// Runs a send queue until it is empty, must wait or has used up the turn.
    pub fn run(&mut self, id: QpId) {
        self.queues.end_rnr_wait(id);
        let now = self.queues.timers.now;
        while let Some(qp) = self.queues.qps.get_mut(id) {
            match qp.context.attributes.state {
                QpState::ReadyToSend => {}
                QpState::SendDrain if qp.is_draining() => {}
                QpState::SendError | QpState::Error => {
                    return self.queues.flush_sends(id, self.reports);
                }
                _ => return self.queues.note_if_drained(id, self.reports),
            }
            let Some(sq) = &mut qp.sq else { return };
            let Some(pending) = sq.pending.front().cloned() else { return };
            if let Some(held) = &mut *qp.context.owner.process.held.borrow_mut() {
                return held.push(id);
            }
            if self.budget == 0 || pending.due > now {
                return self.queues.timers.set(Timer::Send(id), pending.due.max(now));
            }
            let (from, begun) = (qp.context.clone(), sq.progress.take());
            let is_new = begun.is_none();
            let mut progress = begun.unwrap_or_else(|| Progress::new(pending.due));
            self.spend(STEP_COST);
            let step = self.step(&from, &pending, &mut progress, is_new);

            let is_oldest = |oldest: &Pending| Rc::ptr_eq(&oldest.posted, &pending.posted);
            if let Some(sq) =
                self.queues.qps.sq_mut(id).filter(|sq| sq.pending.front().is_some_and(is_oldest))
            {
                sq.progress = Some(progress);
            }
            if step == Step::Waiting {
                return;
            }
        }
    }

    pub fn spend(&mut self, cost: u64) {
        self.budget = self.budget.saturating_sub(cost);
    }

    fn step(
        &mut self,
        from: &QpContext,
        pending: &Pending,
        progress: &mut Progress,
        is_new: bool,
    ) -> Step {
        let attempt = Attempt { from, posted: &pending.posted };
        let request = match &pending.posted.request {
            Ok(request) => request,
            Err(malformed) => {
                return self.fail_locally(attempt, &LocalFault::Malformed(malformed.clone()));
            }
        };
        if let Some(retries) = &progress.retries
            && let Some(discard) = &retries.exhausted
        {
            return self.give_up(attempt, discard, retries.since);
        }
        if let Some(step) = self.apply_faults(attempt, request, progress, is_new) {
            return step;
        }
        // Just before the card reads the last of the bytes, so that a change at any time shows.
        if progress.stage == Stage::Sending && progress.offset + SLICE >= request.payload.length() {
            self.check_buffer(attempt, request, pending.checksum);
        }

        let by = from.accessor();
        let local = match (request.operation, &request.datagram) {
            (Operation::Nop, _) => Ok(()),
            (Operation::Bind(bind), _) => self.keys.bind(by, &bind),
            (Operation::LocalInvalidate { rkey }, _) => self.keys.invalidate(by, rkey, false),
            (_, Some(datagram)) => {
                let undelivered = self.send_datagram(from, request, datagram);
                return self.complete_unreliable(attempt, request, undelivered);
            }
            _ if from.service == Service::RawPacket => {
                let undelivered = self.send_frame(from, request);
                return self.complete_unreliable(attempt, request, undelivered);
            }
            _ => return self.send_connected(attempt, request, progress),
        };
        match local {
            Ok(()) => self.complete(from.id, request),
            Err(fault) => self.fail_locally(attempt, &LocalFault::Window(fault)),
        }
    }

    fn explain(&mut self) -> Explainer<'_> {
        Explainer::new(self.network, self.keys, self.queues, self.reports)
    }

    fn responder(&mut self, qp: QpContext, remote_srq: Option<u32>) -> Responder<'_> {
        let target = self.queues.rqs.target(&qp, remote_srq);
        Responder {
            qp,
            target,
            network: self.network,
            keys: self.keys,
            queues: self.queues,
            dma: self.dma,
            reports: self.reports,
        }
    }

    /// Checks the keys of a request's own entries.
    fn local_buffer(
        &self,
        from: &QpContext,
        payload: &Payload,
        needed: Access,
    ) -> Result<Buffer, LocalFault> {
        let spans = match payload {
            Payload::Gather(list) => {
                self.keys.list(from.accessor(), list, payload.length(), needed)
            }
            Payload::Inline(_) => Ok(Vec::new()),
        };
        Ok(Buffer::new(&from.owner.process.memory, spans.map_err(LocalFault::Protection)?))
    }

    /// The bytes that a send or a write carries.
    fn source<'a>(&self, from: &QpContext, payload: &'a Payload) -> Result<Source<'a>, LocalFault> {
        match payload {
            Payload::Inline(bytes) => Ok(Source::Inline(bytes)),
            Payload::Gather(_) => {
                self.local_buffer(from, payload, Access::empty()).map(Source::Memory)
            }
        }
    }

    /// The whole payload of a request whose length has been checked against a packet's.
    fn packet_payload(
        &self,
        from: &QpContext,
        request: &SendRequest,
    ) -> Result<Vec<u8>, LocalFault> {
        let source = self.source(from, &request.payload)?;
        source.to_vec(0..source.length()).map_err(LocalFault::Unmapped)
    }
}

/// The outcome of an unreliable send: a failure for each receiver that it did not reach.
type Undelivered = Result<Vec<Failure>, LocalFault>;

/// Whether a request goes on the wire, rather than being carried out by its own card.
fn leaves_the_card(request: &SendRequest) -> bool {
    !matches!(
        request.operation,
        Operation::Nop | Operation::Bind(_) | Operation::LocalInvalidate { .. }
    )
}
