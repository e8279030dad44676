//! The time, and the deadlines: at most one for each purpose.

use std::collections::BTreeMap;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::{CqId, ProcessId, QpId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timer {
    /// Go on with a send queue.
    Send(QpId),
    /// Look at a process's watched doorbell records.
    Watch(ProcessId),
    /// Raise a completion event that was held back.
    Moderation(CqId),
}

/// The serial number makes timers with one deadline take turns.
type Deadline = (Instant, u64);

pub(crate) struct Timers {
    pub now: Instant,
    serial: u64,
    deadlines: FxHashMap<Timer, Deadline>,
    by_deadline: BTreeMap<Deadline, Timer>,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        Self { now, serial: 0, deadlines: FxHashMap::default(), by_deadline: BTreeMap::new() }
    }

    pub fn set(&mut self, timer: Timer, deadline: Instant) {
        self.cancel(timer);
        self.serial += 1;
        self.deadlines.insert(timer, (deadline, self.serial));
        self.by_deadline.insert((deadline, self.serial), timer);
    }

    /// Sets a timer, unless it is already set to go off sooner.
    pub fn set_no_later(&mut self, timer: Timer, deadline: Instant) {
        if self.deadlines.get(&timer).is_none_or(|&(set, _)| deadline < set) {
            self.set(timer, deadline);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.by_deadline.remove(&deadline);
        }
    }

    /// How many are set.
    pub fn count(&self) -> u32 {
        u32::try_from(self.deadlines.len()).unwrap_or(u32::MAX)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    pub fn pop_due(&mut self) -> Option<Timer> {
        let timer = self.by_deadline.first_entry().filter(|due| due.key().0 <= self.now)?.remove();
        self.deadlines.remove(&timer);
        Some(timer)
    }
}
