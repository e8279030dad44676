//! Deadlines, at most one for each purpose.

use std::collections::BTreeSet;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::{CqId, QpId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    /// Go on with a send queue.
    Send(QpId),
    /// Look for receives posted to a QP in error.
    Flush(QpId),
    /// Raise a completion event that was held back.
    Moderation(CqId),
}

#[derive(Default)]
pub(crate) struct Timers {
    deadlines: FxHashMap<Timer, Instant>,
    by_deadline: BTreeSet<(Instant, Timer)>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, deadline: Instant) {
        self.cancel(timer);
        self.deadlines.insert(timer, deadline);
        self.by_deadline.insert((deadline, timer));
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.by_deadline.remove(&(deadline, timer));
        }
    }

    pub fn len(&self) -> usize {
        self.deadlines.len()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Timer> {
        let due = self.by_deadline.iter().take_while(|(deadline, _)| *deadline <= now);
        let due: Vec<Timer> = due.map(|&(_, timer)| timer).collect();
        due.iter().for_each(|&timer| self.cancel(timer));
        due
    }
}
