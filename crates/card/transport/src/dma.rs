//! Moves bytes between programs, in the order and the units that a PCI bus keeps.
//!
//! Programs watch memory that the card is writing, and change memory that it is reading. So no
//! aligned word is divided between two accesses, and the last word of a message lands last.

use std::ops::Range;
use std::rc::Rc;

use ferrule_rings::{Fault, Memory};

/// Large enough to hide the cost of a system call, and small enough to stay in the cache.
const CHUNK: usize = 128 << 10;
const WORD: usize = size_of::<u64>();

/// Bytes in a program's address space that a key has been checked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub address: u64,
    pub length: u64,
}

/// A checked gather or scatter list. Offsets count from the start of the message.
pub(crate) struct Buffer {
    memory: Rc<dyn Memory>,
    spans: Vec<Span>,
}

impl Buffer {
    pub fn new(memory: &Rc<dyn Memory>, spans: Vec<Span>) -> Self {
        Self { memory: Rc::clone(memory), spans }
    }

    pub fn length(&self) -> u64 {
        self.spans.iter().map(|span| span.length).sum()
    }

    /// Leaves out the first `length` bytes.
    pub fn skip(&mut self, mut length: u64) {
        for span in &mut self.spans {
            let skipped = length.min(span.length);
            span.address = span.address.wrapping_add(skipped);
            span.length -= skipped;
            length -= skipped;
        }
    }

    /// Each contiguous piece of `length` bytes at `offset`: its address, and its place in them.
    fn pieces(&self, mut offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let mut done = 0;
        self.spans.iter().filter_map(move |span| {
            let skipped = offset.min(span.length);
            offset -= skipped;
            let piece = done..done + at_most(span.length - skipped, length - done);
            done = piece.end;
            (!piece.is_empty()).then(|| (span.address.wrapping_add(skipped), piece))
        })
    }

    /// The first offset from `offset` on at which a cut divides no aligned word.
    fn next_cut(&self, offset: u64) -> u64 {
        let rest_of_word =
            |(address, piece): (u64, Range<usize>)| to_word(address).min(piece.len());
        offset + self.pieces(offset, WORD).next().map_or(0, rest_of_word) as u64
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.pieces(offset, into.len())
            .try_for_each(|(address, piece)| self.memory.read(address, &mut into[piece]))
    }

    /// A copy moves whole words only if it starts and ends on a word, and lands its cache lines in
    /// any order. So a partial word at either end goes on its own, and so does the message's last.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        let ends_message = offset + bytes.len() as u64 == self.length();
        for (address, piece) in self.pieces(offset, bytes.len()) {
            let is_last = ends_message && piece.end == bytes.len();
            let head = to_word(address).min(piece.len());
            let body = (piece.len() - head).saturating_sub(is_last.into()) / WORD * WORD;
            for part in [0..head, head..head + body, head + body..piece.len()] {
                if !part.is_empty() {
                    let start = address.wrapping_add(part.start as u64);
                    self.memory.write(start, &bytes[piece.clone()][part])?;
                }
            }
        }
        Ok(())
    }
}

/// Where a message's bytes come from.
pub(crate) enum Source<'a> {
    Inline(&'a [u8]),
    Memory(Buffer),
}

impl Source<'_> {
    pub fn length(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Memory(buffer) => buffer.length(),
        }
    }

    /// A copy of part of the message, for a caller that has bounded its length.
    pub fn to_vec(&self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; at_most(range.end - range.start, usize::MAX)];
        match self {
            Self::Inline(all) => {
                let (start, length) = (at_most(range.start, all.len()), bytes.len());
                bytes.copy_from_slice(&all[start..][..length]);
            }
            Self::Memory(buffer) => buffer.read(range.start, &mut bytes)?,
        }
        Ok(bytes)
    }
}

/// The side of a copy whose memory was not there.
pub(crate) enum CopyFault {
    Source(Fault),
    Sink(Fault),
}

/// How far the copying of one message has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Transfer {
    written: u64,
    /// The source's words and the sink's need not line up. What was read to finish a word of the
    /// source waits here for the next write.
    read_ahead: [u8; WORD],
    read_ahead_length: usize,
}

pub(crate) struct Dma {
    bounce: Box<[u8]>,
}

impl Default for Dma {
    fn default() -> Self {
        Self { bounce: vec![0; CHUNK + 2 * WORD].into() }
    }
}

impl Dma {
    /// Goes on with a message until at least its first `end` bytes have been written.
    pub fn copy(
        &mut self,
        source: &Source<'_>,
        sink: &Buffer,
        transfer: &mut Transfer,
        end: u64,
    ) -> Result<(), CopyFault> {
        let source = match source {
            Source::Inline(bytes) => return sink.write(0, bytes).map_err(CopyFault::Sink),
            Source::Memory(buffer) => buffer,
        };
        while transfer.written < end {
            let Transfer { written, read_ahead, read_ahead_length: kept } = *transfer;
            let write_end = sink.next_cut(end.min(written + CHUNK as u64));
            let to_write = at_most(write_end - written, usize::MAX);
            let length = at_most(source.next_cut(write_end) - written, usize::MAX).max(kept);
            let chunk = &mut self.bounce[..length];
            chunk[..kept].copy_from_slice(&read_ahead[..kept]);
            source.read(written + kept as u64, &mut chunk[kept..]).map_err(CopyFault::Source)?;
            let (now, later) = chunk.split_at(to_write);
            sink.write(written, now).map_err(CopyFault::Sink)?;
            transfer.read_ahead[..later.len()].copy_from_slice(later);
            (transfer.written, transfer.read_ahead_length) = (write_end, later.len());
        }
        Ok(())
    }
}

/// How many bytes lie between an address and the next aligned word.
fn to_word(address: u64) -> usize {
    at_most(address.wrapping_neg() % WORD as u64, WORD)
}

fn at_most(length: u64, limit: usize) -> usize {
    usize::try_from(length).map_or(limit, |length| length.min(limit))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use ferrule_rings::PlainMemory;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    struct Logged {
        memory: PlainMemory,
        accesses: RefCell<Vec<Range<u64>>>,
    }

    impl Memory for Logged {
        fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
            self.accesses.borrow_mut().push(address..address + into.len() as u64);
            self.memory.read(address, into)
        }

        fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
            self.accesses.borrow_mut().push(address..address + bytes.len() as u64);
            self.memory.write(address, bytes)
        }
    }

    /// `length` bytes in two spans, which have `gap` unused bytes before each.
    fn buffer(gap: u64, first: u64, length: u64) -> (Rc<Logged>, Buffer) {
        let first = first.min(length - 1);
        let memory = PlainMemory::new(0, vec![0; at_most(length + 2 * gap, usize::MAX)]);
        let logged = Rc::new(Logged { memory, accesses: RefCell::default() });
        let spans = vec![
            Span { address: gap, length: first },
            Span { address: 2 * gap + first, length: length - first },
        ];
        (Rc::clone(&logged), Buffer { memory: logged, spans })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_copy_divides_no_word_and_ends_with_the_last(
            length in prop_oneof![1..200u64, 131_000..270_000u64],
            gaps in [0..17u64, 0..17u64],
            firsts in [0..100u64, 0..200_000u64],
            slices in 1..9u64,
        ) {
            let message: Vec<u8> = (0..251).cycle().take(at_most(length, usize::MAX)).collect();
            let [(from, gather), (to, scatter)] = [0, 1].map(|side| buffer(gaps[side], firsts[side], length));
            gather.write(0, &message).unwrap();
            from.accesses.take();
            let spans = [gather.spans.clone(), scatter.spans.clone()];

            let (source, mut dma, mut transfer) = (Source::Memory(gather), Dma::default(), Transfer::default());
            for slice in 1..=slices {
                prop_assert!(dma.copy(&source, &scatter, &mut transfer, length * slice / slices).is_ok());
            }

            let accesses = [from.accesses.take(), to.accesses.take()];
            for (accesses, spans) in accesses.iter().zip(spans) {
                prop_assert_eq!(accesses.iter().map(|access| access.end - access.start).sum::<u64>(), length);
                for Range { start, .. } in accesses {
                    prop_assert!(start % 8 == 0 || spans.iter().any(|span| span.address == *start));
                }
            }
            let last = accesses[1].last().unwrap();
            prop_assert_eq!((last.end, last.start / 8), (length + 2 * gaps[1], (last.end - 1) / 8));
            prop_assert!(Source::Memory(scatter).to_vec(0..length).unwrap() == message);
        }
    }
}
