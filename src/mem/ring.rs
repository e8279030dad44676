//! A ring of equal slots.

use std::marker::PhantomData;
use std::ptr::NonNull;

use super::slot::{Slot, out_of_bounds};
use crate::error::{Error, Result};

/// Where a ring lies in its buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// Where the first slot starts, in bytes.
    pub offset: u32,
    /// The distance between slots, in bytes.
    pub stride: u32,
    /// How many slots there are.
    pub count: u32,
}

impl Geometry {
    /// Where the ring ends in its buffer.
    pub fn end(self) -> usize {
        self.offset as usize + self.stride as usize * self.count as usize
    }

    /// Where the slot at `index` starts in the buffer.
    #[inline(always)]
    pub fn offset_of(self, index: u32) -> u32 {
        self.offset.wrapping_add(index.wrapping_mul(self.stride))
    }
}

/// Slots of at least `MIN` bytes, so that an access below `MIN` needs no check at run time.
#[repr(C)]
pub struct Ring<'a, const MIN: u32> {
    start: NonNull<u8>,
    geometry: Geometry,
    last: u32,
    /// The usable bytes of a slot: the stride, less what [`Ring::skip`] took.
    slot_length: u32,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: the memory belongs to no thread, and holds nothing that Rust relies on. The queues' locks
// and counters decide who may write a slot.
unsafe impl<const MIN: u32> Send for Ring<'_, MIN> {}
// SAFETY: as for `Send`; the card reaches the same memory at any time anyway.
unsafe impl<const MIN: u32> Sync for Ring<'_, MIN> {}

impl<const MIN: u32> Ring<'_, MIN> {
    /// # Safety
    /// `length` bytes at `buffer` stay writable for the ring's lifetime, and no reference points
    /// at them.
    pub unsafe fn new(buffer: NonNull<u8>, length: usize, geometry: Geometry) -> Result<Self> {
        let Geometry { offset, stride, count } = geometry;
        if count == 0 || stride < MIN || geometry.end() > length {
            return Err(Error::invalid("a ring's stride", stride, "no ring has that geometry"));
        }
        // SAFETY: the ring ends inside the buffer, so it starts there too.
        let start = unsafe { buffer.add(offset as usize) };
        Ok(Self { start, geometry, last: count - 1, slot_length: stride, memory: PhantomData })
    }

    /// The same ring without the first `MIN` bytes of each slot, if that leaves `MIN`.
    pub fn skip(mut self) -> Self {
        if self.slot_length >= 2 * MIN {
            // SAFETY: the new start is inside the first slot.
            self.start = unsafe { self.start.add(MIN as usize) };
            self.slot_length -= MIN;
        }
        self
    }

    #[inline(always)]
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.geometry.count
    }

    /// The slot that holds the buffer's byte `offset`, if the stride is a power of two.
    #[inline(always)]
    pub fn index_of(&self, offset: u32) -> Option<u32> {
        let Geometry { offset: first, stride, .. } = self.geometry;
        let index = offset.wrapping_sub(first).wrapping_shr(stride.trailing_zeros());
        (index <= self.last).then_some(index)
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<Slot<'_>> {
        // SAFETY: the index has just been checked.
        (index <= self.last).then(|| unsafe { self.slot_unchecked(index) })
    }

    /// For an index that is known to be in the ring.
    #[inline(always)]
    pub fn at(&self, index: u32) -> Slot<'_> {
        self.get(index).unwrap_or_else(|| out_of_bounds())
    }

    /// The slot for a position that counts on past the end, in a ring of 2^n slots.
    #[inline(always)]
    pub fn wrapping(&self, position: u32) -> Slot<'_> {
        // SAFETY: masking cannot give more than `last`.
        unsafe { self.slot_unchecked(position & self.last) }
    }

    /// The index before `index`, in a ring of any length.
    #[inline(always)]
    pub fn before(&self, index: u32) -> u32 {
        index.wrapping_sub(1).min(self.last)
    }

    /// The index after `index`, in a ring of any length.
    pub fn after(&self, index: u32) -> u32 {
        if index < self.last { index + 1 } else { 0 }
    }

    pub fn slots(&self) -> impl Iterator<Item = (u32, Slot<'_>)> {
        (0..self.count()).map(|index| (index, self.at(index)))
    }

    /// # Safety
    /// `index` is less than the count.
    #[inline(always)]
    pub unsafe fn slot_unchecked(&self, index: u32) -> Slot<'_> {
        let distance = index as usize * self.geometry.stride as usize;
        // SAFETY: `new` checked that each slot is inside the buffer, and at least `MIN` long.
        unsafe {
            std::hint::assert_unchecked(self.slot_length >= MIN);
            Slot::new(self.start.add(distance), self.slot_length)
        }
    }
}
