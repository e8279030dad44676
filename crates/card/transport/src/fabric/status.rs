//! A snapshot of the fabric, and its counters.

use std::collections::BTreeSet;

use ferrule_rings::{Armed, Service};
use serde::Serialize;

use super::Fabric;
use crate::explain::{WaitExplainer, explain_async_wait};
use crate::network::Destination;
use crate::queues::{Cq, Qp};
use crate::{CqId, LinkLayer, NO_PID, ProcessId, QpState, Scope, Stall};

/// Requests that left and that arrived. The bytes of a read count with its request.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Traffic {
    pub messages_sent: u64,
    pub bytes_sent: u64,
    pub messages_received: u64,
    pub bytes_received: u64,
}

impl Traffic {
    pub(crate) fn count_sent(&mut self, length: u64) {
        self.messages_sent += 1;
        self.bytes_sent += length;
    }

    pub(crate) fn count_received(&mut self, length: u64) {
        self.messages_received += 1;
        self.bytes_received += length;
    }
}

/// Totals since the fabric started, processes that have ended included.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counters {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub doorbells: u64,
    pub completions: u64,
    pub error_completions: u64,
    pub rnr_retries: u64,
    pub timeouts: u64,
    pub dropped: u64,
    /// Repeats included.
    pub findings: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub ports: Vec<PortStatus>,
    pub processes: Vec<ProcessStatus>,
    pub qps: Vec<QpStatus>,
    pub cqs: usize,
    pub completion_queues: Vec<CqStatus>,
    pub srqs: usize,
    /// Regions and windows.
    pub keys: usize,
    pub faults: Vec<FaultStatus>,
    pub counters: Counters,
}

/// An impairment that is in force, in words.
#[derive(Clone, Debug, Serialize)]
pub struct FaultStatus {
    pub scope: String,
    pub fault: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct PortStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub device: String,
    pub port: u8,
    pub link_layer: LinkLayer,
    pub lid: u16,
    pub up: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProcessStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub pid: u32,
    pub findings: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct QpStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub qpn: u32,
    pub pid: u32,
    pub service: Service,
    pub state: QpState,
    pub port: u8,
    /// The QP that it is connected to, and that QP's process if there is such a QP.
    pub peer_qpn: Option<u32>,
    pub peer_pid: Option<u32>,
    /// Sends that have not completed.
    pub sends_waiting: usize,
    /// Why it is in an error state.
    pub failure: Option<String>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Serialize)]
pub struct CqStatus {
    pub cqn: u32,
    pub pid: u32,
    pub armed: Armed,
    /// Absent if the consumer index cannot be read.
    pub unpolled: Option<u32>,
}

impl Fabric {
    pub fn status(&self) -> Status {
        let ports = self.network.ports().filter_map(|(id, port)| {
            let device = self.network.device(id.device)?;
            Some(PortStatus {
                node: device.node.as_deref().map(str::to_owned),
                device: device.name.clone(),
                port: id.number,
                link_layer: port.spec.link_layer,
                lid: port.spec.lid,
                up: port.up,
            })
        });
        let processes = self.processes.values().map(|process| ProcessStatus {
            node: process.node(),
            pid: process.pid,
            findings: self.reports.findings.count(process.id),
        });
        // A user cannot tell a guest's programs apart, so they share one entry.
        let mut processes: Vec<_> = processes.collect();
        processes.dedup_by(|later, first| {
            let same_guest = later.pid == NO_PID && first.pid == NO_PID && later.node == first.node;
            first.findings += if same_guest { later.findings } else { 0 };
            same_guest
        });
        let mut qps: Vec<QpStatus> = self.queues.qps.iter().map(|qp| self.qp_status(qp)).collect();
        qps.sort_by_cached_key(|qp| (qp.pid, qp.node.clone(), qp.qpn));
        let mut completion_queues: Vec<CqStatus> =
            self.queues.cqs.ids().filter_map(|id| self.cq_status(id)).collect();
        completion_queues.sort_by_key(|cq| (cq.pid, cq.cqn));
        let mut faults: Vec<_> = self.faults().collect();
        faults.sort_by_key(|&(scope, _)| scope);
        let faults = faults.into_iter().map(|(scope, impairment)| FaultStatus {
            scope: self.describe(scope),
            fault: impairment.to_string(),
        });
        Status {
            ports: ports.collect(),
            processes,
            qps,
            cqs: completion_queues.len(),
            completion_queues,
            srqs: self.queues.rqs.iter().filter_map(|(id, _)| id.srq()).count(),
            keys: self.keys.len(),
            faults: faults.collect(),
            counters: self.reports.counters,
        }
    }

    fn describe(&self, scope: Scope) -> String {
        match scope {
            Scope::Fabric => "the fabric".to_owned(),
            Scope::Node(node) => format!("node {}", self.node_name(node)),
            Scope::Pair(one, other) => {
                format!("between {} and {}", self.node_name(one), self.node_name(other))
            }
            Scope::Run(run) => {
                let member = self.processes.values().find(|process| process.run.get() == Some(run));
                member.map_or("a run".to_owned(), |member| format!("the run of pid {}", member.pid))
            }
            Scope::Qp(qp) => format!("{qp} of node {}", self.node_name(qp.device)),
        }
    }

    fn cq_status(&self, id: CqId) -> Option<CqStatus> {
        let Cq { ring, owner, .. } = self.queues.cqs.get(id)?;
        let unpolled = ring.peek_unpolled(owner.memory()).ok();
        Some(CqStatus { cqn: id.number, pid: owner.process.pid, armed: ring.armed(), unpolled })
    }

    /// Why no event will come for the CQs of these completion channels, if none will. `blocked` has
    /// the processes of which every thread waits for the card.
    pub fn explain_wait(
        &mut self,
        waiter: ProcessId,
        channels: &[Vec<CqId>],
        blocked: &BTreeSet<ProcessId>,
    ) -> Option<Stall> {
        let Self { network, queues, reports, .. } = self;
        WaitExplainer { network, queues, reports, waiter, blocked }.explain(channels)
    }

    /// Why a process that does nothing but wait for an asynchronous event may be mistaken.
    pub fn explain_async_wait(&self, waiter: ProcessId) -> Option<Stall> {
        explain_async_wait(&self.queues, waiter)
    }

    fn qp_status(&self, qp: &Qp) -> QpStatus {
        let (context, attributes) = (&qp.context, &qp.context.attributes);
        let connected = matches!(context.service, Service::Rc | Service::Uc | Service::Xrc)
            && attributes.path_mtu != 0;
        let peer = connected
            .then(|| self.network.route(&self.queues.qps, context, Destination::of_peer(context)));
        QpStatus {
            node: context.owner.process.node(),
            qpn: context.id.number,
            pid: context.owner.process.pid,
            service: context.service,
            state: attributes.state,
            port: attributes.port,
            peer_qpn: connected.then_some(attributes.dest_qpn),
            peer_pid: peer
                .and_then(|peer| peer.map_or_else(|discard| discard.at, |to| Some(to.name())))
                .map(|at| at.pid),
            sends_waiting: qp.sends_waiting(),
            failure: qp.error.map(|cause| cause.to_string()),
            traffic: qp.traffic,
        }
    }
}
