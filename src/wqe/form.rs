//! The forms of send request that the builders are compiled for.
//!
//! A plain [`SendRequest`] can be anything. The other forms are requests of a known class, and
//! knowing it cuts most of a builder away.

use super::payload::{self, Direction, InlineFormat, Written};
use super::{SendLimits, Sink, UNIT, atomic, datagram, remote_address};
use crate::error::refuse;
use crate::request::{Opcode, QpType, SendRequest};
use crate::sys::request::{Gathered, Inlined, Payload, Single};
use crate::{Error, Result};

/// Where a payload goes, and what it may be.
#[derive(Clone, Copy)]
pub struct Place<'a, S> {
    sink: S,
    offset: u32,
    limits: &'a SendLimits,
    direction: Direction,
}

pub trait Form<'a>: Copy {
    fn request(self) -> &'a SendRequest<'a>;

    fn opcode(self) -> u32;

    fn write_payload<I: InlineFormat>(self, place: Place<impl Sink>) -> Result<Written>;
}

/// The part of [`Form`] that is the same for each class.
macro_rules! classified {
    () => {
        #[inline(always)]
        fn request(self) -> &'a SendRequest<'a> {
            self.posted().request()
        }

        #[inline(always)]
        fn opcode(self) -> u32 {
            self.raw_opcode()
        }
    };
}

impl<'a> Form<'a> for Single<'a> {
    classified!();

    #[inline(always)]
    fn write_payload<I: InlineFormat>(self, at: Place<impl Sink>) -> Result<Written> {
        payload::write_entry(at.sink, at.offset, self.entry(), at.limits.entry_limit(at.direction))
    }
}

impl<'a> Form<'a> for Inlined<'a> {
    classified!();

    #[inline(always)]
    fn write_payload<I: InlineFormat>(self, at: Place<impl Sink>) -> Result<Written> {
        payload::write_piece::<I>(at.sink, at.offset, self.piece(), at.limits.inline_bytes)
    }
}

impl<'a> Form<'a> for Gathered<'a> {
    classified!();

    #[inline(always)]
    fn write_payload<I: InlineFormat>(self, at: Place<impl Sink>) -> Result<Written> {
        payload::write_entries(
            at.sink,
            at.offset,
            self.entries(at.limits.entry_limit(at.direction))?,
        )
    }
}

impl<'a> Form<'a> for &'a SendRequest<'a> {
    #[inline(always)]
    fn request(self) -> Self {
        self
    }

    #[inline(always)]
    fn opcode(self) -> u32 {
        self.raw_opcode()
    }

    #[inline(always)]
    fn write_payload<I: InlineFormat>(self, at: Place<impl Sink>) -> Result<Written> {
        match self.payload(at.limits.entry_limit(at.direction))? {
            Payload::Gather(entries) => payload::write_entries(at.sink, at.offset, entries),
            Payload::Inline([_, ..]) if at.direction != Direction::Out => refuse(Error::Misuse {
                rule: "IBV_SEND_INLINE is set, but a read or an atomic has no data to send",
            }),
            Payload::Inline(pieces) => {
                payload::write_pieces::<I>(at.sink, at.offset, pieces, at.limits.inline_bytes)
            }
        }
    }
}

/// Writes what follows the first unit of a send, write, read or atomic. Both families agree on it,
/// apart from inline data.
#[inline(always)]
pub fn write_transfer<'a, I: InlineFormat>(
    sink: impl Sink,
    qp_type: QpType,
    opcode: Opcode,
    limits: &SendLimits,
    form: impl Form<'a>,
) -> Result<Written> {
    let request = form.request();
    let after = |units: u32, direction| Place { sink, offset: units * UNIT, limits, direction };
    if qp_type == QpType::Ud {
        let (address, qpn, qkey) = request.destination()?;
        let written = form.write_payload::<I>(after(4, Direction::Out))?;
        sink.put_all(UNIT, datagram(address, qpn, qkey));
        return Ok(written);
    }
    // Comparisons, the likeliest first, are quicker here than a jump table.
    let raw = opcode as u32;
    let (written, remote) = if raw <= Opcode::WriteImmediate as u32 {
        (form.write_payload::<I>(after(2, Direction::Out))?, request.remote())
    } else if raw <= Opcode::SendImmediate as u32 || raw > Opcode::FetchAdd as u32 {
        return form.write_payload::<I>(after(1, Direction::Out));
    } else if opcode == Opcode::Read {
        (form.write_payload::<I>(after(2, Direction::Read))?, request.remote())
    } else {
        let written = form.write_payload::<I>(after(3, Direction::Atomic))?;
        let (remote, compare_add, swap) = request.operands();
        let swaps = opcode == Opcode::CompareSwap;
        sink.put(2 * UNIT, if swaps { atomic(swap, compare_add) } else { atomic(compare_add, 0) });
        (written, remote)
    };
    sink.put(UNIT, remote_address(remote));
    Ok(written)
}
