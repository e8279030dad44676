//! An rdma-core provider for ConnectX-2/3 (mlx4) and InfiniHost (mthca) cards.
//!
//! Built as `libferrule.so`, this crate is a plug-in that libibverbs loads. As a Rust library it
//! offers the plug-in's own WQE builders and CQE reader, which need no device. With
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
//!
//! | To | Use |
//! |---|---|
//! | Describe a request | [`request::SendRequest`] |
//! | Get its WQE as bytes | [`mlx4::wqe::build`], [`mthca::wqe::build`], or [`wqe`] for single segments |
//! | Post into your own ring, and ring the doorbell | [`direct`] |
//! | Decode a CQE | [`direct::Cqe`] |
//! | Test your own encoder against the stock providers' bytes | [`fixtures`] |
//!
//! `docs/library.md` is the guide, and `docs/formats.md` draws each format.

#![deny(missing_docs, missing_debug_implementations)]
// The builders use only part of the lower layers. The provider's build still finds what is dead.
#![cfg_attr(not(feature = "provider"), allow(dead_code))]
// A panic would abort somebody else's process.
#![cfg_attr(
    not(test),
    deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)
)]

// The layers, lowest first. Each imports only those before it, and neither family imports the
// other; `tests/layers.rs` checks that.

pub mod endian;

mod format;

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

// For library users alone, as is each `builder.rs`: the provider uses nothing in them.

pub mod direct;

pub mod fixtures;

#[cfg(feature = "provider")]
mod plugin;

#[cfg(all(test, feature = "provider"))]
mod tests;

pub use error::{Backlog, Error, Result};
pub use format::Format;

/// The Rust samples of the manual run as tests. `scripts/library` checks that no page is missing.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryGuide;
