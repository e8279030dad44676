//! The enums and small structures of `verbs.h` that requests are made of, in their C layout.

use std::fmt;
use std::ops::BitOr;

use crate::endian::Be64;

/// Defines a C enum from each member's number, and the name that it prints as.
macro_rules! c_enum {
    ($(#[$doc:meta])* $type:ident {
        $($(#[$meaning:meta])* $member:ident = $raw:literal, $name:literal;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $type {
            $($(#[$meaning])* #[doc = concat!("`", $name, "`.")] $member = $raw,)*
        }

        impl $type {
            #[inline(always)]
            pub(crate) const fn from_raw(raw: u32) -> Option<Self> {
                match raw {
                    $($raw => Some(Self::$member),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $(Self::$member => $name,)* })
            }
        }
    };
}

c_enum! {
    /// `enum ibv_qp_type`.
    QpType {
        /// Reliable connected:
        Rc = 2, "RC";
        /// Unreliable connected:
        Uc = 3, "UC";
        /// Unreliable datagram:
        Ud = 4, "UD";
        /// Ethernet frames:
        RawPacket = 8, "raw-packet";
        /// The sending side of XRC:
        XrcSend = 9, "XRC send";
        /// The receiving side of XRC, which has no queues of its own:
        XrcReceive = 10, "XRC receive";
    }
}

impl QpType {
    /// The operations that the transport defines. A card may have fewer.
    #[inline(always)]
    pub(crate) const fn opcodes(self) -> Opcodes {
        use Opcode::*;
        match self {
            Self::Rc | Self::XrcSend => Opcodes::ALL,
            Self::Uc => const { Opcodes::ALL.without(&[Read, CompareSwap, FetchAdd]) },
            Self::Ud => const { Opcodes::of(&[Send, SendImmediate]) },
            Self::RawPacket => const { Opcodes::of(&[Send]) },
            Self::XrcReceive => Opcodes(0),
        }
    }
}

c_enum! {
    /// The members of `enum ibv_wr_opcode` that some card here can post.
    #[derive(PartialOrd, Ord)]
    Opcode {
        Write = 0, "IBV_WR_RDMA_WRITE";
        WriteImmediate = 1, "IBV_WR_RDMA_WRITE_WITH_IMM";
        Send = 2, "IBV_WR_SEND";
        SendImmediate = 3, "IBV_WR_SEND_WITH_IMM";
        Read = 4, "IBV_WR_RDMA_READ";
        CompareSwap = 5, "IBV_WR_ATOMIC_CMP_AND_SWP";
        FetchAdd = 6, "IBV_WR_ATOMIC_FETCH_AND_ADD";
        LocalInvalidate = 7, "IBV_WR_LOCAL_INV";
        BindWindow = 8, "IBV_WR_BIND_MW";
        SendInvalidate = 9, "IBV_WR_SEND_WITH_INV";
    }
}

impl Opcode {
    pub(crate) const COUNT: usize = Self::SendInvalidate as usize + 1;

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
