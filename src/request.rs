//! Work requests, as verbs describes them to any card.

use std::fmt;
use std::ops::BitOr;

pub use crate::sys::request::{InlineData, Region, SendRequest, Window};
use crate::{Error, Result};

/// `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum QpType {
    Rc = 2,
    Uc = 3,
    Ud = 4,
    RawPacket = 8,
    XrcSend = 9,
    XrcReceive = 10,
}

impl QpType {
    pub(crate) const fn from_raw(raw: u32) -> Option<Self> {
        Some(match raw {
            2 => Self::Rc,
            3 => Self::Uc,
            4 => Self::Ud,
            8 => Self::RawPacket,
            9 => Self::XrcSend,
            10 => Self::XrcReceive,
            _ => return None,
        })
    }

    /// The operations that the transport defines. A card may have fewer.
    pub(crate) const fn opcodes(self) -> Opcodes {
        use Opcode::*;
        match self {
            Self::Rc | Self::XrcSend => Opcodes::ALL,
            Self::Uc => Opcodes::ALL.without(Opcodes::of(&[Read, CompareSwap, FetchAdd])),
            Self::Ud => Opcodes::of(&[Send, SendImmediate]),
            Self::RawPacket => Opcodes::of(&[Send]),
            Self::XrcReceive => Opcodes::of(&[]),
        }
    }
}

impl fmt::Display for QpType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::RawPacket => "raw-packet",
            Self::XrcSend => "XRC send",
            Self::XrcReceive => "XRC receive",
        })
    }
}

/// The members of `enum ibv_wr_opcode` that some card here can post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Opcode {
    Write,
    WriteImmediate,
    Send,
    SendImmediate,
    Read,
    CompareSwap,
    FetchAdd,
    LocalInvalidate,
    BindWindow,
    SendInvalidate,
}

impl Opcode {
    pub(crate) const COUNT: usize = Self::SendInvalidate as usize + 1;

    #[inline(always)]
    pub(crate) const fn has_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::WriteImmediate)
    }

    #[inline(always)]
    pub(crate) const fn from_raw(raw: u32) -> Option<Self> {
        Some(match raw {
            0 => Self::Write,
            1 => Self::WriteImmediate,
            2 => Self::Send,
            3 => Self::SendImmediate,
            4 => Self::Read,
            5 => Self::CompareSwap,
            6 => Self::FetchAdd,
            7 => Self::LocalInvalidate,
            8 => Self::BindWindow,
            9 => Self::SendInvalidate,
            _ => return None,
        })
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Write => "IBV_WR_RDMA_WRITE",
            Self::WriteImmediate => "IBV_WR_RDMA_WRITE_WITH_IMM",
            Self::Send => "IBV_WR_SEND",
            Self::SendImmediate => "IBV_WR_SEND_WITH_IMM",
            Self::Read => "IBV_WR_RDMA_READ",
            Self::CompareSwap => "IBV_WR_ATOMIC_CMP_AND_SWP",
            Self::FetchAdd => "IBV_WR_ATOMIC_FETCH_AND_ADD",
            Self::LocalInvalidate => "IBV_WR_LOCAL_INV",
            Self::BindWindow => "IBV_WR_BIND_MW",
            Self::SendInvalidate => "IBV_WR_SEND_WITH_INV",
        })
    }
}

/// A set of opcodes. The bits are those of `send_ops_flags`.
#[derive(Clone, Copy)]
pub(crate) struct Opcodes(pub u32);

impl Opcodes {
    pub const ALL: Self = Self((1 << Opcode::COUNT) - 1);

    pub const fn of(opcodes: &[Opcode]) -> Self {
        match opcodes {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    pub const fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// The opcode numbered `raw`, if it is in the set.
    #[inline(always)]
    pub fn admit(self, raw: u32, qp_type: QpType) -> Result<Opcode> {
        match Opcode::from_raw(raw) {
            Some(opcode) if self.0 >> raw & 1 != 0 => Ok(opcode),
            _ => crate::error::refuse(Error::BadOpcode { opcode: raw, qp_type }),
        }
    }
}

/// `enum ibv_send_flags`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct SendFlags(pub(crate) u32);

impl SendFlags {
    pub const FENCE: Self = Self(1 << 0);
    pub const SIGNALED: Self = Self(1 << 1);
    pub const SOLICITED: Self = Self(1 << 2);
    /// Not public: it makes the entries' addresses pointers. See [`SendRequest::inline`].
    pub(crate) const INLINE: Self = Self(1 << 3);
    pub const IP_CHECKSUM: Self = Self(1 << 4);

    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// `bits` if `flag` is set, else 0.
    pub(crate) const fn select(self, flag: Self, bits: u32) -> u32 {
        if self.has(flag) { bits } else { 0 }
    }
}

impl BitOr for SendFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// `struct ibv_sge`: one gather or scatter entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub lkey: u32,
}

impl Sge {
    /// Whether it can go into a data segment as it is: not empty, and shorter than 2 GiB.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.length.cast_signed() > 0
    }
}

/// Memory on the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Remote {
    pub address: u64,
    pub rkey: u32,
}

/// What a memory window is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub is_type_2: bool,
    pub new_rkey: u32,
    /// The key of the region under the window.
    pub lkey: u32,
    pub address: u64,
    pub length: u64,
    /// `enum ibv_access_flags`.
    pub access: u32,
}

/// `struct ibv_qp_cap`: the capacities of a QP, asked for or granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Capabilities {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

/// `struct ibv_ah_attr`: the way to another port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Path {
    /// Read only if `is_global` is set.
    pub grh: GlobalRoute,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

/// `struct ibv_global_route`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct GlobalRoute {
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}
