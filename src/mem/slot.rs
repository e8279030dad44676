//! One WQE or CQE in memory.
//!
//! No reference ever points at a slot. Every access is checked against its bounds and is volatile,
//! so each is made once and at its own width.

use std::marker::PhantomData;
use std::ptr::NonNull;

#[cfg(test)]
use super::journal;
use super::shuffle::Vector;
use crate::endian::{Be16, Be32, Be64};
use crate::error::unlikely;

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

/// Every slot starts at a multiple of this, so an access is aligned if its offset is.
pub(super) const ALIGNMENT: u32 = 16;

/// What ConnectX fetches at a time, and at any moment. It takes each chunk but a WQE's first for
/// valid as soon as the chunk's first word is no longer a stamp, so that word is written last.
pub const CHUNK: u32 = 64;

/// Its start and its length are multiples of 16.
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
    /// `length` bytes at `start` stay writable for `'a`, and no reference points at them. The length
    /// is a multiple of 16, and unless it is 0, so is the start.
    pub unsafe fn new(start: NonNull<u8>, length: u32) -> Self {
        Self { start, length, memory: PhantomData }
    }

    /// A slot in ordinary memory.
    pub fn of<const N: usize>(segments: &'a mut [u128; N]) -> Self {
        let length = u32::try_from(size_of_val(segments)).unwrap_or_default();
        Self { start: NonNull::from(segments).cast(), length, memory: PhantomData }
    }

    #[inline(always)]
    pub fn start(self) -> NonNull<u8> {
        self.start
    }

    pub fn len(self) -> u32 {
        self.length
    }

    /// The address of `length` bytes at `offset`, which is a multiple of `alignment`.
    #[inline(always)]
    fn span(self, offset: u32, length: usize, alignment: usize) -> NonNull<u8> {
        let start = offset as usize;
        if start + length > self.length as usize || !start.is_multiple_of(alignment) {
            out_of_bounds();
        }
        // SAFETY: the offset has just been checked.
        unsafe { self.start.add(start) }
    }

    /// The `length` bytes at `offset`, as a slot of their own.
    pub fn part(self, offset: u32, length: u32) -> Self {
        let start = self.span(offset, length as usize, ALIGNMENT as usize);
        Self { start, length: length / ALIGNMENT * ALIGNMENT, ..self }
    }

    #[inline(always)]
    pub fn load<T: Word>(self, offset: u32) -> T {
        let source = self.span(offset, size_of::<T>(), align_of::<T>());
        #[cfg(test)]
        journal::note(journal::Event::Load { address: source.addr().get() });
        // SAFETY: it is inside the slot and aligned, and any bits make a `Word`.
        unsafe { source.cast().read_volatile() }
    }

    #[inline(always)]
    pub fn store<T: Word>(self, offset: u32, value: T) {
        let target = self.span(offset, size_of::<T>(), align_of::<T>());
        // SAFETY: it is aligned and inside the slot, which is writable.
        unsafe {
            target.cast().write_volatile(value);
            #[cfg(test)]
            journal::note_store(target.as_ptr(), size_of::<T>());
        }
    }

    /// Stores the upper half and then the lower, which no single store is sure to do.
    #[inline(always)]
    pub fn store_in_halves(self, halves: [Be64; 2]) {
        let target = self.part(0, 16);
        #[cfg(all(target_arch = "x86_64", not(test)))]
        // SAFETY: it writes the 16 bytes that have just been checked. The compiler would move the
        // upper half to another register first.
        unsafe {
            std::arch::asm!(
                "movhps [{0} + 8], {1}", "movlps [{0}], {1}",
                in(reg) target.start.as_ptr(), in(xmm_reg) Vector::from(halves).0,
                options(nostack, preserves_flags),
            );
        }
        #[cfg(not(all(target_arch = "x86_64", not(test))))]
        {
            target.store(8, halves[1]);
            super::barrier::to_device();
            target.store(0, halves[0]);
        }
    }

    /// Calls `write` for each item with its own 16 bytes, from `offset` on, until that fails.
    #[inline(always)]
    pub fn try_each<T>(
        self,
        offset: u32,
        items: &[T],
        write: impl Fn(Self, &T) -> Option<()>,
    ) -> Option<()> {
        let (mut next, mut items) =
            (self.span(offset, items.len() * 16, ALIGNMENT as usize), items);
        // Each turn takes a chunk's worth, so each `write` knows its place in a chunk.
        macro_rules! each {
            ($($index:literal)*) => {$(
                let Some(item) = items.get($index) else { return Some(()) };
                // SAFETY: the span has 16 bytes for each item.
                write(unsafe { Self::new(next.add($index * 16), 16) }, item)?;
            )*};
        }
        loop {
            each!(0 1 2 3);
            // SAFETY: there were four more items.
            (next, items) = unsafe { (next.add(64), items.get_unchecked(4..)) };
        }
    }

    /// If `test` holds for every item, calls `write` for each with its own 16 bytes, from `offset` on
    /// and last to first. It may write an item twice. The first four also get their offset, the others 0.
    #[inline(always)]
    pub fn write_each<T>(
        self,
        offset: u32,
        items: &[T],
        test: impl Fn(&T) -> bool,
        write: impl Fn(u32, Self, &T),
    ) -> Option<()> {
        let first = self.span(offset, items.len() * 16, ALIGNMENT as usize);
        let place = |index: usize| {
            // SAFETY: each use below gives an index of `items`, and the span has 16 bytes for each.
            Self { start: unsafe { first.add(index * 16) }, length: 16, ..self }
        };
        // The first four take no loop: each is tested on the way in, and written on the way out.
        macro_rules! nest {
            ($index:literal $($later:literal)*) => {
                if let Some(item) = items.get($index) {
                    test(item).then_some(())?;
                    nest!($($later)*);
                    write(offset + $index * 16, place($index), item);
                }
            };
            () => {
                if items.len() > 4 {
                    write_later(items, &test, #[inline(always)] |index, item| write(0, place(index), item))?;
                }
            };
        }
        nest!(0 1 2 3);
        Some(())
    }

    /// Calls `visit` with the start of each chunk but the first, as far as the first `segments` reach.
    #[inline(always)]
    pub fn for_later_chunks(self, segments: u32, visit: impl Fn(Self)) {
        let mut end = segments as usize * 16;
        if end > self.length as usize {
            // A branch is cheaper here than a minimum.
            unlikely();
            std::hint::black_box(());
            end = self.length as usize;
        }
        let mut offset = CHUNK as usize;
        while offset < end {
            // SAFETY: the offset is inside the slot, and both it and the length are multiples of 16.
            visit(unsafe { Self::new(self.start.add(offset), 16) });
            offset += CHUNK as usize;
        }
    }

    /// Copies the first `length` bytes of `source`, a multiple of 8, word by word in ascending order.
    pub fn copy_words(self, source: Slot, length: u32) {
        for offset in (0..length).step_by(8) {
            self.store(offset, source.load::<Be64>(offset));
        }
    }
}

/// Tests and then writes the items after the fourth, four at a time. The last group may reach back.
#[inline(always)]
fn write_later<T>(items: &[T], test: impl Fn(&T) -> bool, write: impl Fn(usize, &T)) -> Option<()> {
    let mut rest = items;
    while let Some((before @ [_, ..], group)) = rest.split_last_chunk::<4>() {
        group.iter().all(&test).then_some(())?;
        rest = before;
    }
    rest = items;
    while let Some((before @ [_, ..], [a, b, c, d])) = rest.split_last_chunk() {
        write(before.len() + 3, d);
        write(before.len() + 2, c);
        write(before.len() + 1, b);
        write(before.len(), a);
        rest = before;
    }
    Some(())
}
