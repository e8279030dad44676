//! Waiting for a receive to be posted: to flush it, or to wake a send that met none.
//!
//! A real card retries such a send at every RNR timer. Here that would let a crowd of waiting QPs
//! take all of the card's time, so they sleep until the queue's doorbell record changes.

use std::time::Instant;

use super::send::RnrWait;
use super::{Queues, RqId};
use crate::reports::Reports;
use crate::timers::Timer;
use crate::{ProcessId, QpId};

impl Queues {
    /// Has `requester` tried again once `rq` has a receive for it, or `responder` changes state.
    /// The one that has waited `since` the earliest goes first.
    pub fn await_receive(
        &mut self,
        requester: QpId,
        (responder, rq): (QpId, RqId),
        since: Instant,
        not_before: Instant,
    ) {
        let Some((sq, queue)) = self.qps.sq_mut(requester).zip(self.rqs.get_mut(rq)) else {
            return;
        };
        sq.rnr_wait = Some(RnrWait { rq, since, not_before });
        queue.rnr_waiters.insert((since, requester));
        if let Some(qp) = self.qps.get_mut(responder) {
            qp.rnr_requester = Some(requester);
        }
        self.watch(rq);
    }

    /// Takes a QP out of the line in which it waits, and gives the time of its earliest retry.
    pub fn end_rnr_wait(&mut self, id: QpId) -> Option<Instant> {
        let RnrWait { rq, since, not_before } = self.qps.sq_mut(id)?.rnr_wait.take()?;
        if let Some(queue) = self.rqs.get_mut(rq) {
            queue.rnr_waiters.remove(&(since, id));
        }
        Some(not_before)
    }

    pub(super) fn wake(&mut self, id: QpId) {
        if let Some(not_before) = self.end_rnr_wait(id) {
            self.timers.set(Timer::Send(id), not_before.max(self.timers.now));
        }
    }

    /// Acts on the receives that have been posted to a queue.
    pub fn serve_rq(&mut self, id: RqId, reports: &mut Reports) {
        if matches!(id, RqId::Own(qp) if self.flush_receives(qp, reports)) {
            return;
        }
        if self.rqs.get(id).is_some_and(|rq| !rq.rnr_waiters.is_empty()) {
            self.rqs.fetch(id, None, reports);
        }
        let Some(rq) = self.rqs.get(id) else { return };
        let woken: Vec<QpId> =
            rq.rnr_waiters.iter().take(rq.waiting.len()).map(|&(_, qp)| qp).collect();
        if woken.len() == rq.rnr_waiters.len() {
            self.unwatch(id);
        }
        woken.into_iter().for_each(|qp| self.wake(qp));
    }

    /// Serves those of a process's watched queues whose records have changed.
    pub fn poll_doorbell_records(&mut self, process: ProcessId, reports: &mut Reports) {
        for rq in self.watch.look(process, &mut self.timers) {
            self.serve_rq(rq, reports);
        }
    }

    /// Tavor has no record to watch: its receives ring a doorbell.
    pub(super) fn watch(&mut self, id: RqId) {
        if let Some(rq) = self.rqs.get(id)
            && let Some(record) = rq.ring.geometry().record
        {
            self.watch.add(&rq.owner.process, record, id, &mut self.timers);
        }
    }

    pub(super) fn unwatch(&mut self, id: RqId) {
        if let Some(rq) = self.rqs.get(id)
            && let Some(record) = rq.ring.geometry().record
        {
            self.watch.remove(rq.owner.process.id, record, &mut self.timers);
        }
    }
}
