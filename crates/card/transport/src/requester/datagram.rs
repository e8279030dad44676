//! UD sends, to one QP or to a multicast group.

use ferrule_rings::{
    AddressVector, AvSource, Datagram, GlobalRoute, Operation, ReceiveInfo, SendRequest, Service,
};

use super::{Requester, Undelivered};
use crate::cause::{Discard, DiscardReason, Failure, LocalFault};
use crate::ethernet::Framing;
use crate::network::{Destination, PERMISSIVE_LID};
use crate::protection::Place;
use crate::queues::QpContext;
use crate::responder::{GRH_LENGTH, Header};
use crate::{Access, Answer, Gid};

/// A Q_Key with this bit set in a request stands for the sending QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;
const FIRST_MULTICAST_LID: u16 = 0xc000;
/// An MTU for counting what is always one packet.
pub(super) const ONE_PACKET: u32 = u32::MAX;

/// A datagram on the wire.
struct Packet<'a> {
    request: &'a SendRequest,
    vector: AddressVector,
    qkey: u32,
    header: Header,
    payload: Vec<u8>,
}

impl Requester<'_> {
    pub(super) fn send_datagram(
        &mut self,
        from: &QpContext,
        request: &SendRequest,
        datagram: &Datagram,
    ) -> Undelivered {
        let packet = self.assemble(from, request, datagram)?;
        let length = packet.payload.len() as u64;
        self.spend(length);
        self.count_sent(from.port(), length, ONE_PACKET);
        self.advance_psn(from, None, length, ONE_PACKET);
        let address = Some((packet.vector, packet.qkey));
        self.tap(from, request, address, 0..length, Answer::None, |_| packet.payload.clone());

        let destination = Destination::of_datagram(&packet.vector, datagram.qpn);
        let undelivered = match destination.gid {
            Some(group) if group.is_multicast() => {
                self.multicast(from, &packet, group).map_err(Failure::Discarded)
            }
            None if (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&destination.lid) => {
                Err(Failure::Discarded(DiscardReason::NoRouteHeader.into()))
            }
            _ => self.unicast(from, &packet, destination).map(|()| Vec::new()),
        };
        Ok(undelivered.unwrap_or_else(|failure| vec![failure]))
    }

    fn assemble<'a>(
        &self,
        from: &QpContext,
        request: &'a SendRequest,
        datagram: &Datagram,
    ) -> Result<Packet<'a>, LocalFault> {
        let vector = self.address_vector(from, datagram.route)?;
        let port = self.network.port_spec(from.port());
        let (length, mtu) = (request.payload.length(), port.map_or(0, |port| port.mtu));
        if length > mtu.into() {
            return Err(LocalFault::DatagramTooLong { length, mtu });
        }
        let mut payload = self.packet_payload(from, request)?;
        Framing::IpOverIb.fill_checksums(&mut payload, request);
        let has_immediate = matches!(request.operation, Operation::SendWithImmediate { .. });
        let header = vector.global.zip(port).map_or(Header::Local, |(route, port)| {
            let source = route.sgid.map_or_else(|| port.gid(route.sgid_index), Gid);
            Header::Global(route_header(&route, source, payload.len(), has_immediate))
        });
        let qkey =
            if datagram.qkey & CONTROLLED_QKEY == 0 { datagram.qkey } else { from.attributes.qkey };
        Ok(Packet { request, vector, qkey, header, payload })
    }

    pub(super) fn address_vector(
        &self,
        from: &QpContext,
        route: AvSource,
    ) -> Result<AddressVector, LocalFault> {
        let vector = match route {
            AvSource::Vector(vector) => vector,
            AvSource::InMemory(entry) => {
                let span = self.keys.local(
                    from.accessor(),
                    Place::AddressVector,
                    entry,
                    entry.length.into(),
                    Access::empty(),
                );
                let mut bytes = [0; _];
                let address = span.map_err(LocalFault::Protection)?.address;
                from.owner.memory().read(address, &mut bytes).map_err(LocalFault::Unmapped)?;
                AddressVector::from_infinihost(&bytes)
            }
        };
        if vector.pd != from.pd {
            return Err(LocalFault::ForeignAddressHandle { handle_pd: vector.pd, qp_pd: from.pd });
        }
        Ok(vector)
    }

    fn unicast(
        &mut self,
        from: &QpContext,
        packet: &Packet<'_>,
        destination: Destination,
    ) -> Result<(), Failure> {
        let to = self.network.route(&self.queues.qps, from, destination)?.clone();
        if let Some((sent, port)) = packet.vector.mac.zip(self.network.port_spec(to.port()))
            && !self.network.has_mac(to.port(), sent)
        {
            return Err(Failure::Discarded(
                DiscardReason::WrongMac { sent, expected: port.mac }.into(),
            ));
        }
        self.deliver_datagram(from, to, packet)
    }

    fn multicast(
        &mut self,
        from: &QpContext,
        packet: &Packet<'_>,
        group: Gid,
    ) -> Result<Vec<Failure>, Discard> {
        let link_layer = self.network.exit_port(from)?.link_layer;
        let members =
            self.network.groups.members(group).ok_or(DiscardReason::EmptyGroup { group })?;
        let members = (members.iter().filter_map(|&member| self.queues.qps.context(member)))
            .filter(|to| {
                to.service == Service::Ud
                    && self.network.is_reached_by_broadcast(from, to, link_layer)
            });
        let members = members.cloned().collect();
        Ok(self.deliver_copies(from, members, |requester, to| {
            requester.deliver_datagram(from, to, packet)
        }))
    }

    /// Gives a copy to each QP, and says why some got none. A sender need not be ready for its own.
    pub(super) fn deliver_copies(
        &mut self,
        from: &QpContext,
        receivers: Vec<QpContext>,
        mut deliver: impl FnMut(&mut Self, QpContext) -> Result<(), Failure>,
    ) -> Vec<Failure> {
        if let Some(exchange) = self.reports.tap.as_mut().and_then(|tap| tap.last_mut()) {
            exchange.receivers.extend(receivers.iter().map(QpContext::process));
        }
        let failures = receivers.into_iter().filter_map(|to| {
            let admitted = self
                .network
                .check_receiver(&self.queues.qps, from, &to)
                .map_err(Failure::Discarded);
            admitted.and_then(|()| deliver(self, to)).err()
        });
        let is_own = |failure: &Failure| matches!(failure, Failure::Discarded(Discard { at: Some(at), .. }) if at.qp == from.id);
        failures.filter(|failure| !is_own(failure)).collect()
    }

    fn deliver_datagram(
        &mut self,
        from: &QpContext,
        to: QpContext,
        packet: &Packet<'_>,
    ) -> Result<(), Failure> {
        self.traverse_link(from, to.id)?;
        self.count_received(to.port(), packet.payload.len() as u64, ONE_PACKET);
        let (sent, expected) = (packet.qkey, to.attributes.qkey);
        if sent != expected {
            return Err(to.discards(DiscardReason::QKey { sent, expected }).into());
        }
        let mut arrival = ReceiveInfo {
            length: u32::try_from(GRH_LENGTH + packet.payload.len()).unwrap_or(u32::MAX),
            service_level: packet.vector.service_level,
            has_grh: matches!(packet.header, Header::Global(_)),
            vlan: packet.vector.vlan,
            checksums: Framing::IpOverIb.verify_checksums(&packet.payload),
            ..self.arrival(from, &to, packet.request)
        };
        if packet.vector.dlid == PERMISSIVE_LID {
            arrival.source_lid = PERMISSIVE_LID;
        }
        self.responder(to, None).deliver(from.id, Some(&packet.header), &packet.payload, arrival)
    }
}

/// A GRH, which is laid out as an IPv6 header.
fn route_header(
    route: &GlobalRoute,
    source: Gid,
    payload: usize,
    has_immediate: bool,
) -> [u8; GRH_LENGTH] {
    /// The base and datagram transport headers, and the invariant CRC.
    const TRANSPORT_OVERHEAD: usize = 12 + 8 + 4;
    const NEXT_HEADER_TRANSPORT: u8 = 0x1b;
    const WORD: usize = 4;

    let immediate = if has_immediate { WORD } else { 0 };
    let header = etherparse::Ipv6Header {
        traffic_class: route.traffic_class,
        flow_label: route.flow_label.try_into().unwrap_or_default(),
        payload_length: u16::try_from(
            TRANSPORT_OVERHEAD + immediate + payload.next_multiple_of(WORD),
        )
        .unwrap_or(0),
        next_header: NEXT_HEADER_TRANSPORT.into(),
        hop_limit: route.hop_limit,
        source: source.0,
        destination: route.dgid,
    };
    header.to_bytes()
}
