//! One request that moves data, with every byte checked on arrival.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::loopback::{Pair, TARGETS, wait_for};
use crate::verbs::{Domain, Operands, Request, abi};

/// Bytes on each side of a target that must stay as they were.
const GUARD: u32 = 64;
const UNTOUCHED: u8 = 0;
/// What precedes a datagram's payload in its receive buffer.
const GRH_BYTES: u32 = 40;

#[derive(Clone, Copy)]
pub struct Transfer {
    pub opcode: u32,
    pub length: u32,
    /// How many gather entries, or for a read scatter entries, share the length.
    pub pieces: u32,
    pub inline: bool,
}

/// Differs between neighbouring bytes and between requests, and is never [`UNTOUCHED`].
fn pattern(range: &Range<u32>, serial: u32) -> Vec<u8> {
    let mut period: Vec<_> = (1..=u8::MAX).collect();
    period.rotate_left(serial as usize % usize::from(u8::MAX));
    let mut bytes = period.repeat(range.len().div_ceil(period.len()));
    bytes.truncate(range.len());
    bytes
}

/// Cuts `whole` into `pieces` parts, or fewer if some would be empty.
pub fn split(whole: &Range<u32>, pieces: u32) -> Vec<Range<u32>> {
    let edge = |index| whole.start + (whole.end - whole.start) * index / pieces;
    (0..pieces).map(|index| edge(index)..edge(index + 1)).filter(|part| !part.is_empty()).collect()
}

pub fn fill(domain: &Domain, range: &Range<u32>, serial: u32) {
    domain.write(range, &pattern(range, serial));
}

pub fn clear(domain: &Domain, range: &Range<u32>) {
    domain.write(range, &vec![UNTOUCHED; range.len()]);
}

pub fn compare(domain: &Domain, range: &Range<u32>, serial: u32) -> Result<()> {
    let (found, expected) = (domain.read(range), pattern(range, serial));
    if found == expected {
        return Ok(());
    }
    let at = found.iter().zip(&expected).take_while(|(found, expected)| found == expected).count();
    bail!("byte {at} is {:#04x}, not {:#04x}", found[at], expected[at])
}

fn is_untouched(domain: &Domain, range: Range<u32>) -> bool {
    domain.read(&range) == vec![UNTOUCHED; range.len()]
}

impl Transfer {
    fn is_send(self) -> bool {
        matches!(self.opcode, abi::WR_SEND | abi::WR_SEND_WITH_IMM)
    }

    fn has_immediate(self) -> bool {
        matches!(self.opcode, abi::WR_SEND_WITH_IMM | abi::WR_RDMA_WRITE_WITH_IMM)
    }

    /// `serial` varies the data, its alignment and the immediate word.
    pub fn carry_out(self, pair: &Pair, serial: u32) -> Result<()> {
        let domain = pair.domain;
        let header = if pair.sender.shape.kind == abi::QPT_UD { GRH_BYTES } else { 0 };
        let span = |start| start..start + self.length;
        let source = span(serial % 61);
        let target = span(TARGETS + GUARD + GRH_BYTES + serial % 67);
        let landing = target.start - header..target.end;
        fill(domain, &source, serial);
        clear(domain, &(landing.start - GUARD..landing.end + GUARD));

        let consumes_receive = self.is_send() || self.has_immediate();
        if consumes_receive {
            // No more than was asked for: stock mthca grants more on Arbel, and mishandles them.
            let pieces = self.pieces.min(pair.room.sges);
            // A byte to spare, so that an empty message too has somewhere to go.
            pair.receiver.post_receives(&[split(&(landing.start..landing.end + 1), pieces)])?;
        }
        self.post(pair, &source, &target, serial)?;
        pair.sent(serial.into())?;
        if consumes_receive {
            self.check_completion(&pair.received(0)?, header, serial)?;
        } else if pair.sender.shape.kind == abi::QPT_UC {
            // Nothing acknowledges a UC write, so its completion may come before its data.
            wait_for("the data", || Ok(compare(domain, &target, serial).ok()))?;
        }

        compare(domain, &target, serial)?;
        ensure!(
            is_untouched(domain, landing.start - GUARD..landing.start),
            "bytes before it changed"
        );
        ensure!(is_untouched(domain, landing.end..landing.end + GUARD), "bytes after it changed");
        Ok(())
    }

    fn post(
        self,
        pair: &Pair,
        source: &Range<u32>,
        target: &Range<u32>,
        serial: u32,
    ) -> Result<()> {
        let (local, remote) =
            if self.opcode == abi::WR_RDMA_READ { (target, source) } else { (source, target) };
        let remote = Operands::Remote { offset: remote.start, rkey: pair.domain.rkey() };
        let request = Request {
            id: serial.into(),
            opcode: self.opcode,
            flags: abi::SEND_SIGNALED | if self.inline { abi::SEND_INLINE } else { 0 },
            gather: &split(local, self.pieces),
            word: !serial,
            operands: if self.is_send() { pair.destination() } else { remote },
        };
        pair.sender.prepare(&[request]).post()?;
        if self.inline {
            // The provider must have taken its copy by now.
            clear(pair.domain, source);
        }
        Ok(())
    }

    fn check_completion(self, wc: &abi::Wc, header: u32, serial: u32) -> Result<()> {
        ensure!(wc.byte_len == header + self.length, "byte_len is {}", wc.byte_len);
        let found =
            (wc.wc_flags & abi::WC_WITH_IMM != 0).then_some(wc.imm_data_or_invalidated_rkey);
        let expected = self.has_immediate().then_some(!serial);
        ensure!(found == expected, "the immediate word is {found:x?}, not {expected:x?}");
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
