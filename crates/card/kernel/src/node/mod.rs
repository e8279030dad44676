//! The machines of a fabric. Each has a card of its own, and IP addresses by which `rdma_cm` finds it.

mod gids;
mod nodes;
mod spec;

pub use nodes::{Node, NodeStatus, Nodes, loopback_like};
pub use spec::{Interface, Namespace, NodeAddress, NodeError, NodeName, NodeSpec};
