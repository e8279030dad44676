//! Findings: the card's explanations and warnings. Each is written once for a process, and its
//! repeats are only counted.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::process::Process;
use crate::{FindingKind, ProcessId};

/// Beyond this many kinds, a process's findings are only counted.
const MAX_KINDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// A request failed, a command was refused or a message was dropped.
    Error,
    /// It works here, but it is a bug.
    Warning,
    /// How often an earlier finding came again.
    Summary,
}

/// Displays as the lines to print, without a final line end.
#[derive(Clone, Debug)]
pub struct Finding {
    pub process: ProcessId,
    pub node: Option<String>,
    pub pid: u32,
    /// Absent only from the count of findings that were not shown.
    pub kind: Option<FindingKind>,
    pub severity: Severity,
    pub text: Text,
}

/// The words of a finding.
#[derive(Clone, Debug)]
pub struct Text {
    /// The queue concerned, if there is one.
    pub subject: Option<String>,
    pub headline: String,
    /// Any number of lines.
    pub details: String,
}

impl Text {
    pub(crate) fn about(
        subject: impl fmt::Display,
        headline: impl Into<String>,
        details: impl fmt::Display,
    ) -> Self {
        Self {
            subject: Some(subject.to_string()),
            headline: headline.into(),
            details: details.to_string(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ferrule: ")?;
        self.node.iter().try_for_each(|node| write!(f, "node {node}, "))?;
        match self.pid {
            crate::NO_PID => write!(f, "guest")?,
            pid => write!(f, "pid {pid}")?,
        }
        if let Some(subject) = &self.text.subject {
            write!(f, ", {subject}")?;
        }
        let label = if self.severity == Severity::Warning { "warning: " } else { "" };
        write!(f, ": {label}{}", self.text.headline)?;
        if let Some(kind) = self.kind {
            write!(f, " [{kind}]")?;
        }
        self.text.details.lines().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

struct Told {
    kind: FindingKind,
    rule: u64,
    headline: String,
    repeats: u64,
}

#[derive(Default)]
struct History {
    told: Vec<Told>,
    untold: u64,
}

#[derive(Default)]
pub(crate) struct Findings {
    histories: BTreeMap<ProcessId, History>,
    outbox: Vec<Finding>,
}

impl Findings {
    /// Counts a finding, and writes it if it is the first of its `kind` and `rule`.
    pub fn add(
        &mut self,
        process: &Process,
        kind: FindingKind,
        rule: impl Hash,
        write: impl FnOnce() -> Text,
    ) {
        let rule = FxBuildHasher.hash_one((kind, rule));
        let history = self.histories.entry(process.id).or_default();
        if let Some(told) = history.told.iter_mut().find(|told| told.rule == rule) {
            told.repeats += 1;
        } else if history.told.len() == MAX_KINDS {
            history.untold += 1;
        } else {
            let text = write();
            history.told.push(Told { kind, rule, headline: text.headline.clone(), repeats: 0 });
            self.push(process, Some(kind), kind.severity(), text);
        }
    }

    pub fn take(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.outbox)
    }

    fn push(
        &mut self,
        process: &Process,
        kind: Option<FindingKind>,
        severity: Severity,
        text: Text,
    ) {
        self.outbox.push(Finding {
            process: process.id,
            node: process.node(),
            pid: process.pid,
            kind,
            severity,
            text,
        });
    }

    pub fn count(&self, process: ProcessId) -> u64 {
        let total = |history: &History| {
            history.untold + history.told.iter().map(|told| 1 + told.repeats).sum::<u64>()
        };
        self.histories.get(&process).map_or(0, total)
    }

    pub fn report_repeats(&mut self, process: &Process) {
        let History { told, untold } = self.histories.remove(&process.id).unwrap_or_default();
        let repeated = told.iter().filter(|told| told.repeats > 0);
        let repeated = repeated.map(|told| {
            (Some(told.kind), format!("{} more like this: {}", told.repeats, told.headline))
        });
        let untold = (untold > 0)
            .then(|| (None, format!("{untold} findings of further kinds were not shown")));
        for (kind, headline) in repeated.chain(untold) {
            self.push(
                process,
                kind,
                Severity::Summary,
                Text { subject: None, headline, details: String::new() },
            );
        }
    }
}

/// A number with its noun: `Count(1, "byte")` is "1 byte", and `Count(2, "byte")` "2 bytes".
pub(crate) struct Count(pub u64, pub &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}
