//! One request that moves data, with every byte checked on arrival.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use anyhow::Result;

use super::end::{Extra, Service, Side, Step};
use super::pair::Pair;
use crate::request::{Opcode, SendFlags};
use crate::verbs::Request;
use crate::verbs::abi::SEND_INLINE;

/// Bytes on each side of a target that must stay as they were.
const GUARD: u32 = 64;
/// What precedes a datagram's payload in its receive buffer.
const GRH_BYTES: u32 = 40;

#[derive(Clone, Copy)]
pub struct Transfer {
    pub opcode: Opcode,
    pub length: u32,
    /// How many gather entries, or for a read scatter entries, share the length.
    pub pieces: u32,
    pub inline: bool,
}

/// Cuts `whole` into `pieces` parts, or fewer if some would be empty.
pub fn split(whole: &Range<u32>, pieces: u32) -> Vec<Range<u32>> {
    let edge = |index| whole.start + (whole.end - whole.start) * index / pieces;
    (0..pieces).map(|index| edge(index)..edge(index + 1)).filter(|part| !part.is_empty()).collect()
}

impl Pair<'_> {
    /// The bytes that come before the payload in a receive.
    pub fn header(&self) -> u32 {
        if self.attr.service.is_datagram() { GRH_BYTES } else { 0 }
    }
}

impl Transfer {
    fn is_send(self) -> bool {
        matches!(self.opcode, Opcode::Send | Opcode::SendImmediate)
    }

    fn has_immediate(self) -> bool {
        matches!(self.opcode, Opcode::SendImmediate | Opcode::WriteImmediate)
    }

    /// `serial` varies the data, its alignment and the immediate word.
    pub fn carry_out(self, pair: &Pair, serial: u32) -> Result<()> {
        let span = |start| start..start + self.length;
        let source = span(serial % 61);
        let target = span(GUARD + GRH_BYTES + serial % 67);
        let landing = target.start - pair.header()..target.end;

        let mut before = vec![Step::Clear(landing.start - GUARD..landing.end + GUARD)];
        let mut after = Vec::new();
        if self.is_send() || self.has_immediate() {
            // No more than was asked for: stock mthca grants more on Arbel, and mishandles them.
            let pieces = self.pieces.min(pair.attr.max_sge);
            // A byte to spare, so that an empty message too has somewhere to go.
            before.push(Step::PostReceives(vec![split(&(landing.start..landing.end + 1), pieces)]));
            let extra =
                if self.has_immediate() { Extra::Immediate(!serial) } else { Extra::Nothing };
            after.push(Step::ExpectReceive {
                wr_id: 0,
                byte_len: landing.end - landing.start,
                extra,
            });
        } else if pair.attr.service == Service::Uc {
            // Nothing acknowledges a UC write, so its completion may come before its data.
            after.push(Step::AwaitPattern(target.clone(), serial));
        }
        after.push(Step::ExpectPattern(target.clone(), serial));
        after.push(Step::ExpectGuards(landing, GUARD));

        let near: &dyn Side = pair.near;
        let (from, to, local, remote) = match self.opcode {
            Opcode::Read => (pair.far, near, &target, &source),
            _ => (near, pair.far, &source, &target),
        };
        from.run(&[Step::Fill(source.clone(), serial)])?;
        to.run(&before)?;
        self.post(pair, local, remote.start, serial)?;
        pair.near.sent(serial.into())?;
        to.run(&after)
    }

    fn post(self, pair: &Pair, local: &Range<u32>, remote: u32, serial: u32) -> Result<()> {
        let request = Request {
            wr_id: serial.into(),
            flags: SendFlags::SIGNALED
                | if self.inline { SEND_INLINE } else { SendFlags::default() },
            gather: &split(local, self.pieces),
            word: !serial,
            ..if self.is_send() {
                pair.request(self.opcode)
            } else {
                pair.rdma(self.opcode, remote)
            }
        };
        pair.near.qp.prepare(&[request]).post()?;
        if self.inline {
            // The provider must have taken its copy by now.
            pair.near.run(&[Step::Clear(local.clone())])?;
        }
        Ok(())
    }
}

impl Display for Transfer {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self { length, inline, .. } = *self;
        let pieces = self.pieces.min(length);
        write!(out, "{length} {}bytes, num_sge {pieces}", if inline { "inline " } else { "" })
    }
}
