//! Completion queues: writing completions, and raising their events.

use std::time::Duration;

use ferrule_rings::{Completion, CompletionRing, Outcome, PushError, Retired};
use serde::Serialize;

use crate::cause::Downfall;
use crate::finding::{Count, Text};
use crate::process::Owner;
use crate::qp::Intake;
use crate::receive::QueueId;
use crate::timers::Timer;
use crate::{CqId, Error, Event, Fabric, FindingKind, ProcessId, QpId};

pub struct CqSpec {
    pub id: CqId,
    pub process: ProcessId,
    /// The address of the program's `ibv_cq`.
    pub user_handle: u64,
    pub ring: CompletionRing,
}

/// Holds a completion event back until `count` completions have come, or `period` has passed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moderation {
    pub count: u16,
    pub period: Duration,
}

pub(crate) struct Cq {
    pub ring: CompletionRing,
    pub owner: Owner,
    moderation: Moderation,
    /// The completions behind an event that is being held back.
    held: u16,
    broken: bool,
}

#[derive(Serialize)]
struct Written<'a> {
    cqn: u32,
    #[serde(flatten)]
    completion: &'a Completion,
}

impl Fabric {
    pub fn create_cq(
        &mut self,
        CqSpec { id, process, user_handle, ring }: CqSpec,
    ) -> Result<(), Error> {
        let owner = self.owner(process, user_handle)?;
        self.cqs.insert(
            id,
            Cq { ring, owner, moderation: Moderation::default(), held: 0, broken: false },
        );
        Ok(())
    }

    /// Moves the CQ to a new ring of `entries` at `buffer`.
    pub fn resize_cq(&mut self, id: CqId, buffer: u64, entries: u32) -> Result<(), Error> {
        let cq = self.cqs.get_mut(&id).ok_or(Error::Unknown("CQ"))?;
        Ok(cq.ring.resize(cq.owner.memory(), buffer, entries)?)
    }

    pub fn moderate_cq(&mut self, id: CqId, moderation: Moderation) -> Result<(), Error> {
        self.cqs.get_mut(&id).ok_or(Error::Unknown("CQ"))?.moderation = moderation;
        Ok(())
    }

    pub fn destroy_cq(&mut self, id: CqId) {
        self.cqs.remove(&id);
        self.timers.cancel(Timer::Moderation(id));
    }

    /// Writes a completion. If the CQ cannot take it, the QP fails.
    pub(crate) fn complete(
        &mut self,
        id: CqId,
        qp: QpId,
        wqe: Retired,
        outcome: Outcome,
        xrc_srq: Option<u32>,
    ) {
        let timestamp = self.clock(id.device, self.now);
        let completion = Completion { qpn: qp.number, wqe, outcome, xrc_srq, timestamp };
        let Some(cq) = self.cqs.get_mut(&id).filter(|cq| !cq.broken) else {
            return self.doomed.push((qp, Downfall::BrokenCq(id)));
        };
        let process = cq.owner.process.id;
        match cq.ring.push(cq.owner.memory(), &completion) {
            Ok(raises_event) => {
                if raises_event || cq.held > 0 {
                    self.moderate(id);
                }
                self.counters.completions += 1;
                self.counters.error_completions += u64::from(matches!(outcome, Outcome::Failed(_)));
                self.trace(
                    process,
                    "completion",
                    &Written { cqn: id.number, completion: &completion },
                );
            }
            Err(error) => {
                self.break_cq(id, qp, &error);
                self.doomed.push((qp, Downfall::BrokenCq(id)));
            }
        }
    }

    fn moderate(&mut self, id: CqId) {
        let Some(cq) = self.cqs.get_mut(&id) else { return };
        cq.held += 1;
        if cq.held >= cq.moderation.count || cq.moderation.period.is_zero() {
            self.release_event(id);
        } else if cq.held == 1 {
            self.timers.set(Timer::Moderation(id), self.now + cq.moderation.period);
        }
    }

    pub(crate) fn release_event(&mut self, id: CqId) {
        let Some(cq) = self.cqs.get_mut(&id) else { return };
        cq.held = 0;
        self.timers.cancel(Timer::Moderation(id));
        self.events.push(Event::Completion(id));
    }

    fn break_cq(&mut self, id: CqId, qp: QpId, error: &PushError) {
        let Some(cq) = self.cqs.get_mut(&id) else { return };
        cq.broken = true;
        let owner = cq.owner.clone();
        self.events.push(Event::CqError(id));
        match error {
            PushError::Malformed(malformed) => self.tell_malformed(&owner, id, malformed),
            PushError::Overrun { entries } => {
                self.tell(owner.process.id, FindingKind::CqOverrun, (), |fabric| {
                    let (queues, demand) = fabric.demand_on(id);
                    let details = format!(
                        "it holds {}, none of them polled, and {qp} had one more\n\
                     {} can produce {demand} before any is polled\n\
                     poll it more often, or create it with cqe {demand} or more\n\
                     the CQ is unusable from now on, and each QP fails with its next completion",
                        Count(u64::from(*entries), "completion"),
                        Count(queues, "queue"),
                    );
                    Text::about(id, "overrun: IBV_EVENT_CQ_ERR", details)
                })
            }
        }
    }

    /// How many queues complete to a CQ, and the sum of their depths.
    fn demand_on(&self, id: CqId) -> (u64, u64) {
        let sends =
            self.qps.values().filter_map(|qp| qp.send.as_ref()).filter(|send| send.cq == id);
        let served: rustc_hash::FxHashSet<QueueId> = (self.qps.values())
            .filter_map(|qp| match qp.end.intake {
                Intake::Queue { queue, cq } if cq == id => Some(queue),
                _ => None,
            })
            .collect();
        let receives = (self.receive_queues.iter())
            .filter(|(queue_id, queue)| {
                served.contains(queue_id) || queue.xrc.is_some_and(|xrc| xrc.cq == id)
            })
            // An SRQ always holds one entry back.
            .map(|(id, queue)| {
                queue.ring.geometry().extent.entries.saturating_sub(id.srq().is_some().into())
            });
        let depths = sends.map(|send| send.depth).chain(receives);
        depths.fold((0, 0), |(queues, demand), depth| (queues + 1, demand + u64::from(depth)))
    }
}
