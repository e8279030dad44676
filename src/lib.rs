//! An rdma-core provider for ConnectX-2/3 (mlx4) and InfiniHost (mthca) cards.
//!
//! Built as `libferrule.so`, this crate is a plug-in that libibverbs loads. As a Rust library it
//! offers the parts that need no device: the WQE builders and the queue sizing. With
//! `default-features = false` it is those alone, and depends on nothing.
//!
//! ```
//! use ferrule::mlx4::{sizing::SendLayout, wqe};
//! use ferrule::request::{QpType, Remote, SendFlags, SendRequest, Sge};
//!
//! let layout = SendLayout::new(QpType::Rc, 16, 1, 0)?;
//! let source = [Sge { address: 0x7000, length: 64, lkey: 0x1a00 }];
//! let request = SendRequest::write(Remote { address: 0x9000, rkey: 0x2b00 })
//!     .flags(SendFlags::SIGNALED)
//!     .gather(&source);
//!
//! let wqe = wqe::build(&wqe::Sender::new(QpType::Rc, &layout), &request, 0)?;
//! assert_eq!(wqe.bytes().len(), 48); // control, remote address and data segments
//! assert_eq!(wqe.bytes()[32..], ferrule::wqe::data(&source[0]).to_bytes());
//! # Ok::<(), ferrule::Error>(())
//! ```

// A panic would abort somebody else's process.
#![cfg_attr(
    not(test),
    deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)
)]

// The layers, lowest first. Each imports only those before it, and neither family imports the
// other; `tests/layers.rs` checks that.

pub mod endian;

pub mod request;

pub mod completion;

mod error;

mod mem;

pub mod wqe;

#[cfg(feature = "provider")]
mod log;

#[cfg(feature = "provider")]
mod heap;

#[cfg(feature = "provider")]
mod sync;

#[cfg(feature = "provider")]
mod ibv;

#[cfg(feature = "provider")]
mod dma;

#[cfg(feature = "provider")]
mod queue;

#[cfg(feature = "provider")]
mod provider;

pub mod mlx4;
pub mod mthca;

#[cfg(feature = "provider")]
mod plugin;

#[cfg(all(test, feature = "provider"))]
mod tests;

pub use error::{Backlog, Error, Result};
