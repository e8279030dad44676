//! All that the fabric has to tell, waiting to be taken: events, findings, the trace, the packets
//! for a capture, and the counters.

use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use ferrule_rings::Malformed;
use serde::Serialize;

use crate::finding::Findings;
use crate::process::{Owner, Process};
use crate::{Counters, Event, Exchange, FindingKind, ProcessId, Text};

/// One JSON object, without a line end.
#[derive(Clone, Debug)]
pub struct TraceLine {
    pub process: ProcessId,
    pub json: String,
}

#[derive(Serialize)]
struct TraceFields<'a, T> {
    event: &'a str,
    pid: u32,
    time_us: u128,
    #[serde(flatten)]
    fields: &'a T,
}

#[derive(Default)]
pub(crate) struct Reports {
    /// The time since the fabric started, which stamps what is reported.
    pub uptime: Duration,
    pub events: Vec<Event>,
    pub findings: Findings,
    pub trace: Vec<TraceLine>,
    /// Present while a capture is running.
    pub tap: Option<Vec<Exchange>>,
    pub counters: Counters,
}

impl Reports {
    /// Findings of one `kind` with equal `rule`s are repeats, and only the first is written.
    pub fn tell(
        &mut self,
        process: &Process,
        kind: FindingKind,
        rule: impl Hash,
        write: impl FnOnce() -> Text,
    ) {
        if !process.exited.get() && !process.ignored.get().contains(&kind) {
            self.counters.findings += 1;
            self.findings.add(process, kind, rule, write);
        }
    }

    /// Reports a ring, record or doorbell that breaks the card's rules.
    pub fn report_malformed(&mut self, owner: &Owner, queue: impl Display, malformed: &Malformed) {
        if owner.is_gone() {
            return;
        }
        let rule = std::mem::discriminant(malformed);
        self.tell(&owner.process, FindingKind::MalformedQueue, rule, || {
            let blame = "this is a fault in the provider, or something overwrote its memory";
            Text::about(queue, "the queue breaks the card's rules", format!("{malformed}\n{blame}"))
        });
    }

    /// Adds a line to a program's trace, if it has one. `fields` must serialize as a map.
    pub fn trace(&mut self, process: &Process, event: &str, fields: &impl Serialize) {
        if !process.traced.get() || process.exited.get() {
            return;
        }
        let line =
            TraceFields { event, pid: process.pid, time_us: self.uptime.as_micros(), fields };
        let json = serde_json::to_string(&line).unwrap_or_else(|error| {
            serde_json::json!({ "event": event, "error": error.to_string() }).to_string()
        });
        self.trace.push(TraceLine { process: process.id, json });
    }
}
