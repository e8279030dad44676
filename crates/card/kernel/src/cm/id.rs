//! An `rdma_cm_id`, as the kernel keeps it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ferrule_transport::ProcessId;

use crate::abi::qp::QpType;
use crate::file::FileId;
use crate::port::NodeId;
use crate::refusal::CmRefusal;

/// `enum rdma_port_space`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PortSpace {
    Ipoib,
    Tcp,
    Udp,
    Ib,
}

impl PortSpace {
    pub const ALL: [Self; 4] = [Self::Tcp, Self::Udp, Self::Ipoib, Self::Ib];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ipoib => "RDMA_PS_IPOIB",
            Self::Tcp => "RDMA_PS_TCP",
            Self::Udp => "RDMA_PS_UDP",
            Self::Ib => "RDMA_PS_IB",
        }
    }

    pub fn qkey(self) -> u32 {
        const RDMA_UDP_QKEY: u32 = 0x0123_4567;
        const BROADCAST_GROUP_QKEY: u32 = 0x0b1b;
        if self == PortSpace::Ipoib { BROADCAST_GROUP_QKEY } else { RDMA_UDP_QKEY }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle,
    Bound,
    /// With the number of further requests that its backlog takes.
    Listening {
        room: u32,
    },
    AddressResolved,
    RouteResolved,
    /// The active side has sent its request, and then has the reply.
    Connecting,
    Replied,
    /// The passive side has the request, and then has sent its reply.
    Requested,
    Accepted,
    Established,
    /// Its connection, or its attempt at one, is over.
    Closed,
    /// The peer gave up before the connection was established.
    Abandoned,
}

impl State {
    /// What an id in this state is, and what its program should do next.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Idle => (
                "has no address",
                "a server starts with rdma_bind_addr, and a client with rdma_resolve_addr",
            ),
            Self::Bound => (
                "is bound",
                "a server goes on with rdma_listen, and a client with rdma_resolve_addr",
            ),
            Self::Listening { .. } => (
                "is listening",
                "each RDMA_CM_EVENT_CONNECT_REQUEST brings a new id in event->id; use that one",
            ),
            Self::AddressResolved => (
                "has resolved its address but no route",
                "call rdma_resolve_route next, and wait for RDMA_CM_EVENT_ROUTE_RESOLVED",
            ),
            Self::RouteResolved => ("has resolved its route", "call rdma_connect next"),
            Self::Connecting | Self::Replied => {
                ("is connecting", "wait for RDMA_CM_EVENT_ESTABLISHED")
            }
            Self::Requested => {
                ("holds a connection request", "call rdma_accept or rdma_reject next")
            }
            Self::Accepted => ("has been accepted", "wait for RDMA_CM_EVENT_ESTABLISHED"),
            Self::Established => {
                ("is connected", "an id serves one connection; create another for the next")
            }
            Self::Closed | Self::Abandoned => (
                "has been rejected, answered or disconnected",
                "an id serves one attempt; destroy it, and start again with rdma_create_id",
            ),
        }
    }

    /// Refuses a call that `needs` an id in another state.
    pub fn refuse(self, needs: &'static str) -> CmRefusal {
        let (is, next) = self.describe();
        if self == Self::Abandoned {
            CmRefusal::PeerGone
        } else {
            CmRefusal::State { is, needs, next }
        }
    }
}

/// One port of one node's card.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NodePort {
    pub node: NodeId,
    pub port: u8,
}

/// What `rdma_set_option` sets.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub tos: u8,
    pub reuse_address: bool,
    pub afonly: bool,
    pub ack_timeout: Option<u8>,
}

/// The QP attributes that the request and the reply settle.
#[derive(Clone, Copy, Default)]
pub struct Negotiated {
    pub remote_qpn: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
}

#[derive(Clone, Copy)]
pub struct Id {
    pub file: FileId,
    pub process: ProcessId,
    /// The address of librdmacm's structure for it. A passive one has none until it is accepted.
    pub uid: Option<u64>,
    pub space: PortSpace,
    pub qp_type: QpType,
    pub state: State,
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
    /// The two ends of its path. They are equal until it has a destination.
    pub local: NodePort,
    pub remote: NodePort,
    pub peer: Option<u32>,
    pub options: Options,
    pub negotiated: Negotiated,
    /// Events that the program has read.
    pub reported: u32,
}

impl Id {
    /// An id that is bound to the wildcard address belongs to no device yet.
    pub fn has_device(&self) -> bool {
        self.source.is_some_and(|source| !source.ip().is_unspecified())
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.state, State::Listening { .. })
    }

    /// Whether what it is bound to takes in `ip`.
    pub fn covers(&self, ip: IpAddr) -> bool {
        self.source.is_some_and(|source| match source.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => ip.is_ipv4(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => ip.is_ipv6() || !self.options.afonly,
            bound => bound == ip,
        })
    }

    /// Whether the two cannot hold one port. A wildcard keeps out even addresses that it does not cover.
    pub fn conflicts_with(&self, other: &Id) -> bool {
        let (Some(ours), Some(theirs)) = (self.source, other.source) else { return false };
        let afonly = |id: &Id, source: SocketAddr| source.is_ipv4() || id.options.afonly;
        let apart =
            ours.is_ipv4() != theirs.is_ipv4() && afonly(self, ours) && afonly(other, theirs);
        let (ours, theirs) = (ours.ip(), theirs.ip());
        let overlap = ours == theirs || ours.is_unspecified() || theirs.is_unspecified();
        overlap && !apart && !(self.shares_its_port() && other.shares_its_port())
    }

    fn shares_its_port(&self) -> bool {
        self.options.reuse_address && !self.is_listening()
    }
}
