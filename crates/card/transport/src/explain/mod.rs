//! Writes the findings about requests. It reads the queues, and changes nothing in them.

mod clues;
mod failure;
mod mangling;
mod wait;
mod warning;

use std::rc::Rc;

use ferrule_rings::{Posted, SendRequest};

pub use wait::Stall;
pub(crate) use wait::{WaitExplainer, explain_async_wait};

use self::clues::Clues;
use crate::QpId;
use crate::network::Network;
use crate::process::Process;
use crate::protection::Keys;
use crate::queues::{QpContext, Queues};
use crate::reports::Reports;

/// A request that is being carried out.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub from: &'a QpContext,
    pub posted: &'a Posted<SendRequest>,
}

pub(crate) struct Explainer<'a> {
    queues: &'a Queues,
    clues: Clues<'a>,
    reports: &'a mut Reports,
}

impl<'a> Explainer<'a> {
    pub fn new(
        network: &'a Network,
        keys: &'a Keys,
        queues: &'a Queues,
        reports: &'a mut Reports,
    ) -> Self {
        Self { queues, clues: Clues { network, keys, qps: &queues.qps }, reports }
    }

    /// The processes behind a QP that a request reached, less the sender, who hears of it anyway.
    /// An XRC request is meant for the owner of the SRQ that it names, whoever made the target QP.
    fn responder_processes(&self, attempt: Attempt<'_>, qp: QpId) -> Vec<Rc<Process>> {
        let Some(qp) = self.queues.qps.context(qp) else { return Vec::new() };
        let named = attempt.posted.request.as_ref().ok().and_then(|request| request.remote_srq);
        let srq_owner = (self.queues.rqs.target(qp, named).map(|srq| srq.owner.process))
            .filter(|owner| owner.id != qp.process());
        let processes = [Rc::clone(&qp.owner.process)].into_iter().chain(srq_owner);
        processes.filter(|process| process.id != attempt.from.process()).collect()
    }
}

impl Attempt<'_> {
    fn name(&self, queues: &Queues) -> String {
        queues.name_send(self.from.id, self.posted)
    }

    fn name_for_responder(&self, queues: &Queues) -> String {
        format!("{} from {}", self.name(queues), self.from.name())
    }
}
