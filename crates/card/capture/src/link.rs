//! The link and network layers: an LRH or an Ethernet header, a GRH, and the CRCs.

use std::net::Ipv6Addr;

use etherparse::{EtherType, Ethernet2Header, IpNumber, Ipv6Header};
use ferrule_rings::AddressVector;
use ferrule_transport::{AhAttr, Exchange, Fabric, Gid, GlobalRoute, LinkLayer, PortId};

/// RoCE's first version, which is the one that ConnectX-3 speaks.
const ROCE: EtherType = EtherType(0x8915);
const NEXT_HEADER_BTH: IpNumber = IpNumber(0x1b);
const LRH_LENGTH: usize = 8;
const ICRC_LENGTH: usize = 4;
const MANAGEMENT_VL: u8 = 15;

/// InfiniBand's variant CRC, which covers the whole packet.
const VCRC: crc::Crc<u16> =
    crc::Crc::<u16>::new(&crc::Algorithm { poly: 0x100b, check: 0x0a3d, ..crc::CRC_16_USB });

/// The headers that all of a message's packets share. Addresses are the source, then the destination.
#[derive(Clone)]
pub struct Link {
    local: Local,
    grh: Option<Ipv6Header>,
    pub pkey: u16,
}

#[derive(Clone, Copy)]
enum Local {
    InfiniBand { lids: [u16; 2], service_level: u8, virtual_lane: u8 },
    Ethernet { macs: [[u8; 6]; 2], vlan_tag: Option<u16> },
}

fn path_of(vector: AddressVector) -> AhAttr {
    let AddressVector { dlid, service_level, source_path_bits, static_rate, port, .. } = vector;
    let global = vector.global.map(|route| GlobalRoute {
        dgid: Gid(route.dgid),
        flow_label: route.flow_label,
        sgid_index: route.sgid_index,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
    });
    AhAttr { dlid, service_level, source_path_bits, static_rate, port, global }
}

fn grh(route: GlobalRoute, source: [u8; 16]) -> Ipv6Header {
    Ipv6Header {
        traffic_class: route.traffic_class,
        flow_label: route.flow_label.try_into().unwrap_or_default(),
        payload_length: 0,
        next_header: NEXT_HEADER_BTH,
        hop_limit: route.hop_limit,
        source,
        destination: route.dgid.0,
    }
}

/// A GID that is made from a MAC address has its VLAN in place of the usual `ff:fe`.
fn vlan_in(gid: [u8; 16]) -> Option<u16> {
    const VLAN_IDS: u16 = 1 << 12;
    let id = u16::from_be_bytes([gid[11], gid[12]]);
    (Ipv6Addr::from(gid).is_unicast_link_local() && id < VLAN_IDS).then_some(id)
}

impl Link {
    /// From the requester to the responder.
    pub fn of(fabric: &Fabric, exchange: &Exchange) -> Option<Self> {
        let attributes = &exchange.attributes;
        let port = fabric
            .port_spec(PortId { device: exchange.requester.device, number: attributes.port })?;
        let vector = exchange.datagram.map(|(vector, _)| vector);
        let path = vector.map_or(attributes.path, path_of);

        let given_sgid = vector.and_then(|vector| vector.global?.sgid);
        let grh =
            path.global.map(|route| grh(route, given_sgid.unwrap_or(port.gid(route.sgid_index).0)));
        let local = match port.link_layer {
            LinkLayer::InfiniBand => Local::InfiniBand {
                lids: [port.lid | u16::from(path.source_path_bits), path.dlid],
                service_level: path.service_level,
                virtual_lane: if exchange.source_qpn == 0 { MANAGEMENT_VL } else { 0 },
            },
            LinkLayer::Ethernet => {
                let responder = exchange.responder_port.and_then(|port| fabric.port_spec(port));
                let mac = vector.and_then(|vector| vector.mac).or(responder.map(|port| port.mac));
                let priority = u16::from(path.service_level) << 13;
                let of_gid =
                    grh.as_ref().and_then(|grh| vlan_in(grh.source)).map(|id| priority | id);
                let vlan_tag = vector.map_or(of_gid, |vector| vector.vlan);
                Local::Ethernet { macs: [port.mac, mac.unwrap_or_default()], vlan_tag }
            }
        };
        Some(Self { local, grh, pkey: port.pkey(attributes.pkey_index) })
    }

    pub fn reversed(&self) -> Self {
        let mut back = self.clone();
        match &mut back.local {
            Local::InfiniBand { lids, .. } => lids.reverse(),
            Local::Ethernet { macs, .. } => macs.reverse(),
        }
        if let Some(grh) = &mut back.grh {
            std::mem::swap(&mut grh.source, &mut grh.destination);
        }
        back
    }

    pub fn is_ethernet(&self) -> bool {
        matches!(self.local, Local::Ethernet { .. })
    }

    /// `transport` runs from the BTH to the end of the padded payload.
    pub fn wrap(&self, transport: &[u8]) -> Vec<u8> {
        let payload_length = u16::try_from(transport.len() + ICRC_LENGTH).unwrap_or(u16::MAX);
        let grh = self.grh.clone().map(|grh| Ipv6Header { payload_length, ..grh });
        let mut bytes = self.local_header(payload_length);
        let icrc = invariant_crc(&bytes, grh.as_ref(), transport);
        bytes.extend(grh.iter().flat_map(Ipv6Header::to_bytes));
        bytes.extend(transport);
        bytes.extend(icrc.to_le_bytes());
        if !self.is_ethernet() {
            bytes.extend(VCRC.checksum(&bytes).to_le_bytes());
        }
        bytes
    }

    fn local_header(&self, payload_length: u16) -> Vec<u8> {
        match self.local {
            Local::InfiniBand { lids: [slid, dlid], service_level, virtual_lane } => {
                // The LRH's next header is a GRH or a BTH, and its length is in words.
                let (next_header, header_words) = if self.grh.is_some() { (3, 12) } else { (2, 2) };
                let first =
                    u16::from_be_bytes([virtual_lane << 4, service_level << 4 | next_header]);
                let words = [first, dlid, header_words + payload_length / 4, slid];
                words.into_iter().flat_map(u16::to_be_bytes).collect()
            }
            Local::Ethernet { macs: [source, destination], vlan_tag } => {
                let ether_type = vlan_tag.map_or(ROCE, |_| EtherType::VLAN_TAGGED_FRAME);
                let header = Ethernet2Header { source, destination, ether_type }.to_bytes();
                let tagged = vlan_tag.into_iter().flat_map(|tag| [tag, ROCE.0]);
                header.into_iter().chain(tagged.flat_map(u16::to_be_bytes)).collect()
            }
        }
    }
}

/// The ICRC counts as ones whatever a switch or a router may change on the way.
fn invariant_crc(local_header: &[u8], grh: Option<&Ipv6Header>, transport: &[u8]) -> u32 {
    /// The byte of a BTH that carries congestion marks.
    const BTH_VARIANT_BYTE: usize = 4;
    let mut crc = crc32fast::Hasher::new();
    if let Some(grh) = grh {
        let flow_label = etherparse::Ipv6FlowLabel::try_new(etherparse::Ipv6FlowLabel::MAX_U32);
        let flow_label = flow_label.unwrap_or_default();
        let masked = Ipv6Header { traffic_class: 0xff, flow_label, hop_limit: 0xff, ..grh.clone() };
        crc.update(&[0xff; LRH_LENGTH]);
        crc.update(&masked.to_bytes());
    } else {
        crc.update(&[local_header[0] | MANAGEMENT_VL << 4]);
        crc.update(&local_header[1..]);
    }
    crc.update(&transport[..BTH_VARIANT_BYTE]);
    crc.update(&[0xff]);
    crc.update(&transport[BTH_VARIANT_BYTE + 1..]);
    crc.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An RDMA write of 14 bytes, whose CRCs are widely used to check implementations.
    #[test]
    fn the_crcs_of_a_local_packet_are_the_known_ones() {
        let local = Local::InfiniBand { lids: [0x17d2, 0x375c], service_level: 1, virtual_lane: 7 };
        let transport = concat!(
            "0a2024870087b1b3000dec2a",
            "01710a1c015d400238f27a050000000e",
            "bb884d85fd5cfba4728bc0690ed40000"
        );
        let packet = Link { local, grh: None, pkey: 0 }.wrap(&hex::decode(transport).unwrap());
        assert_eq!(hex::encode(packet), format!("7012375c000e17d2{transport}9625b75a45fa"));
    }
}
