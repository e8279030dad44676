//! InfiniHost, in its two generations.
//!
//! In both, WQEs form a linked list, and each one's opcode and size are stored in the link that
//! leads to it.

mod av;
pub(crate) mod builder;
pub(crate) mod cqe;
mod dialect;
#[cfg(feature = "provider")]
pub(crate) mod provider;
pub mod sizing;
pub mod wqe;

/// Which InfiniHost a queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// It keeps its queues' state in memory on the card, and is told of everything by doorbell.
    Tavor,
    /// It is "mem-free": it keeps that state in the host, and reads counters from doorbell records.
    Arbel,
}
