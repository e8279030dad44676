//! The switch, and the checks that a packet passes before a QP takes it in.

use ferrule_rings::Service;

use crate::cause::{Address, Downfall, Loss, LossReason};
use crate::device::Port;
use crate::guest::PERMISSIVE_LID;
use crate::qp::{Endpoint, Intake};
use crate::{Fabric, Gid, LinkLayer, Path, PortId, PortSpec, QpState};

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
    pub fn of_peer(from: &Endpoint) -> Self {
        let Path { dlid, global, .. } = from.attributes.path;
        Self { lid: dlid, gid: global.map(|route| route.dgid), qpn: from.attributes.dest_qpn }
    }

    fn address_from(self, source: &PortSpec) -> Result<Address, LossReason> {
        match source.link_layer {
            LinkLayer::InfiniBand => Ok(Address::Lid(self.lid)),
            LinkLayer::Ethernet => self.gid.map(Address::Gid).ok_or(LossReason::NoRouteHeader),
        }
    }
}

impl PortSpec {
    fn answers_to(&self, address: Address) -> bool {
        match (self.link_layer, address) {
            (LinkLayer::InfiniBand, Address::Lid(lid)) => self.lid == lid,
            (LinkLayer::Ethernet, Address::Gid(gid)) => self.has_gid(gid),
            _ => false,
        }
    }
}

impl Endpoint {
    pub fn turns_away(&self, reason: LossReason) -> Loss {
        Loss { at: Some(self.party()), reason }
    }
}

impl Fabric {
    /// The port that a QP sends from, if it can.
    pub(crate) fn exit_port(&self, from: &Endpoint) -> Result<&PortSpec, Loss> {
        let port = self.port(from.port()).filter(|port| port.up);
        Ok(&port.ok_or(LossReason::OwnPortDown { port: from.attributes.port })?.spec)
    }

    /// Guests choose their own addresses, so two may choose alike. The sender's card comes first.
    fn find_port(&self, source: PortId, address: Address) -> Option<(PortId, &Port)> {
        let with_port = |id| Some((id, self.port(id)?));
        if matches!(address, Address::Lid(PERMISSIVE_LID)) {
            return with_port(source.cabled_to());
        }
        let own = [source, source.cabled_to()].into_iter().filter_map(with_port);
        own.chain(self.ports()).find(|(_, port)| port.spec.answers_to(address))
    }

    /// The QP that takes in a packet with one destination.
    pub(crate) fn route(
        &self,
        from: &Endpoint,
        destination: Destination,
    ) -> Result<&Endpoint, Loss> {
        let address = destination.address_from(self.exit_port(from)?)?;
        let (port_id, port) =
            self.find_port(from.port(), address).ok_or(LossReason::NoSuchPort { address })?;
        if !port.up {
            return Err(LossReason::PeerPortDown { address }.into());
        }
        if let Some(gid) = destination.gid.filter(|&gid| !port.spec.has_gid(gid)) {
            return Err(LossReason::WrongGid { lid: destination.lid, gid }.into());
        }
        let qp = self.addressed_qp(port_id, destination.qpn);
        let Some(qp) = self.qps.get(&qp) else {
            return Err(LossReason::NoSuchQp {
                qp,
                address,
                departure: self.departed.get(&qp).copied(),
            }
            .into());
        };
        let to = &qp.end;
        self.admit(from, to)?;
        if to.port() != port_id {
            return Err(to.turns_away(LossReason::OtherPort {
                arrived: port_id.number,
                listening: to.attributes.port,
            }));
        }
        Ok(to)
    }

    /// The checks that every service makes.
    pub(crate) fn admit(&self, from: &Endpoint, to: &Endpoint) -> Result<(), Loss> {
        let pkey = |end: &Endpoint| {
            self.port_spec(end.port()).map_or(0, |port| port.pkey(end.attributes.pkey_index))
        };
        let (sent, expected) = (pkey(from), pkey(to));
        let state = to.attributes.state;
        Err(to.turns_away(if to.service != from.service {
            LossReason::OtherService { sent: from.service, expected: to.service }
        } else if to.service == Service::Xrc && !matches!(to.intake, Intake::XrcTarget { .. }) {
            LossReason::NotXrcTarget
        } else if state == QpState::Error {
            let downfall = self.qps.get(&to.id).and_then(|qp| qp.downfall);
            LossReason::InError {
                downfall: downfall.map_or(Downfall::Modified, |(downfall, _)| downfall),
            }
        } else if !state.receives() {
            LossReason::NotReady { state }
        } else if to.service != Service::RawPacket && !same_partition(sent, expected) {
            LossReason::Partition { sent, expected }
        } else {
            return Ok(());
        }))
    }

    /// The peer that takes in a connected QP's next request and, if it is reliable, answers it.
    pub(crate) fn route_to_peer(&self, from: &Endpoint) -> Result<&Endpoint, Loss> {
        let to = self.route(from, Destination::of_peer(from))?;
        if !from.is_reliable() {
            // UC takes up whatever PSN a message starts with.
            return Ok(to);
        }
        let home = self.exit_port(from)?;
        let answers_to = Destination::of_peer(to).address_from(home)?;
        Err(to.turns_away(if to.attributes.dest_qpn != from.id.number {
            LossReason::ConnectedElsewhere {
                dest_qpn: to.attributes.dest_qpn,
                requester: from.id.number,
            }
        } else if !home.answers_to(answers_to) {
            let requester = match (home.link_layer, from.attributes.path.global) {
                (LinkLayer::Ethernet, Some(route)) => Address::Gid(home.gid(route.sgid_index)),
                _ => Address::Lid(home.lid),
            };
            LossReason::AnswersElsewhere { address: answers_to, requester }
        } else if to.attributes.rq_psn != from.attributes.sq_psn {
            LossReason::Psn { sent: from.attributes.sq_psn, expected: to.attributes.rq_psn }
        } else {
            return Ok(to);
        }))
    }
}

fn same_partition(one: u16, other: u16) -> bool {
    one & !FULL_MEMBER == other & !FULL_MEMBER && (one | other) & FULL_MEMBER != 0
}
