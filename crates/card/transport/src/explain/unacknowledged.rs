//! Finds an object that is destroyed before its events are acknowledged, which hangs the program.

use crate::finding::{Count, Text};
use crate::process::Owner;
use crate::reports::Reports;
use crate::{CqId, FindingKind, QpId, SrqId};

/// An object whose events a program must acknowledge before its destruction can return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventSource {
    /// The events of a CQ's completion channel.
    Completions(CqId),
    Cq(CqId),
    Qp(QpId),
    WorkQueue(QpId),
    Srq(SrqId),
}

impl EventSource {
    /// Where libibverbs counts acknowledgements, in the public structures of `verbs.h`.
    fn counter_offset(self) -> u64 {
        match self {
            Self::Completions(_) | Self::Srq(_) => 120,
            Self::Cq(_) => 124,
            Self::WorkQueue(_) => 144,
            Self::Qp(_) => 152,
        }
    }

    fn explain(self, reported: u32, acknowledged: u32) -> Text {
        let (subject, destroy) = match self {
            Self::Completions(cq) | Self::Cq(cq) => (cq.to_string(), "ibv_destroy_cq"),
            Self::Qp(qp) => (qp.to_string(), "ibv_destroy_qp"),
            Self::WorkQueue(wq) => (wq.to_string(), "ibv_destroy_wq"),
            Self::Srq(srq) => (srq.to_string(), "ibv_destroy_srq"),
        };
        let (get, acknowledge) = match self {
            Self::Completions(_) => ("ibv_get_cq_event", "ibv_ack_cq_events"),
            _ => ("ibv_get_async_event", "ibv_ack_async_event"),
        };
        let details = format!(
            "{get} returned {} for it, and the program has acknowledged {acknowledged}\n\
             call {acknowledge} for each, and no more, before destroying it",
            Count(reported.into(), "event")
        );
        Text::about(
            subject,
            format!("{destroy} will block until its events are acknowledged"),
            details,
        )
    }

    /// Warns if destroying the object will block: libibverbs waits until the program has
    /// acknowledged the `reported` events that it has read.
    pub(crate) fn check(self, owner: &Owner, reported: u32, reports: &mut Reports) {
        let mut counter = [0; _];
        let read = owner
            .memory()
            .read(owner.user_handle.wrapping_add(self.counter_offset()), &mut counter);
        let acknowledged = u32::from_ne_bytes(counter);
        if read.is_ok() && acknowledged != reported {
            let rule = std::mem::discriminant(&self);
            reports.tell(&owner.process, FindingKind::UnacknowledgedEvents, rule, || {
                self.explain(reported, acknowledged)
            });
        }
    }
}
