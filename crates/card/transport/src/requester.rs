//! Works through a send queue in order, one whole request at a time, and retries what is lost.

use std::time::{Duration, Instant};

use ferrule_rings::{Operation, Outcome, Payload, Posted, SendRequest, Service, Slot};

use crate::attributes::{ENDLESS_RNR_RETRY, ack_timeout, rnr_delay};
use crate::cause::{LocalFault, Loss, LossReason, Setback};
use crate::dma::{Cursor, Source, Span};
use crate::failure::Attempt;
use crate::qp::Endpoint;
use crate::timers::Timer;
use crate::{Access, Fabric, QpId, QpState};

/// After this many bytes a send queue waits for its next turn, so that it holds up no other.
const BYTES_PER_TURN: u64 = 16 << 20;
/// What a request costs of a turn besides its length.
const REQUEST_WEIGHT: u64 = 8 << 10;
/// A send that has met no receive for this long is reported, and retried at a gentler pace.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(2);
const STUCK_RETRY: Duration = Duration::from_millis(5);

/// The history of a send that has not got through yet.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    since: Instant,
    timeouts: u8,
    not_ready: u8,
    stuck: bool,
}

impl Fabric {
    /// Runs the send queue, unless it is waiting for a retry.
    pub(crate) fn resume_send_queue(&mut self, id: QpId) {
        if self.qps.get(&id).is_some_and(|qp| qp.retries.is_none()) {
            self.run_send_queue(id);
        }
    }

    pub(crate) fn run_send_queue(&mut self, id: QpId) {
        let mut spent = 0;
        while let Some(qp) = self.qps.get_mut(&id) {
            match qp.end.attributes.state {
                QpState::ReadyToSend => {}
                QpState::SendDrain if qp.retries.is_some() => {}
                QpState::SendError | QpState::Error => return self.flush_sends(id),
                _ => return self.note_if_drained(id),
            }
            if spent >= BYTES_PER_TURN {
                return self.timers.set(Timer::Send(id), self.now);
            }
            let Some(posted) = qp.sends.pop_front() else { return };
            let (from, history) = (qp.end.clone(), qp.retries.take());
            spent += REQUEST_WEIGHT
                + posted.request.as_ref().map_or(0, |request| request.payload.length());

            if let Some(retries) = self.attempt(&from, &posted, history)
                && let Some(qp) = self.qps.get_mut(&id)
            {
                qp.sends.push_front(posted);
                qp.retries = Some(retries);
                return;
            }
            self.fail_doomed();
        }
    }

    /// Completes a request, well or badly, or else returns the history to try it again with.
    fn attempt(
        &mut self,
        from: &Endpoint,
        posted: &Posted<SendRequest>,
        history: Option<Retries>,
    ) -> Option<Retries> {
        let attempt = Attempt { from, posted };
        let request = match &posted.request {
            Ok(request) => request,
            Err(malformed) => {
                self.fail_locally(attempt, &LocalFault::Malformed(malformed.clone()));
                return None;
            }
        };
        match self.carry_out(attempt, request) {
            Ok(()) => self.complete_send(from.id, posted.slot, request),
            Err(Setback::Local(fault)) => self.fail_locally(attempt, &fault),
            Err(setback) if !from.is_reliable() => {
                self.drop_message(attempt, setback);
                self.complete_send(from.id, posted.slot, request);
            }
            Err(Setback::Refused(rejection)) => self.fail_remotely(attempt, *rejection),
            Err(Setback::Lost(loss)) => {
                let fresh = Retries { since: self.now, timeouts: 0, not_ready: 0, stuck: false };
                return self.retry(attempt, &loss, history.unwrap_or(fresh));
            }
        }
        None
    }

    fn carry_out(&mut self, attempt: Attempt<'_>, request: &SendRequest) -> Result<(), Setback> {
        let from = attempt.from;
        match (request.operation, &request.datagram) {
            (Operation::Nop, _) => Ok(()),
            (Operation::Bind(bind), _) => {
                Ok(self.keys.bind(from.accessor(), &bind).map_err(LocalFault::Window)?)
            }
            (Operation::LocalInvalidate { rkey }, _) => Ok(self
                .keys
                .invalidate(from.accessor(), rkey, false)
                .map_err(LocalFault::Window)?),
            (_, Some(datagram)) => self.send_datagram(attempt, request, datagram),
            _ if from.service == Service::RawPacket => self.send_frame(attempt, request),
            _ => self.send_connected(from, request),
        }
    }

    fn retry(
        &mut self,
        attempt: Attempt<'_>,
        loss: &Loss,
        mut history: Retries,
    ) -> Option<Retries> {
        let attributes = &attempt.from.attributes;
        let waited = self.now.duration_since(history.since);
        let delay = if let LossReason::NoReceive { min_rnr_timer, .. } = loss.reason {
            if attributes.rnr_retry != ENDLESS_RNR_RETRY
                && history.not_ready >= attributes.rnr_retry
            {
                self.give_up(attempt, loss, waited);
                return None;
            }
            if history.not_ready == 0 && min_rnr_timer == 0 {
                self.warn_of_longest_rnr_wait(attempt, loss);
            }
            if waited >= STUCK_AFTER && !std::mem::replace(&mut history.stuck, true) {
                self.warn_of_stuck_send(attempt, loss);
            }
            history.not_ready = history.not_ready.saturating_add(1);
            history.timeouts = 0;
            self.counters.rnr_retries += 1;
            rnr_delay(min_rnr_timer).max(if history.stuck { STUCK_RETRY } else { Duration::ZERO })
        } else {
            let Some(timeout) = ack_timeout(attributes.timeout) else {
                self.warn_of_endless_wait(attempt, loss);
                return Some(history);
            };
            // The last timeout ends in a failure rather than an attempt; looking once more then
            // costs nothing, and gives the reason as it stands at that moment.
            if history.timeouts > attributes.retry_count {
                self.give_up(attempt, loss, waited);
                return None;
            }
            history.timeouts = history.timeouts.saturating_add(1);
            self.counters.timeouts += 1;
            timeout
        };
        self.timers.set(Timer::Send(attempt.from.id), self.now + delay);
        Some(history)
    }

    fn complete_send(&mut self, id: QpId, slot: Slot, request: &SendRequest) {
        let length = request.payload.length();
        let Some(qp) = self.qps.get_mut(&id) else { return };
        if !matches!(
            request.operation,
            Operation::Nop | Operation::Bind(_) | Operation::LocalInvalidate { .. }
        ) {
            qp.traffic.count_sent(length);
            self.counters.traffic.count_sent(length);
        }
        if request.signaled {
            let length = u32::try_from(length).unwrap_or(u32::MAX);
            self.retire_send(
                id,
                slot,
                Outcome::Sent { opcode: request.operation.opcode(), length },
            );
        }
    }

    pub(crate) fn retire_send(&mut self, id: QpId, slot: Slot, outcome: Outcome) {
        let Some(send) = self.qps.get_mut(&id).and_then(|qp| qp.send.as_mut()) else { return };
        if let Some(wqe) = send.ring.retire(slot, matches!(outcome, Outcome::Failed(_))) {
            let cq = send.cq;
            self.complete(cq, id, wqe, outcome, None);
        }
    }

    /// Checks the keys of a request's own entries.
    pub(crate) fn local_spans(
        &self,
        from: &Endpoint,
        payload: &Payload,
        length: u64,
        needed: Access,
    ) -> Result<Vec<Span>, LocalFault> {
        match payload {
            Payload::Gather(list) => self
                .keys
                .list(from.accessor(), list, length, needed)
                .map_err(LocalFault::Protection),
            Payload::Inline(_) => Ok(Vec::new()),
        }
    }

    /// The bytes that a send or a write carries.
    pub(crate) fn source<'a>(
        &self,
        from: &'a Endpoint,
        payload: &'a Payload,
    ) -> Result<Source<'a>, LocalFault> {
        if let Payload::Inline(bytes) = payload {
            return Ok(Source::Inline(bytes));
        }
        let spans = self.local_spans(from, payload, payload.length(), Access::empty())?;
        Ok(Source::Memory(Cursor::new(from.owner.memory(), spans), payload.length()))
    }
}
