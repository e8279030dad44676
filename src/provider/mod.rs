//! The functions that C calls, and the life cycle of each verbs object, for any [`Family`].

mod ah;
mod context;
pub mod cq;
mod family;
mod mr;
pub mod ops;
mod pd;
pub mod poll;
pub mod post;
mod qp;
mod srq;
mod transition;
mod wr;

pub use context::{Context, Port, Series};
pub use cq::{Cq, CqRing};
pub use family::{Family, Queues};
pub use ops::install;
pub use pd::{Pd, Placement};
pub use qp::{Qp, QueuePair};
pub use srq::Srq;

/// An `ibv_context` of ours, as C passes it.
pub type Opened<F> = crate::ibv::Opened<Context<F>>;
