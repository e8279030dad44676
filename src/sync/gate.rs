//! A spinlock that stops costing an atomic instruction while one thread has it to itself.
//!
//! That instruction takes longer than all the rest of a post, and most queues are only ever used by
//! one thread. So a thread that passes many times in a row becomes the favourite, and from then on
//! enters by Dekker's protocol, with the whole fence on the other side:
//!
//! | The favourite | Any other thread |
//! |---|---|
//! | raises its flag | takes the spinlock, and clears `favourite` |
//! | light fence: only the compiler's | heavy fence: the kernel interrupts every running thread |
//! | enters if it is still the favourite | waits until the flag is down |
//!
//! Either the favourite sees that it no longer is one, or the other thread sees the flag.
//!
//! A deposed favourite may still raise its flag for a moment, at any later time. So each term of
//! office has its own flag, and when they are used up this is a plain spinlock for good. That also
//! bounds the heavy fences that a lock can ever cause.
//!
//! `tests/lock.rs` runs this file under loom.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::platform::{self, AtomicU8, AtomicU32, AtomicUsize, Backoff, FIRST_STREAK, unlikely};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Favouring,
    /// A plain spinlock.
    Impartial,
    /// No lock at all.
    Open,
}

/// One for each term, and the last for the spinlock.
const FLAGS: usize = 8;
const SPINLOCK: Key = Key(FLAGS - 1);
const DOWN: u8 = 0;
const UP: u8 = 1;
const NOBODY: usize = 0;

/// Which flag a thread raised to enter.
#[derive(Clone, Copy)]
pub struct Key(usize);

impl Key {
    #[inline(always)]
    pub fn to_byte(self) -> u8 {
        self.0.to_le_bytes()[0]
    }

    #[inline(always)]
    pub fn from_byte(byte: u8) -> Self {
        Self(byte.into())
    }
}

pub struct Gate {
    /// A thread's identity, whose low bits are 0, plus the number of its term.
    favourite: AtomicUsize,
    flags: [AtomicU8; FLAGS],
    policy: Policy,
    // The rest changes only under the spinlock.
    next_term: AtomicU8,
    streak: AtomicU32,
    last_thread: AtomicUsize,
}

impl Gate {
    pub fn new(policy: Policy) -> Self {
        Self {
            favourite: AtomicUsize::new(NOBODY),
            flags: std::array::from_fn(|_| AtomicU8::new(DOWN)),
            policy,
            next_term: AtomicU8::new(if policy == Policy::Favouring {
                0
            } else {
                SPINLOCK.to_byte()
            }),
            streak: AtomicU32::new(0),
            last_thread: AtomicUsize::new(NOBODY),
        }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    #[inline(always)]
    pub fn enter(&self) -> Key {
        self.try_enter().unwrap_or_else(|| self.wait())
    }

    #[inline(always)]
    pub fn try_enter(&self) -> Option<Key> {
        if self.policy == Policy::Open {
            return Some(SPINLOCK);
        }
        let favourite = self.favourite.load(Relaxed);
        let term = favourite ^ platform::this_thread();
        if term < FLAGS {
            return self.enter_as(favourite, Key(term));
        }
        unlikely();
        self.take_unfavoured_spinlock().then(|| self.count_entry())
    }

    /// Like [`Gate::enter`], and quicker for a gate that has no favourites.
    #[inline(always)]
    pub fn enter_impartially(&self) -> Key {
        if self.take_unfavoured_spinlock() { SPINLOCK } else { self.wait() }
    }

    #[inline(always)]
    fn take_unfavoured_spinlock(&self) -> bool {
        if !self.take_spinlock() {
            return false;
        }
        let has_favourite = self.favourite.load(Relaxed) != NOBODY;
        if has_favourite {
            self.leave(SPINLOCK);
        }
        !has_favourite
    }

    #[inline(always)]
    pub fn leave(&self, key: Key) {
        self.flag(key).store(DOWN, Release);
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the index is reduced to the length")]
    fn flag(&self, key: Key) -> &AtomicU8 {
        &self.flags[key.0 % FLAGS]
    }

    #[inline(always)]
    fn take_spinlock(&self) -> bool {
        self.flag(SPINLOCK).compare_exchange(DOWN, UP, Acquire, Relaxed).is_ok()
    }

    #[inline(always)]
    fn enter_as(&self, favourite: usize, key: Key) -> Option<Key> {
        // It is up if this thread is inside already. Another thread may have left on its behalf.
        if self.flag(key).load(Acquire) == DOWN {
            self.flag(key).store(UP, Relaxed);
            platform::light_fence();
            if self.favourite.load(Relaxed) == favourite {
                return Some(key);
            }
            self.leave(key);
        }
        unlikely();
        None
    }

    /// With the spinlock held and no favourite: makes this thread one, if it has earned it. Each term
    /// takes a longer streak than the last, since the last was evidently a mistake.
    #[inline(always)]
    fn count_entry(&self) -> Key {
        let term = Key::from_byte(self.next_term.load(Relaxed));
        if term.0 >= SPINLOCK.0 {
            return SPINLOCK;
        }
        let thread = platform::this_thread();
        let earlier =
            if self.last_thread.load(Relaxed) == thread { self.streak.load(Relaxed) } else { 0 };
        self.last_thread.store(thread, Relaxed);
        self.streak.store(earlier.wrapping_add(1), Relaxed);
        if earlier < FIRST_STREAK << (2 * term.0) || !platform::has_heavy_fence() {
            return SPINLOCK;
        }
        self.next_term.store(term.to_byte() + 1, Relaxed);
        self.flag(term).store(UP, Relaxed);
        self.favourite.store(thread | term.0, Relaxed);
        self.leave(SPINLOCK);
        term
    }

    /// Spins on loads, which leave the cache line with the holder, and yields if that takes long.
    #[cold]
    #[inline(never)]
    fn wait(&self) -> Key {
        let backoff = Backoff::new();
        while self.flag(SPINLOCK).load(Relaxed) == UP || !self.take_spinlock() {
            backoff.snooze();
        }
        let favourite = self.favourite.load(Relaxed);
        if favourite != NOBODY {
            self.favourite.store(NOBODY, Relaxed);
            platform::heavy_fence();
            while self.flag(Key(favourite)).load(Acquire) == UP {
                backoff.snooze();
            }
        }
        self.count_entry()
    }
}
