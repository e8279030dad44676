//! What a WQE asks for, in terms that do not depend on its format.

use serde::Serialize;

use crate::Service;

/// A decoded send WQE. Its opcode is one that the QP's service has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SendRequest {
    pub operation: Operation,
    /// The source of a send or write; where a read or an atomic puts its result (never inline).
    pub payload: Payload,
    /// Asked for by the WQE or by the QP.
    pub signaled: bool,
    pub solicited: bool,
    pub fence: bool,
    /// Fill in the IPv4 header checksum.
    pub ip_checksum: bool,
    /// Fill in the TCP or UDP checksum.
    pub transport_checksum: bool,
    /// Present exactly on UD.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datagram: Option<Datagram>,
    /// The target's SRQ number; present exactly on XRC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote_srq: Option<u32>,
    /// The destination MAC by which the card decides on loopback; present exactly on raw-packet QPs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loopback_mac: Option<[u8; 6]>,
    /// A VLAN tag for the card to put into the frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insert_vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lso: Option<Box<Lso>>,
}

/// Large send offload: the card cuts the payload into TCP segments, and puts headers before each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Lso {
    /// The most payload in one segment.
    pub mss: u16,
    /// Ethernet, IP and TCP.
    #[serde(with = "hex")]
    pub headers: Vec<u8>,
}

/// An opcode with its operands. Immediate data is a number whose big-endian bytes go on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "opcode", rename_all = "snake_case")]
pub enum Operation {
    Nop,
    Send,
    SendWithImmediate { immediate: u32 },
    SendWithInvalidate { rkey: u32 },
    Write { remote: RemoteAddress },
    WriteWithImmediate { remote: RemoteAddress, immediate: u32 },
    Read { remote: RemoteAddress },
    CompareAndSwap { remote: RemoteAddress, compare: u64, swap: u64 },
    FetchAndAdd { remote: RemoteAddress, add: u64 },
    Bind(Bind),
    LocalInvalidate { rkey: u32 },
}

impl Operation {
    pub fn opcode(&self) -> Opcode {
        match self {
            Self::Nop => Opcode::Nop,
            Self::Send => Opcode::Send,
            Self::SendWithImmediate { .. } => Opcode::SendWithImmediate,
            Self::SendWithInvalidate { .. } => Opcode::SendWithInvalidate,
            Self::Write { .. } => Opcode::Write,
            Self::WriteWithImmediate { .. } => Opcode::WriteWithImmediate,
            Self::Read { .. } => Opcode::Read,
            Self::CompareAndSwap { .. } => Opcode::CompareAndSwap,
            Self::FetchAndAdd { .. } => Opcode::FetchAndAdd,
            Self::Bind(_) => Opcode::Bind,
            Self::LocalInvalidate { .. } => Opcode::LocalInvalidate,
        }
    }
}

/// A send opcode. All three formats use the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum Opcode {
    Nop = 0x00,
    SendWithInvalidate = 0x01,
    Write = 0x08,
    WriteWithImmediate = 0x09,
    Send = 0x0a,
    SendWithImmediate = 0x0b,
    Read = 0x10,
    CompareAndSwap = 0x11,
    FetchAndAdd = 0x12,
    Bind = 0x18,
    LocalInvalidate = 0x1b,
}

impl Opcode {
    const NAMES: [(Self, &str); 11] = [
        (Self::Nop, "no-op"),
        (Self::SendWithInvalidate, "send with invalidate"),
        (Self::Write, "RDMA write"),
        (Self::WriteWithImmediate, "RDMA write with immediate"),
        (Self::Send, "send"),
        (Self::SendWithImmediate, "send with immediate"),
        (Self::Read, "RDMA read"),
        (Self::CompareAndSwap, "compare and swap"),
        (Self::FetchAndAdd, "fetch and add"),
        (Self::Bind, "bind"),
        (Self::LocalInvalidate, "local invalidate"),
    ];

    pub(crate) fn from_code(code: u32) -> Option<Self> {
        Self::NAMES.iter().map(|&(opcode, _)| opcode).find(|&opcode| opcode as u32 == code)
    }

    pub(crate) fn exists_on(self, service: Service) -> bool {
        match service {
            Service::Rc | Service::Xrc => true,
            Service::Uc => !self.has_response(),
            Service::Ud => matches!(self, Self::Nop | Self::Send | Self::SendWithImmediate),
            Service::RawPacket => matches!(self, Self::Nop | Self::Send),
        }
    }

    /// Whether the responder sends data back, so that the WQE's list is a scatter list.
    pub fn has_response(self) -> bool {
        matches!(self, Self::Read | Self::CompareAndSwap | Self::FetchAndAdd)
    }
}

impl std::fmt::Display for Opcode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Self::NAMES
            .iter()
            .filter(|(opcode, _)| opcode == self)
            .try_for_each(|(_, name)| f.write_str(name))
    }
}

/// The remote address segment: memory at the responder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RemoteAddress {
    pub address: u64,
    pub rkey: u32,
}

/// Binds the memory window that `new_rkey` names to part of the region `lkey`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bind {
    pub new_rkey: u32,
    pub lkey: u32,
    pub address: u64,
    pub length: u64,
    pub remote_read: bool,
    pub remote_write: bool,
    pub remote_atomic: bool,
    pub type_2: bool,
    pub zero_based: bool,
}

/// The local side of a send request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    /// No entry is empty, but the list may be.
    Gather(Vec<Sge>),
    /// The inline pieces, joined; never empty.
    Inline(#[serde(with = "hex")] Vec<u8>),
}

impl Payload {
    /// The message's length in bytes.
    pub fn length(&self) -> u64 {
        match self {
            Self::Gather(segments) => total_length(segments),
            Self::Inline(bytes) => bytes.len() as u64,
        }
    }
}

/// A gather or scatter entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub lkey: u32,
}

impl Sge {
    /// The length of a scatter entry whose byte count is 0. No other count gives it.
    pub const ZERO_COUNT_LENGTH: u32 = 1 << 31;
}

fn total_length(segments: &[Sge]) -> u64 {
    segments.iter().map(|segment| u64::from(segment.length)).sum()
}

/// A decoded receive WQE.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ReceiveRequest {
    pub scatter: Vec<Sge>,
}

impl ReceiveRequest {
    /// The longest message that fits.
    pub fn capacity(&self) -> u64 {
        total_length(&self.scatter)
    }
}

/// Where a UD send goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Datagram {
    pub route: AvSource,
    pub qpn: u32,
    /// With its top bit set, this stands for the sending QP's own Q_Key.
    pub qkey: u32,
}

/// An address vector, or where to find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AvSource {
    Vector(AddressVector),
    /// Tavor reads the vector when it sends. Check this entry like any other that the card reads,
    /// then pass its bytes to [`AddressVector::from_infinihost`].
    InMemory(Sge),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AddressVector {
    pub port: u8,
    /// The number of the address handle's PD, which must be the QP's.
    pub pd: u32,
    pub dlid: u16,
    pub source_path_bits: u8,
    pub service_level: u8,
    /// In the card's own code; 0 is the port's full rate.
    pub static_rate: u8,
    pub global: Option<GlobalRoute>,
    /// Present exactly on Ethernet ports.
    pub mac: Option<[u8; 6]>,
    /// The VLAN tag (priority in the top 3 bits, id in the low 12), if the vector asks for one.
    pub vlan: Option<u16>,
}

/// The part of an address vector that fills a GRH.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct GlobalRoute {
    #[serde(with = "hex")]
    pub dgid: [u8; 16],
    /// An index into the port's own GID table.
    pub sgid_index: u8,
    /// QP1's WQEs hold the source GID itself, in place of its index.
    #[serde(skip)]
    pub sgid: Option<[u8; 16]>,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}
