//! The lock that guards each queue.
#![expect(unsafe_code)]

mod gate;
mod platform;

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use gate::{Gate, Key, Policy};
pub use platform::allow_favourites;

/// How an object's locks work.
#[derive(Clone, Copy)]
pub struct Threading(Policy);

impl Threading {
    /// Any thread may take the lock. It is cheapest for one that keeps doing so.
    pub const SHARED: Self = Self(Policy::Favouring);

    /// Any thread may take the lock, and always does so with an atomic instruction.
    pub const ATOMIC: Self = Self(Policy::Impartial);

    /// The lock excludes nobody.
    ///
    /// # Safety
    /// Each such lock must be used by one thread at a time, and never while it is held.
    pub const unsafe fn exclusive() -> Self {
        Self(Policy::Open)
    }
}

#[repr(C)]
pub struct Lock<T> {
    gate: Gate,
    /// The key of a guard that was put down with [`Guard::keep`].
    kept: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only by the thread that has passed the gate.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T, threading: Threading) -> Self {
        Self { gate: Gate::new(threading.0), kept: AtomicU8::new(0), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, key: self.gate.enter() }
    }

    /// Like [`Lock::lock`], and quicker if the lock is [`Threading::ATOMIC`].
    #[inline(always)]
    pub fn lock_atomically(&self) -> Guard<'_, T> {
        Guard { lock: self, key: self.gate.enter_impartially() }
    }

    /// Like [`Lock::lock`], but gives up where that would wait. It calls no function.
    #[inline(always)]
    pub fn lock_at_once(&self) -> Option<Guard<'_, T>> {
        Some(Guard { lock: self, key: self.gate.try_enter()? })
    }

    /// For a thread that only wants to look, and need not belong to the lock's thread domain.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.gate.policy() == Policy::Open { None } else { self.lock_at_once() }
    }

    /// Takes up a guard that an earlier call put down with [`Guard::keep`].
    ///
    /// # Safety
    /// The guard must have been kept, and not taken up since.
    #[inline(always)]
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard { lock: self, key: Key::from_byte(self.kept.load(Ordering::Relaxed)) }
    }

    /// Uses the value under a guard that was put down, and leaves it so.
    ///
    /// # Safety
    /// As for [`Lock::resume`].
    #[inline(always)]
    pub unsafe fn with_kept<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the kept guard is the only one.
        work(unsafe { &mut *self.value.get() })
    }
}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    key: Key,
}

impl<T> Guard<'_, T> {
    /// Leaves the lock held, for the verbs that lock in one call and unlock in another.
    #[inline(always)]
    pub fn keep(self) {
        self.lock.kept.store(self.key.to_byte(), Ordering::Relaxed);
        std::mem::forget(self);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.gate.leave(self.key);
    }
}

/// Takes a mutex of the control path. Nothing panics under one, so poison means nothing.
pub fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
