//! The switch, and the checks that a packet passes before a QP takes it in.

use ferrule_rings::{AddressVector, Service};

use super::{Network, PERMISSIVE_LID, Port};
use crate::cause::{Address, Discard, DiscardReason, ErrorCause};
use crate::queues::{QpContext, Qps, RecvSide};
use crate::{AhAttr, Gid, LinkLayer, PortId, PortSpec, QpId, QpState};

/// The bit of a P_Key that makes its holder a full member of the partition.
const FULL_MEMBER: u16 = 0x8000;

/// Where a packet is addressed to.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub lid: u16,
    pub gid: Option<Gid>,
    pub qpn: u32,
}

impl Destination {
    pub fn of_peer(from: &QpContext) -> Self {
        let AhAttr { dlid, global, .. } = from.attributes.path;
        Self { lid: dlid, gid: global.map(|route| route.dgid), qpn: from.attributes.dest_qpn }
    }

    pub fn of_datagram(vector: &AddressVector, qpn: u32) -> Self {
        Self { lid: vector.dlid, gid: vector.global.map(|route| Gid(route.dgid)), qpn }
    }

    fn address_from(self, source: &PortSpec) -> Result<Address, DiscardReason> {
        match source.link_layer {
            LinkLayer::InfiniBand => Ok(Address::Lid(self.lid)),
            LinkLayer::Ethernet => self.gid.map(Address::Gid).ok_or(DiscardReason::NoRouteHeader),
        }
    }
}

impl PortSpec {
    /// What the switch finds this port by.
    pub(super) fn addresses(&self) -> impl Iterator<Item = Address> {
        let gids = self.gids.iter().map(|&gid| Address::Gid(gid));
        gids.chain([Address::Lid(self.lid)]).filter(|&address| self.answers_to(address))
    }

    fn answers_to(&self, address: Address) -> bool {
        match (self.link_layer, address) {
            (LinkLayer::InfiniBand, Address::Lid(lid)) => self.lid == lid,
            (LinkLayer::Ethernet, Address::Gid(gid)) => self.has_gid(gid),
            _ => false,
        }
    }
}

impl Network {
    /// The port that a QP sends from, if it can.
    pub fn exit_port(&self, from: &QpContext) -> Result<&PortSpec, Discard> {
        let port = self.port(from.port()).filter(|port| port.up);
        Ok(&port.ok_or(DiscardReason::OwnPortDown { port: from.attributes.port })?.spec)
    }

    /// Two cards may have the same address, such as a loopback one. The sender's comes first.
    fn find_port(&self, source: PortId, address: Address) -> Option<(PortId, &Port)> {
        let with_port = |id| Some((id, self.port(id)?));
        if matches!(address, Address::Lid(PERMISSIVE_LID)) {
            return with_port(source.cabled_to());
        }
        let mut own = [source, source.cabled_to()].into_iter().filter_map(with_port);
        own.find(|(_, port)| port.spec.answers_to(address))
            .or_else(|| with_port(*self.owners.get(&address)?.first()?))
    }

    /// The port and the QP number that a packet is for, whether or not it can get there.
    pub fn resolve(&self, from: &QpContext, destination: Destination) -> Option<(PortId, QpId)> {
        let address = destination.address_from(self.port_spec(from.port())?).ok()?;
        let (port, _) = self.find_port(from.port(), address)?;
        Some((port, self.addressed_qp(port, destination.qpn)))
    }

    /// The port that a packet with one destination arrives at, and the address that it went by.
    pub fn switch(
        &self,
        from: &QpContext,
        destination: Destination,
    ) -> Result<(PortId, Address), Discard> {
        let address = destination.address_from(self.exit_port(from)?)?;
        let (id, port) =
            self.find_port(from.port(), address).ok_or(DiscardReason::NoSuchPort { address })?;
        if !port.up {
            return Err(DiscardReason::PeerPortDown { address }.into());
        }
        if let Some(gid) = destination.gid.filter(|&gid| !port.spec.has_gid(gid)) {
            return Err(DiscardReason::WrongGid { lid: destination.lid, gid }.into());
        }
        Ok((id, address))
    }

    /// The QP that takes in a packet with one destination.
    pub fn route<'a>(
        &self,
        qps: &'a Qps,
        from: &QpContext,
        destination: Destination,
    ) -> Result<&'a QpContext, Discard> {
        let (port, address) = self.switch(from, destination)?;
        let qp = self.addressed_qp(port, destination.qpn);
        let to = qps.context(qp).ok_or_else(|| DiscardReason::NoSuchQp {
            qp,
            address,
            destroyed: qps.destroyed(qp),
        })?;
        self.check_receiver(qps, from, to)?;
        if to.port() != port {
            return Err(to.discards(DiscardReason::OtherPort {
                arrived: port.number,
                listening: to.attributes.port,
            }));
        }
        Ok(to)
    }

    /// Whether a packet that goes to every port of a link layer gets as far as this QP.
    pub fn is_reached_by_broadcast(
        &self,
        from: &QpContext,
        to: &QpContext,
        link_layer: LinkLayer,
    ) -> bool {
        let connected =
            self.port(to.port()).is_some_and(|port| port.up && port.spec.link_layer == link_layer);
        connected && !(from.block_loopback && from.id == to.id)
    }

    /// The checks that every service makes.
    pub fn check_receiver(
        &self,
        qps: &Qps,
        from: &QpContext,
        to: &QpContext,
    ) -> Result<(), Discard> {
        let pkey = |qp: &QpContext| {
            self.port_spec(qp.port()).map_or(0, |port| port.pkey(qp.attributes.pkey_index))
        };
        let (sent, expected) = (pkey(from), pkey(to));
        let state = to.attributes.state;
        let reason = if to.service != from.service {
            DiscardReason::OtherService { sent: from.service, expected: to.service }
        } else if to.service == Service::Xrc && !matches!(to.recv, RecvSide::XrcTarget { .. }) {
            DiscardReason::NotXrcTarget
        } else if state == QpState::Error {
            let cause = qps.get(to.id).and_then(|qp| qp.error);
            DiscardReason::InError { cause: cause.unwrap_or(ErrorCause::Modified) }
        } else if !state.receives() {
            DiscardReason::NotReady { state }
        } else if to.service != Service::RawPacket && !same_partition(sent, expected) {
            DiscardReason::PKey { sent, expected }
        } else {
            return Ok(());
        };
        Err(to.discards(reason))
    }

    /// The peer that takes in a connected QP's next request and, if it is reliable, answers it.
    pub fn route_to_peer<'a>(
        &self,
        qps: &'a Qps,
        from: &QpContext,
    ) -> Result<&'a QpContext, Discard> {
        let to = self.route(qps, from, Destination::of_peer(from))?;
        if !from.is_reliable() {
            // UC takes up whatever PSN a message starts with.
            return Ok(to);
        }
        let home = self.exit_port(from)?;
        let answers_to = Destination::of_peer(to).address_from(home)?;
        let reason = if to.attributes.dest_qpn != from.id.number {
            DiscardReason::ConnectedElsewhere {
                dest_qpn: to.attributes.dest_qpn,
                requester: from.id.number,
            }
        } else if !home.answers_to(answers_to) {
            let requester = match (home.link_layer, from.attributes.path.global) {
                (LinkLayer::Ethernet, Some(route)) => Address::Gid(home.gid(route.sgid_index)),
                _ => Address::Lid(home.lid),
            };
            DiscardReason::AnswersElsewhere { address: answers_to, requester }
        } else if to.attributes.rq_psn != from.attributes.sq_psn {
            DiscardReason::Psn { sent: from.attributes.sq_psn, expected: to.attributes.rq_psn }
        } else {
            return Ok(to);
        };
        Err(to.discards(reason))
    }
}

fn same_partition(one: u16, other: u16) -> bool {
    one & !FULL_MEMBER == other & !FULL_MEMBER && (one | other) & FULL_MEMBER != 0
}
