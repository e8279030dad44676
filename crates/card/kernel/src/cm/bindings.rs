//! The ids that hold each port number of each node.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use super::id::PortSpace;
use crate::port::NodeId;
use crate::refusal::CmRefusal;

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32_768..=60_999;

pub type Service = (NodeId, PortSpace, u16);

#[derive(Default)]
pub struct Bindings {
    holders: HashMap<Service, BTreeSet<u32>>,
    last_ephemeral: u16,
}

impl Bindings {
    pub fn ephemeral_port(&mut self, node: NodeId, space: PortSpace) -> Result<u16, CmRefusal> {
        let first = *EPHEMERAL_PORTS.start().max(&(self.last_ephemeral + 1));
        let mut in_turn = (first..=*EPHEMERAL_PORTS.end()).chain(EPHEMERAL_PORTS);
        let port = in_turn.find(|&port| !self.holders.contains_key(&(node, space, port)));
        self.last_ephemeral = port.ok_or(CmRefusal::NoPort)?;
        Ok(self.last_ephemeral)
    }

    pub fn holders(&self, service: Service) -> impl Iterator<Item = u32> {
        self.holders.get(&service).into_iter().flatten().copied()
    }

    pub fn hold(&mut self, service: Service, handle: u32) {
        self.holders.entry(service).or_default().insert(handle);
    }

    pub fn release(&mut self, service: Service, handle: u32) {
        let holders = self.holders.entry(service).or_default();
        holders.remove(&handle);
        if holders.is_empty() {
            self.holders.remove(&service);
        }
    }
}
