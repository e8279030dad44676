//! A snapshot of the fabric, and its counters.

use ferrule_rings::Service;
use serde::Serialize;

use crate::qp::Qp;
use crate::route::Destination;
use crate::{Fabric, LinkLayer, QpState};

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
    pub srqs: usize,
    /// Regions and windows.
    pub keys: usize,
    pub counters: Counters,
}

#[derive(Clone, Debug, Serialize)]
pub struct PortStatus {
    pub device: String,
    pub port: u8,
    pub link_layer: LinkLayer,
    pub lid: u16,
    pub up: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProcessStatus {
    pub pid: u32,
    pub findings: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct QpStatus {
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

impl Fabric {
    pub fn status(&self) -> Status {
        let ports = self.ports().map(|(id, port)| PortStatus {
            device: self.devices[id.device.0].name.clone(),
            port: id.number,
            link_layer: port.spec.link_layer,
            lid: port.spec.lid,
            up: port.up,
        });
        let processes = self.processes.values().map(|process| ProcessStatus {
            pid: process.pid,
            findings: self.findings.count(process.id),
        });
        let mut qps: Vec<QpStatus> = self.qps.values().map(|qp| self.qp_status(qp)).collect();
        qps.sort_by_key(|qp| (qp.pid, qp.qpn));
        Status {
            ports: ports.collect(),
            processes: processes.collect(),
            qps,
            cqs: self.cqs.len(),
            srqs: self.receive_queues.keys().filter_map(|queue| queue.srq()).count(),
            keys: self.keys.len(),
            counters: self.counters,
        }
    }

    fn qp_status(&self, qp: &Qp) -> QpStatus {
        let (end, attributes) = (&qp.end, &qp.end.attributes);
        let connected = matches!(end.service, Service::Rc | Service::Uc | Service::Xrc)
            && attributes.path_mtu != 0;
        let peer = connected.then(|| self.route(end, Destination::of_peer(end)));
        QpStatus {
            qpn: end.id.number,
            pid: end.owner.process.pid,
            service: end.service,
            state: attributes.state,
            port: attributes.port,
            peer_qpn: connected.then_some(attributes.dest_qpn),
            peer_pid: peer
                .and_then(|peer| peer.map_or_else(|loss| loss.at, |to| Some(to.party())))
                .map(|at| at.pid),
            sends_waiting: qp.sends.len(),
            failure: qp.downfall.map(|(downfall, _)| downfall.to_string()),
            traffic: qp.traffic,
        }
    }
}
