//! Completion queues: writing completions, and raising their events.

use std::time::Duration;

use ferrule_rings::{Completion, CompletionRing, Outcome, PushError};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::network::clock_ticks;
use crate::process::Owner;
use crate::reports::Reports;
use crate::timers::{Timer, Timers};
use crate::{CqId, Error, Event, ProcessId};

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
    pub moderation: Moderation,
    clock_khz: u32,
    /// The completions behind an event that is being held back.
    held: u16,
    broken: bool,
}

impl Cq {
    pub fn new(ring: CompletionRing, owner: Owner, clock_khz: u32) -> Self {
        Self { ring, owner, moderation: Moderation::default(), clock_khz, held: 0, broken: false }
    }
}

#[derive(Serialize)]
struct TracedCqe<'a> {
    cqn: u32,
    #[serde(flatten)]
    completion: &'a Completion,
}

#[derive(Default)]
pub(crate) struct Cqs(FxHashMap<CqId, Cq>);

impl Cqs {
    pub fn insert(&mut self, id: CqId, cq: Cq) {
        self.0.insert(id, cq);
    }

    pub fn remove(&mut self, id: CqId, timers: &mut Timers) {
        self.0.remove(&id);
        timers.cancel(Timer::Moderation(id));
    }

    pub fn get_mut(&mut self, id: CqId) -> Result<&mut Cq, Error> {
        self.0.get_mut(&id).ok_or(Error::Unknown("CQ"))
    }

    pub fn get(&self, id: CqId) -> Option<&Cq> {
        self.0.get(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = CqId> {
        self.0.keys().copied()
    }

    /// Stamps a completion and writes it. The error has a reason if this is what broke the CQ.
    pub(super) fn push(
        &mut self,
        id: CqId,
        mut completion: Completion,
        timers: &mut Timers,
        reports: &mut Reports,
    ) -> Result<(), Option<(Owner, PushError)>> {
        let cq = self.0.get_mut(&id).filter(|cq| !cq.broken).ok_or(None)?;
        completion.timestamp = clock_ticks(reports.uptime, cq.clock_khz);
        let raises_event = cq.ring.push(cq.owner.memory(), &completion).map_err(|error| {
            cq.broken = true;
            reports.events.push(Event::CqError(id));
            Some((cq.owner.clone(), error))
        })?;
        reports.counters.completions += 1;
        reports.counters.error_completions +=
            u64::from(matches!(completion.outcome, Outcome::Failed(_)));
        let traced = TracedCqe { cqn: id.number, completion: &completion };
        reports.trace(&cq.owner.process, "completion", &traced);

        if raises_event || cq.held > 0 {
            cq.held += 1;
            if cq.held >= cq.moderation.count || cq.moderation.period.is_zero() {
                self.release_event(id, timers, reports);
            } else if cq.held == 1 {
                timers.set(Timer::Moderation(id), timers.now + cq.moderation.period);
            }
        }
        Ok(())
    }

    pub fn release_event(&mut self, id: CqId, timers: &mut Timers, reports: &mut Reports) {
        let Some(cq) = self.0.get_mut(&id) else { return };
        cq.held = 0;
        timers.cancel(Timer::Moderation(id));
        reports.events.push(Event::Completion(id));
    }
}
