//! What a run says about its node.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::port::LOOPBACK_NETDEV;

/// The default node counts too.
pub const MAX_NODES: usize = 1024;
/// The longest label in a host name.
const MAX_NAME: usize = 63;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeError {
    #[error(
        "a node's name is 1 to {MAX_NAME} letters, digits, '.', '_' and '-', and starts with a letter or a digit"
    )]
    Name,
    #[error(
        "expected one IPv4 or IPv6 address without a port or a prefix length, such as 127.0.0.2"
    )]
    Syntax,
    #[error("{0} is {1} address, which no node can own")]
    NotUnicast(IpAddr, &'static str),
    #[error("{address} already belongs to node {owner}; give each node an address of its own")]
    AddressTaken { address: IpAddr, owner: NodeName },
    #[error("a node has at most {0} addresses")]
    TooManyAddresses(usize),
    #[error("a fabric has at most {MAX_NODES} nodes, counting the default one")]
    TooManyNodes,
    #[error("the fabric has no node {0}; `ferrule status` lists them")]
    Unknown(NodeName),
    #[error("node {0} is a guest of `ferrule pci`; choose another --node")]
    IsGuest(NodeName),
    #[error("another `ferrule pci` is serving node {0}; choose another --node")]
    GuestTaken(NodeName),
    #[error("node {0} belongs to `ferrule run`; choose another --node")]
    IsNoGuest(NodeName),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(String);

impl NodeName {
    /// The node of a run that names none.
    pub const DEFAULT: &str = ferrule_transport::DEFAULT_NODE;

    pub fn is_default(&self) -> bool {
        self.0 == Self::DEFAULT
    }
}

impl Default for NodeName {
    fn default() -> Self {
        Self(Self::DEFAULT.to_owned())
    }
}

impl FromStr for NodeName {
    type Err = NodeError;

    fn from_str(text: &str) -> Result<Self, NodeError> {
        let name = text.trim().to_ascii_lowercase();
        let valid = name.len() <= MAX_NAME
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if valid { Ok(Self(name)) } else { Err(NodeError::Name) }
    }
}

impl TryFrom<String> for NodeName {
    type Error = NodeError;

    fn try_from(text: String) -> Result<Self, NodeError> {
        text.parse()
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An address that a node can own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeAddress(pub(crate) IpAddr);

impl FromStr for NodeAddress {
    type Err = NodeError;

    fn from_str(text: &str) -> Result<Self, NodeError> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let ip = bare.parse::<IpAddr>().map_err(|_| NodeError::Syntax)?.to_canonical();
        let kind = match ip {
            _ if ip.is_unspecified() => "the wildcard",
            _ if ip.is_multicast() => "a multicast",
            IpAddr::V4(v4) if v4.is_broadcast() => "the broadcast",
            _ => return Ok(Self(ip)),
        };
        Err(NodeError::NotUnicast(ip, kind))
    }
}

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub address: IpAddr,
}

impl Interface {
    /// Every network namespace has this interface.
    pub(crate) fn loopback(address: IpAddr) -> Self {
        Self { name: LOOPBACK_NETDEV.0.to_owned(), index: LOOPBACK_NETDEV.1, address }
    }
}

/// A network namespace, as a run found it when it started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Namespace {
    /// That of `/proc/self/ns/net`.
    pub inode: u64,
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeSpec {
    pub name: NodeName,
    /// A node that has been given none owns those of `namespace`.
    pub addresses: Vec<NodeAddress>,
    pub namespace: Namespace,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_addresses_are_read_as_people_type_them() {
        assert_eq!(" Node-1.Lab\r\n".parse::<NodeName>().unwrap().to_string(), "node-1.lab");
        for (typed, clean) in [(" [FD00::1]\n", "fd00::1"), ("::ffff:127.0.0.2", "127.0.0.2")] {
            assert_eq!(typed.parse(), Ok(NodeAddress(clean.parse().unwrap())));
        }
    }

    #[test]
    fn a_name_is_no_path_or_option() {
        for name in ["", "..", "a/b", "-a", "a b", "nöde", &"n".repeat(MAX_NAME + 1)] {
            assert_eq!(name.parse::<NodeName>(), Err(NodeError::Name), "{name:?}");
        }
    }
}
