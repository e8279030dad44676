//! Naming a node on the command line, and telling the card about its network namespace.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, ensure};
use ferrule_kernel::{Interface, Namespace, NodeAddress, NodeName, NodeSpec};
use ferrule_protocol::NODE_VARIABLE;

#[derive(clap::Args)]
pub struct NodeArgs {
    /// Use this node's own card; a node is made at first use
    #[arg(long = "node", value_name = "NAME", env = NODE_VARIABLE, default_value = NodeName::DEFAULT)]
    pub node: NodeName,

    /// An IP address by which rdma_cm finds the node; may be repeated [default: those of this network namespace]
    #[arg(long = "address", value_name = "IP")]
    addresses: Vec<NodeAddress>,
}

impl NodeArgs {
    pub fn spec(&self) -> anyhow::Result<NodeSpec> {
        ensure!(
            self.addresses.is_empty() || !self.node.is_default(),
            "--address needs --node, since the default node has the machine's own addresses"
        );
        let namespace = own_namespace().context("cannot read this network namespace")?;
        Ok(NodeSpec { name: self.node.clone(), addresses: self.addresses.clone(), namespace })
    }
}

fn own_namespace() -> anyhow::Result<Namespace> {
    // A sandbox may forbid netlink. The card then still finds a listener's addresses in its /proc.
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter_map(|found| {
        Some(Interface { index: found.index?, address: found.ip(), name: found.name })
    });
    Ok(Namespace {
        inode: fs::metadata("/proc/self/ns/net")?.ino(),
        interfaces: interfaces.collect(),
    })
}
