//! The device files, and the part of `/sys` through which programs find and describe the card.

use std::fmt::Display;
use std::path::PathBuf;

use ferrule_transport::{Fabric, PortSpec};

use crate::card::Card;
use crate::model::{Model, PCI_VENDOR};
use crate::node::Node;
use crate::port::{PORTS, SM_LID, grouped};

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
    /// A symbolic link with a relative target.
    Link(PathBuf),
}

/// Entries by their paths below `/sys`. Folders are implied.
pub type Tree = Vec<(PathBuf, Entry)>;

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
    pci_function(&mut device.folder("device"), model);
    for id in PORTS.map(|number| node.device.port(number)) {
        let Some(spec) = fabric.port_spec(id) else { continue };
        port(
            &mut device.folder(format!("ports/{}", id.number)),
            model,
            spec,
            fabric.port_is_up(id),
        );
    }
    tree
}

fn pci_function(folder: &mut Folder, model: &Model) {
    let (vendor, part) = (PCI_VENDOR, model.part_id);
    folder
        .file("vendor", format!("{vendor:#06x}"))
        .file("device", format!("{part:#06x}"))
        .file(
            "modalias",
            format!("pci:v{vendor:08X}d{part:08X}sv{vendor:08X}sd{part:08X}bc0Csc06i00"),
        )
        .file("numa_node", -1)
        // rdma_cm serves the machine's own addresses, so the interface of the card is the loopback one.
        .file("net/lo/dev_port", 0);
}

fn port(folder: &mut Folder, model: &Model, spec: &PortSpec, up: bool) {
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
    }
    for (index, pkey) in spec.pkeys.iter().enumerate() {
        folder.folder("pkeys").file(index, format!("{pkey:#06x}"));
    }
}
