//! The card's access to a program's memory.

use std::cell::RefCell;
use std::ops::Range;

/// A program's address space, as DMA reaches it. Each call may cost a system call.
pub trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault>;

    /// Writes all of `bytes`, or fails. The program sees separate writes in their order.
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault>;
}

/// An access to memory that is not mapped, or whose program has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {length} bytes at {address:#x} are not mapped in the program")]
pub struct Fault {
    pub address: u64,
    pub length: usize,
}

/// A stretch of bytes that stands in for a program in tests.
#[derive(Debug)]
pub struct PlainMemory {
    base: u64,
    bytes: RefCell<Vec<u8>>,
}

impl PlainMemory {
    /// Makes `bytes` appear at `base`.
    pub fn new(base: u64, bytes: Vec<u8>) -> Self {
        Self { base, bytes: RefCell::new(bytes) }
    }

    fn range(&self, address: u64, length: usize) -> Result<Range<usize>, Fault> {
        let start = address.checked_sub(self.base).and_then(|start| usize::try_from(start).ok());
        let range = start.and_then(|start| Some(start..start.checked_add(length)?));
        range
            .filter(|range| range.end <= self.bytes.borrow().len())
            .ok_or(Fault { address, length })
    }
}

impl Memory for PlainMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let range = self.range(address, into.len())?;
        into.copy_from_slice(&self.bytes.borrow()[range]);
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let range = self.range(address, bytes.len())?;
        self.bytes.borrow_mut()[range].copy_from_slice(bytes);
        Ok(())
    }
}

pub(crate) fn read_array<const N: usize>(
    memory: &dyn Memory,
    address: u64,
) -> Result<[u8; N], Fault> {
    let mut bytes = [0; N];
    memory.read(address, &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn read_vec(memory: &dyn Memory, address: u64, length: u32) -> Result<Vec<u8>, Fault> {
    let mut bytes = vec![0; length as usize];
    memory.read(address, &mut bytes)?;
    Ok(bytes)
}
