//! The memory and the registers that we share with a card: who allocates them, and who frees them.
#![expect(unsafe_code)]

mod buffer;
mod dbrec;
mod pool;
mod uar;

pub use buffer::{Allocator, Buffer, ContextAlloc, ContextFree, DmaRing, Purpose, page_size};
pub use dbrec::Dbrec;
pub use pool::{Lease, Pool, PoolRules};
pub use uar::{DevicePage, Register};
