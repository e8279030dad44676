//! The three ways in which these cards lay out their queues.

use std::fmt;

/// A layout of WQEs, doorbells and CQEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// ConnectX-2 and ConnectX-3, which mlx4 drives.
    ConnectX,
    /// The "mem-free" InfiniHost III, which mthca drives.
    Arbel,
    /// The InfiniHost with memory of its own, which mthca drives.
    Tavor,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 3] = [Self::ConnectX, Self::Arbel, Self::Tavor];
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
