//! The device nodes, and the part of `/sys` through which programs find and describe the card.

use std::fmt::Display;
use std::path::PathBuf;

use ferrule_transport::PortSpec;

use crate::card::Card;
use crate::model::{Model, PCI_VENDOR};
use crate::port::{NODE_GUID, SM_LID, SYSTEM_GUID};

/// A character device that programs open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Uverbs,
    RdmaCm,
}

impl Node {
    pub const ALL: [Node; 2] = [Node::Uverbs, Node::RdmaCm];

    pub fn path(self) -> &'static str {
        match self {
            Node::Uverbs => "/dev/infiniband/uverbs0",
            Node::RdmaCm => "/dev/infiniband/rdma_cm",
        }
    }

    /// The major and minor number, which `fstat` must report for the open file.
    pub fn number(self) -> (u32, u32) {
        match self {
            Node::Uverbs => (231, 192),
            Node::RdmaCm => (10, 58),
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

    fn node(&mut self, node: Node, abi: u32) -> &mut Self {
        let (major, minor) = node.number();
        self.file("dev", format!("{major}:{minor}")).file("abi_version", abi)
    }
}

/// The tree of `card`, whose ports come in order, each with whether it is up.
pub(crate) fn tree<'a>(card: Card, ports: impl Iterator<Item = (&'a PortSpec, bool)>) -> Tree {
    let (model, name) = (card.model(), card.device_name());
    let mut tree = Tree::new();
    let mut class = Folder { tree: &mut tree, path: "class".into() };

    class.folder("misc/rdma_cm").node(Node::RdmaCm, RDMA_CM_ABI);
    class
        .folder("infiniband_verbs")
        .file("abi_version", UVERBS_ABI)
        .folder("uverbs0")
        .node(Node::Uverbs, model.driver_abi)
        .file("ibdev", name)
        .link("device", format!("../../infiniband/{name}/device"));

    let mut device = class.folder(format!("infiniband/{name}"));
    let [major, minor, patch] = model.firmware;
    device
        .file("node_type", "1: CA")
        .file("node_guid", grouped(&NODE_GUID.to_be_bytes()))
        .file("sys_image_guid", grouped(&SYSTEM_GUID.to_be_bytes()))
        .file("node_desc", format!("Ferrule software card ({card})"))
        .file("fw_ver", format!("{major}.{minor}.{patch}"))
        .file("hca_type", format!("MT{}", model.part_id))
        .file("hw_rev", format!("{:x}", model.hardware_revision))
        .file("board_id", model.board_id);
    pci_function(&mut device.folder("device"), model);
    for (number, (spec, up)) in (1..).zip(ports) {
        port(&mut device.folder(format!("ports/{number}")), model, spec, up);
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

/// Groups of four hex digits, as sysfs writes GUIDs and GIDs.
fn grouped(bytes: &[u8]) -> String {
    let groups: Vec<_> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&pair| format!("{:04x}", u16::from_be_bytes(pair)))
        .collect();
    groups.join(":")
}
