//! The enums and small structures of `verbs.h` that requests are made of, in their C layout.

use std::fmt;
use std::ops::BitOr;

use crate::endian::Be64;

/// `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum QpType {
    /// Reliable connected.
    Rc = 2,
    /// Unreliable connected.
    Uc = 3,
    /// Unreliable datagram.
    Ud = 4,
    /// Ethernet frames.
    RawPacket = 8,
    /// The sending side of XRC.
    XrcSend = 9,
    /// The receiving side of XRC, which has no queues of its own.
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
            Self::Uc => Opcodes::ALL.without(&[Read, CompareSwap, FetchAdd]),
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Opcode {
    /// `IBV_WR_RDMA_WRITE`.
    Write,
    /// `IBV_WR_RDMA_WRITE_WITH_IMM`.
    WriteImmediate,
    /// `IBV_WR_SEND`.
    Send,
    /// `IBV_WR_SEND_WITH_IMM`.
    SendImmediate,
    /// `IBV_WR_RDMA_READ`.
    Read,
    /// `IBV_WR_ATOMIC_CMP_AND_SWP`.
    CompareSwap,
    /// `IBV_WR_ATOMIC_FETCH_AND_ADD`.
    FetchAdd,
    /// `IBV_WR_LOCAL_INV`.
    LocalInvalidate,
    /// `IBV_WR_BIND_MW`.
    BindWindow,
    /// `IBV_WR_SEND_WITH_INV`.
    SendInvalidate,
}

impl Opcode {
    pub(crate) const COUNT: usize = Self::SendInvalidate as usize + 1;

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

    /// The control segment and those of the operation, on a connected QP.
    pub(crate) const fn header_segments(self) -> u8 {
        match self {
            Self::Send | Self::SendImmediate | Self::SendInvalidate => 1,
            Self::Write | Self::WriteImmediate | Self::Read => 2,
            _ => 3,
        }
    }

    pub(crate) const fn is_rdma(self) -> bool {
        matches!(self, Self::Write | Self::WriteImmediate | Self::Read)
    }

    pub(crate) const fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// A bind or an invalidation, which sends nothing.
    pub(crate) const fn is_local(self) -> bool {
        matches!(self, Self::LocalInvalidate | Self::BindWindow)
    }

    pub(crate) const fn has_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::WriteImmediate)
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Opcodes(pub u32);

impl Opcodes {
    pub const ALL: Self = Self((1 << Opcode::COUNT) - 1);

    pub const fn of(opcodes: &[Opcode]) -> Self {
        match opcodes {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    pub const fn without(self, others: &[Opcode]) -> Self {
        Self(self.0 & !Self::of(others).0)
    }

    pub const fn has(self, opcode: Opcode) -> bool {
        self.0 >> opcode as u32 & 1 != 0
    }
}

/// Defines a set of flags with their names in `verbs.h`.
macro_rules! flags {
    ($(#[$doc:meta])* $type:ident, $prefix:literal { $($name:ident = $bit:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $type(pub(crate) u32);

        impl $type {
            $(
                #[doc = concat!("`", $prefix, stringify!($name), "`.")]
                pub const $name: Self = Self(1 << $bit);
            )*

            /// The flags whose bits are set, as C passes them.
            pub const fn from_bits(bits: u32) -> Self {
                Self(bits)
            }

            /// Whether any of `flags` is set.
            pub const fn has(self, flags: Self) -> bool {
                self.0 & flags.0 != 0
            }
        }

        impl BitOr for $type {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                let all = [$((Self::$name, format_args!(stringify!($name)))),*];
                let set = all.iter().filter(|(flag, _)| self.has(*flag));
                f.debug_set().entries(set.map(|(_, name)| name)).finish()
            }
        }
    };
}

flags! {
    /// `enum ibv_send_flags`. A request becomes inline by being given inline data.
    SendFlags, "IBV_SEND_" { FENCE = 0, SIGNALED = 1, SOLICITED = 2, IP_CSUM = 4 }
}

flags! {
    /// `enum ibv_access_flags`.
    Access, "IBV_ACCESS_" {
        LOCAL_WRITE = 0, REMOTE_WRITE = 1, REMOTE_READ = 2, REMOTE_ATOMIC = 3, MW_BIND = 4,
        ZERO_BASED = 5, ON_DEMAND = 6,
    }
}

/// `struct ibv_sge`: one gather or scatter entry.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// Where the bytes start, as their memory region names them.
    pub address: u64,
    /// Less than 2 GiB. An entry of length 0 is left out of the WQE.
    pub length: u32,
    /// The key of the memory region.
    pub lkey: u32,
}

impl fmt::Debug for Sge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { address, length, lkey } = self;
        write!(f, "Sge {{ address: {address:#x}, length: {length}, lkey: {lkey:#x} }}")
    }
}

/// Memory on the other side.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Remote {
    /// Where the bytes start, as the peer's region or window names them.
    pub address: u64,
    /// The key of that region or window.
    pub rkey: u32,
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Remote {{ address: {:#x}, rkey: {:#x} }}", self.address, self.rkey)
    }
}

/// `struct ibv_qp_cap`: the capacities of a QP, asked for or granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct QpCap {
    /// How many sends may be outstanding.
    pub max_send_wr: u32,
    /// How many receives may be outstanding.
    pub max_recv_wr: u32,
    /// The most gather entries in a send.
    pub max_send_sge: u32,
    /// The most scatter entries in a receive.
    pub max_recv_sge: u32,
    /// The most inline bytes in a send.
    pub max_inline_data: u32,
}

/// `struct ibv_ah_attr`: the way to another port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct AhAttr {
    /// Read only if `is_global` is set.
    pub grh: GlobalRoute,
    /// The destination's LID.
    pub dlid: u16,
    /// The service level; on Ethernet, the VLAN priority.
    pub sl: u8,
    /// The low bits of the source LID.
    pub src_path_bits: u8,
    /// `enum ibv_rate`, or 0 for the port's full rate.
    pub static_rate: u8,
    /// Not 0 if packets carry a GRH.
    pub is_global: u8,
    /// The local port, from 1.
    pub port_num: u8,
}

/// `struct ibv_global_route`: the fields of a GRH.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct GlobalRoute {
    /// The destination's GID.
    pub dgid: [u8; 16],
    /// 20 bits.
    pub flow_label: u32,
    /// Which of the local port's GIDs is the source.
    pub sgid_index: u8,
    /// How many routers a packet may cross.
    pub hop_limit: u8,
    /// As in IPv6.
    pub traffic_class: u8,
}

/// What an address handle puts into each datagram segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct AddressVector {
    /// The address vector itself; on Tavor, where to find it.
    pub(crate) words: [[Be64; 2]; 2],
    /// The VLAN tag and the MAC address, on Ethernet.
    pub(crate) ethernet: Be64,
}

/// What a memory window is bound to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    /// Whether the window is of type 2, and not of type 1.
    pub is_type_2: bool,
    /// The key that the window has from now on.
    pub new_rkey: u32,
    /// The key of the region under the window.
    pub lkey: u32,
    /// Where the window starts in the region.
    pub address: u64,
    /// 0 unbinds the window.
    pub length: u64,
    /// What peers may do through the window.
    pub access: Access,
}

/// A request's data: entries that point at it, or pieces to copy into the WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Data<'a, Piece = &'a [u8]> {
    Gather(&'a [Sge]),
    Inline(&'a [Piece]),
}
