//! Warnings: what works on this card, or has not failed yet, but is a bug.

use std::time::Duration;

use ferrule_rings::{Payload, Sge};

use super::{Attempt, Explainer};
use crate::attributes::rnr_delay;
use crate::cause::Discard;
use crate::finding::Count;
use crate::protection::Overhang;
use crate::queues::{Overlap, QpContext, Queues, TakenReceive};
use crate::{FindingKind, Text};

impl Explainer<'_> {
    pub fn early_send(&mut self, attempt: Attempt<'_>) {
        let state = attempt.from.attributes.state;
        self.warn_sender(
            attempt,
            FindingKind::EarlySend,
            "was posted before the QP was ready",
            || {
                format!(
                    "the QP is in state {state}, so the request is dropped and never completes\n\
                 move it to RTS first"
                )
            },
        );
    }

    pub fn buffer_changed(&mut self, attempt: Attempt<'_>, payload: &Payload) {
        let Payload::Gather(entries) = payload else { return };
        self.warn_sender(attempt, FindingKind::BufferChanged, "had its buffer changed in flight", || {
            let entries: Vec<String> =
                entries.iter().map(|entry| format!("{:#x} + {}", entry.address, entry.length)).collect();
            format!(
                "the bytes at {} changed after the post, and the card sends the new ones\n\
                 leave a buffer alone until its request, or a later one on that QP, has completed; or send it inline",
                entries.join(", ")
            )
        });
    }

    pub fn longest_rnr_wait(&mut self, attempt: Attempt<'_>, discard: &Discard) {
        self.warn_both_sides(attempt, discard, FindingKind::LongRnrWait, "has to wait long for a receive", || {
            format!(
                "{discard}\nthat QP's min_rnr_timer is 0, which is the longest wait, {} ms; 1 is the shortest, and 12 usual",
                rnr_delay(0).as_millis()
            )
        });
    }

    pub fn stuck_send(&mut self, attempt: Attempt<'_>, discard: &Discard, waited: Duration) {
        self.warn_both_sides(attempt, discard, FindingKind::StuckSend, "is stuck in RNR retry", || {
            let rnr_retry = attempt.from.attributes.rnr_retry;
            format!("{discard}\nit has waited {waited:?}, with rnr_retry {rnr_retry}; 7 retries without end")
        });
    }

    pub fn endless_send(&mut self, attempt: Attempt<'_>, discard: &Discard) {
        self.warn_both_sides(attempt, discard, FindingKind::EndlessSend, "will never complete", || {
            format!("{discard}\nthe sender's timeout is 0, so it waits for an answer for ever; 14 is usual")
        });
    }

    fn warn_sender(
        &mut self,
        attempt: Attempt<'_>,
        kind: FindingKind,
        what: &str,
        details: impl FnOnce() -> String,
    ) {
        self.reports.tell(&attempt.from.owner.process, kind, (), || {
            Text::about(attempt.from.id, format!("{} {what}", attempt.name(self.queues)), details())
        });
    }

    fn warn_both_sides(
        &mut self,
        attempt: Attempt<'_>,
        discard: &Discard,
        kind: FindingKind,
        what: &str,
        details: impl Fn() -> String,
    ) {
        self.warn_sender(attempt, kind, what, &details);
        let Some(at) = &discard.at else { return };
        for process in self.responder_processes(attempt, at.qp) {
            self.reports.tell(&process, kind, "incoming", || {
                Text::about(
                    at.qp,
                    format!("{} {what}", attempt.name_for_responder(self.queues)),
                    details(),
                )
            });
        }
    }

    pub fn check_read_depths(&mut self, initiator: &QpContext, responder: &QpContext) {
        let (asked, served) =
            (initiator.attributes.max_rd_atomic, responder.attributes.max_dest_rd_atomic);
        // Programs that never read commonly leave one side at 1 and the other at 0.
        if asked <= served.max(1) {
            return;
        }
        let cure = match initiator.by_rdma_cm {
            true => {
                "in rdma_conn_param, keep initiator_depth within the peer's responder_resources"
            }
            false => "keep max_rd_atomic within the peer's max_dest_rd_atomic",
        };
        let details = format!(
            "{} has max_rd_atomic {asked}, but {} has max_dest_rd_atomic {served}\n\
             on a real card, more than {served} reads or atomics at once can fail with a remote invalid request error\n\
             {cure}",
            initiator.name(),
            responder.name(),
        );
        let other = (responder.process() != initiator.process()).then_some(responder);
        for qp in [initiator].into_iter().chain(other) {
            self.reports.tell(&qp.owner.process, FindingKind::ReadDepthMismatch, (), || {
                Text::about(qp.id, "the read depths of the connection do not match", &details)
            });
        }
    }

    /// Looks at a receive that has just taken `needed` bytes, `payload` of them a message's.
    pub fn check_receive(&mut self, receive: &TakenReceive, payload: u64, needed: u64) {
        let (process, Ok(request)) = (&receive.target.owner.process, &receive.posted.request)
        else {
            return;
        };
        if !process.checked.get() {
            return;
        }
        if let Some(overhang) =
            self.clues.keys.overhang(receive.target.qp.device, &request.scatter, needed)
        {
            let explain = || explain_overhang(self.queues, receive, &overhang);
            self.reports.tell(process, FindingKind::OverhangingReceive, (), explain);
        }
        if let Some(overlap) = receive.overlap.filter(|_| payload > 0) {
            for _ in 0..overlap.count {
                let explain = || explain_overlap(self.queues, receive, &overlap);
                self.reports.tell(process, FindingKind::OverlappingReceives, (), explain);
            }
        }
    }
}

fn explain_overhang(
    queues: &Queues,
    receive: &TakenReceive,
    &Overhang { index, entry, region, excess }: &Overhang,
) -> Text {
    let Sge { address, length, lkey } = entry;
    let zero = if length == Sge::ZERO_COUNT_LENGTH {
        " (to the card, a length of 0 means 2 GiB)"
    } else {
        ""
    };
    let details = format!(
        "entry {index} is {address:#x} + {length}{zero}, and runs {} past its region (lkey {lkey:#x}), {:#x} + {}\n\
         this message fits, and this card checks only the bytes that it writes; other cards refuse the entry\n\
         shorten the entry, or register a larger region",
        Count(excess, "byte"),
        region.iova,
        region.length,
    );
    Text::about(
        receive.target.qp,
        format!("{} overhangs its region", queues.name_taken(receive)),
        details,
    )
}

fn explain_overlap(queues: &Queues, receive: &TakenReceive, overlap: &Overlap) -> Text {
    let mut other = queues.name_waiting(overlap.rq, overlap.slot);
    if overlap.rq != receive.target.rq {
        other = format!("{other} of {}", overlap.rq);
    }
    let details = format!(
        "both were outstanding on {:#x} + {}, so the later message overwrites the earlier\n\
         give each outstanding receive bytes of its own, unless the data does not matter, as in a benchmark",
        overlap.address, overlap.length,
    );
    Text::about(
        receive.target.rq,
        format!("{} overlaps {other}", queues.name_taken(receive)),
        details,
    )
}
