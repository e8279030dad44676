//! What the card reads in a frame: the fields that steer it, and its checksums.

use std::net::IpAddr;

use etherparse::checksum::Sum16BitWords;
use etherparse::{EtherType, IpNumber, LaxIpSlice};
use ferrule_rings::{Checksums, IpPayload, SendRequest};

const MAC_LENGTH: usize = 6;
const IPV4_CHECKSUM_OFFSET: usize = 10;
const TCP_CHECKSUM_OFFSET: usize = 16;
const UDP_CHECKSUM_OFFSET: usize = 6;

/// A header field that a steering rule can match, as a number in host byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    DestinationMac,
    /// 0 in a frame without a tag.
    VlanTag,
    /// The one behind the VLAN tag, if there is one.
    EtherType,
    SourceIpv4,
    DestinationIpv4,
    IpProtocol,
    /// Of TCP or UDP.
    SourcePort,
    DestinationPort,
}

/// What comes before the IP header.
#[derive(Clone, Copy)]
pub(crate) enum Framing {
    Ethernet,
    /// A UD payload, which starts with an EtherType and two reserved bytes.
    IpOverIb,
}

/// An IP packet's addresses, and where its parts are in the frame.
pub(super) struct Ip {
    pub source: IpAddr,
    destination: IpAddr,
    pub protocol: IpNumber,
    /// Empty for IPv6, which has no checksum.
    pub header: std::ops::Range<usize>,
    pub payload_start: usize,
    is_fragment: bool,
    /// The payload, unless it is cut short or a fragment.
    transport: Option<std::ops::Range<usize>>,
}

fn word_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(super) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

/// Tags a frame that holds at least its two MACs.
pub(crate) fn insert_vlan(frame: &mut Vec<u8>, tag: u16) {
    let header = [EtherType::VLAN_TAGGED_FRAME.0, tag].map(u16::to_be_bytes).concat();
    frame.splice(2 * MAC_LENGTH..2 * MAC_LENGTH, header);
}

impl Framing {
    /// The VLAN tag, the EtherType and the offset of what follows them.
    fn link_header(self, frame: &[u8]) -> Option<(u16, EtherType, usize)> {
        const TYPE_OFFSET: usize = 2 * MAC_LENGTH;
        match self {
            Self::IpOverIb => Some((0, word_at(frame, 0)?.into(), 4)),
            Self::Ethernet => match word_at(frame, TYPE_OFFSET)?.into() {
                EtherType::VLAN_TAGGED_FRAME => Some((
                    word_at(frame, TYPE_OFFSET + 2)?,
                    word_at(frame, TYPE_OFFSET + 4)?.into(),
                    TYPE_OFFSET + 6,
                )),
                ether_type => Some((0, ether_type, TYPE_OFFSET + 2)),
            },
        }
    }

    pub(super) fn ip(self, frame: &[u8]) -> Option<Ip> {
        let (_, EtherType::IPV4 | EtherType::IPV6, start) = self.link_header(frame)? else {
            return None;
        };
        let (ip, _) = LaxIpSlice::from_slice(frame.get(start..)?).ok()?;
        let payload = ip.payload();
        let payload_start = payload.payload.as_ptr().addr() - frame.as_ptr().addr();
        let header_length = ip.ipv4().map_or(0, |ipv4| ipv4.header().slice().len());
        let whole = !payload.fragmented && !payload.incomplete;
        Some(Ip {
            source: ip.source_addr(),
            destination: ip.destination_addr(),
            protocol: payload.ip_number,
            header: start..start + header_length,
            payload_start,
            is_fragment: payload.fragmented,
            transport: whole.then(|| payload_start..payload_start + payload.payload.len()),
        })
    }

    /// Fills in the checksums that a request asks for, where the frame has them.
    pub fn fill_checksums(self, frame: &mut [u8], request: &SendRequest) {
        if request.ip_checksum || request.transport_checksum {
            self.fill(frame, request.ip_checksum, request.transport_checksum);
        }
    }

    pub(super) fn fill(self, frame: &mut [u8], ip_checksum: bool, transport_checksum: bool) {
        let Some(ip) = self.ip(frame) else { return };
        let wanted = [
            ip.header_sum().filter(|_| ip_checksum),
            ip.transport_sum().filter(|_| transport_checksum),
        ];
        for Checksum { field, covers, seed } in wanted.into_iter().flatten() {
            frame[field..field + 2].fill(0);
            let sum = seed.add_slice(&frame[covers]).to_ones_complement_with_no_zero();
            frame[field..field + 2].copy_from_slice(&sum.to_ne_bytes());
        }
    }

    pub fn verify_checksums(self, frame: &[u8]) -> Checksums {
        let Some(ip) = self.ip(frame) else { return Checksums::default() };
        let holds = |Checksum { covers, seed, .. }: Checksum| {
            seed.add_slice(&frame[covers]).ones_complement() == 0
        };
        // UDP over IPv4 may leave its checksum out.
        let omitted = |sum: &Checksum| {
            ip.source.is_ipv4()
                && ip.protocol == IpNumber::UDP
                && word_at(frame, sum.field) == Some(0)
        };
        Checksums {
            ipv4: ip.source.is_ipv4(),
            ipv6: ip.source.is_ipv6(),
            payload: match ip.protocol {
                _ if ip.is_fragment => Some(IpPayload::Fragment),
                IpNumber::TCP => Some(IpPayload::Tcp),
                IpNumber::UDP => Some(IpPayload::Udp),
                _ => None,
            },
            ip_ok: ip.header_sum().is_none_or(holds),
            transport_ok: ip.transport_sum().is_some_and(|sum| omitted(&sum) || holds(sum)),
        }
    }
}

/// An Internet checksum: where it is kept, the bytes that it covers, and its pseudo-header.
struct Checksum {
    field: usize,
    covers: std::ops::Range<usize>,
    seed: Sum16BitWords,
}

impl Ip {
    fn header_sum(&self) -> Option<Checksum> {
        let field = self.header.start + IPV4_CHECKSUM_OFFSET;
        self.source.is_ipv4().then(|| Checksum {
            field,
            covers: self.header.clone(),
            seed: Sum16BitWords::new(),
        })
    }

    fn transport_sum(&self) -> Option<Checksum> {
        let covers = self.transport.clone()?;
        let offset = match self.protocol {
            IpNumber::TCP => TCP_CHECKSUM_OFFSET,
            IpNumber::UDP => UDP_CHECKSUM_OFFSET,
            _ => return None,
        };
        let seed = Sum16BitWords::new()
            .add_slice(&octets(self.source))
            .add_slice(&octets(self.destination))
            .add_2bytes([0, self.protocol.0])
            .add_2bytes(u16::try_from(covers.len()).ok()?.to_be_bytes());
        (offset + 2 <= covers.len()).then(|| Checksum {
            field: covers.start + offset,
            covers,
            seed,
        })
    }
}

/// The fields of an Ethernet frame that decide who receives it.
#[derive(Default)]
pub(crate) struct Headers {
    pub destination_mac: [u8; MAC_LENGTH],
    vlan_tag: u16,
    ether_type: u16,
    /// Source and destination.
    pub addresses: Option<[IpAddr; 2]>,
    pub protocol: Option<IpNumber>,
    pub ports: Option<[u16; 2]>,
}

impl Headers {
    pub fn parse(frame: &[u8]) -> Self {
        let Some((vlan_tag, ether_type, _)) = Framing::Ethernet.link_header(frame) else {
            return Self::default();
        };
        let ip = Framing::Ethernet.ip(frame);
        let with_ports =
            ip.as_ref().filter(|ip| matches!(ip.protocol, IpNumber::TCP | IpNumber::UDP));
        let transport = with_ports.and_then(|ip| frame.get(ip.transport.clone()?));
        Self {
            destination_mac: frame.first_chunk().copied().unwrap_or_default(),
            vlan_tag,
            ether_type: ether_type.0,
            addresses: ip.as_ref().map(|ip| [ip.source, ip.destination]),
            protocol: ip.as_ref().map(|ip| ip.protocol),
            ports: transport
                .and_then(|transport| Some([word_at(transport, 0)?, word_at(transport, 2)?])),
        }
    }

    pub fn is_multicast(&self) -> bool {
        self.destination_mac[0] & 1 != 0
    }

    pub fn field(&self, field: Field) -> Option<u64> {
        let mac = |mac: [u8; MAC_LENGTH]| {
            mac.iter().fold(0, |number, &byte| number << u8::BITS | u64::from(byte))
        };
        let ipv4 = |side: usize| match self.addresses?[side] {
            IpAddr::V4(address) => Some(address.to_bits().into()),
            IpAddr::V6(_) => None,
        };
        match field {
            Field::DestinationMac => Some(mac(self.destination_mac)),
            Field::VlanTag => Some(self.vlan_tag.into()),
            Field::EtherType => Some(self.ether_type.into()),
            Field::SourceIpv4 => ipv4(0),
            Field::DestinationIpv4 => ipv4(1),
            Field::IpProtocol => self.protocol.map(|protocol| protocol.0.into()),
            Field::SourcePort => self.ports.map(|[source, _]| source.into()),
            Field::DestinationPort => self.ports.map(|[_, destination]| destination.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, VlanId};

    use super::*;

    fn frames() -> [Vec<u8>; 2] {
        let link = || PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]);
        let (mut udp, mut tcp) = (Vec::new(), Vec::new());
        let tagged = link().single_vlan(VlanId::try_new(5).unwrap());
        tagged
            .ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64)
            .udp(1000, 2000)
            .write(&mut udp, b"odd")
            .unwrap();
        link().ipv6([1; 16], [2; 16], 64).tcp(1000, 2000, 7, 512).write(&mut tcp, b"even").unwrap();
        [udp, tcp]
    }

    #[test]
    fn checksums_are_filled_in_as_an_independent_builder_computes_them() {
        for good in frames() {
            let ip = Framing::Ethernet.ip(&good).unwrap();
            let mut frame = good.clone();
            for sum in [ip.header_sum(), ip.transport_sum()].into_iter().flatten() {
                frame[sum.field] ^= 0x55;
            }
            let spoilt = Framing::Ethernet.verify_checksums(&frame);
            assert_eq!((spoilt.ip_ok, spoilt.transport_ok), (!spoilt.ipv4, false));

            Framing::Ethernet.fill(&mut frame, true, true);
            assert_eq!(frame, good);
            let filled = Framing::Ethernet.verify_checksums(&frame);
            assert!(filled.ip_ok && filled.transport_ok);
        }
    }

    #[test]
    fn a_frame_cut_anywhere_has_no_ports_and_no_good_transport_checksum() {
        for whole in frames() {
            assert_eq!(Headers::parse(&whole).ports, Some([1000, 2000]));
            for length in 0..whole.len() {
                let mut frame = whole[..length].to_vec();
                Framing::Ethernet.fill(&mut frame, true, true);
                assert!(!Framing::Ethernet.verify_checksums(&frame).transport_ok);
                assert_eq!(Headers::parse(&frame).ports, None);
            }
        }
    }
}
