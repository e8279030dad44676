//! The segments that both families' WQEs are made of.
//!
//! A WQE is a run of 16-byte [`Unit`]s. The builders here and in each family's `wqe` module are pure
//! functions; a [`Sink`] puts their results into a ring, or into a [`Descriptor`] for inspection.

pub(crate) mod describe;
pub(crate) mod form;
pub(crate) mod payload;
mod sink;

pub use payload::{SendLimits, scatter_list};
pub(crate) use sink::Discard;
pub use sink::{Descriptor, Sink};

use crate::endian::{Be32, Be64};
use crate::request::{Opcode, Path, Remote, Sge};

/// The size of a [`Unit`].
pub const UNIT: u32 = 16;

/// In a segment's first word: the data follows, in place of a key and an address.
pub(crate) const INLINE: u32 = 1 << 31;

/// The size of that word.
pub(crate) const INLINE_HEADER: u32 = 4;

/// The key that no region has.
const INVALID_LKEY: u32 = 0x100;

/// Sixteen bytes of a WQE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Unit {
    /// The half that can make the unit valid, and so is written last.
    pub head: Be64,
    pub tail: Be64,
}

impl Unit {
    #[inline(always)]
    pub const fn from_words(words: [Be32; 4]) -> Self {
        Self { head: Be64::pair(words[0], words[1]), tail: Be64::pair(words[2], words[3]) }
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let value = u128::from_be_bytes(bytes);
        #[expect(clippy::cast_possible_truncation, reason = "each cast takes one half")]
        Self { head: Be64::new((value >> 64) as u64), tail: Be64::new(value as u64) }
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.head.get()) << 64 | u128::from(self.tail.get())).to_be_bytes()
    }
}

/// Two numbers as one big-endian value, for one byte swap instead of two.
#[inline(always)]
pub(crate) const fn join(first: u32, second: u32) -> Be64 {
    Be64::new((first as u64) << 32 | second as u64)
}

/// A data segment: one gather or scatter entry.
#[inline(always)]
pub const fn data(entry: &Sge) -> Unit {
    Unit { head: join(entry.length, entry.lkey), tail: Be64::new(entry.address) }
}

/// The entry that ends a scatter list which does not fill its WQE.
pub const END_OF_LIST: Unit = data(&Sge { address: 0, length: 0, lkey: INVALID_LKEY });

/// The word before `length` bytes of inline data.
#[inline(always)]
pub const fn inline_header(length: u32) -> Be32 {
    Be32::new(INLINE | length)
}

/// A remote-address segment.
#[inline(always)]
pub const fn remote_address(remote: Remote) -> Unit {
    Unit { head: Be64::new(remote.address), tail: Be64::pair(Be32::new(remote.rkey), Be32::ZERO) }
}

/// An atomic segment. A fetch-and-add compares with 0.
#[inline(always)]
pub const fn atomic(swap_or_add: u64, compare: u64) -> Unit {
    Unit { head: Be64::new(swap_or_add), tail: Be64::new(compare) }
}

/// What an address handle puts into each datagram segment. Each family's `address` module makes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Address {
    /// The address vector; on Tavor, where to find it.
    pub vector: [Unit; 2],
    /// The VLAN tag and the MAC address, on Ethernet.
    pub ethernet: Be64,
}

/// A datagram segment.
#[inline(always)]
pub const fn datagram(address: &Address, qpn: u32, qkey: u32) -> [Unit; 3] {
    [address.vector[0], address.vector[1], Unit { head: join(qpn, qkey), tail: address.ethernet }]
}

/// The fields of an address vector whose encoding differs between the families or link layers.
pub(crate) struct VectorFields {
    /// The PD's number, and any flags beside the port.
    pub domain: u32,
    pub source_bits: u8,
    pub dlid: u16,
    pub gid_index: u8,
    pub rate: u8,
    /// The service level, already in its place at the top of the word.
    pub service_level: u32,
}

/// An address vector. Both families lay it out alike.
pub(crate) fn address_vector(path: &Path, fields: &VectorFields) -> [Unit; 2] {
    const HAS_GRH: u8 = 0x80;
    const FLOW_LABEL: u32 = 0xf_ffff;
    let is_global = path.is_global != 0;
    let grh = if is_global { path.grh } else { Default::default() };
    let source = fields.source_bits & !HAS_GRH | if is_global { HAS_GRH } else { 0 };
    let gid_index = if is_global { fields.gid_index } else { 0 };
    let words = [
        u32::from(path.port_num) << 24 | fields.domain,
        u32::from(source) << 16 | u32::from(fields.dlid),
        u32::from_be_bytes([0, gid_index, fields.rate, grh.hop_limit]),
        fields.service_level | u32::from(grh.traffic_class) << 20 | grh.flow_label & FLOW_LABEL,
    ];
    [Unit::from_words(words.map(Be32::new)), Unit::from_bytes(grh.dgid)]
}

/// `immediate` if the operation has one, and otherwise 0.
#[inline(always)]
pub(crate) fn immediate(opcode: Opcode, immediate: Be32) -> Be32 {
    std::hint::select_unpredictable(opcode.has_immediate(), immediate, Be32::ZERO)
}

/// The number by which both families know an operation, in WQEs and in send CQEs.
#[inline(always)]
pub const fn hardware_opcode(opcode: Opcode) -> u8 {
    match opcode {
        Opcode::SendInvalidate => 0x01,
        Opcode::Write => 0x08,
        Opcode::WriteImmediate => 0x09,
        Opcode::Send => 0x0a,
        Opcode::SendImmediate => 0x0b,
        Opcode::Read => 0x10,
        Opcode::CompareSwap => 0x11,
        Opcode::FetchAdd => 0x12,
        Opcode::BindWindow => 0x18,
        Opcode::LocalInvalidate => 0x1b,
    }
}

/// The reverse of [`hardware_opcode`].
pub(crate) const fn opcode_from_hardware(code: u8) -> Option<Opcode> {
    let mut raw = 0;
    while let Some(opcode) = Opcode::from_raw(raw) {
        if hardware_opcode(opcode) == code {
            return Some(opcode);
        }
        raw += 1;
    }
    None
}
