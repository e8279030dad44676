//! The spinlock that guards each queue.
#![expect(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};

use crossbeam_utils::Backoff;

/// Whether several threads may use an object at once.
#[derive(Clone, Copy)]
pub struct Threading {
    is_shared: bool,
}

impl Threading {
    pub const SHARED: Self = Self { is_shared: true };

    /// Locks made with this value exclude nobody.
    ///
    /// # Safety
    /// Each such lock must be used by one thread at a time, and never while it is held.
    pub const unsafe fn exclusive() -> Self {
        Self { is_shared: false }
    }
}

const FREE: u32 = 0;
const HELD: u32 = 1;

pub struct Lock<T> {
    state: AtomicU32,
    threading: Threading,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T, threading: Threading) -> Self {
        Self { state: AtomicU32::new(FREE), threading, value: UnsafeCell::new(value) }
    }

    pub fn excludes_other_threads(&self) -> bool {
        self.threading.is_shared
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.threading.is_shared && !self.acquire() {
            self.wait();
        }
        Guard(self)
    }

    /// Like [`Lock::lock`], but gives up where that would wait.
    #[inline(always)]
    pub fn lock_at_once(&self) -> Option<Guard<'_, T>> {
        (!self.threading.is_shared || self.acquire()).then(|| Guard(self))
    }

    /// For a thread that only wants to look: `None` if the lock is held, or excludes nobody.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        (self.threading.is_shared && self.acquire()).then(|| Guard(self))
    }

    /// Takes up a guard that an earlier call put down with [`Guard::keep`].
    ///
    /// # Safety
    /// This thread must have kept the guard, and not taken it up since.
    #[inline(always)]
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self)
    }

    #[inline(always)]
    fn acquire(&self) -> bool {
        self.state.swap(HELD, Ordering::Acquire) == FREE
    }

    /// Spins on loads, which leave the cache line with the holder, and yields if that takes long.
    #[cold]
    #[inline(never)]
    fn wait(&self) {
        let backoff = Backoff::new();
        while self.state.load(Ordering::Relaxed) == HELD || !self.acquire() {
            backoff.snooze();
        }
    }
}

pub struct Guard<'a, T>(&'a Lock<T>);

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
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Cheaper than asking whether the lock was really taken.
        self.0.state.store(FREE, Ordering::Release);
    }
}

/// Takes a mutex of the control path. Nothing panics under one, so poison means nothing.
pub fn lock_mutex<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
