//! Heap memory that reports exhaustion. `Box::new` and `Arc::new` would abort the host program.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Error, Result};

pub fn boxed_zeroes<T>() -> Result<Box<MaybeUninit<T>>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout is not empty.
    let memory = NonNull::new(unsafe { alloc::alloc_zeroed(Layout::new::<T>()) });
    let memory = memory.ok_or(Error::NoMemory { bytes: size_of::<T>() })?;
    // SAFETY: it came from the global allocator, with the layout of `T`.
    Ok(unsafe { Box::from_raw(memory.cast().as_ptr()) })
}

pub fn boxed<T>(value: T) -> Result<Box<T>> {
    Ok(Box::write(boxed_zeroes()?, value))
}

/// Makes room, so that the next `count` pushes cannot allocate.
pub fn reserve<T>(vector: &mut Vec<T>, count: usize) -> Result<()> {
    let bytes = count.saturating_mul(size_of::<T>());
    vector.try_reserve_exact(count).map_err(|_| Error::NoMemory { bytes })
}

/// A value with several owners, like `Arc`.
pub struct Shared<T>(NonNull<Counted<T>>);

#[repr(C)]
struct Counted<T> {
    value: T,
    owners: AtomicUsize,
}

// SAFETY: as for `Arc`: any owner may read the value, or drop it.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub fn new(value: T) -> Result<Self> {
        Ok(Self(Box::leak(boxed(Counted { value, owners: AtomicUsize::new(1) })?).into()))
    }

    pub fn has_other_owners(&self) -> bool {
        self.counted().owners.load(Ordering::Acquire) > 1
    }

    #[inline(always)]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: it is freed only when the last owner goes.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.counted().owners.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().owners.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: it was a box, and this was its last owner.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

/// An array whose length is a power of two and whose index wraps, so no index is out of bounds.
#[repr(C)]
pub struct Cyclic<T> {
    items: NonNull<T>,
    mask: usize,
}

// SAFETY: it owns its items, like a boxed slice.
unsafe impl<T: Send> Send for Cyclic<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Cyclic<T> {}

impl<T: Default> Cyclic<T> {
    pub fn with_at_least(length: u32) -> Result<Self> {
        let length = (length as usize).next_power_of_two();
        let mut items = Vec::new();
        reserve(&mut items, length)?;
        items.resize_with(length, T::default);
        let items = NonNull::from(Box::leak(items.into_boxed_slice())).cast();
        Ok(Self { items, mask: length - 1 })
    }
}

impl<T> Cyclic<T> {
    #[expect(clippy::cast_possible_truncation, reason = "the length was made from a u32")]
    pub fn len(&self) -> u32 {
        self.mask as u32 + 1
    }

    #[inline(always)]
    pub(super) fn start(&self) -> NonNull<T> {
        self.items
    }

    #[inline(always)]
    pub fn at(&self, index: u32) -> &T {
        // SAFETY: the mask keeps the index inside the array.
        unsafe { self.items.add(index as usize & self.mask).as_ref() }
    }

    #[inline(always)]
    pub fn at_mut(&mut self, index: u32) -> &mut T {
        // SAFETY: the mask keeps the index inside the array, which `self` borrows exclusively.
        unsafe { self.items.add(index as usize & self.mask).as_mut() }
    }
}

impl<T> Drop for Cyclic<T> {
    fn drop(&mut self) {
        let items = NonNull::slice_from_raw_parts(self.items, self.mask + 1);
        // SAFETY: it was a boxed slice of this length.
        drop(unsafe { Box::from_raw(items.as_ptr()) });
    }
}
