//! The card's side of the rings, doorbells and records of ConnectX (mlx4) and InfiniHost (Tavor
//! and Arbel) cards.
//!
//! The kernel driver builds a [`SendRing`], [`ReceiveRing`] or [`CompletionRing`] from the geometry
//! in a create command. The transport then drives it without knowing the format:
//!
//! 1. [`Doorbell::decode`] says which queue a store to a device page is for.
//! 2. [`SendRing::ring`], [`ReceiveRing::ring`] and [`ReceiveRing::fetch`] hand over what was posted.
//! 3. `retire` gives a WQE back, and [`CompletionRing::push`] writes its completion.
//!
//! Nothing here is shared with the provider, and nothing read from a program is trusted.

pub mod dump;

mod completion;
mod completion_ring;
mod doorbell;
mod malformed;
mod memory;
mod mlx4;
mod mthca;
mod receive_ring;
mod request;
mod ring;
mod segments;
mod send_ring;
mod words;

pub use completion::{
    Checksums, Completion, IpPayload, Outcome, ReceiveInfo, ReceiveOpcode, Syndrome,
};
pub use completion_ring::{Armed, CompletionGeometry, CompletionRing, PushError};
pub use doorbell::{CqCommand, CqDoorbell, Doorbell, ReceiveDoorbell, SendDoorbell};
pub use malformed::Malformed;
pub use memory::{Fault, Memory, PlainMemory};
pub use receive_ring::{ReceiveGeometry, ReceiveRing};
pub use request::{
    AddressVector, AvSource, Bind, Datagram, GlobalRoute, Lso, Opcode, Operation, Payload,
    ReceiveRequest, RemoteAddress, SendRequest, Sge,
};
pub use ring::{Posted, Slot, WqBuffer, WqeId};
pub use send_ring::{SendGeometry, SendRing, WqeLayout};

/// The layout of a card's rings and doorbells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// ConnectX-2 and ConnectX-3.
    Mlx4,
    /// InfiniHost, and InfiniHost III in Tavor mode.
    Tavor,
    /// InfiniHost III in mem-free mode.
    Arbel,
}

/// A QP's transport service, which decides the segments of its send WQEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Rc,
    Uc,
    Ud,
    Xrc,
    RawPacket,
}

impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Xrc => "XRC",
            Self::RawPacket => "raw-packet",
        })
    }
}
