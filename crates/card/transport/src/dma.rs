//! Moves bytes between programs, through a buffer of fixed size.

use ferrule_rings::{Fault, Memory};

/// Large enough to hide the cost of a system call, and small enough to stay in the cache.
const CHUNK: usize = 128 << 10;

/// Programs poll the end of an RDMA write to learn that all of it has come, but one copy may land
/// its cache lines in any order. So the last word of a longer message is written on its own.
const CACHE_LINE: u64 = 64;
const LAST_WORD: u64 = 8;

/// Bytes in a program's address space that a key has been checked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub address: u64,
    pub length: u64,
}

impl Span {
    /// The same bytes, cut so that the last word is written last.
    pub fn with_ordered_end(self) -> Vec<Self> {
        if self.length <= CACHE_LINE {
            return vec![self];
        }
        let body = self.length - LAST_WORD;
        vec![
            Self { length: body, ..self },
            Self { address: self.address.wrapping_add(body), length: LAST_WORD },
        ]
    }
}

/// A list of spans, used up from the front.
pub(crate) struct Cursor<'a> {
    memory: &'a dyn Memory,
    spans: std::vec::IntoIter<Span>,
    current: Span,
}

impl<'a> Cursor<'a> {
    pub fn new(memory: &'a dyn Memory, spans: Vec<Span>) -> Self {
        Self { memory, spans: spans.into_iter(), current: Span { address: 0, length: 0 } }
    }

    /// Calls `access` with the address of each piece of the next `length` bytes, and its place in them.
    fn advance(
        &mut self,
        length: usize,
        mut access: impl FnMut(u64, std::ops::Range<usize>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < length {
            if self.current.length == 0 {
                self.current =
                    self.spans.next().ok_or(Fault { address: self.current.address, length })?;
                continue;
            }
            let piece = at_most(self.current.length, length - done);
            access(self.current.address, done..done + piece)?;
            self.current.address = self.current.address.wrapping_add(piece as u64);
            self.current.length -= piece as u64;
            done += piece;
        }
        Ok(())
    }

    pub fn read(&mut self, into: &mut [u8]) -> Result<(), Fault> {
        let memory = self.memory;
        self.advance(into.len(), |address, range| memory.read(address, &mut into[range]))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let memory = self.memory;
        self.advance(bytes.len(), |address, range| memory.write(address, &bytes[range]))
    }

    pub fn skip(&mut self, length: usize) -> Result<(), Fault> {
        self.advance(length, |_, _| Ok(()))
    }
}

/// Where a message's bytes come from.
pub(crate) enum Source<'a> {
    Inline(&'a [u8]),
    Memory(Cursor<'a>, u64),
}

impl Source<'_> {
    pub fn length(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Memory(_, length) => *length,
        }
    }

    /// The whole message, for one whose length has been checked against a packet's.
    pub fn into_packet(self) -> Result<Vec<u8>, Fault> {
        match self {
            Self::Inline(bytes) => Ok(bytes.to_vec()),
            Self::Memory(mut cursor, length) => {
                let mut bytes = vec![0; at_most(length, CHUNK)];
                cursor.read(&mut bytes).map(|()| bytes)
            }
        }
    }
}

/// The side of a copy whose memory was not there.
pub(crate) enum CopyFault {
    Source(Fault),
    Sink(Fault),
}

pub(crate) struct Dma {
    buffer: Box<[u8]>,
}

impl Default for Dma {
    fn default() -> Self {
        Self { buffer: vec![0; CHUNK].into() }
    }
}

impl Dma {
    pub fn copy(&mut self, source: Source<'_>, mut sink: Cursor<'_>) -> Result<(), CopyFault> {
        match source {
            Source::Inline(bytes) => sink.write(bytes).map_err(CopyFault::Sink),
            Source::Memory(mut cursor, mut left) => {
                while left > 0 {
                    let chunk = &mut self.buffer[..at_most(left, CHUNK)];
                    cursor.read(chunk).map_err(CopyFault::Source)?;
                    sink.write(chunk).map_err(CopyFault::Sink)?;
                    left -= chunk.len() as u64;
                }
                Ok(())
            }
        }
    }
}

fn at_most(length: u64, limit: usize) -> usize {
    usize::try_from(length).map_or(limit, |length| length.min(limit))
}

#[cfg(test)]
mod tests {
    use ferrule_rings::PlainMemory;

    use super::*;

    #[test]
    fn a_message_longer_than_the_buffer_crosses_spans_that_do_not_line_up() {
        const LENGTH: usize = 2 * CHUNK + 77;
        let message: Vec<u8> = (0..251).cycle().take(LENGTH).collect();
        let (from, to) =
            (PlainMemory::new(0, message.clone()), PlainMemory::new(0, vec![0; LENGTH + 1]));
        let (length, cut) = (LENGTH as u64, CHUNK as u64 + 5);
        let gather = vec![Span { address: 0, length: 3 }, Span { address: 3, length: length - 3 }];
        let mut scatter = vec![Span { address: 0, length: cut }];
        scatter.extend(Span { address: cut + 1, length: length - cut }.with_ordered_end());

        let copied = Dma::default()
            .copy(Source::Memory(Cursor::new(&from, gather), length), Cursor::new(&to, scatter));
        assert!(copied.is_ok());
        let mut arrived = vec![0; LENGTH + 1];
        to.read(0, &mut arrived).unwrap();
        assert_eq!(arrived.remove(CHUNK + 5), 0, "the byte between the spans");
        assert_eq!(arrived, message);
    }
}
