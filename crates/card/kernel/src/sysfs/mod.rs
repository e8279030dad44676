//! What programs find of a node's card in `/sys` and `/dev`.

mod counters;
mod tree;

pub use tree::{DeviceFile, Entry, Tree};
pub(crate) use tree::{WatchedCounters, tree};
