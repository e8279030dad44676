//! DMA, through the descriptor for its own memory that a program has passed.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use ferrule_rings::{Fault, Memory};

/// An open `/proc/PID/mem`. Once the program has gone, every access fails.
pub(crate) struct ProgramMemory(File);

impl From<OwnedFd> for ProgramMemory {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl Memory for ProgramMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        self.0.read_exact_at(into, address).map_err(|_| Fault { address, length: into.len() })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.0.write_all_at(bytes, address).map_err(|_| Fault { address, length: bytes.len() })
    }
}
