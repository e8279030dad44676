//! Warnings: what works on this card, or has not failed yet, but is a bug.

use ferrule_rings::{Posted, Segment, SendRequest};

use crate::attributes::rnr_delay;
use crate::cause::Loss;
use crate::failure::Attempt;
use crate::finding::{Count, Text};
use crate::overlap::Rival;
use crate::protection::Overhang;
use crate::qp::Endpoint;
use crate::receive::Consumed;
use crate::requester::STUCK_AFTER;
use crate::route::Destination;
use crate::{Fabric, FindingKind, QpId, QpState};

impl Fabric {
    pub(crate) fn warn_of_early_send(&mut self, id: QpId, posted: &Posted<SendRequest>) {
        let Some(from) = self.endpoint(id) else { return };
        self.counters.dropped += 1;
        let (attempt, state) = (Attempt { from: &from, posted }, from.attributes.state);
        self.warn_about_send(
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

    pub(crate) fn warn_of_longest_rnr_wait(&mut self, attempt: Attempt<'_>, loss: &Loss) {
        self.warn_both_sides(attempt, loss, FindingKind::LongRnrWait, "has to wait long for a receive", || {
            format!(
                "{loss}\nthat QP's min_rnr_timer is 0, which is the longest wait, {} ms; 1 is the shortest, and 12 usual",
                rnr_delay(0).as_millis()
            )
        });
    }

    pub(crate) fn warn_of_stuck_send(&mut self, attempt: Attempt<'_>, loss: &Loss) {
        self.warn_both_sides(attempt, loss, FindingKind::StuckSend, "is stuck in RNR retry", || {
            let rnr_retry = attempt.from.attributes.rnr_retry;
            format!("{loss}\nit has waited {STUCK_AFTER:?}, with rnr_retry {rnr_retry}; 7 retries without end")
        });
    }

    pub(crate) fn warn_of_endless_wait(&mut self, attempt: Attempt<'_>, loss: &Loss) {
        self.warn_both_sides(attempt, loss, FindingKind::EndlessSend, "will never complete", || {
            format!(
                "{loss}\nthe sender's timeout is 0, so it waits for an answer for ever; 14 is usual"
            )
        });
    }

    fn warn_about_send(
        &mut self,
        attempt: Attempt<'_>,
        kind: FindingKind,
        what: &'static str,
        details: impl FnOnce() -> String,
    ) {
        let id = attempt.from.id;
        self.tell(attempt.from.process(), kind, (), |fabric| {
            Text::about(id, format!("{} {what}", fabric.name_send(id, attempt.posted)), details())
        });
    }

    fn warn_both_sides(
        &mut self,
        attempt: Attempt<'_>,
        loss: &Loss,
        kind: FindingKind,
        what: &'static str,
        details: impl Fn() -> String,
    ) {
        self.warn_about_send(attempt, kind, what, &details);
        let Some(at) = loss.at else { return };
        for process in self.other_sides(attempt, at.qp) {
            self.tell(process, kind, "incoming", |fabric| {
                Text::about(at.qp, format!("{} {what}", fabric.name_incoming(attempt)), details())
            });
        }
    }

    /// Compares the read depths of a QP and its peer, each way that the new state completes.
    pub(crate) fn check_read_depths(&mut self, id: QpId) {
        let Some(end) = self.endpoint(id).filter(Endpoint::is_reliable) else { return };
        let peer = self.route(&end, Destination::of_peer(&end)).ok();
        let Some(peer) = peer.filter(|peer| peer.attributes.dest_qpn == id.number).cloned() else {
            return;
        };
        let (initiator, responder) =
            if end.attributes.state == QpState::ReadyToSend { (end, peer) } else { (peer, end) };
        let (asked, served) =
            (initiator.attributes.max_rd_atomic, responder.attributes.max_dest_rd_atomic);
        // Programs that never read commonly leave one side at 1 and the other at 0.
        if asked <= served.max(1) {
            return;
        }
        let details = format!(
            "{} has max_rd_atomic {asked}, but {} has max_dest_rd_atomic {served}\n\
             on a real card, more than {served} reads or atomics at once can fail with a remote invalid request error\n\
             keep max_rd_atomic within the peer's max_dest_rd_atomic",
            initiator.party(),
            responder.party(),
        );
        let other = (responder.process() != initiator.process()).then_some(&responder);
        for end in [&initiator].into_iter().chain(other) {
            self.tell(end.process(), FindingKind::ReadDepthMismatch, (), |_| {
                Text::about(end.id, "the read depths of the connection do not match", &details)
            });
        }
    }

    /// Looks at a receive that has just taken `needed` bytes, `payload` of them a message's.
    pub(crate) fn check_receive(&mut self, receive: &Consumed, payload: u64, needed: u64) {
        let (process, Ok(request)) = (&receive.inbox.owner.process, &receive.posted.request) else {
            return;
        };
        if !process.checked.get() {
            return;
        }
        if let Some(overhang) =
            self.keys.overhang(receive.inbox.qp.device, &request.scatter, needed)
        {
            self.tell(process.id, FindingKind::OverhangingReceive, (), |fabric| {
                fabric.explain_overhang(receive, &overhang)
            });
        }
        if let Some(rival) = receive.rival.filter(|_| payload > 0) {
            for _ in 0..rival.count {
                self.tell(process.id, FindingKind::OverlappingReceives, (), |fabric| {
                    fabric.explain_overlap(receive, &rival)
                });
            }
        }
    }

    fn explain_overhang(
        &self,
        receive: &Consumed,
        &Overhang { index, entry, region, excess }: &Overhang,
    ) -> Text {
        let Segment { address, length, lkey } = entry;
        let zero = if length == Segment::ZERO_COUNT_LENGTH {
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
            receive.inbox.qp,
            format!("{} overhangs its region", self.name_consumed(receive)),
            details,
        )
    }

    fn explain_overlap(&self, receive: &Consumed, rival: &Rival) -> Text {
        let mut other = self.name_waiting(rival.queue, rival.slot);
        if rival.queue != receive.inbox.queue {
            other = format!("{other} of {}", rival.queue);
        }
        let details = format!(
            "both were outstanding on {:#x} + {}, so the later message overwrites the earlier\n\
             give each outstanding receive bytes of its own, unless the data does not matter, as in a benchmark",
            rival.address, rival.length,
        );
        Text::about(
            receive.inbox.queue,
            format!("{} overlaps {other}", self.name_consumed(receive)),
            details,
        )
    }
}
