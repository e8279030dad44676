//! Judges a thread's wait on some of the card's files.

use std::collections::BTreeSet;

use ferrule_transport::{Fabric, ProcessId, Stall};

use crate::cm::ConnectionManager;
use crate::events::Events;
use crate::file::{FileId, FileKind, Files};

pub enum Outlook {
    MayEnd,
    /// Only a fault would end it, or another thread: it is for asynchronous events, or for no file at all.
    Idle,
    /// `verb` is the call that takes the awaited events.
    Stalled {
        verb: &'static str,
        stall: Stall,
    },
}

pub struct Judge<'a> {
    pub fabric: &'a mut Fabric,
    pub events: &'a Events,
    pub cm: &'a ConnectionManager,
    pub files: &'a Files,
    /// The processes of which every thread waits for the card.
    pub blocked: &'a BTreeSet<ProcessId>,
}

impl Judge<'_> {
    pub fn outlook(self, process: ProcessId, files: &[FileId]) -> Outlook {
        let of_kind = |kind| {
            let is_of_kind =
                move |&id: &FileId| self.files.get(id).is_some_and(|file| file.kind == kind);
            files.iter().copied().filter(is_of_kind)
        };
        let mut stalls = Vec::new();
        let channels = self.events.cqs_of(of_kind(FileKind::CompletionChannel));
        if !channels.is_empty() {
            stalls.push((
                "ibv_get_cq_event",
                self.fabric.explain_wait(process, &channels, self.blocked),
            ));
        }
        for file in of_kind(FileKind::RdmaCm) {
            stalls.push(("rdma_get_cm_event", self.cm.explain_wait(process, file, self.blocked)));
        }

        let one_may_end = stalls.iter().any(|(_, stall)| stall.is_none());
        let first = stalls.into_iter().find_map(|(verb, stall)| Some((verb, stall?)));
        match first {
            _ if one_may_end && self.blocked.contains(&process) => Outlook::MayEnd,
            Some((verb, stall)) => Outlook::Stalled { verb, stall },
            None if one_may_end => Outlook::MayEnd,
            None => Outlook::Idle,
        }
    }
}
