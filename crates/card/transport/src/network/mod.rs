//! The cards' ports and the switch between them. All InfiniBand ports share one subnet, and all
//! Ethernet ports one LAN.

mod device;
mod faults;
mod guest;
mod multicast;
mod route;

use rustc_hash::FxHashMap;

pub(crate) use device::{Device, Port, clock_ticks};
pub use device::{DeviceSpec, ErrorCounts, Gid, LinkLayer, PortCounters, PortSpec};
pub(crate) use faults::{Endpoint, Link};
pub use faults::{Impairment, Scope};
pub use guest::PortFilter;
pub(crate) use guest::{Guest, PERMISSIVE_LID};
pub(crate) use route::Destination;

use self::faults::Faults;
use self::multicast::Groups;
use crate::cause::Address;
use crate::ethernet::Flows;
use crate::{DeviceId, Error, PortId, QpId};

#[derive(Default)]
pub(crate) struct Network {
    devices: Vec<Device>,
    /// The ports that have each address, in the order in which they got it.
    owners: FxHashMap<Address, Vec<PortId>>,
    pub groups: Groups,
    pub flows: Flows,
    pub faults: Faults,
}

impl Network {
    pub fn add_device(&mut self, spec: DeviceSpec) -> DeviceId {
        let device = DeviceId(self.devices.len());
        for (number, port) in (1..).zip(&spec.ports) {
            self.list_addresses(PortId { device, number }, port);
        }
        self.devices.push(spec.into());
        device
    }

    pub fn set_port_spec(&mut self, id: PortId, spec: PortSpec) -> Result<(), Error> {
        let old = std::mem::replace(&mut self.port_mut(id)?.spec, spec.clone());
        for address in old.addresses() {
            self.owners.entry(address).and_modify(|ports| ports.retain(|&port| port != id));
            if self.owners.get(&address).is_some_and(Vec::is_empty) {
                self.owners.remove(&address);
            }
        }
        self.list_addresses(id, &spec);
        Ok(())
    }

    fn list_addresses(&mut self, id: PortId, spec: &PortSpec) {
        spec.addresses().for_each(|address| self.owners.entry(address).or_default().push(id));
    }

    /// Takes a QP out of its multicast groups, steering rules and faults.
    pub fn forget_qp(&mut self, qp: QpId) {
        self.groups.leave_all(qp);
        self.flows.remove_for(qp);
        self.faults.heal(Scope::Qp(qp));
    }

    pub fn device(&self, id: DeviceId) -> Option<&Device> {
        self.devices.get(id.0)
    }

    pub fn device_mut(&mut self, id: DeviceId) -> Option<&mut Device> {
        self.devices.get_mut(id.0)
    }

    pub fn devices(&self) -> impl Iterator<Item = (DeviceId, &Device)> {
        self.devices.iter().enumerate().map(|(index, device)| (DeviceId(index), device))
    }

    pub fn port(&self, id: PortId) -> Option<&Port> {
        self.device(id.device)?.ports.get(usize::from(id.number).checked_sub(1)?)
    }

    pub fn port_spec(&self, id: PortId) -> Option<&PortSpec> {
        self.port(id).map(|port| &port.spec)
    }

    pub fn port_with_gid(&self, gid: Gid) -> Option<&PortSpec> {
        self.port_spec(*self.owners.get(&Address::Gid(gid))?.first()?)
    }

    pub fn port_mut(&mut self, id: PortId) -> Result<&mut Port, Error> {
        let index = usize::from(id.number).checked_sub(1);
        let port = index.and_then(|index| self.device_mut(id.device)?.ports.get_mut(index));
        port.ok_or(Error::Unknown("port"))
    }

    pub fn count(&mut self, id: PortId, add: impl FnOnce(&mut PortCounters)) {
        if let Ok(port) = self.port_mut(id) {
            add(&mut port.counters);
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = (PortId, &Port)> {
        self.devices().flat_map(|(device, Device { ports, .. })| {
            (1..).zip(ports).map(move |(number, port)| (PortId { device, number }, port))
        })
    }
}
