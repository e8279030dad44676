//! Memory that a device can see, and the heap.
//!
//! No reference ever points at a ring or a device page: every access is checked against bounds that
//! were fixed when the object was made. All but copies of inline data are volatile, of exact width.
#![expect(unsafe_code)]

mod access;
pub mod barrier;
mod buffer;
mod device;
mod heap;
#[cfg(test)]
pub mod journal;
mod mapping;
mod pool;
mod record;
mod ring;
mod runs;
mod tagged;

pub use buffer::{Allocator, Buffer, Purpose, page_size};
pub use device::{DevicePage, Register};
pub use heap::{Cyclic, Shared, boxed, boxed_zeroes, reserve};
pub use mapping::SpareMapping;
pub use pool::{Lease, Pool, PoolRules};
pub use record::Record;
pub use ring::{Ring, Slot};
pub use runs::Runs;
pub use tagged::{Tagged, TaggedSlot, TaggedView};
