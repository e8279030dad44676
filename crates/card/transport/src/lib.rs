//! The silicon of the software card: queues, memory protection and the delivery of messages.
//!
//! One [`Fabric`] holds every card and plays the switch between them. It knows neither the ring
//! formats, which `ferrule_rings` decodes, nor the uverbs ABI: the driver checks each command, and
//! keeps an object alive for as long as another uses it. The fabric does no I/O but DMA. Time is
//! passed in, and events, findings and trace lines wait to be taken.
//!
//! A doorbell leads through these modules, in order:
//!
//! | Module | Job |
//! |---|---|
//! | `doorbell` | fetches what was posted |
//! | `requester` | works through a send queue, with its retries |
//! | `route` | finds the QP that a packet reaches |
//! | `connected`, `datagram`, `ethernet` | carry out one request |
//! | `protection`, `dma` | check keys, and move the bytes |
//! | `responder`, `cq` | consume a receive, and write completions |
//! | `failure`, `flush` | explain and complete a failure, and flush what follows it |
//!
//! Whatever can fail or drop a request returns a type from `cause`, and the status in the
//! completion is derived from it, so no request fails without a reason.

mod acknowledgement;
mod attributes;
mod cause;
mod connected;
mod cq;
mod datagram;
mod device;
mod dma;
mod doorbell;
mod ethernet;
mod event;
mod fabric;
mod failure;
mod finding;
mod finding_kind;
mod flush;
mod guest;
mod ids;
mod multicast;
mod overlap;
mod process;
mod protection;
mod qp;
mod receive;
mod recent;
mod requester;
mod responder;
mod route;
mod status;
mod timers;
mod warning;
mod wr_id;

pub use acknowledgement::EventSource;
pub use attributes::{GlobalRoute, Path, QpAttributes, QpState};
pub use cq::{CqSpec, Moderation};
pub use device::{DeviceSpec, Gid, LinkLayer, PortSpec};
pub use ethernet::{Field, FieldMatch, FlowKind, FlowSpec, HashFields, Rss};
pub use event::{Event, QpEvent};
pub use fabric::{Error, Fabric};
pub use finding::{Finding, Severity, Text};
pub use finding_kind::{FindingKind, UnknownFinding};
pub use ids::{CqId, DeviceId, FlowId, PortId, ProcessId, QpId, SrqId};
pub use process::{NO_PID, TraceLine};
pub use protection::{Access, RegionSpec, WindowType};
pub use qp::{QpSpec, ReceiveSide, SendSide};
pub use receive::{SrqSpec, XrcSrq};
pub use status::{Counters, PortStatus, ProcessStatus, QpStatus, Status, Traffic};
