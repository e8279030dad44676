//! Why an `rdma_cm` command fails, at once or with an error event.

use std::net::{IpAddr, SocketAddr};

use rustix::io::Errno;

use super::State;

#[derive(Debug, thiserror::Error)]
pub enum CmRefusal {
    #[error(
        "this event channel has no id or membership {0}; it was destroyed, or belongs to another channel"
    )]
    UnknownId(u32),
    #[error("the id {is}, and this call needs one that {needs}")]
    State { is: &'static str, needs: &'static str },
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
    #[error("{wanted} is taken by an id that is bound to {holder}")]
    InUse { wanted: SocketAddr, holder: SocketAddr },
    #[error(
        "nothing listens on {0} in this port space\n\
         start the server first, on the same fabric and with the same kind of id"
    )]
    NoListener(SocketAddr),
    #[error(
        "the listener on {0} has as many unread requests as its backlog allows\n\
         give rdma_listen a larger backlog"
    )]
    Backlog(SocketAddr),
    #[error("every ephemeral port is taken")]
    NoPort,
    #[error("port {} is down", super::PORT)]
    PortDown,
    #[error("the option is not one of RDMA_OPTION_ID's")]
    UnknownOption,
    #[error("the connection is established already")]
    Established,
    #[error("the other side has given up or ended")]
    PeerGone,
}

impl CmRefusal {
    pub(super) fn state(state: State, needs: &'static str) -> Self {
        let is = match state {
            State::Idle => "has no address",
            State::Bound => "is bound",
            State::Listening { .. } => "is listening",
            State::AddressResolved => "has resolved its address but no route",
            State::RouteResolved => "has resolved its route",
            State::Connecting | State::Replied => "is connecting",
            State::Requested => "holds a connection request",
            State::Accepted => "has been accepted",
            State::Established => "is connected",
            State::Closed => return Self::PeerGone,
        };
        Self::State { is, needs }
    }

    pub fn errno(&self) -> Errno {
        match self {
            Self::UnknownId(_) => Errno::NOENT,
            Self::State { .. } | Self::MixedFamilies(..) | Self::PeerGone => Errno::INVAL,
            Self::Family(_) => Errno::AFNOSUPPORT,
            Self::NotLocal(_) | Self::NoPort => Errno::ADDRNOTAVAIL,
            Self::InUse { wanted, holder }
                if wanted.ip().is_unspecified() || holder.ip().is_unspecified() =>
            {
                Errno::ADDRNOTAVAIL
            }
            Self::InUse { .. } => Errno::ADDRINUSE,
            Self::NoListener(_) | Self::Backlog(_) => Errno::CONNREFUSED,
            Self::PortDown => Errno::NETDOWN,
            Self::UnknownOption => Errno::NOSYS,
            Self::Established => Errno::ISCONN,
        }
    }

    /// Whether a correct program can meet it: by probing, or by losing a race with its peer.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::UnknownOption | Self::Established | Self::PeerGone)
    }
}
