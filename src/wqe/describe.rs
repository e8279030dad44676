//! Reads a WQE back from its ring, in words, for the log.

use std::fmt;

use super::{INLINE, INLINE_HEADER, INVALID_LKEY, UNIT, opcode_from_hardware};
use crate::mem::Slot;
use crate::request::Opcode;

/// A send WQE, given what its family keeps in the control segment or in the link to it.
pub struct Send<'a> {
    pub slot: Slot<'a, 64>,
    pub opcode: u8,
    pub units: u32,
    pub is_datagram: bool,
}

impl fmt::Display for Send<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let word = |offset| self.slot.load32(offset).get();
        let long = |offset| self.slot.load64(offset).get();
        let Some(opcode) = opcode_from_hardware(self.opcode) else {
            return write!(f, "\n  unknown opcode {:#x}", self.opcode);
        };
        write!(f, "\n  {opcode}, flags {:#x}, immediate {:#x}", word(8), word(12))?;
        let header = match opcode {
            _ if self.is_datagram => {
                write!(f, "\n  to QP {:#x}, Q_Key {:#x}", word(48), word(52))?;
                4 * UNIT
            }
            Opcode::Send | Opcode::SendImmediate | Opcode::SendInvalidate => UNIT,
            Opcode::LocalInvalidate => return write!(f, "\n  key {:#x}", word(24)),
            Opcode::BindWindow => {
                let (rkey, lkey, address, length) = (word(24), word(28), long(32), long(40));
                return write!(f, "\n  rkey {rkey:#x} for {address:#x} + {length}, lkey {lkey:#x}");
            }
            _ => {
                write!(f, "\n  remote address {:#x}, rkey {:#x}", long(16), word(24))?;
                if matches!(opcode, Opcode::CompareSwap | Opcode::FetchAdd) {
                    write!(f, "\n  swap or add {:#x}, compare {:#x}", long(32), long(40))?;
                    3 * UNIT
                } else {
                    2 * UNIT
                }
            }
        };
        Entries { slot: self.slot, start: header, end: self.units * UNIT }.fmt(f)
    }
}

/// The data and inline segments between two offsets, up to the end of a scatter list.
pub struct Entries<'a, const MIN: u32> {
    pub slot: Slot<'a, MIN>,
    pub start: u32,
    pub end: u32,
}

impl<const MIN: u32> fmt::Display for Entries<'_, MIN> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (mut offset, mut index) = (self.start, 0);
        while offset < self.end.min(self.slot.len()) {
            let (count, lkey) =
                (self.slot.load32(offset).get(), self.slot.load32(offset + 4).get());
            if count & INLINE != 0 {
                write!(f, "\n  {} inline bytes", count & !INLINE)?;
                offset += ((count & 0xffff) + INLINE_HEADER).next_multiple_of(UNIT);
            } else if count == 0 && matches!(lkey, 0 | INVALID_LKEY) {
                break;
            } else {
                let address = self.slot.load64(offset + 8).get();
                write!(f, "\n  entry {index} is {address:#x} + {count}, lkey {lkey:#x}")?;
                (offset, index) = (offset + UNIT, index + 1);
            }
        }
        Ok(())
    }
}
