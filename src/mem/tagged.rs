//! A ring together with an array that has a number for each slot, as posting needs them.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use super::{Cyclic, Ring, Shared, Slot};

/// A share in the `O` that holds both, with a copy of where they are. Posting then need not touch
/// the owner's cache line, which is the polling side's.
pub struct Tagged<O, const MIN: u32> {
    view: TaggedView<'static, MIN>,
    owner: Shared<O>,
}

// SAFETY: it only points into the owner, at a ring and at atomics.
unsafe impl<O: Send + Sync, const MIN: u32> Send for Tagged<O, MIN> {}
// SAFETY: as above.
unsafe impl<O: Send + Sync, const MIN: u32> Sync for Tagged<O, MIN> {}

impl<O, const MIN: u32> Tagged<O, MIN> {
    pub fn new(owner: Shared<O>, parts: fn(&O) -> (&Ring<MIN>, &Cyclic<AtomicU64>)) -> Self {
        let (ring, tags) = parts(&owner);
        let first = ring.wrapping(0);
        let view = TaggedView {
            start: first.start(),
            tags: tags.start(),
            stride: ring.stride(),
            slot_length: first.len(),
            last: ring.count().min(tags.len()) - 1,
            offset: ring.offset_of(0),
            owner: PhantomData,
        };
        Self { view, owner }
    }

    #[inline(always)]
    pub fn owner(&self) -> &Shared<O> {
        &self.owner
    }

    /// A copy, which a loop keeps in registers across barriers.
    #[inline(always)]
    pub fn view(&self) -> TaggedView<'_, MIN> {
        self.view
    }
}

#[derive(Clone, Copy)]
pub struct TaggedView<'a, const MIN: u32> {
    start: NonNull<u8>,
    tags: NonNull<AtomicU64>,
    stride: u32,
    slot_length: u32,
    last: u32,
    offset: u32,
    owner: PhantomData<&'a ()>,
}

#[derive(Clone, Copy)]
pub struct TaggedSlot<'a, const MIN: u32> {
    pub slot: Slot<'a, MIN>,
    pub tag: &'a AtomicU64,
    pub index: u32,
    /// Where the slot starts in its buffer.
    pub offset: u32,
}

impl<'a, const MIN: u32> TaggedView<'a, MIN> {
    /// The slot for a position that counts on past the end, in a ring of 2^n slots.
    #[inline(always)]
    pub fn wrapping(self, position: u32) -> TaggedSlot<'a, MIN> {
        // SAFETY: masking cannot give more than `last`.
        unsafe { self.slot(position & self.last) }
    }

    /// The slot at `index`, or else the last one.
    #[inline(always)]
    pub fn at(self, index: u32) -> TaggedSlot<'a, MIN> {
        // SAFETY: at most `last`.
        unsafe { self.slot(index.min(self.last)) }
    }

    /// The slot after the one at `index`, in a ring of any length.
    #[inline(always)]
    pub fn after(self, index: u32) -> TaggedSlot<'a, MIN> {
        // SAFETY: at most `last`.
        unsafe { self.slot(if index < self.last { index + 1 } else { 0 }) }
    }

    /// # Safety
    /// `index` is at most `last`.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a ring is smaller than 4 GiB")]
    unsafe fn slot(self, index: u32) -> TaggedSlot<'a, MIN> {
        let distance = index as usize * self.stride as usize;
        // SAFETY: `last` is inside both the ring and the array, which their owner keeps alive.
        let (slot, tag) = unsafe {
            (
                Slot::from_parts(self.start.add(distance), self.slot_length),
                self.tags.add(index as usize).as_ref(),
            )
        };
        TaggedSlot { slot, tag, index, offset: self.offset.wrapping_add(distance as u32) }
    }
}
