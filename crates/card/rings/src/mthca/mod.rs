//! InfiniHost: WQEs that are found through links, on both Tavor and Arbel.

pub(crate) mod cqe;
pub(crate) mod receive;
pub(crate) mod record;
pub(crate) mod send;
pub(crate) mod wqe;

use crate::Malformed;
use crate::doorbell::{OFFSET_MASK, OpcodeAndSize};
use crate::segments::{FENCE, OPCODE_MASK, SIZE_MASK};
use crate::words::{be32, when};

/// Set in a link whose WQE a doorbell accounts for.
pub(crate) const DBD: u32 = 1 << 7;
const LINK_LENGTH: usize = 8;

/// The first two words of a WQE, which describe the *next* one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    target: u32,
    size: u32,
}

impl Link {
    pub(crate) fn of(wqe: &[u8]) -> Self {
        Self { target: be32(wqe, 0), size: be32(wqe, 4) }
    }

    /// The link that says the same as a doorbell for the WQE at `offset`.
    fn from_doorbell(offset: u32, opcode_and_size: OpcodeAndSize) -> Self {
        Self {
            target: offset | opcode_and_size.opcode,
            size: DBD | when(opcode_and_size.fence, FENCE) | opcode_and_size.units,
        }
    }

    pub(crate) fn offset(self) -> u32 {
        self.target & OFFSET_MASK
    }

    fn opcode_and_size(self) -> OpcodeAndSize {
        OpcodeAndSize {
            opcode: self.target & OPCODE_MASK,
            units: self.size & SIZE_MASK,
            fence: self.size & FENCE != 0,
        }
    }

    fn has_dbd(self) -> bool {
        self.size & DBD != 0
    }

    fn words(self) -> u64 {
        u64::from(self.target) << 32 | u64::from(self.size)
    }

    /// Checks that this leads to the WQE at `expected`.
    fn check(self, expected: u32, needs_dbd: bool) -> Result<(), Malformed> {
        if self.offset() != expected {
            return Err(Malformed::LinkTarget { found: self.offset(), expected });
        }
        if needs_dbd && !self.has_dbd() {
            return Err(Malformed::LinkWithoutDbd);
        }
        Ok(())
    }
}
