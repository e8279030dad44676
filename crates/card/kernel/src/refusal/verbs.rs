//! The reasons that any command can have, and those of the verbs.

use std::ops::RangeInclusive;

use ferrule_rings::Fault;
use ferrule_transport::{FindingKind, Gid, QpState};
use rustix::io::Errno;

use super::cm::CmRefusal;
use crate::abi::object::ObjectType;
use crate::abi::qp::QpType;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this device has no command {0:#x}")]
    UnknownCommand(u32),
    #[error("this device has no such ioctl method or attribute")]
    UnknownMethod,
    #[error("this file has no such ioctl")]
    UnknownIoctl,
    #[error("the command is empty; it only asks whether commands can be sent by ioctl")]
    IoctlProbe,
    #[error("no event is waiting")]
    NoEvent,
    #[error("the GID table has nothing at this index")]
    NoGid,
    #[error("the {what} has {len} bytes, and needs at least {least}")]
    NoRoom { what: &'static str, len: usize, least: usize },
    #[error("the ioctl lacks its attribute {0}")]
    MissingAttribute(u16),
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("the card's process cannot do its part: {0}")]
    System(#[from] Errno),

    #[error("{0}")]
    Invalid(&'static str),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("qp_type is none of RC, UC, UD, RAW_PACKET, XRC_SEND and XRC_RECV")]
    QpType,
    #[error("InfiniHost cards have no {0}")]
    NotOnInfiniHost(&'static str),
    #[error("{0}")]
    NotPermitted(&'static str),
    #[error("{field} is {value}, and {limit_name} is {limit}\nask for at most {limit}")]
    OverLimit { field: &'static str, value: u64, limit_name: &'static str, limit: u64 },
    #[error("{field} is {value}, and must be {}", describe_range(allowed))]
    OutOfRange { field: &'static str, value: u64, allowed: RangeInclusive<u64> },
    #[error("{field} has the bits {bits:#x}, which this card does not support")]
    UnsupportedBits { field: &'static str, bits: u64 },
    #[error("all {limit} {what} of the card are in use\nfree those that are no longer needed")]
    Exhausted { what: &'static str, limit: u64 },

    #[error(
        "this context has no {kind} with the handle {handle}\nit was destroyed, or belongs to another context"
    )]
    UnknownHandle { kind: ObjectType, handle: u32 },
    /// No object of any kind has the handle.
    #[error("{}", Self::UnknownHandle { kind: *kind, handle: *handle })]
    UnusedHandle { kind: ObjectType, handle: u32 },
    #[error("descriptor {descriptor} is not {expected}")]
    Descriptor { descriptor: i32, expected: &'static str },
    #[error("the {kind} is still used by {users}\ndestroy what uses it first")]
    Busy { kind: ObjectType, users: String },
    /// An InfiniHost provider frees its own PD when the device is closed, even with a CQ left open.
    #[error("the PD still holds the ring of a CQ")]
    HoldsCqRings,
    #[error("the QP is still attached to the multicast group {0}\ncall ibv_detach_mcast first")]
    Attached(Gid),
    #[error("{0} is not a multicast GID; those start with ff")]
    NotMulticast(Gid),
    #[error("this XRC domain has no target QP {0:#x}")]
    NotInDomain(u32),
    #[error("the file has no XRC domain, and oflags lacks O_CREAT")]
    NoXrcd,

    #[error("{what} is {start:#x} + {length}, which holds no page or wraps around")]
    NoPages { what: &'static str, start: u64, length: u64 },
    #[error("{what} is {start:#x} + {length}, and the memory at {address:#x} {problem}")]
    Unpinnable { what: &'static str, start: u64, length: u64, address: u64, problem: &'static str },
    #[error(
        "addr is {address:#x} and iova is {iova:#x}; both must have the same offset in their page"
    )]
    PageOffset { address: u64, iova: u64 },

    #[error("a QP cannot go from {from} to {to}\nfrom {from} it can go to: {reachable}")]
    Transition { from: QpState, to: QpState, reachable: String },
    #[error("attr_mask is wrong for taking this {qp_type} QP from {from} to {to}\n{changes}")]
    Attributes { qp_type: QpType, from: QpState, to: QpState, changes: String },
    #[error("path_mtu is {code}, and must be an enum ibv_mtu from IBV_MTU_256 to IBV_MTU_{most}{}", if *code == 0 { "\na size in bytes, such as 1024, arrives here as 0" } else { "" })]
    PathMtu { code: u8, most: u32 },
    #[error("cur_qp_state is {claimed}, and the QP is in {actual}")]
    CurrentState { claimed: QpState, actual: QpState },
    #[error("{field} is {value}, and the QP is on port {port}\ngive both the same port")]
    OtherPort { field: &'static str, value: u8, port: u8 },
    #[error(
        "ah_attr.is_global is 0, and port {0} is Ethernet\n\
         RoCE needs a GRH: set is_global to 1, grh.dgid to the peer's GID and grh.sgid_index to one of this port's"
    )]
    NoGrh(u8),
    #[error(
        "grh.sgid_index is {index}, where the GID table of port {port} is empty\nibv_devinfo -v lists the GIDs"
    )]
    EmptyGid { port: u8, index: u8 },
    #[error(
        "grh.sgid_index {index} is {sgid} and grh.dgid is {dgid}: the two GIDs are of different families, {families}\n{advice}"
    )]
    GidFamilies { index: u8, sgid: Gid, dgid: Gid, families: &'static str, advice: String },
    #[error(
        "no port has GID {0}, so its MAC cannot be found\nset grh.dgid to what ibv_query_gid gives the peer"
    )]
    NoNeighbour(Gid),
    #[error(
        "{what} needs {needed} KiB of locked memory, the process has {pinned} KiB pinned, and its `ulimit -l` is {limit} KiB\n\
         raise RLIMIT_MEMLOCK, as with `ulimit -l unlimited`; queues count too, and so does each registration of the same pages"
    )]
    Memlock { what: &'static str, needed: u64, pinned: u64, limit: u64 },

    #[error(transparent)]
    Card(#[from] ferrule_transport::Error),
    #[error(transparent)]
    Cm(#[from] CmRefusal),
}

fn describe_range(range: &RangeInclusive<u64>) -> String {
    let (low, high) = (range.start(), range.end());
    if low == high { low.to_string() } else { format!("from {low} to {high}") }
}

impl Refusal {
    pub fn errno(&self) -> Errno {
        match self {
            Self::UnknownCommand(_)
            | Self::Unsupported(_)
            | Self::QpType
            | Self::UnsupportedBits { .. }
            | Self::NotOnInfiniHost(_) => Errno::OPNOTSUPP,
            Self::UnknownMethod => Errno::PROTONOSUPPORT,
            Self::UnknownIoctl => Errno::NOTTY,
            Self::UnusedHandle { .. } => Errno::NOENT,
            Self::IoctlProbe | Self::NoRoom { .. } => Errno::NOSPC,
            Self::NoEvent | Self::NoXrcd => Errno::AGAIN,
            Self::NoGid | Self::EmptyGid { .. } => Errno::NODATA,
            Self::Fault(_) | Self::Unpinnable { .. } => Errno::FAULT,
            Self::System(errno) => *errno,
            Self::NotPermitted(_) | Self::Memlock { limit: 0, .. } => Errno::PERM,
            Self::Memlock { .. } => Errno::NOMEM,
            Self::NoNeighbour(_) => Errno::TIMEDOUT,
            Self::Exhausted { .. } | Self::Card(ferrule_transport::Error::OutOfKeys) => {
                Errno::NOMEM
            }
            Self::Descriptor { .. } => Errno::BADF,
            Self::Busy { .. }
            | Self::HoldsCqRings
            | Self::Attached(_)
            | Self::Card(ferrule_transport::Error::WindowsBound(_)) => Errno::BUSY,
            Self::Cm(refusal) => refusal.errno(),
            Self::MissingAttribute(_)
            | Self::Invalid(_)
            | Self::OverLimit { .. }
            | Self::OutOfRange { .. }
            | Self::UnknownHandle { .. }
            | Self::NoPages { .. }
            | Self::PageOffset { .. }
            | Self::Transition { .. }
            | Self::Attributes { .. }
            | Self::CurrentState { .. }
            | Self::OtherPort { .. }
            | Self::PathMtu { .. }
            | Self::NotMulticast(_)
            | Self::NotInDomain(_)
            | Self::NoGrh(_)
            | Self::GidFamilies { .. }
            | Self::Card(_) => Errno::INVAL,
        }
    }

    /// Whether correct programs meet it as they find out what there is, so that it is no finding.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::UnknownCommand(_)
            | Self::UnknownMethod
            | Self::UnknownIoctl
            | Self::IoctlProbe => true,
            Self::NoEvent | Self::NoGid | Self::HoldsCqRings => true,
            Self::Cm(refusal) => refusal.is_routine(),
            _ => false,
        }
    }

    pub fn finding_kind(&self) -> FindingKind {
        match self {
            Self::Cm(CmRefusal::PeerGone) => FindingKind::PeerGone,
            _ => FindingKind::RefusedCommand,
        }
    }

    /// What tells it from other refusals of its variant. Refusals that differ only in numbers repeat each other.
    pub fn topic(&self) -> &str {
        match self {
            Self::Invalid(rule) | Self::Unsupported(rule) | Self::NotPermitted(rule) => rule,
            Self::OverLimit { field, .. }
            | Self::OutOfRange { field, .. }
            | Self::UnsupportedBits { field, .. } => field,
            Self::Unpinnable { problem, .. } => problem,
            Self::Cm(refusal) => refusal.topic(),
            Self::Transition { reachable: words, .. } | Self::Attributes { changes: words, .. } => {
                words
            }
            _ => "",
        }
    }

    pub fn unless_within<T: Into<u64>>(
        field: &'static str,
        value: T,
        limit_name: &'static str,
        limit: T,
    ) -> Result<(), Self> {
        let (value, limit) = (value.into(), limit.into());
        if value <= limit {
            Ok(())
        } else {
            Err(Self::OverLimit { field, value, limit_name, limit })
        }
    }

    pub fn unless_in<T: Into<u64>>(
        field: &'static str,
        value: T,
        allowed: RangeInclusive<T>,
    ) -> Result<(), Self> {
        let (low, high) = allowed.into_inner();
        let (value, allowed) = (value.into(), low.into()..=high.into());
        if allowed.contains(&value) {
            Ok(())
        } else {
            Err(Self::OutOfRange { field, value, allowed })
        }
    }

    pub fn unless_among<T: Into<u64>>(
        field: &'static str,
        bits: T,
        supported: T,
    ) -> Result<(), Self> {
        let bits = bits.into() & !supported.into();
        if bits == 0 { Ok(()) } else { Err(Self::UnsupportedBits { field, bits }) }
    }

    pub fn unless_room(what: &'static str, len: usize, least: usize) -> Result<(), Self> {
        if len >= least { Ok(()) } else { Err(Self::NoRoom { what, len, least }) }
    }
}

/// The name under which programmers know an errno.
pub fn errno_name(errno: Errno) -> String {
    let name = match errno {
        Errno::ADDRINUSE => "EADDRINUSE",
        Errno::ADDRNOTAVAIL => "EADDRNOTAVAIL",
        Errno::AFNOSUPPORT => "EAFNOSUPPORT",
        Errno::AGAIN => "EAGAIN",
        Errno::BADF => "EBADF",
        Errno::BUSY => "EBUSY",
        Errno::FAULT => "EFAULT",
        Errno::INVAL => "EINVAL",
        Errno::NODATA => "ENODATA",
        Errno::NOENT => "ENOENT",
        Errno::NOMEM => "ENOMEM",
        Errno::NOSPC => "ENOSPC",
        Errno::NOSYS => "ENOSYS",
        Errno::NOTTY => "ENOTTY",
        Errno::OPNOTSUPP => "EOPNOTSUPP",
        Errno::PERM => "EPERM",
        Errno::PROTONOSUPPORT => "EPROTONOSUPPORT",
        Errno::TIMEDOUT => "ETIMEDOUT",
        _ => return format!("errno {}", errno.raw_os_error()),
    };
    name.to_owned()
}
