//! Every QP, receive queue and CQ, and what ties them together: completions, error states and the
//! timers on which they wait.

mod cq;

mod names;
mod overlap;
mod qp;
mod receive;
mod rnr;
mod send;
mod state;
mod watch;

use std::time::Instant;

use ferrule_rings::{Completion, Outcome, PushError, Service};
use rustc_hash::FxHashSet;

pub(crate) use cq::{Cq, Cqs};
pub use cq::{CqSpec, Moderation};
pub(crate) use overlap::Overlap;
pub(crate) use qp::{DestroyedQp, Incoming, Qp, QpContext, Qps, RecvSide};
pub use qp::{QpSpec, ReceiveSide};
pub(crate) use receive::{ReceiveQueue, ReceiveQueues, RqId, RqTarget, TakenReceive};
pub use receive::{SrqSpec, XrcSrq};
pub use send::SendSide;
pub(crate) use send::{Pending, Progress, Retries, SendQueue, Stage};

use self::watch::Watch;
use crate::cause::ErrorCause;
use crate::finding::Count;
use crate::reports::Reports;
use crate::timers::Timers;
use crate::{CqId, FindingKind, QpId, Text};

pub(crate) struct Queues {
    pub qps: Qps,
    pub rqs: ReceiveQueues,
    pub cqs: Cqs,
    pub timers: Timers,
    watch: Watch,
}

impl Queues {
    pub fn new(now: Instant) -> Self {
        Self {
            qps: Qps::default(),
            rqs: ReceiveQueues::default(),
            cqs: Cqs::default(),
            timers: Timers::new(now),
            watch: Watch::default(),
        }
    }

    /// Takes the oldest request off a send queue. It gets a completion if `outcome` is given.
    pub fn retire_send(
        &mut self,
        id: QpId,
        outcome: Option<Outcome>,
        vendor_syndrome: Option<u8>,
        reports: &mut Reports,
    ) {
        let Some(sq) = self.qps.sq_mut(id) else { return };
        let Some((slot, outcome)) = sq.pop().zip(outcome) else { return };
        if let Some(wqe) = sq.ring.retire(slot, matches!(outcome, Outcome::Failed(_))) {
            let completion =
                Completion { vendor_syndrome, ..Completion::new(id.number, wqe, outcome) };
            let cq = sq.cq;
            self.complete(cq, id, completion, reports);
        }
    }

    pub fn retire_receive(
        &mut self,
        receive: &TakenReceive,
        outcome: Outcome,
        reports: &mut Reports,
    ) {
        let TakenReceive { target, posted, .. } = receive;
        let Some(rq) = self.rqs.get_mut(target.rq) else { return };
        if let Some(wqe) = rq.ring.retire(posted.slot, matches!(outcome, Outcome::Failed(_))) {
            let xrc_srq =
                target.rq.srq().filter(|_| target.service == Service::Xrc).map(|srq| srq.number);
            let completion =
                Completion { xrc_srq, ..Completion::new(target.qp.number, wqe, outcome) };
            self.complete(target.cq, target.qp, completion, reports);
        }
    }

    /// Writes a completion. If the CQ cannot take it, the QP fails.
    fn complete(&mut self, id: CqId, qp: QpId, completion: Completion, reports: &mut Reports) {
        match self.cqs.push(id, completion, &mut self.timers, reports) {
            Ok(()) => return,
            Err(Some((owner, PushError::Malformed(malformed)))) => {
                reports.report_malformed(&owner, id, &malformed);
            }
            Err(Some((owner, PushError::Overrun { entries }))) => {
                let explain = || self.explain_overrun(id, qp, entries);
                reports.tell(&owner.process, FindingKind::CqOverrun, (), explain);
            }
            Err(None) => {}
        }
        self.fail_qp(qp, ErrorCause::BrokenCq(id), reports);
    }

    fn explain_overrun(&self, id: CqId, qp: QpId, entries: u32) -> Text {
        let sqs = self.qps.iter().filter_map(|qp| qp.sq.as_ref()).filter(|sq| sq.cq == id);
        let served: FxHashSet<RqId> = (self.qps.iter())
            .filter_map(|qp| match qp.context.recv {
                RecvSide::Queue { rq, cq } if cq == id => Some(rq),
                _ => None,
            })
            .collect();
        let rqs = (self.rqs.iter())
            .filter(|(rq_id, rq)| served.contains(rq_id) || rq.xrc.is_some_and(|xrc| xrc.cq == id))
            // An SRQ always holds one entry back.
            .map(|(id, rq)| {
                rq.ring.geometry().extent.entries.saturating_sub(id.srq().is_some().into())
            });
        let (queues, demand) = (sqs.map(|sq| sq.depth).chain(rqs))
            .fold((0, 0), |(queues, demand), depth| (queues + 1, demand + u64::from(depth)));
        let details = format!(
            "it holds {}, none of them polled, and {qp} had one more\n\
             {} can produce {demand} before any is polled\n\
             poll it more often, or create it with cqe {demand} or more\n\
             the CQ is unusable from now on, and each QP fails with its next completion",
            Count(u64::from(entries), "completion"),
            Count(queues, "queue"),
        );
        Text::about(id, "overrun: IBV_EVENT_CQ_ERR", details)
    }
}
