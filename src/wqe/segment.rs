//! The segments that WQEs are made of, as pure functions.

use std::fmt;

use crate::endian::{Be32, Be64};
use crate::mem::{Slot, Vector};
use crate::request::{Access, AddressVector, AhAttr, Binding, Opcode, Remote, Sge};

/// The size of a [`Segment`] in bytes. Cards count a WQE's size in these.
pub const SEGMENT: u32 = 16;

/// In a segment's first word: the data follows, in place of a key and an address.
pub(super) const INLINE: u32 = 1 << 31;

/// The key that no region has.
pub(super) const INVALID_LKEY: u32 = 0x100;

/// Sixteen bytes of a WQE.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Segment(pub(crate) [Be64; 2]);

impl Segment {
    const fn from_words([a, b, c, d]: [u32; 4]) -> Self {
        Self([Be64::join(a, b), Be64::join(c, d)])
    }

    /// The bytes as the card reads them.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[0].get()) << 64 | u128::from(self.0[1].get())).to_be_bytes()
    }

    /// Stores it as two halves, which is quickest for one that was worked out in registers.
    pub(crate) fn store(self, slot: Slot, offset: u32) {
        let place = slot.part(offset, SEGMENT);
        place.store(0, self.0[0]);
        place.store(8, self.0[1]);
    }

    /// Stores it at once, which is quickest for one that was copied or shuffled.
    pub(crate) fn store_whole(self, slot: Slot, offset: u32) {
        slot.store(offset, Vector::from(self.0));
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_words(f, &self.to_bytes())
    }
}

pub(super) fn write_words(f: &mut fmt::Formatter, bytes: &[u8]) -> fmt::Result {
    bytes.as_chunks().0.iter().enumerate().try_for_each(|(index, &word)| {
        write!(f, "{}{:08x}", if index > 0 { " " } else { "" }, u32::from_be_bytes(word))
    })
}

/// A data segment: one gather or scatter entry.
#[inline(always)]
pub const fn data(sge: &Sge) -> Segment {
    Segment([Be64::join(sge.length, sge.lkey), Be64::new(sge.address)])
}

/// The entry that ends a scatter list which does not fill its WQE.
pub const END_OF_LIST: Segment = data(&Sge { address: 0, length: 0, lkey: INVALID_LKEY });

/// The word before `length` bytes of inline data.
pub const fn inline_header(length: u32) -> Be32 {
    Be32::new(INLINE | length)
}

/// A remote-address segment.
pub const fn remote_address(remote: Remote) -> Segment {
    Segment([Be64::new(remote.address), Be64::pair(Be32::new(remote.rkey), Be32::ZERO)])
}

/// An atomic segment. A fetch-and-add compares with 0.
pub const fn atomic(swap_or_add: u64, compare: u64) -> Segment {
    Segment([Be64::new(swap_or_add), Be64::new(compare)])
}

/// A datagram segment, which is three times the usual size.
pub const fn datagram(av: &AddressVector, qp_num: u32, qkey: u32) -> [Segment; 3] {
    [Segment(av.words[0]), Segment(av.words[1]), Segment([Be64::join(qp_num, qkey), av.ethernet])]
}

/// ConnectX's bind segment, which is twice the usual size.
#[inline(always)]
pub fn bind(binding: &Binding) -> [Segment; 2] {
    let bit = |right, bit: u32| u32::from(binding.access.has(right)) << bit;
    let rights = bit(Access::REMOTE_ATOMIC, 31)
        | bit(Access::REMOTE_WRITE, 30)
        | bit(Access::REMOTE_READ, 29);
    let kind = u32::from(binding.is_type_2) << 31 | bit(Access::ZERO_BASED, 30);
    [
        Segment::from_words([rights, kind, binding.new_rkey, binding.lkey]),
        Segment([Be64::new(binding.address), Be64::new(binding.length)]),
    ]
}

/// ConnectX's local-invalidate segment, which is twice the usual size.
pub const fn local_invalidate(rkey: u32) -> [Segment; 2] {
    [Segment::from_words([0, 0, rkey, 0]), Segment::from_words([0; 4])]
}

/// The fields of an address vector whose encoding differs between the families or link layers.
pub(crate) struct AvFields {
    /// The PD's number, and any flags beside the port.
    pub pdn: u32,
    pub src_path_bits: u8,
    pub dlid: u16,
    pub gid_index: u8,
    pub rate: u8,
    /// The service level, already in its place at the top of the word.
    pub sl: u32,
}

/// An address vector. Both families lay it out alike.
#[inline(always)]
pub(crate) fn address_vector(attr: &AhAttr, fields: &AvFields) -> AddressVector {
    const HAS_GRH: u8 = 0x80;
    const FLOW_LABEL: u32 = 0xf_ffff;
    let is_global = attr.is_global != 0;
    let grh = if is_global { attr.grh } else { Default::default() };
    let source = fields.src_path_bits & !HAS_GRH | if is_global { HAS_GRH } else { 0 };
    let gid_index = if is_global { fields.gid_index } else { 0 };
    let route = Segment::from_words([
        u32::from(attr.port_num) << 24 | fields.pdn,
        u32::from(source) << 16 | u32::from(fields.dlid),
        u32::from_be_bytes([0, gid_index, fields.rate, grh.hop_limit]),
        fields.sl | u32::from(grh.traffic_class) << 20 | grh.flow_label & FLOW_LABEL,
    ]);
    let gid = [grh.dgid.first_chunk(), grh.dgid.last_chunk()];
    let gid = gid.map(|half| Be64::from_bytes(half.copied().unwrap_or_default()));
    AddressVector { words: [route.0, gid], ethernet: Be64::ZERO }
}

/// The number by which both families know an operation, in WQEs and in send CQEs.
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
