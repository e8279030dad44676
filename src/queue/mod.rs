//! Posting and polling, for any family. A family supplies only how a WQE is handed to its card and
//! how a CQE is read.

mod batch;
mod cq;
mod post;
mod qp_table;
mod recv;
mod send;
mod srq;
mod table;
mod work;

pub use batch::Batch;
pub use cq::{CompletionQueue, Consumer, CqFormat};
pub use post::{Pass, Refused, post_alone, post_common, post_list};
pub use qp_table::{RecvSource, SendRoute};
pub use recv::{Counted, RecvFormat, RecvQueue};
pub use send::{SendFormat, SendQueue};
pub use srq::{FreeList, SharedQueue};
pub use work::{Cursor, Entry, Producer};
