//! Memory that a card reads or writes, and the order in which it sees our accesses.
#![expect(unsafe_code)]

pub mod barrier;
mod datagram;
#[cfg(test)]
pub mod journal;
mod ring;
mod shuffle;
mod slot;

pub use datagram::{Bits, DatagramFields, DatagramReader};
pub use ring::{Geometry, Ring};
pub use shuffle::{Shuffle, Vector};
pub use slot::Slot;
