//! An rdma-core provider for ConnectX-2/3 (mlx4) and InfiniHost (mthca) cards.
//!
//! Built as `libferrule.so`, this crate is a plug-in that libibverbs loads. As a Rust library it
//! offers the parts that need no device: the WQE builders and the queue sizing.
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
//! # Map
//!
//! From the outside in. Only the modules marked † contain `unsafe`.
//!
//! | Module | Job |
//! |---|---|
//! | `verbs` † | The functions that C calls. Errors become errno here. |
//! | `object` | The life cycle of each verbs object, for any `Family`. |
//! | `family` | What a device family must supply. |
//! | [`mlx4`], [`mthca`] | The families: formats, doorbells and sizing. |
//! | `queue`, [`wqe`] | The bookkeeping and the segments that the families share. |
//! | `mem` †, `sync` † | Memory that a device sees, barriers, and the spinlock. |
//! | `sys` † | libibverbs: its structures, its releases and its kernel commands. |

// A panic would abort somebody else's process.
#![cfg_attr(
    not(test),
    deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)
)]

mod completion;
pub mod endian;
mod error;
mod family;
mod log;
mod mem;
pub mod mlx4;
pub mod mthca;
mod object;
mod queue;
pub mod request;
mod sync;
mod sys;
mod verbs;
pub mod wqe;

pub use error::{Backlog, Error, Result};
