//! Cards and their ports. All InfiniBand ports share one subnet, and all Ethernet ports one LAN.

use std::fmt;
use std::net::Ipv6Addr;

use serde::Serialize;

use crate::guest::Guest;

/// A global identifier, in network byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    pub fn is_multicast(self) -> bool {
        Ipv6Addr::from(self.0).is_multicast()
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum LinkLayer {
    InfiniBand,
    Ethernet,
}

/// A port's addresses.
#[derive(Clone, Debug)]
pub struct PortSpec {
    pub link_layer: LinkLayer,
    /// 0 on Ethernet.
    pub lid: u16,
    /// The GID table; all-zero entries are empty.
    pub gids: Vec<Gid>,
    pub pkeys: Vec<u16>,
    pub mac: [u8; 6],
    /// The active MTU, in bytes.
    pub mtu: u32,
}

impl PortSpec {
    pub(crate) fn gid(&self, index: u8) -> Gid {
        self.gids.get(usize::from(index)).copied().unwrap_or_default()
    }

    pub(crate) fn has_gid(&self, gid: Gid) -> bool {
        gid != Gid::default() && self.gids.contains(&gid)
    }

    pub(crate) fn pkey(&self, index: u16) -> u16 {
        self.pkeys.get(usize::from(index)).copied().unwrap_or_default()
    }
}

/// A card, as far as delivery depends on it.
#[derive(Clone, Debug)]
pub struct DeviceSpec {
    /// The name that programs see, such as `mlx4_0`.
    pub name: String,
    pub ports: Vec<PortSpec>,
    /// The longest message, in bytes.
    pub max_message: u64,
    /// The frequency of the clock that stamps completions.
    pub clock_khz: u32,
}

pub(crate) struct Port {
    pub spec: PortSpec,
    pub up: bool,
}

pub(crate) struct Device {
    pub name: String,
    pub ports: Vec<Port>,
    pub max_message: u64,
    pub clock_khz: u32,
    /// Present if a virtual machine's own driver runs the card.
    pub guest: Option<Guest>,
}

impl From<DeviceSpec> for Device {
    fn from(DeviceSpec { name, ports, max_message, clock_khz }: DeviceSpec) -> Self {
        let ports = ports.into_iter().map(|spec| Port { spec, up: true }).collect();
        Self { name, ports, max_message, clock_khz, guest: None }
    }
}
