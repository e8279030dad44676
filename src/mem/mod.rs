//! Memory that a card reads or writes, and the order in which it sees our accesses.
#![expect(unsafe_code)]

pub mod barrier;
mod datagram;
mod inline;
#[cfg(test)]
pub mod journal;
mod ring;
mod shuffle;
mod slot;

pub use datagram::{Bits, DatagramFields, DatagramReader};
pub use inline::{INLINE_HEADER, Piece, total};
pub use ring::{Geometry, Ring};
pub use shuffle::{Shuffle, Vector};
pub use slot::{CHUNK, Slot};
