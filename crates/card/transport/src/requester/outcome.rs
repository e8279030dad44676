//! How a request ends. The order is always the same: the explanation, while `wr_id`s can still be
//! read; the completions of the request and of its receive; then the error states and their flushes.

use std::time::Instant;

use ferrule_rings::{Outcome, SendRequest, Syndrome};

use super::{Requester, Step, Undelivered, leaves_the_card};
use crate::cause::{Discard, ErrorCause, Failure, LocalFault, Nak};
use crate::explain::Attempt;
use crate::queues::RqId;
use crate::{Event, QpEvent, QpId};

impl Requester<'_> {
    pub(super) fn complete(&mut self, id: QpId, request: &SendRequest) -> Step {
        let length = request.payload.length();
        if let Some(qp) = self.queues.qps.get_mut(id).filter(|_| leaves_the_card(request)) {
            qp.traffic.count_sent(length);
            self.reports.counters.traffic.count_sent(length);
        }
        let (opcode, length) =
            (request.operation.opcode(), u32::try_from(length).unwrap_or(u32::MAX));
        let outcome = request.signaled.then_some(Outcome::Sent { opcode, length });
        self.queues.retire_send(id, outcome, None, self.reports);
        Step::Retired
    }

    /// An unreliable message that has left the card succeeds, whatever becomes of it.
    pub(super) fn complete_unreliable(
        &mut self,
        attempt: Attempt<'_>,
        request: &SendRequest,
        undelivered: Undelivered,
    ) -> Step {
        let failures = match undelivered {
            Ok(failures) => failures,
            Err(fault) => return self.fail_locally(attempt, &fault),
        };
        let mut failed = Vec::new();
        for failure in &failures {
            self.reports.counters.dropped += 1;
            self.network.count(attempt.from.port(), |counters| counters.dropped += 1);
            let nak = if let Failure::Nak(nak) = failure { Some(nak) } else { None };
            nak.inspect(|nak| self.fetch_receives(nak.responder.qp));
            self.explain().dropped(attempt, failure);
            failed.extend(nak.and_then(|nak| Some((nak.responder.qp, self.fail_receive(nak)?))));
        }
        self.complete(attempt.from.id, request);
        for (qp, cause) in failed {
            self.queues.fail_qp(qp, cause, self.reports);
        }
        Step::Retired
    }

    pub(super) fn fail_locally(&mut self, attempt: Attempt<'_>, fault: &LocalFault) -> Step {
        self.fetch_receives(attempt.from.id);
        self.explain().local_fault(attempt, fault);
        self.fail(attempt.from.id, fault.syndrome(), fault.vendor_syndrome(), None)
    }

    /// Fails a reliable request that has run out of retries.
    pub(super) fn give_up(
        &mut self,
        attempt: Attempt<'_>,
        discard: &Discard,
        since: Instant,
    ) -> Step {
        let waited = self.queues.timers.now.duration_since(since);
        self.fetch_receives(attempt.from.id);
        self.explain().retries_exceeded(attempt, discard, waited);
        self.fail(attempt.from.id, discard.syndrome(), None, None)
    }

    /// Fails a reliable request at both ends.
    pub(super) fn fail_remotely(&mut self, attempt: Attempt<'_>, nak: &Nak) -> Step {
        let (responder, syndrome) = (nak.responder.qp, nak.fault.syndrome());
        self.fetch_receives(attempt.from.id);
        self.fetch_receives(responder);
        self.explain().nak(attempt, nak);
        // Without a receive to fail, the responder's program hears by an event.
        let cause = self.fail_receive(nak).unwrap_or_else(|| {
            let event = match syndrome {
                Syndrome::RemoteAccess => QpEvent::AccessError,
                _ => QpEvent::RequestError,
            };
            self.reports.events.push(Event::Qp(responder, event));
            ErrorCause::Refused(syndrome)
        });
        self.fail(attempt.from.id, syndrome, None, Some((responder, cause)))
    }

    /// Completes the receive that a refused message used up, if there is one.
    fn fail_receive(&mut self, Nak { responder, fault, receive }: &Nak) -> Option<ErrorCause> {
        let syndrome = fault.receive_syndrome();
        let counted = if receive.is_some() { syndrome } else { fault.syndrome() };
        self.count_at(responder.qp, |counters| counters.receive_errors.add(counted));
        self.queues.retire_receive(receive.as_ref()?, Outcome::Failed(syndrome), self.reports);
        Some(ErrorCause::Receive(syndrome))
    }

    fn fail(
        &mut self,
        id: QpId,
        syndrome: Syndrome,
        vendor_syndrome: Option<u8>,
        responder: Option<(QpId, ErrorCause)>,
    ) -> Step {
        self.count_at(id, |counters| counters.send_errors.add(syndrome));
        self.queues.retire_send(id, Some(Outcome::Failed(syndrome)), vendor_syndrome, self.reports);
        for (qp, cause) in responder.into_iter().chain([(id, ErrorCause::Send(syndrome))]) {
            self.queues.fail_qp(qp, cause, self.reports);
        }
        Step::Retired
    }

    /// Reads the QP's newly posted receives, so that a finding can count those that will be flushed.
    fn fetch_receives(&mut self, qp: QpId) {
        self.queues.rqs.fetch(RqId::Own(qp), None, self.reports);
    }
}
