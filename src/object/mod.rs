//! The life cycle of each verbs object, for any [`Family`](crate::family::Family).
//!
//! Objects refer to their context and their CQs as `&'static`. That stands for the rules of verbs:
//! nothing is used after its context is closed, and a CQ cannot be destroyed while a queue uses it.

mod context;
mod cq;
mod domain;
mod memory;
mod qp;
mod srq;
mod transition;

pub use context::{Context, Series};
pub use cq::{Cq, log_failure};
pub use domain::{Pd, Placement, Td};
pub use memory::{Ah, KernelObject, Mr};
pub use qp::Qp;
pub use srq::Srq;

use crate::Result;

/// An object that the program can destroy.
pub trait Destroy {
    /// Undoes what the object is to the kernel and to other objects. Its memory goes next.
    fn destroy(&self) -> Result<()>;
}
