//! Flow steering: rules that send Ethernet frames to a QP.

use ferrule_transport::{Field, FieldMatch, FlowKind, FlowSpec};
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::object::ObjectType;
use crate::abi::qp::QpType;
use crate::abi::uverbs::{CreateFlow, EthernetFilter, FlowSpecHeader, Ipv4Filter, PortFilter};
use crate::program::zero_extend;
use crate::refusal::Refusal;
use crate::state::{Call, ObjectData};

const DONT_TRAP: u32 = 1 << 1;
const MAX_PRIORITY: u16 = 0xfff;

/// `enum ibv_flow_attr_type`.
const NORMAL: u32 = 0;
const ALL_DEFAULT: u32 = 1;
const MULTICAST_DEFAULT: u32 = 2;
const SNIFFER: u32 = 3;

/// `enum ibv_flow_spec_type`.
const ETHERNET: u32 = 0x20;
const IPV4: u32 = 0x30;
const TCP: u32 = 0x40;
const UDP: u32 = 0x41;

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << u8::BITS | u64::from(byte))
}

fn masked<const N: usize>(field: Field, value: [u8; N], mask: [u8; N]) -> FieldMatch {
    FieldMatch { field, value: big_endian(&value), mask: big_endian(&mask) }
}

fn value_and_mask<Filter: FromBytes + IntoBytes>(body: &[u8]) -> (Filter, Filter) {
    let (value, mask) = body.split_at(body.len() / 2);
    (zero_extend(value), zero_extend(mask))
}

/// What one specification asks of a frame. The driver passes only these fields to the card, and accepts an Ethernet
/// source and type without passing them on.
fn matches_of(spec_type: u32, body: &[u8]) -> Result<Vec<FieldMatch>, Refusal> {
    const ETHER_TYPE_IPV4: [u8; 2] = [0x08, 0x00];
    const PROTOCOL_TCP: u8 = 6;
    const PROTOCOL_UDP: u8 = 17;
    match spec_type {
        ETHERNET => {
            let (value, mask) = value_and_mask::<EthernetFilter>(body);
            Ok(vec![
                masked(Field::DestinationMac, value.dst_mac, mask.dst_mac),
                masked(Field::VlanTag, value.vlan_tag, mask.vlan_tag),
            ])
        }
        IPV4 => {
            let (value, mask) = value_and_mask::<Ipv4Filter>(body);
            if mask.proto_tos_ttl_flags != [0; _] {
                return Err(Refusal::Invalid("this card steers IPv4 by its addresses alone"));
            }
            Ok(vec![
                masked(Field::EtherType, ETHER_TYPE_IPV4, [0xff; _]),
                masked(Field::SourceIpv4, value.src_ip, mask.src_ip),
                masked(Field::DestinationIpv4, value.dst_ip, mask.dst_ip),
            ])
        }
        TCP | UDP => {
            let (value, mask) = value_and_mask::<PortFilter>(body);
            Ok(vec![
                masked(
                    Field::IpProtocol,
                    [if spec_type == TCP { PROTOCOL_TCP } else { PROTOCOL_UDP }],
                    [0xff],
                ),
                masked(Field::SourcePort, value.src_port, mask.src_port),
                masked(Field::DestinationPort, value.dst_port, mask.dst_port),
            ])
        }
        _ => Err(Refusal::Invalid(
            "this card steers by IBV_FLOW_SPEC_ETH, _IPV4, _TCP and _UDP alone",
        )),
    }
}

fn parse_specs(request: &CreateFlow, specs: &[u8]) -> Result<Vec<FieldMatch>, Refusal> {
    let bad_size =
        || Refusal::Invalid("the sizes of the flow's specifications do not add up to its own");
    let mut rest = specs.get(..request.size.into()).ok_or_else(bad_size)?;
    let mut matches = Vec::new();
    for _ in 0..request.num_of_specs {
        let header: FlowSpecHeader = zero_extend(rest);
        let spec = rest.split_off(..usize::from(header.size)).ok_or_else(bad_size)?;
        matches.extend(matches_of(
            header.spec_type,
            spec.get(size_of::<FlowSpecHeader>()..).ok_or_else(bad_size)?,
        )?);
    }
    matches.retain(|field| field.mask != 0);
    if rest.is_empty() { Ok(matches) } else { Err(bad_size()) }
}

fn flow_kind(request: &CreateFlow, specs: &[u8]) -> Result<FlowKind, Refusal> {
    let (matches, priority) = (parse_specs(request, specs)?, request.priority);
    Refusal::unless_in("priority", priority, 0..=MAX_PRIORITY)?;
    Refusal::unless_among("flags", request.flags, DONT_TRAP)?;
    if request.flags == DONT_TRAP {
        const GROUP_BIT: u64 = 1 << 40;
        let by_group_bit =
            |test: &FieldMatch| test.field == Field::DestinationMac && test.mask == GROUP_BIT;
        if request.flow_type != NORMAL || priority != 0 || !matches.iter().all(by_group_bit) {
            return Err(Refusal::Unsupported(
                "IBV_FLOW_ATTR_FLAGS_DONT_TRAP needs a normal flow of priority 0 that tests at most the multicast bit",
            ));
        }
    }
    match request.flow_type {
        NORMAL => Ok(FlowKind::Normal { matches, priority }),
        ALL_DEFAULT => Ok(FlowKind::AllDefault),
        MULTICAST_DEFAULT => Ok(FlowKind::MulticastDefault),
        SNIFFER => Ok(FlowKind::Sniffer),
        _ => Err(Refusal::Invalid("type is not an ibv_flow_attr_type")),
    }
}

impl Call<'_> {
    pub fn create_flow(&mut self, request: CreateFlow, specs: &[u8]) -> Result<u32, Refusal> {
        if !self.device.model.is_ethernet() {
            return Err(Refusal::Unsupported(
                "flow steering needs Ethernet ports\nuse --card connectx3-roce",
            ));
        }
        Refusal::unless_in("comp_mask", request.comp_mask, 0..=0)?;
        self.port_spec("port", request.port)?;
        let qpn = self.context.objects.number(ObjectType::Qp, request.qp)?;
        if !matches!(self.find_qp(qpn)?.0.qp_type, QpType::Ud | QpType::RawPacket) {
            return Err(Refusal::Invalid("only a UD or raw-packet QP can have flows"));
        }
        let (qp, kind) = (self.device.qp(qpn), flow_kind(&request, specs)?);
        let spec = FlowSpec { qp, port: request.port, kind, dont_trap: request.flags == DONT_TRAP };
        let flow = self.fabric.create_flow(spec);
        Ok(self.add_object(ObjectType::Flow, qpn, ObjectData::Flow(flow), vec![request.qp]))
    }
}
