//! Names for the fabric's objects. The driver chooses the number of each queue; a number is
//! unique on its device.

use std::fmt;

/// One card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub(crate) usize);

/// One port of one card. Ports are numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId {
    pub device: DeviceId,
    pub number: u8,
}

/// A program that uses the fabric. The caller chooses the value, and never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub u64);

/// The programs that one `ferrule run` has started. The caller chooses the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

macro_rules! queue_id {
    ($(#[$doc:meta])* $name:ident, $label:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            pub device: DeviceId,
            pub number: u32,
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} {:#x}", $label, self.number)
            }
        }
    };
}

queue_id!(
    /// A queue pair, or a work queue, which is a QP to the card.
    QpId, "QP"
);
queue_id!(
    /// A completion queue.
    CqId, "CQ"
);
queue_id!(
    /// A shared receive queue.
    SrqId, "SRQ"
);

/// A steering rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowId(pub(crate) u64);
