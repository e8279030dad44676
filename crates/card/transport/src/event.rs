//! What the card raises interrupts for. The driver turns these into events for programs.

use crate::{CqId, PortId, QpId, SrqId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed CQ has a completion: for its completion channel.
    Completion(CqId),
    CqError(CqId),
    Qp(QpId, QpEvent),
    SrqLimitReached(SrqId),
    SrqError(SrqId),
    PortActive(PortId),
    PortError(PortId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpEvent {
    Fatal,
    RequestError,
    AccessError,
    Established,
    SendQueueDrained,
    LastWqeReached,
}
