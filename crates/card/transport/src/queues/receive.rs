//! Receive queues, a QP's own and shared ones: what has been posted, oldest first.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::time::Instant;

use ferrule_rings::{Posted, ReceiveDoorbell, ReceiveRequest, ReceiveRing, Service};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::overlap::{Claims, Overlap};
use super::{QpContext, RecvSide};
use crate::process::Owner;
use crate::protection::Keys;
use crate::reports::Reports;
use crate::{CqId, Event, ProcessId, QpId, SrqId};

/// Receives ring no doorbell on most cards, so the card reads the doorbell record. It does so before
/// every message while few receives wait, and skips one message for every this many that do.
const WAITING_PER_SKIPPED_FETCH: usize = 64;

/// A receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RqId {
    Own(QpId),
    Shared(SrqId),
}

impl RqId {
    pub fn srq(self) -> Option<SrqId> {
        match self {
            Self::Own(_) => None,
            Self::Shared(srq) => Some(srq),
        }
    }
}

impl fmt::Display for RqId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(qp) => qp.fmt(f),
            Self::Shared(srq) => srq.fmt(f),
        }
    }
}

pub struct SrqSpec {
    pub id: SrqId,
    pub process: ProcessId,
    /// The address of the program's `ibv_srq`.
    pub user_handle: u64,
    pub pd: u32,
    pub ring: ReceiveRing,
    pub xrc: Option<XrcSrq>,
}

/// What an SRQ needs to serve the XRC target QPs of a domain.
#[derive(Clone, Copy, Debug)]
pub struct XrcSrq {
    pub domain: u32,
    pub cq: CqId,
}

pub(crate) struct ReceiveQueue {
    pub ring: ReceiveRing,
    pub owner: Owner,
    pub pd: u32,
    pub xrc: Option<XrcSrq>,
    pub waiting: VecDeque<Posted<ReceiveRequest>>,
    /// How many of the waiting receives, from the oldest, have been searched for overlaps.
    searched: usize,
    taken_since_fetch: usize,
    /// Raise an event once fewer than this many wait; 0 is not armed.
    pub limit: u32,
    /// The QPs whose sends met no receive here, by when they first did.
    pub(super) rnr_waiters: BTreeSet<(Instant, QpId)>,
    /// Whether the event for a malformed SRQ has been raised.
    broken: bool,
}

impl ReceiveQueue {
    pub fn new(ring: ReceiveRing, owner: Owner, pd: u32, xrc: Option<XrcSrq>) -> Self {
        Self {
            ring,
            owner,
            pd,
            xrc,
            waiting: VecDeque::new(),
            searched: 0,
            taken_since_fetch: 0,
            limit: 0,
            rnr_waiters: BTreeSet::new(),
            broken: false,
        }
    }

    fn pop(&mut self, claims: &mut Claims) -> Option<(Posted<ReceiveRequest>, Option<Overlap>)> {
        let posted = self.waiting.pop_front()?;
        let was_searched = self.searched > 0;
        self.searched -= usize::from(was_searched);
        let overlap = was_searched.then(|| claims.release(self.owner.process.id, &posted));
        Some((posted, overlap.flatten()))
    }

    /// Whether taking one more would leave fewer than the limit.
    fn is_at_limit(&self) -> bool {
        self.waiting.len() <= self.limit as usize
    }

    /// Only the search for overlaps needs to see receives before the queue runs low.
    fn should_fetch(&self) -> bool {
        self.is_at_limit()
            || self.owner.process.checked.get()
                && self.taken_since_fetch >= self.waiting.len() / WAITING_PER_SKIPPED_FETCH
    }
}

/// The queue that serves a message, and where its completion goes.
#[derive(Clone)]
pub(crate) struct RqTarget {
    pub qp: QpId,
    pub rq: RqId,
    pub cq: CqId,
    pub pd: u32,
    pub owner: Owner,
    pub service: Service,
}

/// A receive that has left its queue, and has not completed yet.
pub(crate) struct TakenReceive {
    pub target: RqTarget,
    pub posted: Posted<ReceiveRequest>,
    /// A later receive on the same bytes.
    pub overlap: Option<Overlap>,
}

#[derive(Serialize)]
struct TracedWqe<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    qpn: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    srqn: Option<u32>,
    #[serde(flatten)]
    posted: &'a Posted<ReceiveRequest>,
}

#[derive(Default)]
pub(crate) struct ReceiveQueues {
    queues: FxHashMap<RqId, ReceiveQueue>,
    claims: Claims,
}

impl ReceiveQueues {
    pub fn insert(&mut self, id: RqId, rq: ReceiveQueue) {
        self.queues.insert(id, rq);
    }

    pub(super) fn remove(&mut self, id: RqId) {
        self.reset(id);
        self.queues.remove(&id);
    }

    pub(super) fn reset(&mut self, id: RqId) {
        let Some(rq) = self.queues.get_mut(&id) else { return };
        while rq.pop(&mut self.claims).is_some() {}
        rq.ring.reset();
    }

    pub fn get(&self, id: RqId) -> Option<&ReceiveQueue> {
        self.queues.get(&id)
    }

    pub fn get_mut(&mut self, id: RqId) -> Option<&mut ReceiveQueue> {
        self.queues.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RqId, &ReceiveQueue)> {
        self.queues.iter().map(|(&id, rq)| (id, rq))
    }

    /// The queue that serves a message to `qp`: its own, its SRQ, or the SRQ of its XRC domain
    /// that the message names.
    pub fn target(&self, qp: &QpContext, remote_srq: Option<u32>) -> Option<RqTarget> {
        let (id, cq) = match qp.recv {
            RecvSide::Queue { rq, cq } => (rq, cq),
            RecvSide::XrcTarget { domain } => {
                let id = RqId::Shared(SrqId { device: qp.id.device, number: remote_srq? });
                (id, self.get(id)?.xrc.filter(|xrc| xrc.domain == domain)?.cq)
            }
            RecvSide::None | RecvSide::Rss(_) => return None,
        };
        let rq = self.get(id)?;
        Some(RqTarget {
            qp: qp.id,
            rq: id,
            cq,
            pd: rq.pd,
            owner: rq.owner.clone(),
            service: qp.service,
        })
    }

    /// Takes in newly posted receives: those that a doorbell announces, or else the record.
    pub fn fetch(&mut self, id: RqId, doorbell: Option<&ReceiveDoorbell>, reports: &mut Reports) {
        let Some(rq) = self.queues.get_mut(&id) else { return };
        let known = rq.waiting.len();
        let outcome = match doorbell {
            Some(doorbell) => rq.ring.ring(rq.owner.memory(), doorbell, &mut rq.waiting),
            None => rq.ring.fetch(rq.owner.memory(), &mut rq.waiting),
        };
        rq.taken_since_fetch = 0;
        let (qpn, srqn) = match id {
            RqId::Own(qp) => (Some(qp.number), None),
            RqId::Shared(srq) => (None, Some(srq.number)),
        };
        for posted in rq.waiting.range(known..) {
            reports.trace(&rq.owner.process, "receive_wqe", &TracedWqe { qpn, srqn, posted });
        }
        if let Err(malformed) = outcome {
            if let Some(srq) = id.srq()
                && !std::mem::replace(&mut rq.broken, true)
            {
                reports.events.push(Event::SrqError(srq));
            }
            reports.report_malformed(&rq.owner, id, &malformed);
        }
    }

    /// The receive for a message that has come in.
    pub fn take(
        &mut self,
        target: &RqTarget,
        keys: &Keys,
        reports: &mut Reports,
    ) -> Option<TakenReceive> {
        if self.get(target.rq)?.should_fetch() {
            self.fetch(target.rq, None, reports);
        }
        let rq = self.queues.get_mut(&target.rq)?;
        if rq.owner.process.checked.get() {
            for posted in rq.waiting.iter().skip(rq.searched) {
                self.claims.claim_entries(target, posted, keys);
            }
            rq.searched = rq.waiting.len();
        }
        rq.taken_since_fetch += 1;
        if let Some(srq) = target.rq.srq()
            && rq.is_at_limit()
            && std::mem::take(&mut rq.limit) > 0
        {
            reports.events.push(Event::SrqLimitReached(srq));
        }
        self.pop(target)
    }

    pub(super) fn pop(&mut self, target: &RqTarget) -> Option<TakenReceive> {
        let (posted, overlap) = self.queues.get_mut(&target.rq)?.pop(&mut self.claims)?;
        Some(TakenReceive { target: target.clone(), posted, overlap })
    }

    /// Undoes [`Self::take`], for a message that its sender did not finish.
    pub fn give_back(&mut self, TakenReceive { target, posted, .. }: TakenReceive) {
        if let Some(rq) = self.queues.get_mut(&target.rq) {
            rq.waiting.push_front(posted);
            rq.searched += 1;
        }
    }
}
