//! The drivers' state: for each card, for each context, and for the command in progress.

mod call;
mod device;
mod numbers;
mod objects;
mod qp;

pub use call::{Call, Context, Udata};
pub use device::Device;
pub use numbers::XRC_TARGET;
pub use objects::{Object, ObjectData, Objects};
pub use qp::{AltPath, Qp, QpPlan, Wq, WqRange, WqTable, Xrcd};
