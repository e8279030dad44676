//! Work requests as plain values, the same for any card.

mod send;
mod values;

pub use send::{AddressHandle, Destination, SendRequest};
pub use values::{
    Access, AddressVector, AhAttr, Binding, GlobalRoute, Opcode, QpCap, QpType, Remote, SendFlags,
    Sge,
};
pub(crate) use values::{Data, Opcodes};
