//! Posting and polling, for any family. A family supplies only how a WQE is handed to its card and
//! how a CQE is read.

mod batch;
mod cq;
mod owner;
pub mod post;
mod qp_table;
mod recv;
mod send;
mod srq;
mod table;
mod work;

pub use batch::Batch;
pub use cq::{CompletionQueue, Consumer, CqFormat};
pub use owner::{Owner, Polled};
pub use qp_table::Source;
pub use recv::{RecvFormat, RecvQueue};
pub use send::{SendFormat, SendQueue};
pub use srq::{FreeList, Front, SharedQueue};
pub use work::{Cursor, FreeSlots, Producer, Supply};
