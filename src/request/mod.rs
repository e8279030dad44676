//! Work requests as plain values, the same for any card.

mod send;
mod values;

pub(crate) use send::Data;
pub use send::{AddressVector, Binding, Destination, SendRequest};
pub(crate) use values::Opcodes;
pub use values::{Access, AhAttr, GlobalRoute, Opcode, QpCap, QpType, Remote, SendFlags, Sge};
