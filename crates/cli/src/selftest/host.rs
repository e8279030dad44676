//! Chooses a device and a port, and says how other hosts reach it.

use std::net::Ipv6Addr;
use std::process;

use anyhow::{Context as _, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::libraries::Provider;
use crate::request::{Access, AhAttr, GlobalRoute};
use crate::verbs::abi::PortAttr;
use crate::verbs::abi::constants::{
    ATOMIC_NONE, DEVICE_MEM_WINDOW_TYPE_2A, DEVICE_MEM_WINDOW_TYPE_2B, DEVICE_XRC,
};
use crate::verbs::{Context, Library, Pd};

/// Subnet managers hand these out from 0xc000 upwards, so this one is unlikely to be in use.
pub const MULTICAST_LID: u16 = 0xc3f0;

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Choice {
    /// The device to test [default: the first ConnectX-2/3 or InfiniHost]
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// The port to test [default: the first active one]
    #[arg(long, value_name = "NUMBER")]
    pub port: Option<u8>,
    /// The entry of the GID table to use on an Ethernet port
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    pub gid_index: u8,
}

impl Choice {
    /// Opens the device, which `provider` must serve.
    pub fn with_host(
        &self,
        provider: Provider,
        work: impl FnOnce(&Host) -> Result<()>,
    ) -> Result<()> {
        let library = Library::load()?;
        let (name, context) = self.open(&library)?;
        let served_by = context.served_by();
        ensure!(
            served_by.provider() == Some(provider),
            "{name} is served by {}; `ferrule doctor` may tell why",
            served_by.0.display()
        );
        work(&Host::new(&name, &context, self)?)
    }

    fn open<'a>(&self, library: &'a Library) -> Result<(String, Context<'a>)> {
        let mut refusal = None;
        // Listing fails where the kernel has no RDMA support, which also means no devices.
        for device in library.devices().unwrap_or_default() {
            if self
                .device
                .as_ref()
                .is_some_and(|wanted| !wanted.trim().eq_ignore_ascii_case(&device.name))
            {
                continue;
            }
            match device.open() {
                Ok(context) if context.served_by().provider().is_some() => {
                    return Ok((device.name, context));
                }
                Ok(_) => {}
                Err(error) => refusal = Some(format!("{}: {error}", device.name)),
            }
        }
        match (refusal, &self.device) {
            (Some(refusal), _) => bail!("{refusal}; `ferrule doctor` may tell why"),
            (None, Some(name)) => bail!("no ConnectX-2/3 or InfiniHost device is called {name}"),
            (None, None) => bail!(
                "found no ConnectX-2/3 or InfiniHost device; \
                 `ferrule run -- ferrule selftest` tests the software card"
            ),
        }
    }

    fn active_port(&self, context: &Context, ports: u8) -> Result<(u8, PortAttr)> {
        if let Some(number) = self.port {
            ensure!((1..=ports).contains(&number), "no port {number}: the device has 1 to {ports}");
        }
        for number in self.port.map_or(1..=ports, |number| number..=number) {
            let port = context.port(number)?;
            if port.is_active() {
                return Ok((number, port));
            }
        }
        bail!("the test needs an active port: a cable and, on InfiniBand, a subnet manager")
    }
}

/// What one host tells the other.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostInfo {
    /// For the report's heading.
    pub facts: Vec<(String, String)>,
    lid: u16,
    gid: [u8; 16],
    pub active_mtu: u32,
    pub is_ethernet: bool,
    pub has_atomics: bool,
    pub has_windows: bool,
    pub has_xrc: bool,
    pub has_multicast: bool,
}

impl HostInfo {
    pub fn mtu_bytes(&self) -> u32 {
        128 << self.active_mtu
    }

    pub fn link_layer(&self) -> &'static str {
        if self.is_ethernet { "Ethernet" } else { "InfiniBand" }
    }
}

pub struct Host<'a> {
    pub pd: Pd<'a>,
    pub info: HostInfo,
    /// The access flags of its regions and QPs.
    pub access: Access,
    port_num: u8,
    sgid_index: u8,
}

impl<'a> Host<'a> {
    fn new(name: &str, context: &'a Context, choice: &Choice) -> Result<Self> {
        let (device, library) = (context.attributes()?, context.library);
        let (port_num, port) = choice.active_port(context, device.phys_port_cnt)?;
        let sgid_index = if port.is_ethernet() { choice.gid_index } else { 0 };
        let gid = context.gid(port_num, sgid_index).context("bad --gid-index")?.0;
        ensure!(gid != [0; 16], "GID {sgid_index} of port {port_num} is empty");
        let mut info = HostInfo {
            facts: Vec::new(),
            lid: port.lid,
            gid,
            active_mtu: port.active_mtu,
            is_ethernet: port.is_ethernet(),
            has_atomics: device.atomic_cap != ATOMIC_NONE,
            has_windows: device.device_cap_flags
                & (DEVICE_MEM_WINDOW_TYPE_2A | DEVICE_MEM_WINDOW_TYPE_2B)
                != 0,
            has_xrc: device.device_cap_flags & DEVICE_XRC != 0,
            has_multicast: device.max_mcast_grp > 0,
        };
        let address = match info.is_ethernet {
            true => format!("GID {}", Ipv6Addr::from(gid)),
            false => format!("LID {}", port.lid),
        };
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let facts = [
            ("kernel", format!("{}, {}", kernel.trim(), std::env::consts::ARCH)),
            ("libibverbs", library.release().unwrap_or(library.file().display().to_string())),
            ("device", format!("{name}, {}", device.describe())),
            ("port", format!("{port_num}, {}, MTU {}, {address}", port.link(), info.mtu_bytes())),
        ];
        info.facts = facts.map(|(name, value)| (name.to_owned(), value)).into();
        let atomics = if info.has_atomics { Access::REMOTE_ATOMIC } else { Access::default() };
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ | atomics;
        Ok(Self { pd: Pd::new(context)?, info, access, port_num, sgid_index })
    }

    fn path(&self, dlid: u16, dgid: [u8; 16], is_global: bool) -> AhAttr {
        let (port_num, sgid_index) = (self.port_num, self.sgid_index);
        let grh = GlobalRoute { dgid, sgid_index, hop_limit: 1, ..GlobalRoute::default() };
        AhAttr { dlid, port_num, grh, is_global: is_global.into(), ..AhAttr::default() }
    }

    pub fn path_to(&self, peer: &HostInfo) -> AhAttr {
        self.path(peer.lid, peer.gid, self.info.is_ethernet)
    }

    pub fn path_to_group(&self, gid: [u8; 16]) -> AhAttr {
        self.path(MULTICAST_LID, gid, true)
    }

    /// A group of this process's own. On RoCE it must be of the source GID's IP version.
    pub fn multicast_gid(&self, serial: u8) -> [u8; 16] {
        let [.., high, low] = process::id().to_be_bytes();
        match Ipv6Addr::from(self.info.gid).to_ipv4_mapped() {
            Some(_) => [0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, high, low, serial],
            None => [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xfe, high, low, serial],
        }
    }
}
