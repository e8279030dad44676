//! Zeroed, page-aligned memory for the kernel to pin, kept from forked children.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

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
    /// The allocator that gave the memory, whichever one is installed by now.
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
    pub fn new(bytes: usize, allocator: Allocator, purpose: Purpose) -> Result<Self> {
        let length = bytes.max(1).next_multiple_of(page_size());
        let custom = match allocator {
            Allocator::System => None,
            Allocator::Context(allocator) => Some(allocator.allocate(length)),
            Allocator::Domain(allocator) => allocator.allocate(length, page_size(), purpose as u32),
        };
        let source = if custom.is_some() { allocator } else { Allocator::System };
        let start = NonNull::new(custom.unwrap_or_else(|| map(length)).cast::<u8>());
        let start = start.ok_or(Error::NoMemory { bytes: length })?;
        let mut buffer = Self { start, length, source, purpose, is_hidden_from_children: false };

        if custom.is_some() {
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

fn map(length: usize) -> *mut c_void {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // Pinning would fault the pages in one by one anyway.
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    // SAFETY: a new anonymous mapping disturbs nothing.
    match unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) } {
        libc::MAP_FAILED => ptr::null_mut(),
        start => start,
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
            match self.source {
                Allocator::System => _ = libc::munmap(start, self.length),
                Allocator::Context(allocator) => allocator.release(start),
                Allocator::Domain(allocator) => allocator.release(start, self.purpose as u32),
            }
        }
    }
}
