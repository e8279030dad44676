//! What the WQEs and CQEs of both families have in common.
//!
//! A WQE is a run of 16-byte [`Segment`]s: a control segment, the segments of its operation, and
//! its data. The functions here build one segment each. Each family's `wqe` module builds whole WQEs.

pub(crate) mod builder;
pub(crate) mod control;
pub(crate) mod cqe;
pub(crate) mod describe;
pub(crate) mod payload;
mod segment;
pub(crate) mod send;

pub use builder::{Wqe, scatter_list};
pub(crate) use segment::{AvFields, address_vector, opcode_from_hardware};
pub use segment::{
    END_OF_LIST, SEGMENT, Segment, atomic, bind, data, datagram, hardware_opcode, inline_header,
    local_invalidate, remote_address,
};
pub use send::{PortFeatures, SendLimits};

pub use crate::mem::Geometry;
pub(crate) use crate::mem::INLINE_HEADER;
