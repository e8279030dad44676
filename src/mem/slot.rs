//! One WQE or CQE in memory.
//!
//! No reference ever points at a slot. Every access is checked against its bounds, and all but
//! copies of inline data are volatile, so each is made once and at its own width.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

#[cfg(test)]
use super::journal;
use super::shuffle::Vector;
use crate::endian::{Be16, Be32, Be64};

/// A value that one instruction loads or stores.
///
/// # Safety
/// Any bits make a valid value.
pub unsafe trait Word: Copy {}

macro_rules! words {
    ($($type:ty),*) => {$(
        // SAFETY: it is an integer, or a vector of integers.
        unsafe impl Word for $type {}
    )*};
}
words!(u8, Be16, Be32, Be64, Vector);

#[repr(C, packed)]
struct Unaligned<T>(T);

#[derive(Clone, Copy)]
pub struct Slot<'a> {
    start: NonNull<u8>,
    length: u32,
    memory: PhantomData<&'a mut [u8]>,
}

/// The builders check each request against limits that come from the slot's size, so only a bug of
/// ours leads here. Going on would hand the card a broken WQE, so the process stops.
#[cold]
#[inline(always)]
pub(super) fn out_of_bounds() -> ! {
    debug_assert!(false, "an access outside a ring's slot");
    // SAFETY: it raises a signal and never returns. Unlike a call, it needs no stack frame.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("ud2", options(noreturn, nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("udf 0", options(noreturn, nostack));
    }
}

impl<'a> Slot<'a> {
    /// # Safety
    /// `length` bytes at `start` stay writable for `'a`, and no reference points at them.
    #[inline(always)]
    pub unsafe fn new(start: NonNull<u8>, length: u32) -> Self {
        Self { start, length, memory: PhantomData }
    }

    /// A slot in ordinary memory.
    pub fn of<const N: usize>(bytes: &'a mut [u8; N]) -> Self {
        let length = u32::try_from(N).unwrap_or(u32::MAX);
        Self { start: NonNull::from(bytes).cast(), length, memory: PhantomData }
    }

    #[inline(always)]
    pub fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub fn len(self) -> u32 {
        self.length
    }

    /// The address of `length` bytes at `offset`.
    #[inline(always)]
    fn span(self, offset: u32, length: usize) -> NonNull<u8> {
        if offset as usize + length > self.length as usize {
            out_of_bounds();
        }
        // SAFETY: the offset has just been checked.
        unsafe { self.start.add(offset as usize) }
    }

    /// The `length` bytes at `offset`, as a slot of their own.
    #[inline(always)]
    pub fn part(self, offset: u32, length: u32) -> Self {
        Self { start: self.span(offset, length as usize), length, ..self }
    }

    #[inline(always)]
    pub fn load<T: Word>(self, offset: u32) -> T {
        let source = self.span(offset, size_of::<T>());
        #[cfg(test)]
        journal::note(journal::Event::Load { address: source.addr().get() });
        // SAFETY: it is inside the slot, and any bits make a `Word`.
        unsafe { source.cast::<Unaligned<T>>().read_volatile().0 }
    }

    #[inline(always)]
    pub fn store<T: Word>(self, offset: u32, value: T) {
        let target = self.span(offset, size_of::<T>());
        // SAFETY: it is inside the slot, which is writable.
        unsafe {
            target.cast().write_volatile(Unaligned(value));
            #[cfg(test)]
            journal::note_store(target.as_ptr(), size_of::<T>());
        }
    }

    /// Calls `write` for each item with its own 16 bytes, from `offset` on and last to first. The
    /// bounds are checked once for all of them.
    #[inline(always)]
    pub fn write_each<T>(self, offset: u32, items: &[T], write: impl Fn(Self, &T)) {
        let first = self.span(offset, items.len().saturating_mul(16));
        unrolled_backwards(
            items,
            #[inline(always)]
            |index, item| {
                // SAFETY: the span has 16 bytes for each index of `items`.
                write(Self { start: unsafe { first.add(index * 16) }, length: 16, ..self }, item);
                true
            },
        );
    }

    /// Copies `bytes` to `offset`. The stores are not volatile: the next barrier keeps them in place.
    #[inline(always)]
    pub fn copy(self, offset: u32, bytes: &[u8]) {
        let (source, length) = (bytes.as_ptr(), bytes.len());
        let target = self.span(offset, length).as_ptr();
        // SAFETY: the span is inside the slot, no slice points into a slot, and each arm below
        // passes sizes of at most `length`.
        let ends = |front: usize, back: usize| unsafe {
            ptr::copy_nonoverlapping(source, target, front);
            ptr::copy_nonoverlapping(source.add(length - back), target.add(length - back), back);
        };
        // Up to 64 bytes, a few moves from each end, which may overlap, are quicker than `memcpy`.
        match length {
            65.. => ends(length, 0),
            33.. => ends(32, 32),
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
            journal::note_store(target, length);
        }
    }

    /// Copies the first `length` bytes of `source`, a multiple of 8, word by word in ascending order.
    #[inline(always)]
    pub fn copy_words(self, source: Slot, length: u32) {
        for offset in (0..length).step_by(8) {
            self.store(offset, source.load::<Be64>(offset));
        }
    }
}

/// Visits items from the last to the first, four to a turn of the loop, for as long as `visit`
/// returns true. Says whether it reached the first.
#[inline(always)]
pub fn unrolled_backwards<T>(mut items: &[T], visit: impl Fn(usize, &T) -> bool) -> bool {
    while let [rest @ .., a, b, c, d] = items {
        let at = rest.len();
        if !(visit(at + 3, d) && visit(at + 2, c) && visit(at + 1, b) && visit(at, a)) {
            return false;
        }
        items = rest;
    }
    items.is_empty()
        || items.get(2).is_none_or(|item| visit(2, item))
            && items.get(1).is_none_or(|item| visit(1, item))
            && items.first().is_none_or(|item| visit(0, item))
}
