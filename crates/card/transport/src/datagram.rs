//! UD sends, to one QP or to a multicast group.

use ferrule_rings::{
    AddressVector, Arrival, ArrivalKind, Datagram, GlobalRoute, Operation, Route, SendRequest,
    Service,
};

use crate::cause::{LocalFault, LossReason, Setback};
use crate::dma::Source;
use crate::ethernet::Framing;
use crate::failure::Attempt;
use crate::guest::PERMISSIVE_LID;
use crate::protection::Place;
use crate::qp::Endpoint;
use crate::route::Destination;
use crate::{Access, Fabric, Gid};

pub(crate) const GRH_LENGTH: usize = 40;
/// A Q_Key with this bit set in a request stands for the sending QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;
const FIRST_MULTICAST_LID: u16 = 0xc000;

/// What a UD receive gets in its first 40 bytes.
pub(crate) enum Header {
    /// Nothing: they stay as they were.
    Local,
    Global([u8; GRH_LENGTH]),
}

/// A datagram on the wire.
struct Packet<'a> {
    request: &'a SendRequest,
    kind: ArrivalKind,
    vector: AddressVector,
    qkey: u32,
    header: Header,
    payload: Vec<u8>,
}

impl Fabric {
    pub(crate) fn send_datagram(
        &mut self,
        attempt: Attempt<'_>,
        request: &SendRequest,
        datagram: &Datagram,
    ) -> Result<(), Setback> {
        let from = attempt.from;
        let packet = self.assemble(from, request, datagram)?;
        let (lid, gid) = (packet.vector.dlid, packet.vector.global.map(|route| Gid(route.dgid)));
        match gid {
            Some(group) if group.is_multicast() => self.multicast(attempt, &packet, group),
            None if (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&lid) => {
                Err(Setback::Lost(LossReason::NoRouteHeader.into()))
            }
            _ => {
                let to = self.route(from, Destination { lid, gid, qpn: datagram.qpn })?.clone();
                if let Some((sent, port)) = packet.vector.mac.zip(self.port_spec(to.port()))
                    && sent != port.mac
                {
                    return Err(Setback::Lost(
                        LossReason::WrongMac { sent, expected: port.mac }.into(),
                    ));
                }
                self.deliver_datagram(from, to, &packet)
            }
        }
    }

    fn assemble<'a>(
        &self,
        from: &Endpoint,
        request: &'a SendRequest,
        datagram: &Datagram,
    ) -> Result<Packet<'a>, LocalFault> {
        let vector = self.address_vector(from, datagram.route)?;
        let port = self.port_spec(from.port());
        let (length, mtu) = (request.payload.length(), port.map_or(0, |port| port.mtu));
        if length > mtu.into() {
            return Err(LocalFault::DatagramTooLong { length, mtu });
        }
        let mut payload =
            self.source(from, &request.payload)?.into_packet().map_err(LocalFault::Unmapped)?;
        Framing::IpOverIb.fill_checksums(&mut payload, request);
        let kind = match request.operation {
            Operation::SendWithImmediate { immediate } => ArrivalKind::SendWithImmediate(immediate),
            _ => ArrivalKind::Send,
        };
        let header = vector.global.zip(port).map_or(Header::Local, |(route, port)| {
            let source = route.sgid.map_or_else(|| port.gid(route.sgid_index), Gid);
            Header::Global(route_header(&route, source, payload.len(), kind))
        });
        let qkey =
            if datagram.qkey & CONTROLLED_QKEY == 0 { datagram.qkey } else { from.attributes.qkey };
        Ok(Packet { request, kind, vector, qkey, header, payload })
    }

    fn address_vector(&self, from: &Endpoint, route: Route) -> Result<AddressVector, LocalFault> {
        let vector = match route {
            Route::Vector(vector) => vector,
            Route::InMemory(entry) => {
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

    fn multicast(
        &mut self,
        attempt: Attempt<'_>,
        packet: &Packet<'_>,
        group: Gid,
    ) -> Result<(), Setback> {
        let from = attempt.from;
        let link_layer = self.exit_port(from)?.link_layer;
        let members = self
            .groups
            .get(&group)
            .ok_or(Setback::Lost(LossReason::EmptyGroup { group }.into()))?;
        let members: Vec<Endpoint> = (members.iter().filter_map(|&member| self.endpoint(member)))
            .filter(|to| to.service == Service::Ud && self.hears(from, to, link_layer))
            .collect();
        for to in members {
            let admitted = self.admit(from, &to).map_err(Setback::Lost);
            if let Err(setback) = admitted.and_then(|()| self.deliver_datagram(from, to, packet)) {
                self.drop_copy(attempt, setback);
            }
        }
        Ok(())
    }

    fn deliver_datagram(
        &mut self,
        from: &Endpoint,
        to: Endpoint,
        packet: &Packet<'_>,
    ) -> Result<(), Setback> {
        if packet.qkey != to.attributes.qkey {
            return Err(to
                .turns_away(LossReason::QKey { sent: packet.qkey, expected: to.attributes.qkey })
                .into());
        }
        let to = self.responder(to, None)?;
        let receive = self.consume(&to)?;
        let receive =
            self.scatter(&to, receive, Some(&packet.header), Source::Inline(&packet.payload))?;
        let mut arrival = Arrival {
            source_qpn: self.wire_qpn(from.id),
            length: u32::try_from(GRH_LENGTH + packet.payload.len()).unwrap_or(u32::MAX),
            service_level: packet.vector.service_level,
            has_grh: matches!(packet.header, Header::Global(_)),
            vlan: packet.vector.vlan,
            checksums: Framing::IpOverIb.verify_checksums(&packet.payload),
            ..self.arrival(from, &to.end, packet.request, packet.kind)
        };
        if packet.vector.dlid == PERMISSIVE_LID {
            arrival.source_lid = PERMISSIVE_LID;
        }
        self.complete_receive(receive, arrival);
        self.count_received(to.end.id, packet.payload.len() as u64);
        Ok(())
    }
}

/// A GRH, which is laid out as an IPv6 header.
fn route_header(
    route: &GlobalRoute,
    source: Gid,
    payload: usize,
    kind: ArrivalKind,
) -> [u8; GRH_LENGTH] {
    /// The base and datagram transport headers, and the invariant CRC.
    const TRANSPORT_OVERHEAD: usize = 12 + 8 + 4;
    const NEXT_HEADER_TRANSPORT: u8 = 0x1b;
    const WORD: usize = 4;

    let immediate = if kind == ArrivalKind::Send { 0 } else { WORD };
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
