//! The device files, and the part of `/sys` through which programs find and describe the card.

use std::fmt::Display;
use std::path::PathBuf;

use ferrule_rings::Format;
use ferrule_transport::{Fabric, PortCounters, PortSpec};

use super::counters;
use crate::card::Card;
use crate::model::{Link, Model, PCI_VENDOR};
use crate::node::Node;
use crate::port::{PORTS, SM_LID, grouped};
use crate::state::Device;

/// A character device that programs open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFile {
    Uverbs,
    RdmaCm,
}

impl DeviceFile {
    pub const ALL: [DeviceFile; 2] = [DeviceFile::Uverbs, DeviceFile::RdmaCm];

    pub fn path(self) -> &'static str {
        match self {
            DeviceFile::Uverbs => "/dev/infiniband/uverbs0",
            DeviceFile::RdmaCm => "/dev/infiniband/rdma_cm",
        }
    }

    /// The major and minor number, which `fstat` must report for the open file.
    pub fn number(self) -> (u32, u32) {
        match self {
            DeviceFile::Uverbs => (231, 192),
            DeviceFile::RdmaCm => (10, 58),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File(String),
    /// Programs keep it open and read it again, so it has to change in place.
    Counter(u64),
    /// A symbolic link with a relative target.
    Link(PathBuf),
}

/// Entries by their paths below `/sys`. Folders are implied.
pub type Tree = Vec<(PathBuf, Entry)>;

/// The card's place on the PCI bus, in a domain that no real machine has.
const PCI_BUS: &str = "00fe:00";
const PCI_ADDRESS: &str = "00fe:00:00.0";

const UVERBS_ABI: u32 = 6;
const RDMA_CM_ABI: u32 = 4;

struct Folder<'a> {
    tree: &'a mut Tree,
    path: PathBuf,
}

impl Folder<'_> {
    fn folder(&mut self, name: impl Display) -> Folder<'_> {
        Folder { tree: self.tree, path: self.path.join(name.to_string()) }
    }

    fn file(&mut self, name: impl Display, line: impl Display) -> &mut Self {
        self.tree.push((self.path.join(name.to_string()), Entry::File(format!("{line}\n"))));
        self
    }

    fn link(&mut self, name: &str, target: String) -> &mut Self {
        self.tree.push((self.path.join(name), Entry::Link(target.into())));
        self
    }

    fn counters(&mut self, values: impl Iterator<Item = (&'static str, &'static str, u64)>) {
        self.tree.extend(values.map(|(folder, name, value)| {
            (self.path.join(folder).join(name), Entry::Counter(value))
        }));
    }

    fn device_file(&mut self, file: DeviceFile, abi: u32) -> &mut Self {
        let (major, minor) = file.number();
        self.file("dev", format!("{major}:{minor}")).file("abi_version", abi)
    }
}

pub(crate) fn tree(card: Card, node: &Node, fabric: &Fabric) -> Tree {
    let (model, name, id) = (card.model(), card.device_name(), node.device.node);
    let host = if node.name.is_default() { String::new() } else { format!("{} ", node.name) };
    let mut tree = Tree::new();
    let mut class = Folder { tree: &mut tree, path: "class".into() };

    class.folder("misc/rdma_cm").device_file(DeviceFile::RdmaCm, RDMA_CM_ABI);
    class
        .folder("infiniband_verbs")
        .file("abi_version", UVERBS_ABI)
        .folder("uverbs0")
        .device_file(DeviceFile::Uverbs, model.driver_abi)
        .file("ibdev", name)
        .link("device", format!("../../infiniband/{name}/device"));

    let mut device = class.folder(format!("infiniband/{name}"));
    let [major, minor, patch] = model.firmware;
    device
        .file("node_type", "1: CA")
        .file("node_guid", grouped(&id.guid().to_be_bytes()))
        .file("sys_image_guid", grouped(&id.system_guid().to_be_bytes()))
        .file("node_desc", format!("{host}Ferrule software card ({card})"))
        .file("fw_ver", format!("{major}.{minor}.{patch}"))
        .file("hca_type", format!("MT{}", model.part_id))
        .file("hw_rev", format!("{:x}", model.hardware_revision))
        .file("board_id", model.board_id);
    let function = format!("devices/pci{PCI_BUS}/{PCI_ADDRESS}");
    device.link("device", format!("../../../{function}"));
    for id in PORTS.map(|number| node.device.port(number)) {
        let Some(spec) = fabric.port_spec(id) else { continue };
        let mut folder = device.folder(format!("ports/{}", id.number));
        port(&mut folder, &node.device, spec, fabric.port_is_up(id));
        folder.counters(counters::values(model, &fabric.port_counters(id).unwrap_or_default()));
    }
    let driver = format!("bus/pci/drivers/{}", driver_name(model));
    Folder { tree: &mut tree, path: driver.into() }
        .link(PCI_ADDRESS, format!("../../../../{function}"));
    pci_function(&mut Folder { tree: &mut tree, path: function.into() }, card);
    tree
}

/// The counters of a node on which a program has looked at them, as they were last shown.
#[derive(Default)]
pub(crate) struct WatchedCounters([PortCounters; 2]);

impl WatchedCounters {
    /// Those that have changed since the last call.
    pub fn changes(&mut self, card: Card, device: &Device, fabric: &Fabric) -> Tree {
        let mut tree = Tree::new();
        for (number, shown) in PORTS.zip(&mut self.0) {
            let Some(now) = fabric.port_counters(device.port(number)).filter(|now| now != shown)
            else {
                continue;
            };
            let pairs =
                counters::values(device.model, &now).zip(counters::values(device.model, shown));
            let path = format!("class/infiniband/{}/ports/{number}", card.device_name()).into();
            Folder { tree: &mut tree, path }
                .counters(pairs.filter(|(now, shown)| now.2 != shown.2).map(|(now, _)| now));
            *shown = now;
        }
        tree
    }
}

fn driver_name(model: &Model) -> &'static str {
    if model.format == Format::Mlx4 { "mlx4_core" } else { "ib_mthca" }
}

fn pci_function(folder: &mut Folder, card: Card) {
    let (model, name) = (card.model(), card.device_name());
    let (vendor, part, driver) = (PCI_VENDOR, model.part_id, driver_name(model));
    let class: u32 = if model.is_ethernet() { 0x02_0000 } else { 0x0c_0600 };
    let [_, base, sub, _] = class.to_be_bytes();
    let modalias =
        format!("pci:v{vendor:08X}d{part:08X}sv{vendor:08X}sd{part:08X}bc{base:02X}sc{sub:02X}i00");
    let speed = match model.link {
        Link::Sdr | Link::Ddr => "2.5 GT/s PCIe",
        Link::Qdr => "5.0 GT/s PCIe",
        Link::Fdr | Link::Ethernet40 => "8.0 GT/s PCIe",
    };
    folder
        .file("vendor", format!("{vendor:#06x}"))
        .file("device", format!("{part:#06x}"))
        .file("class", format!("{class:#08x}"))
        .file("uevent", format!("DRIVER={driver}\nPCI_ID={vendor:04X}:{part:04X}\nPCI_SLOT_NAME={PCI_ADDRESS}\nMODALIAS={modalias}"))
        .file("modalias", modalias)
        .file("numa_node", -1)
        .file("current_link_speed", speed)
        .file("current_link_width", 8)
        .link("driver", format!("../../../bus/pci/drivers/{driver}"))
        .link(&format!("infiniband/{name}"), format!("../../../../class/infiniband/{name}"))
        // rdma_cm serves the machine's own addresses, so the interface of the card is the loopback one.
        .file("net/lo/dev_port", 0);
}

fn port(folder: &mut Folder, device: &Device, spec: &PortSpec, up: bool) {
    let model = device.model;
    let [state, physical_state] =
        model.link.states(up).map(|(number, name)| format!("{number}: {name}"));
    let (link_layer, sm_lid) =
        if model.is_ethernet() { ("Ethernet", 0) } else { ("InfiniBand", SM_LID) };
    folder
        .file("state", state)
        .file("phys_state", physical_state)
        .file("link_layer", link_layer)
        .file("rate", model.link.speed().text)
        .file("cap_mask", format!("{:#010x}", model.link.capabilities()))
        .file("lid", format!("{:#x}", spec.lid))
        .file("lid_mask_count", 0)
        .file("sm_lid", format!("{sm_lid:#x}"))
        .file("sm_sl", 0);
    for (index, gid) in spec.gids.iter().enumerate() {
        folder.folder("gids").file(index, grouped(&gid.0));
        // libibverbs fails on an entry that has no type, even an empty one.
        folder.folder("gid_attrs/types").file(index, "IB/RoCE v1");
        if let Some((netdev, _)) = device.netdev_of(*gid) {
            folder.folder("gid_attrs/ndevs").file(index, netdev);
        }
    }
    for (index, pkey) in spec.pkeys.iter().enumerate() {
        folder.folder("pkeys").file(index, format!("{pkey:#06x}"));
    }
}
