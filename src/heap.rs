//! Heap memory that reports exhaustion. The standard `Box` and `Arc` would abort the host program.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result};

/// Like the standard library's. It goes straight to `malloc`, which shows in an address handle's life.
#[repr(transparent)]
pub struct Box<T>(NonNull<T>);

// SAFETY: it owns its value.
unsafe impl<T: Send> Send for Box<T> {}
// SAFETY: a shared reference gives only a shared reference to the value.
unsafe impl<T: Sync> Sync for Box<T> {}

impl<T> Box<T> {
    pub fn new(value: T) -> Result<Self> {
        // SAFETY: the closure writes the value.
        unsafe {
            Self::new_with(|place| {
                place.write(value);
                Ok(())
            })
        }
    }

    /// # Safety
    /// If `fill` succeeds, it has written a value.
    #[inline(always)]
    pub unsafe fn new_with(fill: impl FnOnce(*mut T) -> Result<()>) -> Result<Self> {
        const { assert!(size_of::<T>() > 0) };
        // SAFETY: the layout is not empty.
        let memory = NonNull::new(unsafe { System.alloc(Layout::new::<T>()) });
        let memory = memory.ok_or(Error::NoMemory { bytes: size_of::<T>() })?;
        let empty = Box::<MaybeUninit<T>>(memory.cast());
        fill(memory.cast().as_ptr())?;
        Ok(Self(empty.into_raw().cast()))
    }

    pub fn into_raw(self) -> NonNull<T> {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// It was a box, and nothing else owns it.
    pub unsafe fn from_raw(raw: NonNull<T>) -> Self {
        Self(raw)
    }
}

impl<T> Deref for Box<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it owns the value.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Box<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: it owns the value.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Box<T> {
    fn drop(&mut self) {
        // SAFETY: it owns the value, whose memory came from that allocator with this layout.
        unsafe {
            self.0.drop_in_place();
            System.dealloc(self.0.cast().as_ptr(), Layout::new::<T>());
        }
    }
}

/// Makes room, so that the next `count` pushes cannot allocate.
pub fn reserve<T>(vector: &mut Vec<T>, count: usize) -> Result<()> {
    let bytes = count.saturating_mul(size_of::<T>());
    vector.try_reserve_exact(count).map_err(|_| Error::NoMemory { bytes })
}

/// Like the standard library's. It points straight at its value.
pub struct Arc<T>(NonNull<Counted<T>>);

#[repr(C)]
struct Counted<T> {
    value: T,
    owners: AtomicUsize,
}

// SAFETY: the thread that gets an owner may read the value, or drop it, and `T` allows both.
unsafe impl<T: Send + Sync> Send for Arc<T> {}
// SAFETY: a thread that borrows an owner may clone it, so the same bounds apply.
unsafe impl<T: Send + Sync> Sync for Arc<T> {}

impl<T> Arc<T> {
    pub fn new(value: T) -> Result<Self> {
        Ok(Self(Box::new(Counted { value, owners: AtomicUsize::new(1) })?.into_raw()))
    }

    pub fn has_other_owners(&self) -> bool {
        self.counted().owners.load(Ordering::Acquire) > 1
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: it is freed only when the last owner goes.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        self.counted().owners.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        if self.counted().owners.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: it was a box, and this was its last owner.
            drop(unsafe { Box::from_raw(self.0) });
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
// SAFETY: a shared reference gives only shared references to the items.
unsafe impl<T: Sync> Sync for Cyclic<T> {}

impl<T: Default> Cyclic<T> {
    pub fn with_at_least(length: u32) -> Result<Self> {
        let length = (length as usize).next_power_of_two();
        let mut items = Vec::new();
        reserve(&mut items, length)?;
        items.resize_with(length, T::default);
        let items = NonNull::from(std::boxed::Box::leak(items.into_boxed_slice())).cast();
        Ok(Self { items, mask: length - 1 })
    }
}

impl<T> Cyclic<T> {
    pub fn len(&self) -> u32 {
        self.mask() + 1
    }

    /// One less than the length.
    #[expect(clippy::cast_possible_truncation, reason = "the length was made from a u32")]
    pub fn mask(&self) -> u32 {
        self.mask as u32
    }

    pub fn start(&self) -> NonNull<T> {
        self.items
    }

    pub fn at(&self, index: u32) -> &T {
        self.indexer()(index as usize)
    }

    /// [`Cyclic::at`], for a loop. It keeps what it needs in registers.
    pub fn indexer<'a>(&'a self) -> impl Fn(usize) -> &'a T + Copy {
        let Self { items, mask } = *self;
        // SAFETY: the mask keeps the index inside the array.
        move |index| unsafe { items.add(index & mask).as_ref() }
    }

    pub fn at_mut(&mut self, index: u32) -> &mut T {
        // SAFETY: the mask keeps the index inside the array, which `self` borrows exclusively.
        unsafe { self.items.add(index as usize & self.mask).as_mut() }
    }
}

impl<T> Drop for Cyclic<T> {
    fn drop(&mut self) {
        let items = NonNull::slice_from_raw_parts(self.items, self.mask + 1);
        // SAFETY: it was a boxed slice of this length.
        drop(unsafe { std::boxed::Box::from_raw(items.as_ptr()) });
    }
}
