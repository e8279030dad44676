//! One command in progress.

use ferrule_transport::{Fabric, PortSpec, ProcessId};

use super::id::{Id, NodePort};
use super::manager::{ConnectionManager, Failure};
use crate::acknowledgement::Waits;
use crate::file::{FileId, Files};
use crate::node::Nodes;
use crate::port::{NodeId, PORTS};
use crate::program::Program;
use crate::refusal::{CmRefusal, Refusal};

pub struct Request<'a> {
    pub cm: &'a mut ConnectionManager,
    pub nodes: &'a mut Nodes,
    pub fabric: &'a mut Fabric,
    pub waits: &'a mut Waits,
    pub files: &'a Files,
    pub program: &'a Program,
    pub process: ProcessId,
    pub node: NodeId,
    pub file: FileId,
    /// The librdmacm function that the command serves, as far as it is known yet.
    pub verb: &'static str,
}

impl Request<'_> {
    pub(super) fn id(&mut self, handle: u32) -> Result<&mut Id, CmRefusal> {
        self.cm
            .ids
            .get_mut(&handle)
            .filter(|id| id.file == self.file)
            .ok_or(CmRefusal::UnknownId(handle))
    }

    /// Says why the command, though it succeeds, leads to an error event.
    pub(super) fn fail_later(&mut self, why: CmRefusal) {
        self.cm.failures.push(Failure { process: self.process, verb: self.verb, why });
    }

    pub(super) fn port_spec(
        &self,
        NodePort { node, port }: NodePort,
    ) -> Result<&PortSpec, Refusal> {
        let spec = self.fabric.port_spec(self.nodes[node].device.port(port));
        Ok(spec.ok_or(ferrule_transport::Error::Unknown("port"))?)
    }

    fn is_up(&self, NodePort { node, port }: NodePort) -> bool {
        self.fabric.port_is_up(self.nodes[node].device.port(port))
    }

    /// The port that a node's new connections use: the first that is up.
    pub(super) fn active_port(&self, node: NodeId) -> NodePort {
        let mut ports = PORTS.map(|port| NodePort { node, port });
        ports.find(|&port| self.is_up(port)).unwrap_or(NodePort { node, port: *PORTS.start() })
    }

    /// Whether the connection manager's messages get from one end of an id's path to the other.
    pub(super) fn check_path(&self, id: &Id) -> Result<(), CmRefusal> {
        match [id.local, id.remote].into_iter().find(|&end| !self.is_up(end)) {
            Some(NodePort { node, port }) => {
                Err(CmRefusal::PortDown { port, node: self.nodes[node].label() })
            }
            None => {
                let [from, to] = [id.local, id.remote].map(|end| &self.nodes[end.node]);
                match self.fabric.is_partitioned(from.device.id, to.device.id) {
                    true => Err(CmRefusal::Partitioned { from: from.label(), to: to.label() }),
                    false => Ok(()),
                }
            }
        }
    }
}
