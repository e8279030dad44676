//! Cards and their ports.

use std::fmt;
use std::net::Ipv6Addr;
use std::rc::Rc;
use std::time::Duration;

use ferrule_rings::Syndrome;
use serde::Serialize;

use super::Guest;

/// A global identifier, in network byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// On RoCE, an IPv4 group's GID is its mapped address.
    pub fn is_multicast(self) -> bool {
        Ipv6Addr::from(self.0).to_canonical().is_multicast()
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
    pub fn gid(&self, index: u8) -> Gid {
        self.gids.get(usize::from(index)).copied().unwrap_or_default()
    }

    pub(crate) fn has_gid(&self, gid: Gid) -> bool {
        gid != Gid::default() && self.gids.contains(&gid)
    }

    pub fn pkey(&self, index: u16) -> u16 {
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

/// What has passed a port. The bytes are payload, without headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCounters {
    pub packets_sent: u64,
    pub bytes_sent: u64,
    pub packets_received: u64,
    pub bytes_received: u64,
    /// These three count what befell the requests that left by it.
    pub dropped: u64,
    pub timeouts: u64,
    pub rnr_naks_received: u64,
    pub rnr_naks_sent: u64,
    pub link_downed: u64,
    /// The requests that failed, and those that arrived and were refused. Flushes do not count.
    pub send_errors: ErrorCounts,
    pub receive_errors: ErrorCounts,
}

/// A count for each status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorCounts([u32; Syndrome::RemoteAborted as usize + 1]);

impl Default for ErrorCounts {
    fn default() -> Self {
        Self([0; _])
    }
}

impl ErrorCounts {
    pub fn of(&self, syndrome: Syndrome) -> u64 {
        self.0[syndrome as usize].into()
    }

    pub(crate) fn add(&mut self, syndrome: Syndrome) {
        self.0[syndrome as usize] = self.0[syndrome as usize].saturating_add(1);
    }
}

/// The value of a card's clock, which stamps its completions.
pub(crate) fn clock_ticks(uptime: Duration, khz: u32) -> u64 {
    const NANOS_PER_MILLI: u128 = 1_000_000;
    u64::try_from(uptime.as_nanos() * u128::from(khz) / NANOS_PER_MILLI).unwrap_or(u64::MAX)
}

pub(crate) struct Port {
    pub spec: PortSpec,
    pub up: bool,
    pub counters: PortCounters,
}

pub(crate) struct Device {
    pub name: String,
    pub node: Option<Rc<str>>,
    /// Present if a virtual machine's own driver runs the card.
    pub guest: Option<Guest>,
    pub ports: Vec<Port>,
    pub max_message: u64,
    pub clock_khz: u32,
}

impl From<DeviceSpec> for Device {
    fn from(DeviceSpec { name, ports, max_message, clock_khz }: DeviceSpec) -> Self {
        let ports = ports
            .into_iter()
            .map(|spec| Port { spec, up: true, counters: PortCounters::default() })
            .collect();
        Self { name, node: None, guest: None, ports, max_message, clock_khz }
    }
}
