//! Requests to test with.

use std::sync::LazyLock;

use proptest::prelude::*;

use crate::endian::{Be32, Be64};
use crate::format::Format;
use crate::request::{Access, AddressVector, Binding, Destination, Opcode, QpType, Remote};
use crate::request::{AddressHandle, SendFlags, SendRequest, Sge};

pub const REMOTE: Remote = Remote { address: 0x1122_3344_5566_7788, rkey: 0x99aa_bbcc };

/// No byte is 0 or 0xff, so none passes for a gap or a stamp.
pub static SOURCE: LazyLock<Vec<u8>> = LazyLock::new(|| (1..=251).cycle().take(4096).collect());

const VECTOR: [Be64; 2] = [Be64::new(0x0102_0304), Be64::new(0x0506_0708)];
pub const DESTINATION: Destination = Destination {
    ah: AddressHandle {
        format: Format::ConnectX,
        vector: AddressVector { words: [VECTOR; 2], ethernet: Be64::new(0x090a) },
    },
    qp_num: 0x12_3456,
    qkey: 0x8001_0000,
};

/// Entries of these lengths, each with its own place in [`SOURCE`] and its own key.
pub fn entries(lengths: &[u32]) -> &'static [Sge] {
    let entry = |(index, &length): (u32, _)| {
        let address = SOURCE[index as usize * 16..].as_ptr().expose_provenance() as u64;
        Sge { address, length, lkey: 0x1a00 + index }
    };
    (0..).zip(lengths).map(entry).collect::<Vec<_>>().leak()
}

pub fn pieces(lengths: &[u32]) -> &'static [&'static [u8]] {
    let piece = |(index, &length): (usize, &u32)| &SOURCE[index * 16..][..length as usize];
    lengths.iter().enumerate().map(piece).collect::<Vec<_>>().leak()
}

/// The commonest request.
pub fn plain_send() -> SendRequest<'static> {
    SendRequest::send().gather(entries(&[8]))
}

/// Plain receives with these `wr_id`s.
pub fn receives(ids: std::ops::Range<u64>) -> Vec<(u64, &'static [Sge])> {
    let entries = entries(&[8]);
    ids.map(|id| (id, entries)).collect()
}

/// A send request in short. It need not be valid.
#[derive(Clone, Debug)]
pub struct Sketch {
    pub opcode: Opcode,
    pub flags: SendFlags,
    pub is_inline: bool,
    pub lengths: Vec<u32>,
}

impl Sketch {
    pub fn new(opcode: Opcode, is_inline: bool, lengths: &[u32]) -> Self {
        Self { opcode, flags: SendFlags::default(), is_inline, lengths: lengths.to_vec() }
    }

    pub fn request(&self, qp_type: QpType) -> SendRequest<'static> {
        let immediate = Be32::new(0xdead_beef);
        let mut request = match self.opcode {
            Opcode::Write => SendRequest::write(REMOTE),
            Opcode::WriteImmediate => SendRequest::write_with_immediate(REMOTE, immediate),
            Opcode::Send => SendRequest::send(),
            Opcode::SendImmediate => SendRequest::send_with_immediate(immediate),
            Opcode::Read => SendRequest::read(REMOTE),
            Opcode::CompareSwap => SendRequest::compare_swap(REMOTE, 5, 6),
            Opcode::FetchAdd => SendRequest::fetch_add(REMOTE, 7),
            Opcode::LocalInvalidate => SendRequest::local_invalidate(REMOTE.rkey),
            Opcode::SendInvalidate => SendRequest::send_with_invalidate(REMOTE.rkey),
            Opcode::BindWindow => SendRequest::bind(Binding {
                is_type_2: true,
                new_rkey: REMOTE.rkey,
                lkey: 9,
                address: REMOTE.address,
                length: 4096,
                access: Access::REMOTE_WRITE | Access::REMOTE_READ,
            }),
        };
        request = match qp_type {
            QpType::Ud => request.to(DESTINATION),
            QpType::XrcSend => request.to_srq(0x65_4321),
            // The rig's port is InfiniBand, where the provider copies no address from the frame.
            QpType::RawPacket => request.to_mac([0; 6]),
            _ => request,
        }
        .flags(self.flags);
        match self.is_inline {
            false => request.gather(entries(&self.lengths)),
            true => request.inline(pieces(&self.lengths)),
        }
    }

    /// Whether the stock provider would post it by BlueFlame, if it were alone and small enough.
    pub fn is_urgent(&self) -> bool {
        let has_data = self.lengths.iter().any(|&length| length > 0);
        match self.opcode {
            Opcode::LocalInvalidate | Opcode::BindWindow => false,
            Opcode::Read => true,
            _ if self.is_inline && !self.lengths.is_empty() => has_data,
            Opcode::Write | Opcode::WriteImmediate => !has_data,
            _ => false,
        }
    }
}

/// Mostly what a small queue accepts.
pub fn any_sketch() -> impl Strategy<Value = Sketch> + Clone {
    let opcode = prop_oneof![3 => 2..4u32, 2 => 0..10u32];
    let length = prop_oneof![1 => Just(0u32), 5 => 1..24u32, 2 => 24..200u32];
    let count = prop_oneof![3 => Just(1), 2 => 0..7usize];
    (opcode, 0..8u32, any::<bool>(), count, prop::array::uniform6(length)).prop_map(
        |(opcode, flags, is_inline, count, lengths)| Sketch {
            flags: SendFlags(flags),
            ..Sketch::new(Opcode::from_raw(opcode).unwrap(), is_inline, &lengths[..count])
        },
    )
}
