//! Why a packet is discarded on its way or at the responder. A reliable QP then sends it again.

use std::fmt;
use std::hash::Hash;
use std::mem::discriminant;
use std::time::Duration;

use ferrule_rings::{Service, Syndrome};

use super::{ErrorCause, QpName};
use crate::queues::{DestroyedQp, RqId};
use crate::{FindingKind, Gid, QpId, QpState};

/// The destination by which the switch forwards a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Lid(u16),
    Gid(Gid),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lid(lid) => write!(f, "LID {lid}"),
            Self::Gid(gid) => write!(f, "GID {gid}"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Discard {
    /// The QP that turned the packet away, if it got that far.
    pub at: Option<QpName>,
    pub reason: DiscardReason,
}

#[derive(Clone)]
pub(crate) enum DiscardReason {
    OwnPortDown {
        port: u8,
    },
    PeerPortDown {
        address: Address,
    },
    NoSuchPort {
        address: Address,
    },
    NoRouteHeader,
    WrongGid {
        lid: u16,
        gid: Gid,
    },
    WrongMac {
        sent: [u8; 6],
        expected: [u8; 6],
    },
    NoSuchQp {
        qp: QpId,
        address: Address,
        destroyed: Option<DestroyedQp>,
    },
    OtherPort {
        arrived: u8,
        listening: u8,
    },
    Dying,
    NotReady {
        state: QpState,
    },
    InError {
        cause: ErrorCause,
    },
    OtherService {
        sent: Service,
        expected: Service,
    },
    NotXrcTarget,
    PKey {
        sent: u16,
        expected: u16,
    },
    QKey {
        sent: u32,
        expected: u32,
    },
    ConnectedElsewhere {
        dest_qpn: u32,
        requester: u32,
    },
    AnswersElsewhere {
        address: Address,
        requester: Address,
    },
    Psn {
        sent: u32,
        expected: u32,
    },
    /// A reliable responder answers this one, with the time to wait.
    NoReceive {
        rq: Option<RqId>,
        min_rnr_timer: u8,
    },
    EmptyGroup {
        group: Gid,
    },
    NoFlow {
        mac: [u8; 6],
    },
    /// The responder has forgotten the earlier slices of a send.
    Interrupted,
    /// These three are faults that the user has asked for.
    Lost,
    Partitioned,
    Delayed {
        one_way: Duration,
    },
}

impl From<DiscardReason> for Discard {
    fn from(reason: DiscardReason) -> Self {
        Self { at: None, reason }
    }
}

impl Discard {
    /// The status of a reliable request whose retries have run out.
    pub fn syndrome(&self) -> Syndrome {
        match self.reason {
            DiscardReason::NoReceive { .. } => Syndrome::RnrRetryExceeded,
            _ => Syndrome::RetryExceeded,
        }
    }

    pub fn kind(&self) -> FindingKind {
        match self.reason {
            DiscardReason::OwnPortDown { .. } | DiscardReason::PeerPortDown { .. } => {
                FindingKind::PortDown
            }
            DiscardReason::NoSuchQp { destroyed: Some(_), .. } | DiscardReason::Dying => {
                FindingKind::PeerGone
            }
            DiscardReason::NoSuchPort { .. }
            | DiscardReason::NoRouteHeader
            | DiscardReason::WrongGid { .. }
            | DiscardReason::WrongMac { .. }
            | DiscardReason::NoSuchQp { .. }
            | DiscardReason::OtherPort { .. }
            | DiscardReason::OtherService { .. }
            | DiscardReason::NotXrcTarget
            | DiscardReason::ConnectedElsewhere { .. }
            | DiscardReason::AnswersElsewhere { .. } => FindingKind::WrongAddress,
            DiscardReason::NotReady { .. } => FindingKind::PeerNotReady,
            DiscardReason::InError { .. } => FindingKind::PeerInError,
            DiscardReason::PKey { .. } => FindingKind::WrongPkey,
            DiscardReason::QKey { .. } => FindingKind::WrongQkey,
            DiscardReason::Psn { .. } | DiscardReason::Interrupted => FindingKind::WrongPsn,
            DiscardReason::NoReceive { .. } => FindingKind::NoReceive,
            DiscardReason::EmptyGroup { .. } | DiscardReason::NoFlow { .. } => {
                FindingKind::NoListener
            }
            DiscardReason::Lost | DiscardReason::Partitioned | DiscardReason::Delayed { .. } => {
                FindingKind::InjectedFault
            }
        }
    }

    /// Equal for losses that break the same rule.
    pub fn rule(&self) -> impl Hash + use<> {
        discriminant(&self.reason)
    }
}

impl fmt::Display for Discard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(qp) = &self.at {
            write!(f, "{qp} ")?;
        }
        self.reason.fmt(f)
    }
}

/// Where a QP discarded the packet, the text follows that QP's name.
impl fmt::Display for DiscardReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnPortDown { port } => {
                write!(f, "the sender's port {port} is down\nwait for IBV_EVENT_PORT_ACTIVE")
            }
            Self::PeerPortDown { address } => {
                write!(f, "the port with {address} is down\nwait until it is up again")
            }
            Self::NoSuchPort { address: address @ Address::Lid(_) } => {
                write!(
                    f,
                    "no port has {address}\nset ah_attr.dlid to the lid that ibv_query_port gives the peer"
                )
            }
            Self::NoSuchPort { address } => {
                write!(
                    f,
                    "no port has {address}\nset ah_attr.grh.dgid to what ibv_query_gid gives the peer"
                )
            }
            Self::NoRouteHeader => write!(
                f,
                "its address has no GRH, which RoCE and multicast need\nset ah_attr.is_global and ah_attr.grh.dgid"
            ),
            Self::WrongGid { lid, gid } => write!(
                f,
                "the port with LID {lid} does not have GID {gid}\n\
                 set ah_attr.grh.dgid to what ibv_query_gid gives the peer, or clear is_global"
            ),
            Self::WrongMac { sent, expected } => write!(
                f,
                "its address handle holds MAC {}, but the port with its GID has {}\n\
                 the provider resolved the GID wrongly, or something overwrote the handle",
                colons(sent),
                colons(expected)
            ),
            Self::NoSuchQp { qp, address, destroyed: None } => {
                write!(
                    f,
                    "there is no {qp} at {address}\nset the destination QP number to the peer's qp_num"
                )
            }
            Self::NoSuchQp {
                qp, destroyed: Some(DestroyedQp { pid: crate::NO_PID, .. }), ..
            } => {
                write!(
                    f,
                    "{qp} was reset or destroyed by its guest\nkeep a QP until its peer has finished sending"
                )
            }
            Self::NoSuchQp {
                qp, destroyed: Some(DestroyedQp { pid, exited: false, .. }), ..
            } => {
                write!(
                    f,
                    "{qp} was destroyed by pid {pid}\nkeep a QP until its peer has finished sending"
                )
            }
            Self::NoSuchQp {
                qp, destroyed: Some(DestroyedQp { pid, exited: true, .. }), ..
            } => {
                write!(
                    f,
                    "{qp} went away when pid {pid} exited\nkeep the peer running until all is sent"
                )
            }
            Self::OtherPort { arrived, listening } => write!(
                f,
                "is on port {listening}, but the message went to port {arrived}\naddress the port that the QP is on"
            ),
            Self::Dying => write!(
                f,
                "went away when its process exited\nkeep the peer running until all is sent"
            ),
            Self::NotReady { state } => write!(
                f,
                "is in state {state}, and receives nothing before RTR\nlet the peer say that it is ready before sending"
            ),
            Self::InError { cause } => {
                write!(
                    f,
                    "is in state ERR, since {cause}\nit receives nothing until it is reset and connected again"
                )
            }
            Self::OtherService { sent, expected } => {
                write!(
                    f,
                    "is of type {expected}, and the sender of type {sent}\nsend to a QP of the same type"
                )
            }
            Self::NotXrcTarget => {
                write!(f, "is an XRC send QP\nconnect to the peer's IBV_QPT_XRC_RECV QP")
            }
            Self::PKey { sent, expected } => write!(
                f,
                "has P_Key {expected:#06x}, which does not admit the sender's {sent:#06x}\n\
                 give both a pkey_index of the same partition"
            ),
            Self::QKey { sent, expected } => write!(
                f,
                "has Q_Key {expected:#x}, but the message carries Q_Key {sent:#x}\n\
                 set remote_qkey to the qkey of the receiving QP"
            ),
            Self::ConnectedElsewhere { dest_qpn, requester } => write!(
                f,
                "is connected to QP {dest_qpn:#x}, so its answers do not reach QP {requester:#x}\n\
                 set dest_qp_num on each side to the other's qp_num"
            ),
            Self::AnswersElsewhere { address, requester } => write!(
                f,
                "sends its answers to {address}, but the requester is at {requester}\ncorrect ah_attr on that QP"
            ),
            Self::Psn { sent, expected } => write!(
                f,
                "expects PSN {expected:#x}, but the message has PSN {sent:#x}\n\
                 set sq_psn on each side to the other's rq_psn"
            ),
            Self::NoReceive { rq: Some(RqId::Shared(srq)), .. } => {
                write!(f, "has no receive left in {srq}\npost receives before the peer can send")
            }
            Self::NoReceive { .. } => {
                write!(f, "has no receive posted\npost receives before the peer can send")
            }
            Self::Interrupted => write!(
                f,
                "lost the start of this message to a reset or to another sender\nkeep a QP connected to one peer until its messages have arrived"
            ),
            Self::Lost => write!(
                f,
                "`--loss` or `ferrule fault loss` took every try, or its acknowledgement\nraise the QP's retry_cnt, or lower the loss"
            ),
            Self::Partitioned => write!(
                f,
                "`ferrule fault partition` has cut the path\n`ferrule fault heal` joins it again"
            ),
            Self::Delayed { one_way } => write!(
                f,
                "`--delay` or `ferrule fault delay` holds each packet for {one_way:?}, so the answer came too late\nraise the QP's timeout"
            ),
            Self::EmptyGroup { group } => write!(
                f,
                "no QP is attached to the multicast group {group}\nlet receivers call ibv_attach_mcast before sending"
            ),
            Self::NoFlow { mac } => write!(
                f,
                "no steering rule matches the frame, which is for {}\ngive the receiving QP one with ibv_create_flow",
                colons(mac)
            ),
        }
    }
}

fn colons(mac: &[u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}
