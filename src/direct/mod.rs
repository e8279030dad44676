//! Queues in the caller's own memory, for programs that drive a card directly, as `mlx4dv` programs
//! do, and for tests that play the card.
//!
//! Each queue writes its ring in the order that its card needs, and hands back a [`Doorbell`] for
//! the caller to ring. Creating the QP or CQ in the kernel, and any locking, are the caller's.
//!
//! ```
//! use ferrule::Format;
//! use ferrule::direct::{Layout, Memory, SendQueue};
//! use ferrule::request::{QpCap, QpType, SendRequest};
//!
//! let cap = QpCap { max_send_wr: 16, max_inline_data: 32, ..QpCap::default() };
//! let layout = Layout::new(Format::ConnectX, QpType::Rc, &cap)?;
//! let mut queue = SendQueue::new(&layout, 0x209, Memory::zeroed(layout.buffer_len()))?;
//!
//! let index = queue.post(&SendRequest::send().inline(&[b"ping"]))?;
//! assert_eq!(&queue.wqe(index).unwrap()[20..24], b"ping");
//! assert_eq!(queue.doorbell().unwrap().bytes(), [0x00, 0x02, 0x09, 0x00]);
//! # Ok::<(), ferrule::Error>(())
//! ```

mod cq;
mod cqe;
mod doorbell;
mod layout;
mod memory;
mod recv;
mod send;
mod window;

pub use cq::CompletionQueue;
pub use cqe::{Cqe, WqeId};
pub use doorbell::Doorbell;
pub use layout::{Layout, SrqCap};
pub use memory::Memory;
pub use recv::{ReceiveQueue, SharedReceiveQueue};
pub use send::SendQueue;
