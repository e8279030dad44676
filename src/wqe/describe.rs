//! Reads a WQE back from its ring, in words, for the log.

use std::fmt::{self, Display};
use std::ops::Range;

use super::control::Head;
use super::segment::{INLINE, INVALID_LKEY};
use super::{INLINE_HEADER, SEGMENT, opcode_from_hardware};
use crate::endian::{Be32, Be64};
use crate::mem::Slot;
use crate::request::Opcode;

/// A send WQE, given its head.
pub fn send(slot: Slot, head: Head, is_datagram: bool) -> impl Display {
    fmt::from_fn(move |f| {
        let word = |offset| slot.load::<Be32>(offset).get();
        let long = |offset| slot.load::<Be64>(offset).get();
        let Some(opcode) = opcode_from_hardware(head.opcode() & 0x1f) else {
            return write!(f, "\n  unknown opcode {:#x}", head.opcode());
        };
        write!(f, "\n  {opcode}, flags {:#x}, immediate {:#x}", word(8), word(12))?;
        let header = match opcode {
            _ if is_datagram => {
                write!(f, "\n  to QP {:#x}, Q_Key {:#x}", word(48), word(52))?;
                4 * SEGMENT
            }
            Opcode::Send | Opcode::SendImmediate | Opcode::SendInvalidate => SEGMENT,
            Opcode::LocalInvalidate => return write!(f, "\n  key {:#x}", word(24)),
            Opcode::BindWindow => {
                let (rkey, lkey, address, length) = (word(24), word(28), long(32), long(40));
                return write!(f, "\n  rkey {rkey:#x} for {address:#x} + {length}, lkey {lkey:#x}");
            }
            _ => {
                write!(f, "\n  remote address {:#x}, rkey {:#x}", long(16), word(24))?;
                if opcode.is_atomic() {
                    write!(f, "\n  swap or add {:#x}, compare {:#x}", long(32), long(40))?;
                    3 * SEGMENT
                } else {
                    2 * SEGMENT
                }
            }
        };
        entries(slot, header..head.segments() * SEGMENT).fmt(f)
    })
}

/// The data and inline segments between two offsets, up to the end of a scatter list.
pub fn entries(slot: Slot, offsets: Range<u32>) -> impl Display {
    fmt::from_fn(move |f| {
        let (mut offset, mut index) = (offsets.start, 0);
        while offset < offsets.end.min(slot.len()) {
            let (count, lkey) =
                (slot.load::<Be32>(offset).get(), slot.load::<Be32>(offset + 4).get());
            if count & INLINE != 0 {
                write!(f, "\n  {} inline bytes", count & !INLINE)?;
                offset += ((count & 0xffff) + INLINE_HEADER).next_multiple_of(SEGMENT);
            } else if count == 0 && matches!(lkey, 0 | INVALID_LKEY) {
                break;
            } else {
                let address = slot.load::<Be64>(offset + 8).get();
                write!(f, "\n  entry {index} is {address:#x} + {count}, lkey {lkey:#x}")?;
                (offset, index) = (offset + SEGMENT, index + 1);
            }
        }
        Ok(())
    })
}
