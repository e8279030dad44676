//! The addresses of the card and its ports. They are the same on every fabric.

use std::ops::RangeInclusive;

use ferrule_transport::{Gid, LinkLayer, PortSpec};

use crate::model::{Link, Model};

pub const PORTS: RangeInclusive<u8> = 1..=2;
pub const NODE_GUID: u64 = 0x0002_c903_00fe_0000;
pub const SYSTEM_GUID: u64 = NODE_GUID + 3;
pub const DEFAULT_PKEY: u16 = 0xffff;
/// Port 1 plays the subnet manager.
pub const SM_LID: u16 = 1;
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;
/// The VLAN of an Ethernet port's second GID.
const VLAN: u16 = 100;

pub fn describe(model: &Model, port: u8) -> PortSpec {
    let mac = [0x00, 0x02, 0xc9, 0xfe, 0x00, port];
    let (link_layer, lid, mut gids) = if model.is_ethernet() {
        (LinkLayer::Ethernet, 0, vec![mac_gid(mac, None), mac_gid(mac, Some(VLAN))])
    } else {
        (LinkLayer::InfiniBand, port.into(), vec![link_local(NODE_GUID + u64::from(port))])
    };
    gids.resize(model.limits.gids.into(), Gid::default());
    let mut pkeys = vec![DEFAULT_PKEY];
    pkeys.resize(model.limits.pkeys.into(), 0);
    PortSpec { link_layer, lid, gids, pkeys, mac, mtu: model.limits.mtu }
}

fn link_local(interface: u64) -> Gid {
    Gid((LINK_LOCAL_PREFIX | u128::from(interface)).to_be_bytes())
}

/// A RoCE GID that holds its MAC and VLAN, so that a provider resolves it without asking the host's network.
fn mac_gid([a, b, c, d, e, f]: [u8; 6], vlan: Option<u16>) -> Gid {
    const UNTAGGED: u16 = 0xfffe;
    const UNIVERSAL: u8 = 2;
    let [high, low] = vlan.unwrap_or(UNTAGGED).to_be_bytes();
    link_local(u64::from_be_bytes([a ^ UNIVERSAL, b, c, high, low, d, e, f]))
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
        /// Traps, path migration, SL mapping, a system image GUID, vendor classes, notices and re-registration.
        const MANAGEMENT: u32 = 0x0250_0868;
        match self {
            Link::Ethernet40 => CONNECTION_MANAGER,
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
