//! A ring of equal slots.

use std::arch::asm;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use super::slot::{ALIGNMENT, Slot, out_of_bounds};
use crate::error::{Error, Result, unlikely};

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
    /// Moves the bit above the index, in a ring of 2^n slots, to the top of the word.
    lap_factor: u32,
    /// 2^32 divided by the stride.
    index_factor: u32,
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
        let starts = buffer.addr().get() | (offset | stride | MIN) as usize;
        let is_aligned = starts.is_multiple_of(ALIGNMENT as usize);
        if count == 0
            || stride < MIN
            || geometry.end() > length.min(u32::MAX as usize)
            || !is_aligned
        {
            return Err(Error::invalid("a ring's stride", stride, "no ring has that geometry"));
        }
        // SAFETY: the ring ends inside the buffer, so it starts there too.
        let start = unsafe { buffer.add(offset as usize) };
        let (last, lap_factor) = (count - 1, (1 << 31) / count);
        let index_factor = (1 << 31) / (stride / 2);
        Ok(Self {
            start,
            geometry,
            last,
            slot_length: stride,
            lap_factor,
            index_factor,
            memory: PhantomData,
        })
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

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub fn count(&self) -> u32 {
        self.geometry.count
    }

    /// The slot that holds the buffer's byte `offset`, if the stride is a power of two.
    #[inline(always)]
    pub fn index_of(&self, offset: u32) -> Option<u32> {
        let distance = u64::from(offset.wrapping_sub(self.geometry.offset));
        let index = ((distance * u64::from(self.index_factor)) >> 32) as u32;
        if index > self.last {
            unlikely();
            return None;
        }
        Some(index)
    }

    pub fn get(&self, index: u32) -> Option<Slot<'_>> {
        // SAFETY: the index has just been checked.
        (index <= self.last).then(|| unsafe { self.slot(self.place(index)) })
    }

    /// For an index that is known to be in the ring.
    pub fn at(&self, index: u32) -> Slot<'_> {
        self.get(index).unwrap_or_else(|| out_of_bounds())
    }

    /// The slot at `index`, or else the last one.
    pub fn clamped(&self, index: u32) -> Slot<'_> {
        // SAFETY: the index is at most the last.
        unsafe { self.slot(self.place(index.min(self.last))) }
    }

    /// The slot for a position that counts on past the end, in a ring of 2^n slots.
    pub fn wrapping(&self, position: u32) -> Slot<'_> {
        // SAFETY: masking cannot give more than `last`.
        unsafe { self.slot(self.place(position & self.last)) }
    }

    /// Negative if `position` is on an odd lap of a ring of 2^n slots.
    pub fn lap_in_sign(&self, position: u32) -> i32 {
        position.wrapping_mul(self.lap_factor).cast_signed()
    }

    /// The index before `index`, in a ring of any length.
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

    /// The slots from `position` to the end of its lap, in a ring of 2^n slots.
    #[inline(always)]
    pub fn rest_of_lap(&self, position: u32) -> impl ExactSizeIterator<Item = Slot<'_>> {
        let first = position & self.last;
        let mut place = self.place(first);
        (first..self.last + 1).map(move |_| {
            let this = place;
            place = self.step(place, 1);
            // SAFETY: it is the place of an index that is at most the last.
            unsafe { self.slot(this) }
        })
    }

    /// Where the slot at `index` would start.
    #[inline(always)]
    pub fn place(&self, index: u32) -> *mut u8 {
        let distance = index.wrapping_mul(self.geometry.stride) as usize;
        let mut address = self.start.as_ptr().expose_provenance().wrapping_add(distance);
        // SAFETY: it does nothing. It keeps the compiler from holding the start and the distance apart,
        // in two registers.
        unsafe {
            asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags))
        };
        ptr::with_exposed_provenance_mut(address)
    }

    /// The place that is `slots` further on.
    pub fn step(&self, place: *mut u8, slots: isize) -> *mut u8 {
        place.wrapping_offset(slots * (self.geometry.stride as usize).cast_signed())
    }

    /// # Safety
    /// `place` is that of an index which is less than the count.
    #[inline(always)]
    pub unsafe fn slot(&self, place: *mut u8) -> Slot<'_> {
        // SAFETY: `new` checked that each slot is inside the buffer, aligned, and at least `MIN` long.
        unsafe {
            std::hint::assert_unchecked(self.slot_length >= MIN);
            Slot::new(NonNull::new_unchecked(place), self.slot_length)
        }
    }
}
