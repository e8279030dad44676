//! The lock that guards each queue.
#![expect(unsafe_code)]

mod biased;
mod platform;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use biased::{Policy, RawLock};
pub use platform::allow_bias;

/// How a lock works.
#[derive(Clone, Copy)]
pub struct Locking(Policy);

impl Locking {
    /// Any thread may take the lock. It is cheapest for one that keeps doing so.
    pub const BIASED: Self = Self(Policy::Biased);

    /// The lock excludes nobody.
    ///
    /// # Safety
    /// Each such lock must be used by one thread at a time, and never while it is held.
    pub const unsafe fn none() -> Self {
        Self(Policy::Trusting)
    }
}

#[repr(C)]
pub struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the lock reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T, locking: Locking) -> Self {
        Self { raw: RawLock::new(locking.0), value: UnsafeCell::new(value) }
    }

    /// The same lock. It keeps the compiler from holding the address of the object that it is part of
    /// in a second register.
    #[inline(always)]
    pub fn opaque(&self) -> &Self {
        let mut this = std::ptr::from_ref(self);
        // SAFETY: the assembly does nothing.
        unsafe {
            std::arch::asm!("/* {} */", inout(reg) this, options(pure, readonly, nostack, preserves_flags));
            &*this
        }
    }

    /// For paths where the size of the code matters more than its speed.
    #[inline(never)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.lock_inline()
    }

    #[inline(always)]
    pub fn lock_inline(&self) -> Guard<'_, T> {
        if !self.raw.try_lock() {
            self.raw.lock_slowly();
        }
        Guard(self, PhantomData)
    }

    /// Fails if the lock is held, and now and then if it is not. It calls no function.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.raw.try_lock().then(|| Guard(self, PhantomData))
    }

    /// Succeeds only for the first thread that the lock was biased to. It calls no function.
    #[inline(always)]
    pub fn try_lock_as_first_owner(&self) -> Option<Guard<'_, T, true>> {
        self.raw.try_lock_as_first_owner().then(|| Guard(self, PhantomData))
    }

    /// For a thread that only wants a look, and must not slow down another that uses the lock.
    pub fn try_peek(&self) -> Option<Guard<'_, T>> {
        self.raw.try_lock_unless_used_elsewhere().then(|| Guard(self, PhantomData))
    }

    /// Takes up a guard that an earlier call put down with [`Guard::keep`].
    ///
    /// # Safety
    /// The guard must have been kept, and not taken up since.
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self, PhantomData)
    }
}

/// The marker makes it `Sync` only if `T` is, since it lends out `&T`.
#[repr(transparent)]
pub struct Guard<'a, T, const IS_FIRST_OWNER: bool = false>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<'a, T, const FIRST: bool> Guard<'a, T, FIRST> {
    /// Forgets how the lock was taken.
    pub fn into_any(self) -> Guard<'a, T> {
        Guard(std::mem::ManuallyDrop::new(self).0, PhantomData)
    }

    /// Leaves the lock held, for the verbs that lock in one call and unlock in another.
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl<T, const FIRST: bool> Deref for Guard<'_, T, FIRST> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held, and this is its only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T, const FIRST: bool> DerefMut for Guard<'_, T, FIRST> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held, and its only guard is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T, const FIRST: bool> Drop for Guard<'_, T, FIRST> {
    fn drop(&mut self) {
        self.0.raw.unlock(FIRST);
    }
}

/// Takes a mutex of the control path. Nothing panics under one, so poison means nothing.
pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
