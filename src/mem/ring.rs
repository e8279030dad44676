//! A ring of equal slots in memory that the card reads or writes.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use super::{Buffer, Shared, access, barrier};
use crate::endian::{Be32, Be64};
use crate::error::unlikely;
use crate::wqe::{Sink, UNIT, Unit};
use crate::{Error, Result};

/// Slots of at least `MIN` bytes. A constant offset below `MIN` needs no check at run time.
#[repr(C)]
pub struct Ring<const MIN: u32> {
    start: NonNull<u8>,
    stride: u32,
    /// The usable bytes of a slot: the stride, less what [`Ring::skip`] took.
    slot_length: u32,
    last: u32,
    count: u32,
    offset: u32,
    buffer: Shared<Buffer>,
}

// SAFETY: the memory belongs to no thread, and is only accessed as device memory: volatile, and
// with no meaning to the compiler. The queues' locks and counters decide who may write a slot.
unsafe impl<const MIN: u32> Send for Ring<MIN> {}
// SAFETY: as above.
unsafe impl<const MIN: u32> Sync for Ring<MIN> {}

impl<const MIN: u32> Ring<MIN> {
    pub fn new(buffer: Shared<Buffer>, offset: u32, stride: u32, count: u32) -> Result<Self> {
        let end = offset as usize + stride as usize * count as usize;
        let is_aligned = offset.is_multiple_of(16) && stride.is_multiple_of(16);
        if count == 0 || stride < MIN || !is_aligned || end > buffer.len() {
            return Err(Error::invalid("a ring's stride", stride, "no ring has that geometry"));
        }
        // SAFETY: the offset is inside the buffer.
        let start = unsafe { buffer.start().add(offset as usize) };
        Ok(Self { start, stride, slot_length: stride, last: count - 1, count, offset, buffer })
    }

    /// The same ring without the first `MIN` bytes of each slot, if that leaves `MIN`.
    pub fn skip(mut self) -> Self {
        if self.slot_length >= 2 * MIN && MIN.is_multiple_of(16) {
            // SAFETY: the new start is inside the first slot.
            self.start = unsafe { self.start.add(MIN as usize) };
            self.slot_length -= MIN;
        }
        self
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Where a slot starts in the buffer.
    #[inline(always)]
    pub fn offset_of(&self, index: u32) -> u32 {
        self.offset.wrapping_add(index.wrapping_mul(self.stride))
    }

    /// The slot that holds the buffer's byte `offset`, if the stride is a power of two.
    #[inline(always)]
    pub fn index_of(&self, offset: u32) -> Option<u32> {
        let index = offset.wrapping_sub(self.offset).wrapping_shr(self.stride.trailing_zeros());
        (index <= self.last).then_some(index)
    }

    /// The index after `index`, in a ring of any length.
    #[inline(always)]
    pub fn after(&self, index: u32) -> u32 {
        if index < self.last { index + 1 } else { 0 }
    }

    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.count
    }

    #[inline(always)]
    pub fn stride(&self) -> u32 {
        self.stride
    }

    /// The slot for a position that counts on past the end, in a ring of 2^n slots.
    #[inline(always)]
    pub fn wrapping(&self, position: u32) -> Slot<'_, MIN> {
        // SAFETY: masking cannot give more than `last`.
        unsafe { self.slot(position & self.last) }
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<Slot<'_, MIN>> {
        // SAFETY: just checked.
        (index <= self.last).then(|| unsafe { self.slot(index) })
    }

    /// For an index that the caller knows to be in range; any other gives the last slot.
    #[inline(always)]
    pub fn at(&self, index: u32) -> Slot<'_, MIN> {
        debug_assert!(index <= self.last);
        // SAFETY: at most `last`.
        unsafe { self.slot(index.min(self.last)) }
    }

    pub fn slots(&self) -> impl Iterator<Item = (u32, Slot<'_, MIN>)> {
        (0..self.count).map(|index| (index, self.at(index)))
    }

    /// # Safety
    /// `index` is at most `last`.
    #[inline(always)]
    unsafe fn slot(&self, index: u32) -> Slot<'_, MIN> {
        // SAFETY: `new` checked that every slot is inside the buffer.
        let start = unsafe { self.start.add(index as usize * self.stride as usize) };
        Slot { start, length: self.slot_length, ring: PhantomData }
    }
}

/// One slot, aligned to 16 bytes. An access outside it, or out of alignment, is not made.
#[derive(Clone, Copy)]
pub struct Slot<'a, const MIN: u32> {
    start: NonNull<u8>,
    length: u32,
    ring: PhantomData<&'a Buffer>,
}

impl<const MIN: u32> Slot<'_, MIN> {
    /// # Safety
    /// `start` is aligned to 16 bytes, and `MIN` bytes there outlive the slot.
    pub(super) unsafe fn from_raw(start: NonNull<u8>) -> Self {
        Self { start, length: MIN, ring: PhantomData }
    }

    /// # Safety
    /// They are those of a ring's slot, which outlives this one.
    #[inline(always)]
    pub(super) unsafe fn from_parts(start: NonNull<u8>, length: u32) -> Self {
        Self { start, length, ring: PhantomData }
    }

    pub(super) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub fn len(self) -> u32 {
        // SAFETY: the constructors see to it.
        unsafe { std::hint::assert_unchecked(self.length >= MIN) };
        self.length
    }

    /// The address of `length` bytes at `offset`, if they are inside the slot.
    #[inline(always)]
    fn span(self, offset: u32, length: usize) -> Option<*mut u8> {
        let is_inside = offset as usize + length <= self.len() as usize;
        // Inline data that fills its slot leaves an empty rest beyond the end.
        debug_assert!(
            is_inside || length == 0,
            "{length} bytes at {offset} of a slot of {}",
            self.length
        );
        if !is_inside {
            unlikely();
            return None;
        }
        Some(self.start.as_ptr().wrapping_add(offset as usize))
    }

    /// The address of `count` values at `offset`, rounded down to their alignment.
    #[inline(always)]
    pub(super) fn field<T>(self, offset: u32, count: usize) -> Option<*mut T> {
        const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>() <= 16) };
        let size = u32::try_from(size_of::<T>()).ok()?;
        debug_assert!(offset.is_multiple_of(size));
        Some(self.span(offset & !(size - 1), count * size_of::<T>())?.cast())
    }

    /// `T` is one of the integer types below.
    #[inline(always)]
    fn load<T: Default>(self, offset: u32) -> T {
        // SAFETY: the field is aligned and inside the slot, and any bits make an integer.
        self.field::<T>(offset, 1).map_or_else(T::default, |field| unsafe { access::load(field) })
    }

    #[inline(always)]
    fn store<T>(self, offset: u32, value: T) {
        if let Some(field) = self.field::<T>(offset, 1) {
            // SAFETY: the field is aligned and inside the slot.
            unsafe { access::store(field, value) };
        }
    }

    #[inline(always)]
    pub fn load8(self, offset: u32) -> u8 {
        self.load(offset)
    }

    #[inline(always)]
    pub fn load16(self, offset: u32) -> u16 {
        u16::from_be(self.load(offset))
    }

    #[inline(always)]
    pub fn load32(self, offset: u32) -> Be32 {
        self.load(offset)
    }

    #[inline(always)]
    pub fn load64(self, offset: u32) -> Be64 {
        self.load(offset)
    }

    #[inline(always)]
    pub fn store8(self, offset: u32, value: u8) {
        self.store(offset, value);
    }

    #[inline(always)]
    pub fn store16(self, offset: u32, value: u16) {
        self.store(offset, value.to_be());
    }

    #[inline(always)]
    pub fn store32(self, offset: u32, value: Be32) {
        self.store(offset, value);
    }

    #[inline(always)]
    pub fn store64(self, offset: u32, value: Be64) {
        self.store(offset, value);
    }

    /// Stores `word` at each multiple of `STEP` below `end`, except 0.
    #[inline(always)]
    pub fn store_every<const STEP: usize>(self, end: u32, word: Be32) {
        const { assert!(STEP > 0 && STEP.is_multiple_of(16)) };
        let mut offset = STEP;
        while offset < end.min(self.length) as usize {
            // SAFETY: a slot is a multiple of 16 bytes long, so the word is inside it.
            unsafe { access::store(self.start.add(offset).cast().as_ptr(), word) };
            offset += STEP;
            // Keeps the loop from being unrolled, which does not pay for so few words.
            std::hint::black_box(());
        }
    }

    /// Copies the first `MIN` bytes of `source`.
    pub fn copy_from(self, source: Self) {
        for offset in (0..MIN).step_by(8) {
            self.store64(offset, source.load64(offset));
        }
    }
}

impl<const MIN: u32> Sink for Slot<'_, MIN> {
    #[inline(always)]
    fn put_word(self, offset: u32, word: Be32) {
        self.store32(offset, word);
    }

    #[inline(always)]
    fn put_halves(self, offset: u32, head: Be64, tail: Be64, is_ordered: bool) {
        if let Some(target) = self.field(offset, 1) {
            // SAFETY: the unit is aligned and inside the slot.
            unsafe { store_unit(target, Unit { head, tail }, is_ordered) };
        }
    }

    /// Checks the bounds once, instead of for each item.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the items fit in the slot")]
    fn publish_backwards<T>(self, offset: u32, items: &[T], unit: impl Fn(&T) -> Unit) -> u32 {
        let Some(first) = self.field::<Unit>(offset, items.len()) else { return offset };
        for (index, item) in items.iter().enumerate().rev() {
            // SAFETY: the units are aligned and inside the slot.
            unsafe { store_unit(first.add(index), unit(item), true) };
        }
        offset + items.len() as u32 * UNIT
    }

    #[inline(always)]
    fn put_bytes(self, offset: u32, bytes: &[u8]) {
        if let Some(target) = self.span(offset, bytes.len()) {
            // SAFETY: the span is inside the slot, and no slice points into a ring.
            unsafe { copy(bytes, target) };
        }
    }

    #[inline(always)]
    fn publish_bytes(self, offset: u32, header: Be32, bytes: &[u8]) {
        if let Some(target) = self.span(offset & !3, size_of::<Be32>() + bytes.len()) {
            // SAFETY: the span is aligned and inside the slot, and no slice points into a ring.
            unsafe {
                copy(bytes, target.add(size_of::<Be32>()));
                barrier::to_device();
                access::store(target.cast(), header);
            }
        }
    }

    #[inline(always)]
    fn order(self) {
        barrier::to_device();
    }
}

/// # Safety
/// `target` is aligned, and inside a slot.
#[inline(always)]
unsafe fn store_unit(target: *mut Unit, unit: Unit, is_ordered: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        access::store(&raw mut (*target).tail, unit.tail);
        if is_ordered {
            barrier::to_device();
        }
        access::store(&raw mut (*target).head, unit.head);
    }
}

/// `memcpy`, without the call for up to 64 bytes: a few moves from each end, which may overlap,
/// cover any length. These stores are not volatile; the barrier after them keeps them in place.
///
/// # Safety
/// `target` has room for `bytes`, and does not overlap them.
#[inline(always)]
unsafe fn copy(bytes: &[u8], target: *mut u8) {
    let (source, length) = (bytes.as_ptr(), bytes.len());
    // SAFETY: each arm below passes sizes of at most `length`.
    let ends = |front: usize, back: usize| unsafe {
        ptr::copy_nonoverlapping(source, target, front);
        ptr::copy_nonoverlapping(source.add(length - back), target.add(length - back), back);
    };
    // Most of it goes from the back, since a segment that fills its chunk ends aligned.
    match length {
        65.. => ends(length, 0),
        49.. => ends(16, 48),
        33.. => ends(16, 32),
        16.. => ends(16, 16),
        8.. => ends(8, 8),
        4.. => ends(4, 4),
        2.. => ends(2, 2),
        1 => ends(1, 0),
        0 => {}
    }
    #[cfg(test)]
    // SAFETY: they have just been written.
    unsafe {
        super::journal::note_store(target, length);
    }
}
