//! What follows from a failure: the explanation to each side, and the error completions.
//!
//! The explanation always comes first, because a request's `wr_id` can be read only until the
//! program has seen its completion.

use std::hash::Hash;
use std::time::Duration;

use ferrule_rings::{Opcode, Outcome, Posted, SendRequest, Syndrome};

use crate::cause::{Downfall, LocalFault, Loss, LossReason, Rejection, Setback};
use crate::finding::Text;
use crate::flush::state_after;
use crate::qp::{Endpoint, Qp};
use crate::receive::{Consumed, QueueId};
use crate::{Event, Fabric, FindingKind, ProcessId, QpEvent, QpId, QpState};

/// A request that is being carried out.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub from: &'a Endpoint,
    pub posted: &'a Posted<SendRequest>,
}

impl Attempt<'_> {
    fn opcode(&self) -> Option<Opcode> {
        self.posted.request.as_ref().ok().map(|request| request.operation.opcode())
    }

    /// Tells apart findings about different opcodes.
    fn kind(&self, side: &'static str, rule: impl Hash) -> impl Hash {
        (side, self.opcode().map(|opcode| opcode as u8), rule)
    }
}

impl Fabric {
    pub(crate) fn fail_locally(&mut self, attempt: Attempt<'_>, fault: &LocalFault) {
        self.fail_send(attempt, fault.syndrome(), fault.kind(), fault.rule(), |_| {
            fault.to_string()
        });
    }

    /// Fails a reliable request that has run out of retries.
    pub(crate) fn give_up(&mut self, attempt: Attempt<'_>, loss: &Loss, waited: Duration) {
        let attributes = &attempt.from.attributes;
        let not_ready = matches!(loss.reason, LossReason::NoReceive { .. });
        let syndrome = if not_ready { Syndrome::RnrRetryExceeded } else { Syndrome::RetryExceeded };
        self.tell_turned_away(attempt, loss, syndrome);
        self.fail_send(attempt, syndrome, loss.kind(), loss.rule(), |_| {
            let limits = if not_ready {
                format!("rnr_retry {}; 7 retries without end", attributes.rnr_retry)
            } else {
                format!("retry_cnt {}, timeout {}", attributes.retry_count, attributes.timeout)
            };
            format!("{loss}\nthe send gave up after {waited:.1?} ({limits})")
        });
    }

    /// Fails a reliable request at both ends.
    pub(crate) fn fail_remotely(&mut self, attempt: Attempt<'_>, rejection: Rejection) {
        let Rejection { responder, refusal, receive } = &rejection;
        let syndrome = refusal.syndrome();
        self.tell_send_failed(attempt, syndrome, refusal.kind(), refusal.rule(), |fabric| {
            let failed = receive
                .as_ref()
                .map(|receive| format!(", as its {} failed", fabric.name_consumed(receive)));
            format!(
                "{responder} refused it{}, and is in state ERR\n{refusal}",
                failed.unwrap_or_default()
            )
        });
        if let Some(receive) = receive {
            self.fail_receive(attempt, &rejection, receive);
        } else {
            self.tell_refused(attempt, &rejection);
            let event = if syndrome == Syndrome::RemoteAccess {
                QpEvent::AccessError
            } else {
                QpEvent::RequestError
            };
            self.events.push(Event::Qp(responder.qp, event));
            self.doomed.push((responder.qp, Downfall::Refused(syndrome)));
        }
        self.retire_failed_send(attempt, syndrome);
    }

    /// Explains an unreliable message that was not delivered. Its sender gets no error.
    pub(crate) fn drop_message(&mut self, attempt: Attempt<'_>, setback: Setback) {
        self.counters.dropped += 1;
        match &setback {
            Setback::Local(fault) => {
                self.tell_dropped(attempt, fault.kind(), fault.rule(), || fault.to_string())
            }
            Setback::Lost(loss) => {
                self.tell_dropped(attempt, loss.kind(), loss.rule(), || loss.to_string());
                self.tell_turned_away(attempt, loss, "dropped");
            }
            Setback::Refused(rejection) => {
                let Rejection { responder, refusal, receive } = &**rejection;
                self.tell_dropped(attempt, refusal.kind(), refusal.rule(), || {
                    format!("{responder} refused it\n{refusal}")
                });
                match receive {
                    Some(receive) => self.fail_receive(attempt, rejection, receive),
                    None => self.tell_refused(attempt, rejection),
                }
            }
        }
    }

    /// The same for one receiver's copy of a message that goes to many. A sender need not be ready
    /// for its own copy.
    pub(crate) fn drop_copy(&mut self, attempt: Attempt<'_>, setback: Setback) {
        if !matches!(&setback, Setback::Lost(Loss { at: Some(at), .. }) if at.qp == attempt.from.id)
        {
            self.drop_message(attempt, setback);
        }
    }

    fn fail_send(
        &mut self,
        attempt: Attempt<'_>,
        syndrome: Syndrome,
        kind: FindingKind,
        rule: impl Hash,
        why: impl FnOnce(&Self) -> String,
    ) {
        self.tell_send_failed(attempt, syndrome, kind, rule, why);
        self.retire_failed_send(attempt, syndrome);
    }

    fn retire_failed_send(&mut self, Attempt { from, posted }: Attempt<'_>, syndrome: Syndrome) {
        self.doomed.push((from.id, Downfall::Send(syndrome)));
        self.retire_send(from.id, posted.slot, Outcome::Failed(syndrome));
    }

    fn fail_receive(
        &mut self,
        attempt: Attempt<'_>,
        Rejection { refusal, .. }: &Rejection,
        receive: &Consumed,
    ) {
        let (inbox, syndrome) = (&receive.inbox, refusal.receive_syndrome());
        self.fetch_receives(QueueId::Own(inbox.qp), None);
        // On XRC, the QP and the receive that fail can belong to different processes.
        let owner = inbox.owner.process.id;
        let others =
            self.other_sides(attempt, inbox.qp).into_iter().filter(|&other| other != owner);
        for process in others.chain([owner]) {
            self.tell(process, refusal.kind(), ("receive", refusal.rule()), |fabric| {
                let headline = format!("{} failed: {syndrome}", fabric.name_consumed(receive));
                let aftermath = fabric.aftermath(inbox.qp, QpState::Error);
                Text::about(
                    inbox.qp,
                    headline,
                    format!(
                        "{refusal}\nthe message came from {}\n{aftermath}",
                        attempt.from.party()
                    ),
                )
            });
        }
        self.doomed.push((inbox.qp, Downfall::Receive(syndrome)));
        self.retire_receive(receive, Outcome::Failed(syndrome));
    }

    fn tell_send_failed(
        &mut self,
        attempt: Attempt<'_>,
        syndrome: Syndrome,
        kind: FindingKind,
        rule: impl Hash,
        why: impl FnOnce(&Self) -> String,
    ) {
        let from = attempt.from;
        if from.owner.is_gone() {
            return;
        }
        self.fetch_receives(QueueId::Own(from.id), None);
        self.tell(from.process(), kind, attempt.kind("send", (syndrome, rule)), |fabric| {
            let headline =
                format!("{} failed: {syndrome}", fabric.name_send(from.id, attempt.posted));
            let aftermath = fabric.aftermath(from.id, state_after(from, Downfall::Send(syndrome)));
            Text::about(from.id, headline, format!("{}\n{aftermath}", why(fabric)))
        });
    }

    fn tell_dropped(
        &mut self,
        attempt: Attempt<'_>,
        kind: FindingKind,
        rule: impl Hash,
        why: impl FnOnce() -> String,
    ) {
        let from = attempt.from;
        self.tell(from.process(), kind, attempt.kind("dropped", rule), |fabric| {
            let name = fabric.name_send(from.id, attempt.posted);
            Text::about(
                from.id,
                format!("{name} was dropped, which {} does not report", from.service),
                why(),
            )
        });
    }

    /// The processes behind a QP that a request reached, less the sender, who hears of it anyway.
    /// An XRC request is meant for the owner of the SRQ that it names, whoever made the target QP.
    pub(crate) fn other_sides(&self, attempt: Attempt<'_>, qp: QpId) -> Vec<ProcessId> {
        let Some(Qp { end, .. }) = self.qps.get(&qp) else { return Vec::new() };
        let named = attempt.posted.request.as_ref().ok().and_then(|request| request.remote_srq);
        let srq = named.and_then(|number| self.xrc_inbox(end, number));
        let srq_owner = srq.map(|srq| srq.owner.process.id).filter(|&owner| owner != end.process());
        let processes = [end.process()].into_iter().chain(srq_owner);
        processes.filter(|&process| process != attempt.from.process()).collect()
    }

    fn tell_turned_away(
        &mut self,
        attempt: Attempt<'_>,
        loss: &Loss,
        result: impl std::fmt::Display,
    ) {
        let Some(at) = loss.at.filter(|_| !matches!(loss.reason, LossReason::Dying)) else {
            return;
        };
        for process in self.other_sides(attempt, at.qp) {
            self.tell(process, loss.kind(), attempt.kind("turned away", loss.rule()), |fabric| {
                Text::about(
                    at.qp,
                    format!("turned away {}: {result}", fabric.name_incoming(attempt)),
                    loss,
                )
            });
        }
    }

    fn tell_refused(
        &mut self,
        attempt: Attempt<'_>,
        Rejection { responder, refusal, .. }: &Rejection,
    ) {
        for process in self.other_sides(attempt, responder.qp) {
            self.fetch_receives(QueueId::Own(responder.qp), None);
            self.tell(process, refusal.kind(), attempt.kind("refused", refusal.rule()), |fabric| {
                let incoming = fabric.name_incoming(attempt);
                if attempt.from.is_reliable() {
                    let details =
                        format!("{refusal}\n{}", fabric.aftermath(responder.qp, QpState::Error));
                    Text::about(
                        responder.qp,
                        format!("refused {incoming}: {}", refusal.syndrome()),
                        details,
                    )
                } else {
                    Text::about(responder.qp, format!("refused {incoming}: dropped"), refusal)
                }
            });
        }
    }

    pub(crate) fn name_incoming(&self, Attempt { from, posted }: Attempt<'_>) -> String {
        format!("{} from {}", self.name_send(from.id, posted), from.party())
    }
}
