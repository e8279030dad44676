//! Zeroed, page-aligned memory for the kernel to pin, kept from forked children.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::mapping::{Mapping, SpareMapping};
use crate::sys::Library;
use crate::sys::domain::DomainAllocator;
use crate::sys::mlx4dv::ContextAllocator;
use crate::{Error, Result};

pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    usize::try_from(size).unwrap_or_default()
}

/// Where buffers come from. The two custom kinds can be obtained only from the program.
#[derive(Clone, Copy, Default)]
pub enum Allocator {
    #[default]
    System,
    /// The system, by way of a mapping that is kept for the next buffer.
    Reusing(&'static SpareMapping),
    Context(ContextAllocator),
    Domain(DomainAllocator),
}

/// What a buffer is for: the low half of the `resource_type` that a parent domain's allocator gets.
#[derive(Clone, Copy)]
pub enum Purpose {
    Qp = 1,
    WorkQueue,
    /// Doorbell records or address vectors.
    Records,
    Srq,
    Cq,
}

pub struct Buffer {
    start: NonNull<u8>,
    length: usize,
    /// Unless the program gave the memory.
    mapping: Option<Mapping>,
    /// The allocator that was asked, whichever one is installed by now.
    source: Allocator,
    purpose: Purpose,
    is_hidden_from_children: bool,
}

// SAFETY: the memory belongs to no thread, and a buffer hands out only its address.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// At least `bytes`, in whole pages, since a child process loses whole pages.
    pub fn new(bytes: usize, source: Allocator, purpose: Purpose) -> Result<Self> {
        let length = bytes.max(1).next_multiple_of(page_size());
        let mapped = |mapping: Mapping| (mapping.start(), Some(mapping));
        let custom = |start: *mut c_void| {
            Ok((NonNull::new(start.cast()).ok_or(Error::NoMemory { bytes: length })?, None))
        };
        let (start, mapping) = match source {
            Allocator::System => Mapping::new(length).map(mapped),
            Allocator::Reusing(spare) => spare.take_or_map(length).map(mapped),
            Allocator::Context(allocator) => custom(allocator.allocate(length)),
            Allocator::Domain(allocator) => allocator
                .allocate(length, page_size(), purpose as u32)
                .map_or_else(|| Mapping::new(length).map(mapped), custom),
        }?;
        let mut buffer =
            Self { start, length, mapping, source, purpose, is_hidden_from_children: false };

        if buffer.mapping.is_none() {
            if !start.addr().get().is_multiple_of(page_size()) {
                let rule = "the custom allocator returned memory that is not page-aligned";
                return Err(Error::Misuse { rule });
            }
            // SAFETY: the allocator gave us `length` bytes.
            unsafe { start.write_bytes(0, length) };
        }
        if let Some(library) = Library::loaded() {
            library.hide_from_children(start.as_ptr().cast(), length)?;
            buffer.is_hidden_from_children = true;
        }
        Ok(buffer)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The address, as kernel commands take it.
    pub fn address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    pub fn len(&self) -> usize {
        self.length
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let start = self.start.as_ptr().cast();
        if let Some(library) = Library::loaded().filter(|_| self.is_hidden_from_children) {
            library.show_to_children(start, self.length);
        }
        // SAFETY: the memory came from this source, and rings and records keep their buffer alive.
        unsafe {
            match (self.source, self.mapping.take()) {
                (Allocator::Context(allocator), None) => allocator.release(start),
                (Allocator::Domain(allocator), None) => {
                    allocator.release(start, self.purpose as u32);
                }
                (Allocator::Reusing(spare), Some(mapping)) => spare.keep(mapping),
                (_, mapping) => drop(mapping),
            }
        }
    }
}
