//! Decodes a flow rule: a control segment, and a specification for each header that must match.

use ferrule_transport::{Field, FieldMatch, FlowKind, Gid};
use zerocopy::FromBytes;
use zerocopy::big_endian::{U16, U32};

use super::command::{Outcome, Refusal, Status, low24};

// The types of rule.
const REGULAR: u8 = 0;
const ALL_DEFAULT: u8 = 1;
const MULTICAST_DEFAULT: u8 = 3;
const MIRROR_RECEIVED: u8 = 4;
const MIRROR_SENT: u8 = 5;
const UNICAST_SNIFFER: u8 = 6;
const MULTICAST_SNIFFER: u8 = 7;

// The kinds of specification.
const ETHERNET: u16 = 0xe001;
const IPV4: u16 = 0xe002;
const TCP: u16 = 0xe004;
const INFINIBAND: u16 = 0xe005;
const UDP: u16 = 0xe006;

const ALLOW_LOOPBACK: u8 = 1 << 3;
const WHOLE_MAC: u64 = (1 << 48) - 1;
const MULTICAST_BIT: u64 = 1 << 40;

#[derive(FromBytes)]
#[repr(C)]
struct Control {
    priority: U16,
    rule_type: u8,
    flags: u8,
    _reserved_04: [u8; 3],
    port: u8,
    qpn: U32,
    _reserved_0c: [u8; 4],
}

#[derive(FromBytes)]
#[repr(C)]
struct SpecHeader {
    words: u8,
    _reserved_01: u8,
    kind: U16,
    _reserved_04: [u8; 4],
}

/// A value and its mask, each in the low bits of a field of `N` bytes.
#[derive(FromBytes)]
#[repr(C)]
struct Masked<const N: usize> {
    value: [u8; N],
    mask: [u8; N],
}

impl<const N: usize> Masked<N> {
    fn on(&self, field: Field) -> FieldMatch {
        FieldMatch { field, value: number(&self.value), mask: number(&self.mask) }
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << u8::BITS | u64::from(byte))
}

#[derive(FromBytes)]
#[repr(C)]
struct EthernetSpec {
    destination: Masked<8>,
    source: Masked<8>,
    _reserved: u8,
    has_ether_type: u8,
    ether_type: U16,
    vlan_mask: U16,
    vlan: U16,
}

/// The specification of IPv4 addresses, or of TCP or UDP ports.
#[derive(FromBytes)]
#[repr(C)]
struct PairSpec {
    destination: Masked<4>,
    source: Masked<4>,
}

#[derive(FromBytes)]
#[repr(C)]
struct InfinibandSpec {
    _qpn: Masked<4>,
    dgid: Masked<16>,
}

/// What a rule gives to its QP.
#[derive(Clone)]
pub(super) enum Traffic {
    Group { gid: Gid, block_loopback: bool },
    Frames { port: u8, kind: FlowKind, dont_trap: bool },
    Nothing,
}

impl Traffic {
    pub fn to_mac(port: u8, mac: [u8; 6]) -> Self {
        Self::Frames { port, kind: by_mac(number(&mac), WHOLE_MAC), dont_trap: false }
    }
}

fn by_mac(value: u64, mask: u64) -> FlowKind {
    let matches = vec![FieldMatch { field: Field::DestinationMac, value, mask }];
    FlowKind::Normal { matches, priority: 0 }
}

fn cut_short() -> Refusal {
    Status::BadParameter.because("the flow rule is cut short")
}

fn parse<T: FromBytes>(bytes: &[u8]) -> Outcome<(T, &[u8])> {
    T::read_from_prefix(bytes).map_err(|_| cut_short())
}

/// Gives the rule's QP number and its traffic.
pub(super) fn decode(rule: &[u8]) -> Outcome<(u32, Traffic)> {
    let (control, specs) = parse::<Control>(rule)?;
    let frames = |kind, dont_trap| Traffic::Frames { port: control.port, kind, dont_trap };
    let traffic = match control.rule_type {
        REGULAR => regular(&control, specs)?,
        ALL_DEFAULT => frames(FlowKind::AllDefault, false),
        MULTICAST_DEFAULT => frames(FlowKind::MulticastDefault, false),
        MIRROR_RECEIVED => frames(FlowKind::Sniffer, false),
        // The driver makes a sniffer from both mirrors, and the transport needs only one rule.
        MIRROR_SENT => Traffic::Nothing,
        UNICAST_SNIFFER => frames(by_mac(0, MULTICAST_BIT), true),
        MULTICAST_SNIFFER => frames(by_mac(MULTICAST_BIT, MULTICAST_BIT), true),
        other => return Err(Status::BadParameter.because(format!("no flow rule has type {other}"))),
    };
    Ok((low24(control.qpn), traffic))
}

fn regular(control: &Control, mut specs: &[u8]) -> Outcome<Traffic> {
    let exactly = |field, value| FieldMatch { field, value, mask: u64::MAX };
    let mut matches = Vec::new();
    while !specs.is_empty() {
        let length = usize::from(parse::<SpecHeader>(specs)?.0.words) * size_of::<U32>();
        let (spec, rest) = specs.split_at_checked(length).ok_or_else(cut_short)?;
        let (header, body) = parse::<SpecHeader>(spec)?;
        specs = rest;
        match header.kind.get() {
            INFINIBAND => {
                let gid = Gid(parse::<InfinibandSpec>(body)?.0.dgid.value);
                let block_loopback = control.flags & ALLOW_LOOPBACK == 0;
                return Ok(Traffic::Group { gid, block_loopback });
            }
            ETHERNET => {
                let spec = parse::<EthernetSpec>(body)?.0;
                if number(&spec.source.mask) != 0 {
                    return Err(Status::BadParameter.because("the card matches no source MAC"));
                }
                let (value, mask) = (spec.vlan.get().into(), spec.vlan_mask.get().into());
                matches.push(spec.destination.on(Field::DestinationMac));
                matches.push(FieldMatch { field: Field::VlanTag, value, mask });
                if spec.has_ether_type != 0 {
                    matches.push(exactly(Field::EtherType, spec.ether_type.get().into()));
                }
            }
            IPV4 => {
                let PairSpec { destination, source } = parse(body)?.0;
                matches.push(destination.on(Field::DestinationIpv4));
                matches.push(source.on(Field::SourceIpv4));
            }
            kind @ (TCP | UDP) => {
                let PairSpec { destination, source } = parse(body)?.0;
                matches.push(exactly(Field::IpProtocol, if kind == TCP { 6 } else { 17 }));
                matches.push(destination.on(Field::DestinationPort));
                matches.push(source.on(Field::SourcePort));
            }
            kind => {
                return Err(Status::BadParameter
                    .because(format!("the card matches no header of kind {kind:#x}")));
            }
        }
    }
    let kind = FlowKind::Normal { matches, priority: control.priority.get() };
    Ok(Traffic::Frames { port: control.port, kind, dont_trap: false })
}
