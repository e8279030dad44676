//! The buffer that a queue's ring lies in.
#![expect(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::ptr::NonNull;

use crate::endian::Be64;
use crate::error::{Error, Result};
use crate::mem::{Geometry, Ring};
use crate::wqe::SEGMENT;

const PAGE: usize = 4096;

/// The buffer of a QP, an SRQ or a CQ. It starts at a multiple of 16 bytes.
pub struct Memory<'a> {
    start: NonNull<u8>,
    length: usize,
    /// Keeps the bytes of [`Memory::zeroed`] alive. They are reached only through `start`.
    _owned: Vec<u8>,
    borrowed: PhantomData<&'a mut [u8]>,
}

// SAFETY: each constructor makes it the program's only way to the bytes that it uses. It is not
// `Sync`, since it writes them through `&self`.
unsafe impl Send for Memory<'_> {}

impl Memory<'static> {
    /// Allocates `length` zeroed bytes, at a multiple of 4096.
    pub fn zeroed(length: usize) -> Self {
        let mut owned = vec![0; length.saturating_add(PAGE)];
        let first: *mut u8 = owned.as_mut_ptr();
        // SAFETY: a vector's pointer is not null, and this one has a page to spare.
        let start =
            unsafe { NonNull::new_unchecked(first.add(first.addr().wrapping_neg() % PAGE)) };
        Self { start, length, _owned: owned, borrowed: PhantomData }
    }
}

impl<'a> Memory<'a> {
    /// Borrows `bytes`. It fails if they do not start at a multiple of 16.
    pub fn new(bytes: &'a mut [u8]) -> Result<Self> {
        // SAFETY: they are borrowed exclusively for `'a`.
        unsafe { Self::from_raw_parts(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Uses a buffer that a card can see, such as `buf` in a `struct mlx4dv_qp`. It fails if `start`
    /// is null or not a multiple of 16.
    ///
    /// # Safety
    /// The `length` bytes at `start` stay readable and writable for `'a`, and no reference points at
    /// them. Nothing else in the program uses the ring of the queue that is given this memory, or
    /// bytes that [`Memory::read`] or [`Memory::write`] is using. So the two queues of a QP may each
    /// have a `Memory` for the whole buffer.
    pub unsafe fn from_raw_parts(start: *mut u8, length: usize) -> Result<Self> {
        let start = NonNull::new(start).ok_or(Error::Missing { field: "the buffer" })?;
        if !start.addr().get().is_multiple_of(SEGMENT as usize) {
            return Err(Error::Misuse { rule: "a buffer must start at a multiple of 16 bytes" });
        }
        Ok(Self { start, length, _owned: Vec::new(), borrowed: PhantomData })
    }

    /// Where it starts.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Copies bytes out, as a card would fetch them.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        self.check_end("the end of the bytes to read", range.end)?;
        // SAFETY: the range has just been checked.
        Ok(range.map(|offset| unsafe { self.start.add(offset).read_volatile() }).collect())
    }

    /// Copies bytes in, as a card would write a CQE.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check_end("the end of the bytes to write", offset.saturating_add(bytes.len()))?;
        for (index, &byte) in bytes.iter().enumerate() {
            // SAFETY: the range has just been checked, and no reference points into it.
            unsafe { self.start.add(offset + index).write_volatile(byte) }
        }
        Ok(())
    }

    fn check_end(&self, field: &'static str, end: usize) -> Result<()> {
        if end > self.length {
            let (value, limit) = (end as u64, self.length as u64);
            return Err(Error::AboveLimit {
                field,
                value,
                limit_name: "the buffer's length",
                limit,
            });
        }
        Ok(())
    }
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Memory({} bytes at {:p})", self.length, self.start)
    }
}

/// A ring with the memory that it lies in, which nothing can take from under it.
pub(super) struct OwnedRing<'a, const MIN: u32> {
    ring: Ring<'a, MIN>,
    memory: Memory<'a>,
}

impl<'a, const MIN: u32> OwnedRing<'a, MIN> {
    pub fn new(memory: Memory<'a>, geometry: Geometry) -> Result<Self> {
        if !geometry.offset.is_multiple_of(SEGMENT) {
            let rule = "it must be a multiple of 16";
            return Err(Error::invalid("the ring's offset", geometry.offset, rule));
        }
        memory.check_end("the end of the ring", geometry.end())?;
        // SAFETY: the memory lives as long as the ring, and lends no reference to its bytes.
        let ring = unsafe { Ring::new(memory.start, memory.length, geometry) }?;
        Ok(Self { ring, memory })
    }

    /// The same, with every slot cleared.
    pub fn zeroed(memory: Memory<'a>, geometry: Geometry) -> Result<Self> {
        let ring = Self::new(memory, geometry)?;
        for (_, slot) in ring.slots() {
            (0..slot.len()).step_by(8).for_each(|offset| slot.store(offset, Be64::ZERO));
        }
        Ok(ring)
    }

    /// As [`Ring::skip`].
    pub fn skip(self) -> Self {
        Self { ring: self.ring.skip(), ..self }
    }

    pub fn memory(&self) -> &Memory<'a> {
        &self.memory
    }
}

impl<'a, const MIN: u32> Deref for OwnedRing<'a, MIN> {
    type Target = Ring<'a, MIN>;

    fn deref(&self) -> &Self::Target {
        &self.ring
    }
}

impl<const MIN: u32> fmt::Debug for OwnedRing<'_, MIN> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} in {:?}", self.ring.geometry(), self.memory)
    }
}
