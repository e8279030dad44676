//! Work requests as plain values, the same for any card.

mod builder;
mod values;

pub use builder::{AddressHandle, Destination, SendRequest};
pub use values::{
    Access, AddressVector, AhAttr, Binding, GlobalRoute, Opcode, QpCap, QpType, Remote, SendFlags,
    Sge,
};
pub(crate) use values::{Data, Opcodes};
