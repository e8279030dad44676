//! Explains to each side a request that failed or was dropped.
//!
//! This must come before the error completions, after which the program may reuse the `wr_id`'s slot.

use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use ferrule_rings::{Service, Syndrome};

use super::{Attempt, Explainer};
use crate::cause::{Discard, DiscardReason, ErrorCause, Failure, LocalFault, Nak};
use crate::queues::TakenReceive;
use crate::{FindingKind, QpId, QpState, Text};

impl Attempt<'_> {
    /// Tells apart findings about different opcodes.
    fn rule(&self, side: &'static str, rule: impl Hash) -> impl Hash {
        let request = self.posted.request.as_ref().ok();
        (side, request.map(|request| request.operation.opcode() as u8), rule)
    }
}

impl Explainer<'_> {
    pub fn local_fault(&mut self, attempt: Attempt<'_>, fault: &LocalFault) {
        let why = self.clues.about(attempt, fault);
        self.send_failed(attempt, fault.syndrome(), fault.kind(), fault.rule(), || why.to_string());
    }

    pub fn retries_exceeded(&mut self, attempt: Attempt<'_>, discard: &Discard, waited: Duration) {
        let (attributes, syndrome) = (&attempt.from.attributes, discard.syndrome());
        let why = self.clues.about(attempt, discard);
        self.discarded_by_peer(attempt, discard, syndrome);
        self.send_failed(attempt, syndrome, discard.kind(), discard.rule(), || {
            let limits = if syndrome == Syndrome::RnrRetryExceeded {
                format!("rnr_retry {}; 7 retries without end", attributes.rnr_retry)
            } else {
                format!("retry_cnt {}, timeout {}", attributes.retry_count, attributes.timeout)
            };
            let source = match (attempt.from.by_rdma_cm, syndrome) {
                (false, _) => "",
                (true, Syndrome::RnrRetryExceeded) => "\nrdma_cm takes rnr_retry from the rnr_retry_count that the peer gave to rdma_connect or rdma_accept",
                (true, _) => "\nrdma_cm takes retry_cnt from the retry_count that was given to rdma_connect",
            };
            format!("{why}\nthe send gave up after {waited:.1?} ({limits}){source}")
        });
    }

    /// A reliable request that fails at both ends.
    pub fn nak(&mut self, attempt: Attempt<'_>, nak: &Nak) {
        let (Nak { responder, fault, receive }, queues) = (nak, self.queues);
        let why = self.clues.about(attempt, nak);
        self.send_failed(attempt, fault.syndrome(), fault.kind(), fault.rule(), || {
            let failed = receive
                .as_ref()
                .map(|receive| format!(", as its {} failed", queues.name_taken(receive)));
            format!(
                "{responder} refused it{}, and is in state ERR\n{why}",
                failed.unwrap_or_default()
            )
        });
        self.refused(attempt, nak);
    }

    /// An unreliable message that was not delivered. Its sender gets no error.
    pub fn dropped(&mut self, attempt: Attempt<'_>, failure: &Failure) {
        match failure {
            Failure::Local(fault) => self.send_dropped(
                attempt,
                fault.kind(),
                fault.rule(),
                self.clues.about(attempt, fault),
            ),
            // The user has asked for this, and an unreliable service is allowed it.
            Failure::Discarded(Discard { reason: DiscardReason::Lost, .. }) => {}
            Failure::Discarded(discard)
                if attempt.from.service == Service::Ud && self.has_just_left(discard) => {}
            Failure::Discarded(discard) => {
                self.send_dropped(
                    attempt,
                    discard.kind(),
                    discard.rule(),
                    self.clues.about(attempt, discard),
                );
                self.discarded_by_peer(attempt, discard, "dropped");
            }
            Failure::Nak(nak) => {
                let Nak { responder, fault, .. } = &**nak;
                let refusal = self.clues.about(attempt, &**nak);
                let why = format_args!("{responder} refused it\n{refusal}");
                self.send_dropped(attempt, fault.kind(), fault.rule(), why);
                self.refused(attempt, nak);
            }
        }
    }

    /// A protocol on datagrams cannot know that its last acknowledgement is no longer awaited. So
    /// it is no bug to send to a peer that has only just finished.
    fn has_just_left(&self, discard: &Discard) -> bool {
        const GRACE: Duration = Duration::from_secs(5);
        match discard.reason {
            DiscardReason::NoSuchQp { destroyed: Some(destroyed), .. } => {
                destroyed.left_at.is_some_and(|left| self.queues.timers.now < left + GRACE)
            }
            DiscardReason::Dying => true,
            _ => false,
        }
    }

    pub fn injected_qp_error(&mut self, id: QpId) {
        let queues = self.queues;
        let Some(qp) = queues.qps.context(id).filter(|qp| qp.attributes.state != QpState::Error)
        else {
            return;
        };
        self.reports.tell(&qp.owner.process, FindingKind::InjectedFault, (), || {
            let flush = queues.describe_flush(id, QpState::Error, None);
            Text::about(id, "failed by `ferrule fault`: IBV_EVENT_QP_FATAL", flush)
        });
    }

    fn send_failed(
        &mut self,
        attempt: Attempt<'_>,
        syndrome: Syndrome,
        kind: FindingKind,
        rule: impl Hash,
        why: impl FnOnce() -> String,
    ) {
        let from = attempt.from;
        if from.owner.is_gone() {
            return;
        }
        self.reports.tell(
            &from.owner.process,
            kind,
            attempt.rule("send", (syndrome, rule)),
            || {
                let headline = format!("{} failed: {syndrome}", attempt.name(self.queues));
                let state = from.state_after(ErrorCause::Send(syndrome));
                let flush = self.queues.describe_flush(from.id, state, Some(from.id));
                Text::about(from.id, headline, format!("{}\n{flush}", why()))
            },
        );
    }

    fn send_dropped(
        &mut self,
        attempt: Attempt<'_>,
        kind: FindingKind,
        rule: impl Hash,
        why: impl Display,
    ) {
        let from = attempt.from;
        self.reports.tell(&from.owner.process, kind, attempt.rule("dropped", rule), || {
            let name = attempt.name(self.queues);
            Text::about(
                from.id,
                format!("{name} was dropped, which {} does not report", from.service),
                why,
            )
        });
    }

    fn discarded_by_peer(&mut self, attempt: Attempt<'_>, discard: &Discard, result: impl Display) {
        let Some(at) =
            discard.at.as_ref().filter(|_| !matches!(discard.reason, DiscardReason::Dying))
        else {
            return;
        };
        for process in self.responder_processes(attempt, at.qp) {
            self.reports.tell(
                &process,
                discard.kind(),
                attempt.rule("turned away", discard.rule()),
                || {
                    let incoming = attempt.name_for_responder(self.queues);
                    Text::about(
                        at.qp,
                        format!("turned away {incoming}: {result}"),
                        self.clues.about(attempt, discard),
                    )
                },
            );
        }
    }

    /// The responder's side of a NAK.
    fn refused(&mut self, attempt: Attempt<'_>, nak: &Nak) {
        let Nak { responder, fault, receive } = nak;
        if let Some(receive) = receive {
            return self.receive_failed(attempt, nak, receive);
        }
        let why = self.clues.about(attempt, nak);
        for process in self.responder_processes(attempt, responder.qp) {
            self.reports.tell(
                &process,
                fault.kind(),
                attempt.rule("refused", fault.rule()),
                || {
                    let incoming = attempt.name_for_responder(self.queues);
                    if !attempt.from.is_reliable() {
                        return Text::about(
                            responder.qp,
                            format!("refused {incoming}: dropped"),
                            why,
                        );
                    }
                    let headline = format!("refused {incoming}: {}", fault.syndrome());
                    let flush = self.queues.describe_flush(responder.qp, QpState::Error, None);
                    Text::about(responder.qp, headline, format!("{why}\n{flush}"))
                },
            );
        }
    }

    fn receive_failed(&mut self, attempt: Attempt<'_>, nak: &Nak, receive: &TakenReceive) {
        let (from, qp, owner) = (attempt.from, receive.target.qp, &receive.target.owner.process);
        let (fault, why) = (&nak.fault, self.clues.about(attempt, nak));
        // On XRC, the QP and the receive that fail can belong to different processes.
        let others = self.responder_processes(attempt, qp);
        for process in others.iter().filter(|other| other.id != owner.id).chain([owner]) {
            self.reports.tell(process, fault.kind(), ("receive", fault.rule()), || {
                let headline = format!(
                    "{} failed: {}",
                    self.queues.name_taken(receive),
                    fault.receive_syndrome()
                );
                let flush = self.queues.describe_flush(qp, QpState::Error, Some(from.id));
                Text::about(
                    qp,
                    headline,
                    format!("{why}\nthe message came from {}\n{flush}", from.name()),
                )
            });
        }
    }
}
