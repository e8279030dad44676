//! Why a responder will not carry out a request that has reached it.

use std::fmt;
use std::hash::Hash;
use std::mem::discriminant;

use ferrule_rings::{Fault, Malformed, Syndrome};

use super::local::{write_malformed, write_unmapped};
use crate::protection::{Violation, WindowFault};
use crate::responder::GRH_LENGTH;
use crate::{Access, FindingKind};

pub(crate) enum ResponderFault {
    MalformedReceive(Malformed),
    Scatter(Violation),
    ScatterUnmapped(Fault),
    /// `length` is the payload's; a datagram needs room for a GRH as well.
    ReceiveTooSmall {
        length: u64,
        capacity: u64,
        datagram: bool,
    },
    Target(Violation),
    TargetUnmapped(Fault),
    NotEnabled {
        needed: Access,
        enabled: Access,
    },
    NoReadResources,
    /// Either of those two, on a connection that rdma_cm has made.
    NoReadsAgreed,
    MisalignedAtomic {
        address: u64,
    },
    MtuMismatch {
        length: u64,
        requester: u32,
        responder: u32,
    },
    Invalidate(WindowFault),
    NoSuchSrq {
        number: u32,
    },
}

impl ResponderFault {
    /// The status at the requester, if its service reports one.
    pub fn syndrome(&self) -> Syndrome {
        match self {
            Self::MalformedReceive(_) | Self::Scatter(_) | Self::ScatterUnmapped(_) => {
                Syndrome::RemoteOperation
            }
            Self::Target(_) | Self::TargetUnmapped(_) | Self::Invalidate(_) => {
                Syndrome::RemoteAccess
            }
            Self::ReceiveTooSmall { .. }
            | Self::NotEnabled { .. }
            | Self::NoReadResources
            | Self::NoReadsAgreed
            | Self::MisalignedAtomic { .. }
            | Self::MtuMismatch { .. }
            | Self::NoSuchSrq { .. } => Syndrome::RemoteInvalidRequest,
        }
    }

    /// The status of the receive that the message used up.
    pub fn receive_syndrome(&self) -> Syndrome {
        match self {
            Self::MalformedReceive(_) => Syndrome::LocalQpOperation,
            Self::Scatter(_) | Self::ScatterUnmapped(_) => Syndrome::LocalProtection,
            Self::ReceiveTooSmall { .. } => Syndrome::LocalLength,
            _ => Syndrome::LocalAccess,
        }
    }

    /// Whether the responder's memory was missing, as it also is once its program has died.
    pub fn may_mean_process_exit(&self) -> bool {
        matches!(
            self,
            Self::MalformedReceive(_) | Self::ScatterUnmapped(_) | Self::TargetUnmapped(_)
        )
    }

    pub fn kind(&self) -> FindingKind {
        match self {
            Self::MalformedReceive(_) => FindingKind::MalformedWqe,
            Self::Scatter(violation) | Self::Target(violation) => violation.kind(),
            Self::ScatterUnmapped(_) | Self::TargetUnmapped(_) => FindingKind::UnmappedMemory,
            Self::ReceiveTooSmall { .. } => FindingKind::ReceiveTooSmall,
            Self::NotEnabled { .. } | Self::NoReadResources | Self::NoReadsAgreed => {
                FindingKind::AccessNotEnabled
            }
            Self::MisalignedAtomic { .. } => FindingKind::MisalignedAtomic,
            Self::MtuMismatch { .. } => FindingKind::MtuMismatch,
            Self::Invalidate(_) => FindingKind::BadWindow,
            Self::NoSuchSrq { .. } => FindingKind::WrongAddress,
        }
    }

    /// Equal for refusals that break the same rule.
    pub fn rule(&self) -> impl Hash + use<> {
        let (key, window, form) = match self {
            Self::Scatter(violation) | Self::Target(violation) => {
                (Some(violation.rule()), None, None)
            }
            Self::Invalidate(fault) => (None, Some(fault.rule()), None),
            Self::MalformedReceive(form) => (None, None, Some(discriminant(form))),
            _ => (None, None, None),
        };
        (discriminant(self), key, window, form)
    }
}

impl fmt::Display for ResponderFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MalformedReceive(malformed) => write_malformed(f, malformed),
            Self::Scatter(violation) | Self::Target(violation) => violation.fmt(f),
            Self::ScatterUnmapped(fault) | Self::TargetUnmapped(fault) => write_unmapped(f, fault),
            Self::ReceiveTooSmall { length, capacity, datagram: false } => write!(
                f,
                "the message is {length} bytes, and the receive holds {capacity}\npost larger receives, or send less"
            ),
            Self::ReceiveTooSmall { length, capacity, datagram: true } => write!(
                f,
                "the message of {length} bytes needs {}, and the receive holds {capacity}\n\
                 a UD receive keeps its first {GRH_LENGTH} bytes for the GRH, even without one: post larger receives",
                length + GRH_LENGTH as u64
            ),
            Self::NotEnabled { needed, enabled } => write!(
                f,
                "the responder's QP has {enabled} in qp_access_flags\nadd {needed} there, with ibv_modify_qp"
            ),
            Self::NoReadResources => write!(
                f,
                "the responder's QP has max_dest_rd_atomic 0, so it serves no reads or atomics\n\
                 set it, or rdma_cm's responder_resources, to 1 or more"
            ),
            Self::NoReadsAgreed => write!(
                f,
                "rdma_cm connected the responder's QP with responder_resources 0, so it serves no reads or atomics\n\
                 in the rdma_conn_param of rdma_connect and rdma_accept, set responder_resources to 1 or more on the side \
                 that is read, and initiator_depth on the side that reads"
            ),
            Self::MisalignedAtomic { address } => {
                write!(
                    f,
                    "the remote address {address:#x} is not a multiple of 8\nalign the target of an atomic"
                )
            }
            Self::MtuMismatch { length, requester, responder } => write!(
                f,
                "the message of {length} bytes takes several packets, but path_mtu is {requester} at the requester \
                 and {responder} at the responder\ngive both QPs the same path_mtu"
            ),
            Self::Invalidate(fault) => fault.fmt(f),
            Self::NoSuchSrq { number } => write!(
                f,
                "the responder's XRC domain has no SRQ {number:#x}\nset remote_srqn to what ibv_get_srq_num gave there"
            ),
        }
    }
}
