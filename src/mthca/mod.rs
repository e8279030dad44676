//! InfiniHost, in its two generations.
//!
//! Tavor keeps its queues' state in memory on the card, and is told of everything by doorbell.
//! Arbel, which is "mem-free", keeps it in the host, and reads counters from records. In both, WQEs
//! form a linked list, and each one's opcode and size are stored in the link that leads to it.

mod abi;
pub mod address;
mod context;
mod cq;
mod cqe;
mod cursor;
mod qp;
mod receive;
mod records;
mod send;
pub mod sizing;
mod srq;
pub mod wqe;

pub(crate) use context::InfiniHost;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    Tavor,
    Arbel,
}
