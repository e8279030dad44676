//! ConnectX-2 and ConnectX-3.
//!
//! The card reads send WQEs ahead of any doorbell, and starts one as soon as its owner bit is right.
//! So the order of the stores in [`wqe`] is part of the format.

mod av;
pub(crate) mod builder;
pub(crate) mod cqe;
mod dialect;
#[cfg(feature = "provider")]
pub(crate) mod provider;
pub mod sizing;
pub mod wqe;
