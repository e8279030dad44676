//! Every reason for which a request can fail or be dropped. Each type displays as lines that give
//! the rule with its numbers and then what to change, and decides the status of the completions.

mod discard;
mod local;
mod refusal;

use std::fmt;
use std::rc::Rc;

use ferrule_rings::Syndrome;

pub(crate) use discard::{Address, Discard, DiscardReason};
pub(crate) use local::LocalFault;
pub(crate) use refusal::ResponderFault;

use crate::queues::TakenReceive;
use crate::{CqId, QpId};

/// Why one attempt at a request did not succeed.
pub(crate) enum Failure {
    /// It never left the requester.
    Local(LocalFault),
    /// No responder accepted it, so no answer came, or only an RNR NAK.
    Discarded(Discard),
    /// The responder accepted it, and refused to carry it out.
    Nak(Box<Nak>),
}

impl From<LocalFault> for Failure {
    fn from(fault: LocalFault) -> Self {
        Self::Local(fault)
    }
}

impl From<Discard> for Failure {
    fn from(discard: Discard) -> Self {
        Self::Discarded(discard)
    }
}

/// A responder's refusal. Only a reliable service tells the requester.
pub(crate) struct Nak {
    pub responder: QpName,
    pub fault: ResponderFault,
    /// The receive that the message used up, which fails too.
    pub receive: Option<TakenReceive>,
}

/// How a finding names a QP of another process.
#[derive(Clone, Debug)]
pub(crate) struct QpName {
    pub qp: QpId,
    pub pid: u32,
    pub node: Option<Rc<str>>,
}

impl fmt::Display for QpName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            crate::NO_PID => write!(f, "{} of a guest", self.qp),
            pid => write!(f, "{} of pid {pid}", self.qp),
        }?;
        self.node.iter().try_for_each(|node| write!(f, " on node {node}"))
    }
}

/// What first put a QP into an error state.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ErrorCause {
    Send(Syndrome),
    Receive(Syndrome),
    Refused(Syndrome),
    BrokenCq(CqId),
    Modified,
    Injected,
}

impl fmt::Display for ErrorCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send(syndrome) => write!(f, "one of its sends failed ({syndrome})"),
            Self::Receive(syndrome) => write!(f, "one of its receives failed ({syndrome})"),
            Self::Refused(syndrome) => write!(f, "it refused a request ({syndrome})"),
            Self::BrokenCq(cq) => write!(f, "its {cq} failed"),
            Self::Modified => f.write_str("its program moved it there, or disconnected"),
            Self::Injected => f.write_str("`ferrule fault` failed it"),
        }
    }
}
