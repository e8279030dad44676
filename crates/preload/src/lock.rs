//! A lock that is safe in the fault handler, and that a forked child can take over.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::thread::futex::{self, Flags};

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;

pub struct Lock<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: `value` is only reached by the thread that holds the lock.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    /// The thread's signals must be blocked, or a handler could wait for its own thread.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        crate::fork::notice();
        if self.state.compare_exchange(FREE, HELD, Ordering::Acquire, Ordering::Relaxed).is_err() {
            while self.state.swap(AWAITED, Ordering::Acquire) != FREE {
                let _ = futex::wait(&self.state, Flags::PRIVATE, AWAITED, None);
            }
        }
        // SAFETY: this thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        if self.state.swap(FREE, Ordering::Release) == AWAITED {
            let _ = futex::wake(&self.state, Flags::PRIVATE, 1);
        }
        result
    }

    /// Frees the lock from a thread that the fork left behind, and lets `change` adapt the value.
    pub fn take_over(&self, _: &crate::fork::NewChild, change: impl FnOnce(&mut T)) {
        // SAFETY: while a `NewChild` exists, every other thread waits in `fork::notice`.
        change(unsafe { &mut *self.value.get() });
        self.state.store(FREE, Ordering::Release);
    }
}
