//! ConnectX: WQEs that an owner bit hands over, and CQEs whose owner bit is the lap's parity.

pub(crate) mod cqe;
mod mlx;
pub(crate) mod send;
pub(crate) mod wqe;
