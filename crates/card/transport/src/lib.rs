//! The transport of the software card: queues, memory protection and the delivery of messages.
//!
//! One [`Fabric`] holds every card and plays the switch between them. It knows neither the ring
//! formats, which `ferrule_rings` decodes, nor the uverbs ABI: the driver checks each command, and
//! keeps an object alive for as long as another uses it. The fabric does no I/O but DMA. Time is
//! passed in, and events, findings and trace lines wait to be taken.
//!
//! Its state lies in four parts:
//!
//! | Part | Holds |
//! |---|---|
//! | `network` | cards, ports, multicast groups, steering rules and injected faults |
//! | `protection` | the keys of regions and windows |
//! | `queues` | QPs, receive queues and CQs, and the timers on which they wait |
//! | `reports` | events, findings, the trace, captured packets and counters |
//!
//! A doorbell enters at `fabric::doorbell`. The `requester` works through the send queue, `network`
//! finds the QP that each request reaches, the `responder` carries it out there, and `dma` moves
//! the bytes. Those borrow the parts for one short turn, so that no QP holds up the others.
//!
//! Whatever can fail or drop a request returns a type from `cause`. The status in the completion
//! is derived from it and `explain` puts it into words, so no request fails without a reason.

mod attributes;
mod cause;
mod dma;
mod ethernet;
mod event;
mod explain;
mod fabric;
mod finding;
mod finding_kind;
mod ids;
mod network;
mod pins;
mod process;
mod protection;
mod queues;
mod recent;
mod reports;
mod requester;
mod responder;
mod tap;
mod timers;
mod wr_id;

pub use attributes::{AhAttr, GlobalRoute, QpAttributes, QpState};
pub use ethernet::{Field, FieldMatch, FlowKind, FlowSpec, HashFields, Rss};
pub use event::{Event, QpEvent};
pub use explain::Stall;
pub use fabric::{
    Counters, CqStatus, DEFAULT_NODE, Error, Fabric, FaultStatus, PortStatus, ProcessStatus,
    QpStatus, Status, Traffic,
};
pub use finding::{Finding, Severity, Text};
pub use finding_kind::{FindingKind, UnknownFinding};
pub use ids::{CqId, DeviceId, FlowId, PortId, ProcessId, QpId, RunId, SrqId};
pub use network::{
    DeviceSpec, ErrorCounts, Gid, Impairment, LinkLayer, PortCounters, PortFilter, PortSpec, Scope,
};
pub use pins::Pins;
pub use process::NO_PID;
pub use protection::{Access, RegionSpec, WindowType};
pub use queues::{CqSpec, Moderation, QpSpec, ReceiveSide, SendSide, SrqSpec, XrcSrq};
pub use reports::TraceLine;
pub use tap::{Answer, Exchange};
