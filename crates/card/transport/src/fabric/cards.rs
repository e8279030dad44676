//! The commands about cards, their ports and the network between them.

use std::time::Instant;

use super::{Error, Fabric};
use crate::network::{Endpoint, Guest, clock_ticks};
use crate::{
    DeviceId, DeviceSpec, Event, FlowId, FlowSpec, Gid, Impairment, PortCounters, PortFilter,
    PortId, PortSpec, QpId, Scope,
};

/// What users call the first card's node, which has no name of its own.
pub const DEFAULT_NODE: &str = "default";

impl Fabric {
    /// Plugs in a card, with its ports up.
    pub fn add_device(&mut self, spec: DeviceSpec) -> DeviceId {
        self.network.add_device(spec)
    }

    /// Names the node that a card is in, for findings and the status.
    pub fn set_node_name(&mut self, device: DeviceId, name: &str) {
        if let Some(device) = self.network.device_mut(device) {
            device.node = Some(name.into());
        }
    }

    pub(super) fn node_name(&self, device: DeviceId) -> &str {
        let name = self.network.device(device).and_then(|device| device.node.as_deref());
        name.unwrap_or(DEFAULT_NODE)
    }

    /// The card of the node with this name.
    pub fn find_node(&self, name: &str) -> Option<DeviceId> {
        self.network.devices().map(|(id, _)| id).find(|&id| self.node_name(id) == name)
    }

    /// The value of the clock that stamps a card's completions.
    pub fn clock(&self, device: DeviceId, now: Instant) -> u64 {
        let khz = self.network.device(device).map_or(0, |device| device.clock_khz);
        clock_ticks(now.duration_since(self.started), khz)
    }

    pub fn port_spec(&self, id: PortId) -> Option<&PortSpec> {
        self.network.port_spec(id)
    }

    /// The Ethernet port that answers to a GID.
    pub fn port_with_gid(&self, gid: Gid) -> Option<&PortSpec> {
        self.network.port_with_gid(gid)
    }

    /// Gives a port other addresses, as a subnet manager or an IP stack does.
    pub fn set_port_spec(&mut self, id: PortId, spec: PortSpec) -> Result<(), Error> {
        self.network.set_port_spec(id, spec)
    }

    pub fn port_counters(&self, id: PortId) -> Option<PortCounters> {
        self.network.port(id).map(|port| port.counters)
    }

    pub fn port_is_up(&self, id: PortId) -> bool {
        self.network.port(id).is_some_and(|port| port.up)
    }

    /// Pulls a port's cable or plugs it back in. QPs keep their state; their packets are lost.
    pub fn set_port_up(&mut self, id: PortId, up: bool) -> Result<(), Error> {
        if std::mem::replace(&mut self.network.port_mut(id)?.up, up) != up {
            self.network.count(id, |counters| counters.link_downed += u64::from(!up));
            self.reports.events.push(if up { Event::PortActive(id) } else { Event::PortError(id) });
        }
        Ok(())
    }

    /// From now on, the card's interrupts wait for [`Self::take_guest_events`].
    pub fn give_to_guest(&mut self, device: DeviceId) {
        if let Some(device) = self.network.device_mut(device) {
            device.guest = Some(Guest::default());
        }
    }

    /// The interrupts of a guest's card since the last call, oldest first.
    pub fn take_guest_events(&mut self, device: DeviceId) -> Vec<Event> {
        self.network.set_guest_events_aside(&mut self.reports.events);
        self.network
            .guest_mut(device)
            .map(|guest| std::mem::take(&mut guest.events))
            .unwrap_or_default()
    }

    /// Says which of a guest's QPs are QP0 and QP1, by the number of the first.
    pub fn set_special_qps(&mut self, device: DeviceId, first: Option<u32>) {
        if let Some(guest) = self.network.guest_mut(device) {
            guest.special_qps = first;
        }
    }

    /// Only a guest's port has a filter.
    pub fn set_port_filter(&mut self, port: PortId, filter: PortFilter) {
        if let Some(guest) = self.network.guest_mut(port.device) {
            guest.filters.insert(port.number, filter);
        }
    }

    /// Makes a UD QP a member of a group. Attaching twice is attaching once.
    pub fn attach_multicast(&mut self, qp: QpId, group: Gid) {
        self.network.groups.attach(qp, group);
    }

    pub fn detach_multicast(&mut self, qp: QpId, group: Gid) -> Result<(), Error> {
        self.network.groups.detach(qp, group)
    }

    pub fn create_flow(&mut self, spec: FlowSpec) -> FlowId {
        self.network.flows.insert(spec)
    }

    pub fn destroy_flow(&mut self, id: FlowId) {
        self.network.flows.remove(id);
    }

    pub fn impair(&mut self, scope: Scope, impairment: Impairment) {
        self.network.faults.impair(scope, impairment);
    }

    /// Ends the impairments of a scope, and of the narrower ones inside it.
    pub fn heal(&mut self, scope: Scope) {
        self.network.faults.heal(scope);
    }

    /// The impairments that are in force, in no order.
    pub fn faults(&self) -> impl Iterator<Item = (Scope, Impairment)> {
        self.network.faults.iter()
    }

    /// Whether a partition keeps two cards from reaching each other.
    pub fn is_partitioned(&self, one: DeviceId, other: DeviceId) -> bool {
        // Connection management travels between the QP1s.
        let [from, to] =
            [one, other].map(|device| Endpoint { qp: QpId { device, number: 1 }, run: None });
        self.network.faults.link(from, Some(to), false).partitioned
    }
}
