//! Why an `rdma_cm` command fails, at once or with an error event.

use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;

#[derive(Debug, thiserror::Error)]
pub enum CmRefusal {
    #[error(
        "this event channel has no id or membership {0}; it was destroyed, or belongs to another channel"
    )]
    UnknownId(u32),
    #[error("the id {is}, and this call needs one that {needs}\n{next}")]
    State { is: &'static str, needs: &'static str, next: &'static str },
    #[error("address family {0} is neither AF_INET nor AF_INET6")]
    Family(u16),
    #[error(
        "the id is bound to {0} and the destination is {1}; both must be of one address family"
    )]
    MixedFamilies(IpAddr, IpAddr),
    #[error(
        "{0} is not an address of this machine\nthe software card reaches only those, such as 127.0.0.1"
    )]
    NotLocal(IpAddr),
    #[error(
        "{ip} is not an address of node {node}\nbind to the wildcard address, or give the node this one with --address"
    )]
    NotThisNodes { ip: IpAddr, node: String },
    #[error(
        "{ip} belongs to {owner}\nan id binds to an address of its own node, or to the wildcard address"
    )]
    OtherNodes { ip: IpAddr, owner: String },
    #[error(
        "no node of this fabric has the address {0}\nstart its run first, with --node and --address"
    )]
    NoNode(IpAddr),
    #[error(
        "nothing has the address {ip}, which is {swapped} with its bytes swapped\nsin_addr takes network byte order; use htonl or inet_pton"
    )]
    SwappedAddress { ip: IpAddr, swapped: IpAddr },
    #[error("{wanted} is taken by an id that is bound to {holder}")]
    InUse { wanted: SocketAddr, holder: SocketAddr },
    #[error("nothing listens on {address} in this port space\n{advice}")]
    NoListener { address: SocketAddr, advice: String },
    #[error(
        "the server on {0} destroyed the request's id, or ended, without rdma_accept or rdma_reject"
    )]
    Unanswered(SocketAddr),
    #[error(
        "the listener on {0} has as many unread requests as its backlog allows\n\
         give rdma_listen a larger backlog"
    )]
    Backlog(SocketAddr),
    #[error("every ephemeral port is taken")]
    NoPort,
    #[error("port {port} of {node} is down")]
    PortDown { port: u8, node: String },
    #[error(
        "`ferrule fault partition` has cut the path from {from} to {to}\n`ferrule fault heal` joins it again"
    )]
    Partitioned { from: String, to: String },
    #[error(
        "level {level} has no option {name}\nRDMA_OPTION_ID has _TOS, _REUSEADDR, _AFONLY and _ACK_TIMEOUT"
    )]
    UnknownOption { level: u32, name: u32 },
    /// librdmacm tries it, and then resolves the route in the usual way.
    #[error("a path cannot be set by hand")]
    PathOption,
    #[error("the connection is established already")]
    Established,
    #[error(
        "the other side gave up or ended before the connection was established\ndestroy this id"
    )]
    PeerGone,
    #[error("the other side has withdrawn its request")]
    NothingToReject,
}

impl CmRefusal {
    pub fn errno(&self) -> Errno {
        match self {
            Self::UnknownId(_) => Errno::NOENT,
            Self::State { .. }
            | Self::MixedFamilies(..)
            | Self::PeerGone
            | Self::NothingToReject => Errno::INVAL,
            Self::Family(_) => Errno::AFNOSUPPORT,
            Self::NotLocal(_)
            | Self::NotThisNodes { .. }
            | Self::OtherNodes { .. }
            | Self::NoNode(_)
            | Self::SwappedAddress { .. }
            | Self::NoPort => Errno::ADDRNOTAVAIL,
            Self::InUse { wanted, holder }
                if wanted.ip().is_unspecified() || holder.ip().is_unspecified() =>
            {
                Errno::ADDRNOTAVAIL
            }
            Self::InUse { .. } => Errno::ADDRINUSE,
            Self::NoListener { .. } | Self::Unanswered(_) | Self::Backlog(_) => Errno::CONNREFUSED,
            Self::PortDown { .. } | Self::Partitioned { .. } => Errno::NETDOWN,
            Self::UnknownOption { .. } | Self::PathOption => Errno::NOSYS,
            Self::Established => Errno::ISCONN,
        }
    }

    /// What tells it from other refusals of its variant.
    pub fn topic(&self) -> &str {
        match self {
            Self::State { is, .. } => is,
            Self::NoListener { advice, .. } => advice,
            _ => "",
        }
    }

    /// Whether a correct program meets it and goes on.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::PathOption | Self::Established | Self::NothingToReject)
    }
}
