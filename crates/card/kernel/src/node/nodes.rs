//! The nodes that have been made, and who owns which address.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::{Index, IndexMut};

use ferrule_transport::{DeviceId, DeviceSpec, Fabric, PortId};
use serde::Serialize;

use super::gids::{FIRST_IP_GID, IpGids, PORT_WITH_ADDRESSES};
use super::spec::{Interface, MAX_NODES, NodeError, NodeName, NodeSpec};
use crate::card::{Config, ConfigError};
use crate::model::CLOCK_KHZ;
use crate::port::{self, NodeId, PORTS};
use crate::program::Program;
use crate::state::Device;

const MAX_GIVEN_ADDRESSES: usize = 64;

/// Who runs a node's card.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Driver {
    Imitated,
    /// A virtual machine's own.
    Guest,
    /// The guest has left, and another may take its place.
    Vacant,
}

pub struct Node {
    pub name: NodeName,
    pub device: Device,
    driver: Driver,
    /// The addresses from `--address`. If there are any, it owns no others.
    given: Vec<IpAddr>,
    /// The network namespaces of its runs, and the addresses that have been seen in them.
    namespaces: BTreeSet<u64>,
    seen: BTreeSet<IpAddr>,
}

#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub name: NodeName,
    pub guid: String,
    pub guest: bool,
    pub addresses: Vec<IpAddr>,
}

impl Node {
    pub fn status(&self) -> NodeStatus {
        NodeStatus {
            name: self.name.clone(),
            guid: port::grouped(&self.device.node.guid().to_be_bytes()),
            guest: self.driver != Driver::Imitated,
            addresses: self.addresses(),
        }
    }

    fn addresses(&self) -> Vec<IpAddr> {
        if self.given.is_empty() { self.seen.iter().copied().collect() } else { self.given.clone() }
    }

    /// How findings call it.
    pub fn label(&self) -> String {
        if self.name.is_default() {
            "the default node".to_owned()
        } else {
            format!("node {}", self.name)
        }
    }

    /// The address from which it talks to `destination`: of its own, the one that is most alike.
    pub fn source_towards(&self, destination: IpAddr) -> IpAddr {
        let distance = |ip: IpAddr| match (ip, destination) {
            (IpAddr::V4(ip), IpAddr::V4(to)) => Some(u128::from(ip.to_bits() ^ to.to_bits())),
            (IpAddr::V6(ip), IpAddr::V6(to)) => Some(ip.to_bits() ^ to.to_bits()),
            _ => None,
        };
        let nearest = self.addresses().into_iter().filter_map(|ip| Some((distance(ip)?, ip))).min();
        nearest.map_or(loopback_like(destination), |(_, ip)| ip)
    }
}

pub fn loopback_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// A node lasts as long as its fabric.
pub struct Nodes {
    config: Config,
    cqe_size: u32,
    nodes: Vec<Node>,
    by_name: HashMap<NodeName, NodeId>,
    by_card: HashMap<DeviceId, NodeId>,
    by_given_address: HashMap<IpAddr, NodeId>,
    ip_gids: IpGids,
    /// The ports whose contexts have yet to hear of a change in the GID table.
    pub gid_changes: Vec<PortId>,
    /// The nodes whose part of sysfs is out of date.
    pub changed: BTreeSet<NodeId>,
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[usize::from(id.0)]
    }
}

impl IndexMut<NodeId> for Nodes {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[usize::from(id.0)]
    }
}

impl Nodes {
    /// Starts with the default node.
    pub fn new(config: Config, fabric: &mut Fabric) -> Result<Self, ConfigError> {
        let mut nodes = Self {
            config,
            cqe_size: config.checked_cqe_size()?,
            nodes: Vec::new(),
            by_name: HashMap::new(),
            by_card: HashMap::new(),
            by_given_address: HashMap::new(),
            ip_gids: IpGids::new(config.card.model().limits.gids.into()),
            gid_changes: Vec::new(),
            changed: BTreeSet::new(),
        };
        nodes.add(NodeId::DEFAULT, NodeName::default(), Driver::Imitated, fabric);
        nodes.enter_gids(NodeId::DEFAULT, &[], fabric);
        Ok(nodes)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter()
    }

    pub fn with_card(&self, card: DeviceId) -> Option<&Node> {
        self.by_card.get(&card).map(|&id| &self[id])
    }

    pub fn named(&self, name: &NodeName) -> Result<NodeId, NodeError> {
        self.by_name.get(name).copied().ok_or_else(|| NodeError::Unknown(name.clone()))
    }

    /// The node of a program, which is never a guest's.
    pub fn of_program(&self, name: &NodeName) -> Result<NodeId, NodeError> {
        let id = self.named(name)?;
        if self[id].driver == Driver::Imitated {
            Ok(id)
        } else {
            Err(NodeError::IsGuest(name.clone()))
        }
    }

    fn add(&mut self, id: NodeId, name: NodeName, driver: Driver, fabric: &mut Fabric) {
        let model = self.config.card.model();
        let describe =
            if driver == Driver::Imitated { port::describe } else { port::describe_bare };
        let card = fabric.add_device(DeviceSpec {
            name: self.config.card.device_name().to_owned(),
            ports: PORTS.map(|number| describe(model, id, number)).collect(),
            max_message: model.limits.max_message.into(),
            clock_khz: CLOCK_KHZ,
        });
        if !name.is_default() {
            fabric.set_node_name(card, &name.to_string());
        }
        if driver == Driver::Imitated {
            self.changed.insert(id);
        }
        self.by_card.insert(card, id);
        self.by_name.insert(name.clone(), id);
        self.nodes.push(Node {
            name,
            device: Device::new(self.config, self.cqe_size, id, card),
            driver,
            given: Vec::new(),
            namespaces: BTreeSet::new(),
            seen: BTreeSet::new(),
        });
    }

    fn add_next(
        &mut self,
        name: &NodeName,
        driver: Driver,
        fabric: &mut Fabric,
    ) -> Result<NodeId, NodeError> {
        let number = u16::try_from(self.nodes.len()).ok().filter(|_| self.nodes.len() < MAX_NODES);
        let id = NodeId(number.ok_or(NodeError::TooManyNodes)?);
        self.add(id, name.clone(), driver, fabric);
        Ok(id)
    }

    /// Finds or makes a node for a guest. Without a name, it is the first of guest1, guest2 and so on that is free.
    pub fn admit_guest(
        &mut self,
        name: Option<&NodeName>,
        fabric: &mut Fabric,
    ) -> Result<NodeId, NodeError> {
        let Some(name) = name else {
            let mut names =
                (1..=MAX_NODES).filter_map(|number| format!("guest{number}").parse().ok());
            let admitted = names.find_map(|name| self.admit_guest(Some(&name), fabric).ok());
            return admitted.ok_or(NodeError::TooManyNodes);
        };
        let Ok(id) = self.named(name) else { return self.add_next(name, Driver::Guest, fabric) };
        match self[id].driver {
            Driver::Imitated => Err(NodeError::IsNoGuest(name.clone())),
            Driver::Guest => Err(NodeError::GuestTaken(name.clone())),
            Driver::Vacant => {
                self[id].driver = Driver::Guest;
                Ok(id)
            }
        }
    }

    /// Leaves a guest's node as a new one is, for the next guest.
    pub fn dismiss_guest(&mut self, id: NodeId, fabric: &mut Fabric) {
        let node = &mut self[id];
        node.driver = Driver::Vacant;
        for number in PORTS {
            // The card has this port.
            let _ = fabric.set_port_spec(
                node.device.port(number),
                port::describe_bare(node.device.model, id, number),
            );
        }
    }

    /// Finds or makes the node of a run, and gives it the run's addresses. A refusal changes nothing.
    pub fn join(&mut self, spec: &NodeSpec, fabric: &mut Fabric) -> Result<NodeId, NodeError> {
        let known = self.named(&spec.name).ok().map(|_| self.of_program(&spec.name)).transpose()?;
        let mut given = known.map(|id| self[id].given.clone()).unwrap_or_default();
        for address in spec.addresses.iter().map(|address| address.0) {
            if let Some(owner) = self.given_to(address).filter(|&owner| Some(owner) != known) {
                return Err(NodeError::AddressTaken { address, owner: self[owner].name.clone() });
            }
            if !given.contains(&address) {
                given.push(address);
            }
            if given.len() > MAX_GIVEN_ADDRESSES {
                return Err(NodeError::TooManyAddresses(MAX_GIVEN_ADDRESSES));
            }
        }
        let id = known.map_or_else(|| self.add_next(&spec.name, Driver::Imitated, fabric), Ok)?;
        self.by_given_address.extend(given.iter().map(|&address| (address, id)));
        let node = &mut self[id];
        node.given = given;
        node.namespaces.insert(spec.namespace.inode);
        node.seen.extend(spec.namespace.interfaces.iter().map(|interface| interface.address));
        self.enter_gids(id, &spec.namespace.interfaces, fabric);
        Ok(id)
    }

    /// Makes GIDs of an Ethernet node's addresses. One that gets no other of IPv4 has its own loopback address.
    fn enter_gids(&mut self, id: NodeId, interfaces: &[Interface], fabric: &mut Fabric) {
        if !self.config.card.model().is_ethernet() {
            return;
        }
        let (given, gids) = (self[id].given.clone(), &mut self.ip_gids);
        for &address in &given {
            let found = interfaces.iter().find(|interface| interface.address == address);
            gids.assign(id, found.cloned().unwrap_or(Interface::loopback(address)));
        }
        if given.is_empty() {
            let is_ipv4 = |interface: &&Interface| interface.address.is_ipv4();
            let is_routable_ipv6 = |interface: &&Interface| matches!(interface.address, IpAddr::V6(ip) if !ip.is_loopback() && !ip.is_unicast_link_local());
            interfaces
                .iter()
                .filter(is_ipv4)
                .for_each(|interface| gids.offer(id, interface.clone()));
            if gids.table(id).is_empty() {
                gids.offer(id, Interface::loopback(id.loopback().into()));
            }
            interfaces
                .iter()
                .filter(is_routable_ipv6)
                .for_each(|interface| gids.offer(id, interface.clone()));
        }
        for id in BTreeSet::from_iter(mem::take(&mut self.ip_gids.changed)) {
            self.show_gids(id, fabric);
        }
    }

    fn show_gids(&mut self, id: NodeId, fabric: &mut Fabric) {
        let table = self.ip_gids.table(id);
        let device = &mut self.nodes[usize::from(id.0)].device;
        let mut spec = port::describe(device.model, id, PORT_WITH_ADDRESSES);
        for (index, interface) in (FIRST_IP_GID..).zip(table) {
            let Some(Interface { name, index: ifindex, address }) = interface else { continue };
            spec.gids[index] = port::ip_gid(*address);
            device.netdevs.insert(spec.gids[index], (name.clone(), *ifindex));
        }
        let port = device.port(PORT_WITH_ADDRESSES);
        // The card has this port.
        let _ = fabric.set_port_spec(port, spec);
        self.gid_changes.push(port);
        self.changed.insert(id);
    }

    /// The node that alone has an address: one from `--address`, or a named node's own loopback address.
    pub fn given_to(&self, ip: IpAddr) -> Option<NodeId> {
        let ip = ip.to_canonical();
        let by_number = NodeId::of_loopback(ip).filter(|id| usize::from(id.0) < self.nodes.len());
        self.by_given_address
            .get(&ip)
            .copied()
            .or(by_number.filter(|&id| self[id].driver == Driver::Imitated))
    }

    /// Lets other nodes find the addresses that a program's namespace has gained since its run started.
    pub fn look_at_namespace(&mut self, id: NodeId, program: &Program) {
        self[id].seen.extend(program.addresses());
    }

    /// Whether `ip` is an address of the node on which `program` runs.
    pub fn is_local(&self, id: NodeId, program: &Program, ip: IpAddr) -> bool {
        let ip = ip.to_canonical();
        match self.given_to(ip) {
            Some(owner) => owner == id,
            None => {
                ip.is_loopback() || self[id].given.is_empty() && program.addresses().contains(&ip)
            }
        }
    }

    /// The nodes that answer to `ip` for a program on node `from`, its own first. Nodes that share a network namespace
    /// share its addresses, and a loopback address means something only in its own namespace.
    pub fn owners(&self, from: NodeId, program: &Program, ip: IpAddr) -> Vec<NodeId> {
        let ip = ip.to_canonical();
        if let Some(owner) = self.given_to(ip) {
            return vec![owner];
        }
        let has_it = |node: &Node| match ip.is_loopback() {
            true => !node.namespaces.is_disjoint(&self[from].namespaces),
            false => node.seen.contains(&ip),
        };
        let others = self.iter().filter(|node| node.given.is_empty() && has_it(node));
        let own = self.is_local(from, program, ip).then_some(from);
        let others = others.map(|node| node.device.node).filter(|&node| Some(node) != own);
        own.into_iter().chain(others).collect()
    }
}
