//! The program's own action for SIGSEGV, from the time that ours took its place.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use libc::sigaction;

use crate::interpose::signals::with_signals_blocked;

/// Behind a lock that, unlike a `Mutex`, a forked child can break.
struct Stored {
    action: UnsafeCell<Option<sigaction>>,
    locked: AtomicBool,
    /// The process whose action this is. A child of `vfork` shares the memory but not the action.
    owner: AtomicU32,
}

// SAFETY: `action` is only reached while `locked` is held.
unsafe impl Sync for Stored {}

static STORED: Stored = Stored {
    action: UnsafeCell::new(None),
    locked: AtomicBool::new(false),
    owner: AtomicU32::new(0),
};

/// Runs at start-up and in a forked child, when the process has one thread.
pub extern "C" fn adopt() {
    STORED.owner.store(std::process::id(), Ordering::Relaxed);
    STORED.locked.store(false, Ordering::Release);
}

/// Runs `change` on the action, which is `None` while the kernel still holds it.
pub fn with<T>(change: impl FnOnce(&mut Option<sigaction>) -> T) -> T {
    with_signals_blocked(|| {
        while STORED.locked.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
        // SAFETY: this thread holds the lock, and no handler can interrupt it.
        let action = unsafe { &mut *STORED.action.get() };
        let owner = STORED.owner.load(Ordering::Relaxed);
        let borrowed = owner != 0 && owner != std::process::id();
        let result = if borrowed { change(&mut action.clone()) } else { change(action) };
        STORED.locked.store(false, Ordering::Release);
        result
    })
}
