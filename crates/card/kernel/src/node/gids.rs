//! The IP addresses in the GID tables of Ethernet cards. They are on port 1, after the two GIDs that hold its MAC.

use std::collections::HashMap;
use std::net::IpAddr;

use super::spec::Interface;
use crate::port::NodeId;

pub const PORT_WITH_ADDRESSES: u8 = 1;
pub const FIRST_IP_GID: usize = 2;

/// The switch finds a port by its GID, so an address is in one table at most. An entry keeps its index for good.
pub struct IpGids {
    room: usize,
    tables: HashMap<NodeId, Vec<Option<Interface>>>,
    places: HashMap<IpAddr, (NodeId, usize)>,
    pub changed: Vec<NodeId>,
}

impl IpGids {
    pub fn new(table_length: usize) -> Self {
        Self {
            room: table_length - FIRST_IP_GID,
            tables: HashMap::new(),
            places: HashMap::new(),
            changed: Vec::new(),
        }
    }

    pub fn table(&self, node: NodeId) -> &[Option<Interface>] {
        self.tables.get(&node).map_or(&[], Vec::as_slice)
    }

    /// Enters an address, unless some node has it already.
    pub fn offer(&mut self, node: NodeId, interface: Interface) {
        let table = self.tables.entry(node).or_default();
        if table.len() < self.room && !self.places.contains_key(&interface.address) {
            self.places.insert(interface.address, (node, table.len()));
            table.push(Some(interface));
            self.changed.push(node);
        }
    }

    /// Enters an address, which any other node loses.
    pub fn assign(&mut self, node: NodeId, interface: Interface) {
        if let Some(&(holder, index)) = self.places.get(&interface.address)
            && holder != node
        {
            self.places.remove(&interface.address);
            self.tables.entry(holder).and_modify(|table| table[index] = None);
            self.changed.push(holder);
        }
        self.offer(node, interface);
    }
}
