//! The addresses of a node's card and its ports. They follow from the node's number.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::{Range, RangeInclusive};

use ferrule_transport::{Gid, LinkLayer, PortSpec};

use crate::model::{Link, Model};

pub const PORTS: RangeInclusive<u8> = 1..=2;
pub const MULTICAST_LIDS: Range<u16> = 0xc000..0xffff;
pub const DEFAULT_PKEY: u16 = 0xffff;
/// Port 1 of the default node plays the subnet manager.
pub const SM_LID: u16 = 1;
/// The name and the index of the interface that every network namespace has.
pub const LOOPBACK_NETDEV: (&str, u32) = ("lo", 1);
/// A named node's own loopback address is this, and then its number.
const NODE_LOOPBACK: [u8; 2] = [127, 254];
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;
/// The bit of a MAC that is inverted in an IPv6 address.
const UNIVERSAL: u8 = 2;
/// The VLAN of an Ethernet port's second GID.
const VLAN: u16 = 100;

/// A node's number. Nodes are numbered in the order of their first use, after the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u16);

impl NodeId {
    pub const DEFAULT: Self = Self(0);

    /// The low bits of the node's GUIDs and MACs. The last hex digit is left for the port.
    fn serial(self) -> u16 {
        self.0 << 4
    }

    pub fn guid(self) -> u64 {
        0x0002_c903_00fe_0000 + u64::from(self.serial())
    }

    pub fn system_guid(self) -> u64 {
        self.guid() + 3
    }

    pub(crate) fn loopback(self) -> Ipv4Addr {
        let ([a, b], [c, d]) = (NODE_LOOPBACK, self.0.to_be_bytes());
        if self == Self::DEFAULT { Ipv4Addr::LOCALHOST } else { Ipv4Addr::new(a, b, c, d) }
    }

    pub(crate) fn of_loopback(ip: IpAddr) -> Option<Self> {
        let IpAddr::V4(ip) = ip else { return None };
        let [a, b, c, d] = ip.octets();
        Some(Self(u16::from_be_bytes([c, d])))
            .filter(|&id| [a, b] == NODE_LOOPBACK && id != Self::DEFAULT)
    }
}

/// A port as the firmware has it, before any driver has run.
pub fn describe_bare(model: &Model, node: NodeId, port: u8) -> PortSpec {
    let [high, low] = (node.serial() + u16::from(port)).to_be_bytes();
    let (link_layer, lid) = match model.is_ethernet() {
        true => (LinkLayer::Ethernet, 0),
        false => (LinkLayer::InfiniBand, 2 * node.0 + u16::from(port)),
    };
    PortSpec {
        link_layer,
        lid,
        gids: vec![link_local(node.guid() + u64::from(port))],
        pkeys: vec![DEFAULT_PKEY],
        mac: [0x00, 0x02, 0xc9, 0xfe, high, low],
        mtu: model.limits.mtu,
    }
}

pub fn describe(model: &Model, node: NodeId, port: u8) -> PortSpec {
    let mut spec = describe_bare(model, node, port);
    if model.is_ethernet() {
        spec.gids = vec![mac_gid(spec.mac, None), mac_gid(spec.mac, Some(VLAN))];
    }
    spec.gids.resize(model.limits.gids.into(), Gid::default());
    spec.pkeys.resize(model.limits.pkeys.into(), 0);
    spec
}

fn link_local(interface: u64) -> Gid {
    Gid((LINK_LOCAL_PREFIX | u128::from(interface)).to_be_bytes())
}

pub fn ip_gid(address: IpAddr) -> Gid {
    match address {
        IpAddr::V4(ip) => Gid(ip.to_ipv6_mapped().octets()),
        IpAddr::V6(ip) => Gid(ip.octets()),
    }
}

/// A link-local RoCE GID, which holds its MAC and VLAN.
fn mac_gid([a, b, c, d, e, f]: [u8; 6], vlan: Option<u16>) -> Gid {
    const UNTAGGED: u16 = 0xfffe;
    let [high, low] = vlan.unwrap_or(UNTAGGED).to_be_bytes();
    link_local(u64::from_be_bytes([a ^ UNIVERSAL, b, c, high, low, d, e, f]))
}

/// The MAC and the VLAN in a GID, if it is link-local.
pub fn mac_in(gid: Gid) -> Option<([u8; 6], Option<u16>)> {
    const VLANS: u16 = 0x1000;
    let [.., a, b, c, high, low, d, e, f] = gid.0;
    let vlan = Some(u16::from_be_bytes([high, low])).filter(|&vlan| vlan < VLANS);
    (u128::from_be_bytes(gid.0) >> 64 == LINK_LOCAL_PREFIX >> 64)
        .then_some(([a ^ UNIVERSAL, b, c, d, e, f], vlan))
}

/// `enum ibv_mtu`, which counts from 1 for 256 bytes; 0 stands for none.
pub fn mtu_code(bytes: u32) -> u8 {
    (1..=5).find(|&code| mtu_bytes(code) == Some(bytes)).unwrap_or(0)
}

pub fn mtu_bytes(code: u8) -> Option<u32> {
    (1..=5).contains(&code).then(|| 128 << code)
}

/// A link's speed in each of the ways that the kernel reports it. Every link is four lanes wide.
pub struct Speed {
    pub active_speed: u8,
    /// `enum ibv_rate`.
    pub rate: u8,
    pub text: &'static str,
}

impl Link {
    pub fn speed(self) -> Speed {
        let (active_speed, rate, text) = match self {
            Link::Sdr => (1, 3, "10 Gb/sec (4X SDR)"),
            Link::Ddr => (2, 6, "20 Gb/sec (4X DDR)"),
            Link::Qdr | Link::Ethernet40 => (4, 7, "40 Gb/sec (4X QDR)"),
            Link::Fdr => (16, 12, "56 Gb/sec (4X FDR)"),
        };
        Speed { active_speed, rate, text }
    }

    /// `port_cap_flags`.
    pub fn capabilities(self) -> u32 {
        const CONNECTION_MANAGER: u32 = 1 << 16;
        const EXTENDED_SPEEDS: u32 = 1 << 14;
        const IP_BASED_GIDS: u32 = 1 << 26;
        /// Traps, path migration, SL mapping, a system image GUID, vendor classes, notices and re-registration.
        const MANAGEMENT: u32 = 0x0250_0868;
        match self {
            Link::Ethernet40 => CONNECTION_MANAGER | IP_BASED_GIDS,
            Link::Fdr => CONNECTION_MANAGER | MANAGEMENT | EXTENDED_SPEEDS,
            Link::Sdr | Link::Ddr | Link::Qdr => CONNECTION_MANAGER | MANAGEMENT,
        }
    }

    /// The logical and the physical state of a port, each as a number and a name.
    pub fn states(self, up: bool) -> [(u8, &'static str); 2] {
        match (up, self) {
            (true, _) => [(4, "ACTIVE"), (5, "LinkUp")],
            (false, Link::Ethernet40) => [(1, "DOWN"), (3, "Disabled")],
            (false, _) => [(1, "DOWN"), (2, "Polling")],
        }
    }
}

/// Groups of four hex digits, as sysfs writes GUIDs and GIDs.
pub fn grouped(bytes: &[u8]) -> String {
    let groups: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&pair| format!("{:04x}", u16::from_be_bytes(pair)))
        .collect();
    groups.join(":")
}
