//! Ethernet frames: their headers and checksums, and the rules that give them to QPs.

mod frame;
mod lso;
mod rss;
mod steering;

pub use frame::Field;
pub(crate) use frame::{Framing, Headers, insert_vlan};
pub(crate) use lso::segments;
pub use rss::{HashFields, Rss};
pub(crate) use steering::Flows;
pub use steering::{FieldMatch, FlowKind, FlowSpec};
