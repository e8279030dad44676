//! Explains a wait for a completion event, or an asynchronous one, that is not going to come.

use std::collections::BTreeSet;

use ferrule_rings::{Armed, Service};

use crate::cause::ErrorCause;
use crate::finding::Count;
use crate::network::{Destination, Network};
use crate::queues::{QpContext, Queues, RecvSide};
use crate::reports::Reports;
use crate::{CqId, FindingKind, ProcessId, QpState};

const ARM: &str = "ibv_req_notify_cq was not called: call it before the first wait";
const ARM_AGAIN: &str =
    "ibv_req_notify_cq gives one event: call it again after each, and then poll";
const DRAIN: &str =
    "they raise no further event: after ibv_req_notify_cq, poll until the CQ is empty";
const SOLICIT: &str = "pass solicited_only 0, or let the peer send with IBV_SEND_SOLICITED";
const USE_CHANNEL: &str = "pass the channel to ibv_create_cq";
const SIGNAL: &str = "a send completes visibly only with IBV_SEND_SIGNALED, and a plain RDMA write or \
    read gives its target no completion";
const WATCH_PEER: &str =
    "a QP is not told when its peer goes: learn of that from rdma_cm or a socket";

const FLUSH: &str = "IBV_EVENT_QP_LAST_WQE_REACHED comes only for a QP with an SRQ: \
    post a last request, and wait for its flush";
const NOTIFY: &str = "IBV_EVENT_SQ_DRAINED comes only if the move to SQD sets en_sqd_async_notify";
const SET_LIMIT: &str = "IBV_EVENT_SRQ_LIMIT_REACHED comes once for each ibv_modify_srq with IBV_SRQ_LIMIT; \
    ibv_create_srq ignores srq_limit";

/// Why a thread's wait has no end in sight.
#[derive(Clone, Debug)]
pub struct Stall {
    pub facts: String,
    pub advice: &'static str,
    /// Changes when the program gets on, whatever its peers do.
    pub progress: u32,
    /// Whether it is a bug even in a process whose other threads are at work.
    pub is_certain: bool,
}

impl Stall {
    pub fn new(facts: String, advice: &'static str) -> Self {
        Self { facts, advice, progress: 0, is_certain: false }
    }
}

pub(crate) struct WaitExplainer<'a> {
    pub network: &'a Network,
    pub queues: &'a mut Queues,
    pub reports: &'a mut Reports,
    pub waiter: ProcessId,
    /// The processes of which every thread waits for the card.
    pub blocked: &'a BTreeSet<ProcessId>,
}

impl WaitExplainer<'_> {
    /// `channels` has the CQs of each completion channel that can end the wait.
    pub fn explain(&mut self, channels: &[Vec<CqId>]) -> Option<Stall> {
        let is_armed =
            |id: &CqId| self.queues.cqs.get(*id).is_some_and(|cq| cq.ring.armed() != Armed::No);
        let armed: BTreeSet<CqId> = channels.iter().flatten().copied().filter(is_armed).collect();
        let idle = self.blocked.contains(&self.waiter).then(|| self.why_idle(&armed)).flatten();

        for cqs in channels {
            // A program may poll one CQ at its leisure, and sleep on another of the same channel.
            let is_hopeless = idle.is_some() || !cqs.iter().any(|cq| armed.contains(cq));
            if let Some(stall) = cqs.iter().find_map(|&cq| self.neglected(cq, is_hopeless)) {
                return Some(stall);
            }
        }
        let (why, advice) = idle?;
        Some(match (armed.first(), channels.iter().flatten().next()) {
            (Some(cq), _) => Stall::new(format!("{cq} is armed, but {why}"), advice),
            (None, Some(&cq)) => Stall::new(format!("{cq} is not armed"), self.arming_advice(cq)),
            (None, None) => Stall::new("no CQ was created with this channel".into(), USE_CHANNEL),
        })
    }

    fn arming_advice(&self, id: CqId) -> &'static str {
        let was_armed = self.queues.cqs.get(id).is_some_and(|cq| cq.ring.was_ever_armed());
        if was_armed { ARM_AGAIN } else { ARM }
    }

    /// Finds completions that lie in a CQ without an event to come for them.
    fn neglected(&self, id: CqId, is_hopeless: bool) -> Option<Stall> {
        let cq = self.queues.cqs.get(id)?;
        let unpolled = cq.ring.peek_unpolled(cq.owner.memory()).ok().filter(|&count| count > 0)?;
        let (state, advice) = match cq.ring.armed() {
            Armed::ForAny => ("was armed again without a poll", DRAIN),
            _ if !is_hopeless => return None,
            Armed::No => ("is not armed", self.arming_advice(id)),
            Armed::ForSolicited => ("is armed for solicited completions only", SOLICIT),
        };
        let waiting = Count(unpolled.into(), "completion");
        Some(Stall {
            facts: format!("{id} has {waiting} waiting, and {state}"),
            advice,
            progress: cq.ring.producer().wrapping_sub(unpolled),
            is_certain: !cq.ring.was_ever_armed(),
        })
    }

    /// Why nothing that has been posted can complete on these CQs, if that is so.
    fn why_idle(&mut self, cqs: &BTreeSet<CqId>) -> Option<(String, &'static str)> {
        // Each receive queue that completes here, with the QP whose one peer feeds it.
        let is_xrc_here = |cq: Option<CqId>| cq.is_some_and(|cq| cqs.contains(&cq));
        let xrc = self.queues.rqs.iter().filter(|(_, rq)| is_xrc_here(rq.xrc.map(|xrc| xrc.cq)));
        let mut sources: Vec<_> = xrc.map(|(rq, _)| (rq, None)).collect();
        for qp in self.queues.qps.iter() {
            let context = &qp.context;
            if qp.sq.as_ref().is_some_and(|sq| cqs.contains(&sq.cq)) && qp.sends_waiting() > 0 {
                return None;
            }
            if let RecvSide::Queue { rq, cq } = context.recv
                && cqs.contains(&cq)
                && context.attributes.state.receives()
            {
                if qp.incoming.is_some() {
                    return None;
                }
                let is_connected = matches!(context.service, Service::Rc | Service::Uc);
                sources.push((rq, is_connected.then_some(context.id)));
            }
        }

        let mut why =
            ("no send is under way, and no receive is posted on a QP in RTR or RTS".into(), SIGNAL);
        for (rq, connection) in sources {
            self.queues.rqs.fetch(rq, None, self.reports);
            if !self.queues.rqs.get(rq)?.waiting.is_empty() {
                why = self.why_silent(self.queues.qps.context(connection?)?)?;
            }
        }
        Some(why)
    }

    /// Why a connected QP's peer will send it nothing, if that is so.
    fn why_silent(&self, own: &QpContext) -> Option<(String, &'static str)> {
        let qps = &self.queues.qps;
        match self.network.route(qps, own, Destination::of_peer(own)) {
            Ok(peer) => {
                let is_silent = self.blocked.contains(&peer.process())
                    && qps.get(peer.id)?.sends_waiting() == 0;
                let why = "has no send under way and is waiting too";
                is_silent
                    .then(|| (format!("the peer of {}, {}, {why}", own.id, peer.name()), SIGNAL))
            }
            Err(discard) => {
                let is_final =
                    matches!(discard.kind(), FindingKind::PeerGone | FindingKind::PeerInError);
                let why = format!("nothing can reach the receives of {}\n{discard}", own.id);
                is_final.then_some((why, WATCH_PEER))
            }
        }
    }
}

/// Finds a queue whose event a process seems to await, though it will have none. Any other wait for
/// asynchronous events is for a fault, and is no mistake.
pub(crate) fn explain_async_wait(queues: &Queues, waiter: ProcessId) -> Option<Stall> {
    let own_qps = || queues.qps.iter().filter(|qp| qp.context.process() == waiter);
    let has_srq =
        |qp: &QpContext| matches!(qp.recv, RecvSide::Queue { rq, .. } if rq.srq().is_some());
    let own_rqs = || queues.rqs.iter().filter(|(_, rq)| rq.owner.process.id == waiter);
    if own_qps().any(|qp| qp.sends_waiting() > 0) || own_rqs().any(|(_, rq)| rq.limit > 0) {
        return None;
    }
    let of_qp = own_qps().find_map(|qp| {
        let id = qp.context.id;
        match (qp.context.attributes.state, qp.error) {
            (QpState::Error, Some(ErrorCause::Modified)) if !has_srq(&qp.context) => {
                Some(Stall::new(format!("{id} was moved to ERR, and has no SRQ"), FLUSH))
            }
            (QpState::SendDrain, _) => Some(Stall::new(format!("{id} has drained in SQD"), NOTIFY)),
            _ => None,
        }
    });
    of_qp.or_else(|| {
        let srq = own_rqs().find_map(|(id, _)| id.srq())?;
        Some(Stall::new(format!("{srq} has no limit armed"), SET_LIMIT))
    })
}
