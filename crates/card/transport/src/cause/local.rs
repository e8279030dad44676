//! Faults that a requester finds in its own request.

use std::fmt;
use std::hash::Hash;
use std::mem::discriminant;

use ferrule_rings::{Fault, Malformed, Syndrome};

use crate::FindingKind;
use crate::protection::{Violation, WindowFault};

pub(crate) enum LocalFault {
    Malformed(Malformed),
    Protection(Violation),
    Unmapped(Fault),
    TooLong { length: u64, limit: u64 },
    DatagramTooLong { length: u64, mtu: u32 },
    FrameLength { length: u64, shortest: u64, longest: u64 },
    AtomicResult { length: u64 },
    ForeignAddressHandle { handle_pd: u32, qp_pd: u32 },
    Window(WindowFault),
    NoReadDepth,
    Injected(Syndrome),
}

impl LocalFault {
    pub fn syndrome(&self) -> Syndrome {
        match self {
            Self::Malformed(_) | Self::ForeignAddressHandle { .. } | Self::NoReadDepth => {
                Syndrome::LocalQpOperation
            }
            Self::Protection(_) | Self::Unmapped(_) => Syndrome::LocalProtection,
            Self::TooLong { .. }
            | Self::DatagramTooLong { .. }
            | Self::FrameLength { .. }
            | Self::AtomicResult { .. } => Syndrome::LocalLength,
            Self::Window(_) => Syndrome::WindowBind,
            Self::Injected(syndrome) => *syndrome,
        }
    }

    /// The `vendor_err` that real cards give for this cause, where the status alone does not tell.
    pub fn vendor_syndrome(&self) -> Option<u8> {
        matches!(self, Self::NoReadDepth).then_some(0x68)
    }

    pub fn kind(&self) -> FindingKind {
        match self {
            Self::Malformed(_) => FindingKind::MalformedWqe,
            Self::Protection(violation) => violation.kind(),
            Self::Unmapped(_) => FindingKind::UnmappedMemory,
            Self::TooLong { .. }
            | Self::DatagramTooLong { .. }
            | Self::FrameLength { .. }
            | Self::AtomicResult { .. } => FindingKind::BadLength,
            Self::ForeignAddressHandle { .. } => FindingKind::ForeignAddressHandle,
            Self::Window(_) => FindingKind::BadWindow,
            Self::NoReadDepth => FindingKind::AccessNotEnabled,
            Self::Injected(_) => FindingKind::InjectedFault,
        }
    }

    /// Equal for faults that break the same rule.
    pub fn rule(&self) -> impl Hash + use<> {
        let (key, window, form) = match self {
            Self::Protection(violation) => (Some(violation.rule()), None, None),
            Self::Window(fault) => (None, Some(fault.rule()), None),
            Self::Malformed(form) => (None, None, Some(discriminant(form))),
            _ => (None, None, None),
        };
        (discriminant(self), key, window, form)
    }
}

impl fmt::Display for LocalFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(malformed) => write_malformed(f, malformed),
            Self::Protection(violation) => violation.fmt(f),
            Self::Unmapped(fault) => write_unmapped(f, fault),
            Self::TooLong { length, limit } => {
                write!(
                    f,
                    "the message is {length} bytes, and the port's max_msg_sz is {limit}\nsplit it"
                )
            }
            Self::DatagramTooLong { length, mtu } => write!(
                f,
                "the message is {length} bytes, but a UD message is one packet, and the port's MTU is {mtu}\n\
                 split it, or use a connected QP"
            ),
            Self::FrameLength { length, shortest, longest } => write!(
                f,
                "the frame is {length} bytes, and the port sends {shortest} to {longest}\n\
                 a raw-packet send is one whole Ethernet frame, header included"
            ),
            Self::AtomicResult { length } => {
                write!(
                    f,
                    "an atomic returns 8 bytes, and its entries hold {length}\ngive it one entry of 8 bytes"
                )
            }
            Self::ForeignAddressHandle { handle_pd, qp_pd } => write!(
                f,
                "its address handle belongs to PD {handle_pd}, but the QP to PD {qp_pd}\n\
                 create the handle in the QP's protection domain, and keep it until the send completes"
            ),
            Self::Window(fault) => fault.fmt(f),
            Self::NoReadDepth => write!(
                f,
                "the QP has max_rd_atomic 0, so an InfiniHost sends no read or atomic on it\nset it, or rdma_cm's initiator_depth, to 1 or more"
            ),
            Self::Injected(_) => write!(
                f,
                "`--fail-request` or `ferrule fault fail-request` chose this request to fail"
            ),
        }
    }
}

pub(super) fn write_malformed(f: &mut fmt::Formatter<'_>, malformed: &Malformed) -> fmt::Result {
    write!(
        f,
        "the WQE is malformed: {malformed}\n\
         the provider let through a request that the card cannot carry out, or something overwrote the queue"
    )
}

pub(super) fn write_unmapped(f: &mut fmt::Formatter<'_>, fault: &Fault) -> fmt::Result {
    write!(
        f,
        "{fault}, though a region still covers them\nderegister memory before freeing or unmapping it"
    )
}
