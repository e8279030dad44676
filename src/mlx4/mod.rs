//! ConnectX-2 and ConnectX-3.
//!
//! The card reads send WQEs ahead of any doorbell, and starts one as soon as its owner bit is right.
//! So the order of the stores in [`wqe`] is part of the format.

mod abi;
pub mod address;
mod blue_flame;
mod context;
mod cq;
mod cqe;
mod direct;
mod qp;
mod send;
pub mod sizing;
mod srq;
mod work_queue;
pub mod wqe;

pub(crate) use context::ConnectX;
pub(crate) use qp::QpOptions;
pub(crate) use work_queue::Wq;
