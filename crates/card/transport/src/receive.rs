//! Receive queues, a QP's own and shared ones: what has been posted, oldest first.

use std::collections::VecDeque;
use std::fmt;

use ferrule_rings::{Posted, ReceiveDoorbell, ReceiveRequest, ReceiveRing, Service};
use serde::Serialize;

use crate::overlap::Rival;
use crate::process::Owner;
use crate::{CqId, Error, Event, Fabric, ProcessId, QpId, SrqId};

/// Receives ring no doorbell on most cards, so the card has to look for them. It looks before
/// every message while few are waiting, and once more rarely for each this many that are.
const WAITING_PER_SKIPPED_LOOK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum QueueId {
    Own(QpId),
    Shared(SrqId),
}

impl QueueId {
    pub fn srq(self) -> Option<SrqId> {
        match self {
            Self::Own(_) => None,
            Self::Shared(srq) => Some(srq),
        }
    }
}

impl fmt::Display for QueueId {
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
    pub searched: usize,
    taken_since_look: usize,
    /// Raise an event once fewer than this many wait; 0 is not armed.
    limit: u32,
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
            taken_since_look: 0,
            limit: 0,
            broken: false,
        }
    }

    /// Whether taking one more would leave fewer than the limit.
    fn is_at_limit(&self) -> bool {
        self.waiting.len() <= self.limit as usize
    }

    /// Only the search for overlaps needs to see receives before the queue runs low.
    fn is_due_a_look(&self) -> bool {
        self.is_at_limit()
            || self.owner.process.checked.get()
                && self.taken_since_look >= self.waiting.len() / WAITING_PER_SKIPPED_LOOK
    }
}

/// The queue that serves a message, and where its completion goes.
#[derive(Clone)]
pub(crate) struct Inbox {
    pub qp: QpId,
    pub queue: QueueId,
    pub cq: CqId,
    pub pd: u32,
    pub owner: Owner,
    pub service: Service,
}

/// A receive that has left its queue, and owes a completion.
pub(crate) struct Consumed {
    pub inbox: Inbox,
    pub posted: Posted<ReceiveRequest>,
    /// A later receive on the same bytes.
    pub rival: Option<Rival>,
}

#[derive(Serialize)]
struct Fetched<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    qpn: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    srqn: Option<u32>,
    #[serde(flatten)]
    posted: &'a Posted<ReceiveRequest>,
}

impl Fabric {
    pub fn create_srq(&mut self, spec: SrqSpec) -> Result<(), Error> {
        let owner = self.owner(spec.process, spec.user_handle)?;
        self.receive_queues.insert(
            QueueId::Shared(spec.id),
            ReceiveQueue::new(spec.ring, owner, spec.pd, spec.xrc),
        );
        Ok(())
    }

    /// Asks for one event when a message leaves fewer than `limit` receives.
    pub fn arm_srq(&mut self, id: SrqId, limit: u32) -> Result<(), Error> {
        self.receive_queues.get_mut(&QueueId::Shared(id)).ok_or(Error::Unknown("SRQ"))?.limit =
            limit;
        Ok(())
    }

    /// 0 once the event has been raised.
    pub fn srq_limit(&self, id: SrqId) -> Option<u32> {
        self.receive_queues.get(&QueueId::Shared(id)).map(|queue| queue.limit)
    }

    pub fn destroy_srq(&mut self, id: SrqId) {
        self.empty_receive_queue(QueueId::Shared(id));
        self.receive_queues.remove(&QueueId::Shared(id));
    }

    pub(crate) fn empty_receive_queue(&mut self, id: QueueId) {
        while self.pop_receive(id).is_some() {}
        if let Some(queue) = self.receive_queues.get_mut(&id) {
            queue.ring.reset();
        }
    }

    /// Takes in newly posted receives: those that a doorbell announces, or else the record.
    pub(crate) fn fetch_receives(&mut self, id: QueueId, doorbell: Option<&ReceiveDoorbell>) {
        let Some(queue) = self.receive_queues.get_mut(&id) else { return };
        let owner = queue.owner.clone();
        let mut fetched = Vec::new();
        let outcome = match doorbell {
            Some(doorbell) => queue.ring.ring(owner.memory(), doorbell, &mut fetched),
            None => queue.ring.fetch(owner.memory(), &mut fetched),
        };
        queue.taken_since_look = 0;
        if let Some(srq) = id.srq().filter(|_| outcome.is_err())
            && !std::mem::replace(&mut queue.broken, true)
        {
            self.events.push(Event::SrqError(srq));
        }
        let (qpn, srqn) = match id {
            QueueId::Own(qp) => (Some(qp.number), None),
            QueueId::Shared(srq) => (None, Some(srq.number)),
        };
        for posted in &fetched {
            self.trace(owner.process.id, "receive_wqe", &Fetched { qpn, srqn, posted });
        }
        if let Some(queue) = self.receive_queues.get_mut(&id) {
            queue.waiting.extend(fetched);
        }
        if let Err(malformed) = outcome {
            self.tell_malformed(&owner, id, &malformed);
        }
    }

    /// The receive for a message that has come in.
    pub(crate) fn take_receive(&mut self, inbox: &Inbox) -> Option<Consumed> {
        if self.receive_queues.get(&inbox.queue)?.is_due_a_look() {
            self.fetch_receives(inbox.queue, None);
        }
        self.search_for_overlaps(inbox);
        let queue = self.receive_queues.get_mut(&inbox.queue)?;
        queue.taken_since_look += 1;
        if let Some(srq) = inbox.queue.srq()
            && queue.is_at_limit()
            && std::mem::take(&mut queue.limit) > 0
        {
            self.events.push(Event::SrqLimitReached(srq));
        }
        let (posted, rival) = self.pop_receive(inbox.queue)?;
        Some(Consumed { inbox: inbox.clone(), posted, rival })
    }

    /// Undoes [`Self::take_receive`], for a message that the sender could not produce after all.
    pub(crate) fn return_receive(&mut self, Consumed { inbox, posted, .. }: Consumed) {
        if let Some(queue) = self.receive_queues.get_mut(&inbox.queue) {
            queue.waiting.push_front(posted);
            queue.searched += 1;
        }
    }

    pub(crate) fn pop_receive(
        &mut self,
        id: QueueId,
    ) -> Option<(Posted<ReceiveRequest>, Option<Rival>)> {
        let queue = self.receive_queues.get_mut(&id)?;
        let posted = queue.waiting.pop_front()?;
        let was_searched = queue.searched > 0;
        queue.searched -= usize::from(was_searched);
        let rival =
            if was_searched { self.claims.release(queue.owner.process.id, &posted) } else { None };
        Some((posted, rival))
    }
}
