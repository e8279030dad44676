//! Finds a call that waits for events to be acknowledged, which nobody does.
//!
//! libibverbs and librdmacm destroy an object in the kernel, learn how many of its events were read, and wait until as
//! many are acknowledged. Another thread may be about to do that, so only a wait that lasts is a finding.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use ferrule_transport::{ProcessId, Text};

use crate::program::Program;

const PATIENCE: Duration = Duration::from_millis(500);

/// The events that a call waits for.
pub enum Awaited {
    /// Each with the name of their queue.
    Completions(String),
    Async(String),
    /// The names of those that were unacknowledged when last seen, oldest first.
    Cm(Vec<&'static str>),
}

pub struct Wait {
    pub verb: &'static str,
    pub awaited: Awaited,
    pub reported: u32,
    /// The address of the library's count of acknowledgements.
    pub counter_at: u64,
    /// The address of a word of the object that changes when its memory gets another use.
    pub identity_at: u64,
}

impl Wait {
    /// The count of acknowledgements, if it keeps the library waiting. libibverbs also waits when there are too many.
    fn blocking_count(&self, program: &Program) -> Option<u32> {
        program.read(self.counter_at).ok().filter(|&acknowledged| match self.awaited {
            Awaited::Cm(_) => acknowledged < self.reported,
            _ => acknowledged != self.reported,
        })
    }

    fn explain(self, acknowledged: u32) -> Text {
        let Self { verb, reported, .. } = self;
        let (subject, get, acknowledge, which) = match self.awaited {
            Awaited::Completions(cq) => {
                (Some(cq), "ibv_get_cq_event", "ibv_ack_cq_events", String::new())
            }
            Awaited::Async(queue) => {
                (Some(queue), "ibv_get_async_event", "ibv_ack_async_event", String::new())
            }
            Awaited::Cm(mut names) => {
                names.truncate((reported - acknowledged) as usize);
                let which = format!("\nit still holds {}", names.join(" and "));
                (None, "rdma_get_cm_event", "rdma_ack_cm_event", which)
            }
        };
        let plural = if reported == 1 { "" } else { "s" };
        let details = format!(
            "{get} returned {reported} event{plural} for it, and the program has acknowledged {acknowledged}{which}\n\
             call {acknowledge} for each, and no more, before {verb}"
        );
        Text {
            subject,
            headline: format!("{verb} will block until its events are acknowledged"),
            details,
        }
    }
}

/// The waits that have begun and have not been looked at again.
#[derive(Default)]
pub struct Waits {
    /// By process and `identity_at`, each with the word that was there.
    pending: HashMap<(ProcessId, u64), (Instant, u64, Wait)>,
    deadlines: BTreeSet<(Instant, ProcessId, u64)>,
}

impl Waits {
    pub fn begin(&mut self, process: ProcessId, program: &Program, wait: Wait) {
        if wait.blocking_count(program).is_some()
            && let Ok(identity) = program.read(wait.identity_at)
        {
            self.end(process, wait.identity_at);
            let deadline = Instant::now() + PATIENCE;
            self.deadlines.insert((deadline, process, wait.identity_at));
            self.pending.insert((process, wait.identity_at), (deadline, identity, wait));
        }
    }

    /// A new object has this address, so the old one has been freed.
    pub fn end(&mut self, process: ProcessId, identity_at: u64) -> Option<(u64, Wait)> {
        let (deadline, identity, wait) = self.pending.remove(&(process, identity_at))?;
        self.deadlines.remove(&(deadline, process, identity_at));
        Some((identity, wait))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, ..)| deadline)
    }

    /// Explains the waits that are due and still last.
    pub fn take_stuck<'a>(
        &mut self,
        now: Instant,
        program_of: impl Fn(ProcessId) -> Option<&'a Program>,
    ) -> Vec<(ProcessId, Text)> {
        let mut stuck = Vec::new();
        while let Some(&(deadline, process, identity_at)) = self.deadlines.first()
            && deadline <= now
        {
            if let Some((identity, wait)) = self.end(process, identity_at)
                && let Some(program) = program_of(process)
                && let Some(acknowledged) = wait.blocking_count(program)
                && program.read(identity_at).ok() == Some(identity)
            {
                stuck.push((process, wait.explain(acknowledged)));
            }
        }
        stuck
    }
}
