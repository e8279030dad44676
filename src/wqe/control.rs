//! The control segment of a send, which both families lay out alike:
//!
//! ```text
//! byte  0 .. 3    4 .. 6   7             8 .. 11   12 .. 15
//!       opcode    0        fence, size   flags     immediate data
//!       └───────────── head ──────────┘  └─────── tail ───────┘
//! ```
//!
//! The head is what makes a WQE valid. ConnectX stores it in the WQE itself, with the owner bit.
//! InfiniHost stores it in the WQE before, with the address of this one.

use super::hardware_opcode;
use crate::endian::Be64;
use crate::request::{Opcode, SendFlags};

/// Where the tail is.
pub const TAIL: u32 = 8;
/// The byte whose low bits are the size.
pub const SIZE_BYTE: u32 = 7;
pub const SIZE_MASK: u8 = 0x3f;
pub const FENCE: u8 = 1 << 6;

// In the word of flags.
pub const SIGNALED: u32 = 1 << 3;
pub const SOLICITED: u32 = 1 << 1;
const STRONG_ORDER: u32 = 1 << 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head(pub Be64);

impl Head {
    pub fn opcode(self) -> u8 {
        self.0.to_bytes()[3]
    }

    /// The size of the WQE, in segments.
    pub fn segments(self) -> u32 {
        (self.0.to_bytes()[7] & SIZE_MASK).into()
    }

    /// The head of a WQE that is longer by `segments`. The size is the last byte, so nothing carries.
    pub fn grown_by(self, segments: u32) -> Self {
        Self(Be64(u64::from_le(self.0.0.to_le().wrapping_add(u64::from(segments) << 56))))
    }
}

/// The control segment for each opcode with each combination of the three lowest send flags. Looking
/// it up is shorter than working it out, and mixed traffic mispredicts nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct Controls {
    /// The size is that of the WQE without its data, on a connected QP.
    heads: [Head; Self::COUNT],
    /// Without the immediate data.
    tails: [Be64; Self::COUNT],
}

#[expect(clippy::indexing_slicing, reason = "the tables cover every opcode, and three bits")]
impl Controls {
    const COUNT: usize = Opcode::COUNT * 8;

    /// Every request gets the flags `always`, and a signalled one `signaled` too.
    pub const fn new(always: u32, signaled: u32) -> Self {
        let mut table = Self { heads: [Head(Be64::ZERO); _], tails: [Be64::ZERO; _] };
        let mut index = 0;
        while let Some(opcode) = Opcode::from_raw(index / 8) {
            let asked = SendFlags(index % 8);
            let segments = opcode.header_segments() as u32;
            let fence = if asked.has(SendFlags::FENCE) { FENCE as u32 } else { 0 };
            let flags = always
                | if asked.has(SendFlags::SIGNALED) { signaled } else { 0 }
                | if asked.has(SendFlags::SOLICITED) { SOLICITED } else { 0 }
                | if opcode.is_local() { STRONG_ORDER } else { 0 };
            table.heads[index as usize] =
                Head(Be64::join(hardware_opcode(opcode) as u32, fence | segments));
            table.tails[index as usize] = Be64::join(flags, 0);
            index += 1;
        }
        table
    }

    pub fn get(&self, opcode: Opcode, flags: SendFlags) -> (Head, Be64) {
        let index = (opcode as u32 * 8 + flags.0 % 8) as usize;
        (self.heads[index], self.tails[index])
    }
}
