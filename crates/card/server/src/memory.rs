//! DMA, through the descriptor for its own memory that a program has passed.
//!
//! Linux serves such a file with one `memcpy` for each page. On CPUs with fast short string moves,
//! a short copy can take its last byte later than the rest, and so tear a word that the program is
//! storing. A long aligned one moves whole cache lines. So every read is widened to aligned blocks.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use ferrule_rings::{Fault, Memory};

/// Well above the longest copy that any CPU treats as short. A block lies within one page, so
/// widening a read reaches no further mapping.
const BLOCK: usize = 512;
const PAGE: usize = 4096;

/// An open `/proc/PID/mem`. Once the program has gone, every access fails.
pub(crate) struct ProgramMemory<F = File>(F);

impl From<OwnedFd> for ProgramMemory {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

fn offset_in(address: u64, unit: usize) -> usize {
    usize::try_from(address % unit as u64).unwrap_or_default()
}

/// Linux cuts an access every 4 KiB from its start, wherever that falls. This gives the bytes to
/// access first, so that the cuts in the rest fall between pages.
fn head_length(address: u64, length: usize) -> usize {
    if length > PAGE { offset_in(address.wrapping_neg(), PAGE) } else { 0 }
}

impl<F: FileExt> ProgramMemory<F> {
    /// Reads up to a page's worth of bytes.
    fn read_widened(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        let before = offset_in(address, BLOCK);
        let mut blocks = [0; PAGE + BLOCK];
        let blocks = &mut blocks[..(before + into.len()).next_multiple_of(BLOCK)];
        self.0.read_exact_at(blocks, address - before as u64)?;
        into.copy_from_slice(&blocks[before..][..into.len()]);
        Ok(())
    }

    fn read_long(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        let (head, rest) = into.split_at_mut(head_length(address, into.len()));
        let (body, tail) = rest.split_at_mut(rest.len() / BLOCK * BLOCK);
        let body_address = address.wrapping_add(head.len() as u64);
        self.read_widened(address, head)?;
        self.0.read_exact_at(body, body_address)?;
        self.read_widened(body_address.wrapping_add(body.len() as u64), tail)
    }
}

impl<F: FileExt> Memory for ProgramMemory<F> {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let length = into.len();
        let read = if length > PAGE {
            self.read_long(address, into)
        } else {
            self.read_widened(address, into)
        };
        read.map_err(|_| Fault { address, length })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let (head, rest) = bytes.split_at(head_length(address, bytes.len()));
        (self.0.write_all_at(head, address))
            .and_then(|()| self.0.write_all_at(rest, address.wrapping_add(head.len() as u64)))
            .map_err(|_| Fault { address, length: bytes.len() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stands for a CPU that tears, whatever this one does: each byte is the low byte of its address,
    /// but for the last of a short or unaligned copy, which has changed by the time that it is read.
    struct Tearing;

    impl FileExt for Tearing {
        fn read_at(&self, into: &mut [u8], address: u64) -> io::Result<usize> {
            let length = into.len().min(PAGE - offset_in(address, PAGE));
            for (byte, at) in into[..length].iter_mut().zip(address..) {
                *byte = at.to_le_bytes()[0];
            }
            if length <= 256 || !length.is_multiple_of(64) || !address.is_multiple_of(64) {
                into[length - 1] ^= 0xff;
            }
            Ok(length)
        }

        fn write_at(&self, bytes: &[u8], address: u64) -> io::Result<usize> {
            assert!(bytes.len() <= PAGE || offset_in(address, PAGE) == 0, "Linux would cut a word");
            Ok(bytes.len())
        }
    }

    #[test]
    fn no_access_leaves_linux_a_copy_that_can_tear() {
        let memory = ProgramMemory(Tearing);
        for address in [0, 1, 4, 8, 60, 504, 511, 4000, 4088, 4095] {
            for length in [0, 1, 4, 8, 9, 64, 512, 4095, 4096, 4097, 8192, 12_345] {
                let mut bytes = vec![0; length];
                memory.read(address, &mut bytes).unwrap();
                let expected = (address..).take(length).map(|at: u64| at.to_le_bytes()[0]);
                assert!(bytes.iter().copied().eq(expected), "{length} bytes at {address}");
                memory.write(address, &bytes).unwrap();
            }
        }
    }
}
