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

    /// Any thread may take the lock, and always does so with an atomic instruction.
    pub const UNBIASED: Self = Self(Policy::Unbiased);

    /// The lock excludes nobody.
    ///
    /// # Safety
    /// Each such lock must be used by one thread at a time, and never while it is held.
    pub const unsafe fn none() -> Self {
        Self(Policy::Unlocked)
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

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.raw.lock();
        Guard(self, PhantomData)
    }

    /// [`Lock::lock`] as a call, for paths where the size of the code matters more than its speed.
    #[inline(never)]
    pub fn lock_slowly(&self) -> Guard<'_, T> {
        self.lock()
    }

    /// Like [`Lock::lock`], and quicker if the lock is [`Locking::UNBIASED`].
    #[inline(always)]
    pub fn lock_unbiased(&self) -> Guard<'_, T> {
        self.raw.lock_unbiased();
        Guard(self, PhantomData)
    }

    /// Gives up where [`Lock::lock`] would wait. It calls no function.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.raw.try_lock().then(|| Guard(self, PhantomData))
    }

    /// Succeeds only for the first thread that the lock was biased to, and takes fewest registers.
    #[inline(always)]
    pub fn try_lock_as_first_owner(&self) -> Option<Guard<'_, T>> {
        self.raw.try_lock_as_first_owner().then(|| Guard(self, PhantomData))
    }

    /// For a thread that only wants a look, and must not slow down another that uses the lock.
    pub fn try_peek(&self) -> Option<Guard<'_, T>> {
        if self.raw.is_used_elsewhere() { None } else { self.try_lock() }
    }

    /// Takes up a guard that an earlier call put down with [`Guard::keep`].
    ///
    /// # Safety
    /// The guard must have been kept, and not taken up since.
    #[inline(always)]
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self, PhantomData)
    }
}

/// The marker makes it `Sync` only if `T` is, since it lends out `&T`.
#[repr(transparent)]
pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Guard<'_, T> {
    /// Leaves the lock held, for the verbs that lock in one call and unlock in another.
    #[inline(always)]
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held, and this is its only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held, and its only guard is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.raw.unlock();
    }
}

/// Takes a mutex of the control path. Nothing panics under one, so poison means nothing.
pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
