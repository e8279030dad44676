//! A biased spinlock: it stops costing an atomic instruction while one thread has it to itself.
//!
//! That instruction takes longer than all the rest of a post, and most queues are only ever used by
//! one thread. So a thread that takes the lock many times in a row becomes its owner. From then on
//! it enters by Dekker's protocol, with the whole fence on the other side:
//!
//! | The owner | Any other thread |
//! |---|---|
//! | takes its flag | takes the spinlock, and clears `owner` |
//! | light fence: only the compiler's | heavy fence: the kernel interrupts every running thread |
//! | enters if it is still the owner | waits until the owner's flag is free |
//!
//! Either the owner sees that it has lost the bias, or the other thread sees the flag taken.
//!
//! A former owner may still take its flag for a moment, at any later time: it can be descheduled
//! just after it found itself to be the owner. So each owner gets a new flag, and when the flags are
//! used up this is a plain spinlock for good. That also bounds the heavy fences that a lock causes.
//!
//! `tests/lock.rs` runs this file under loom.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::platform::{self, AtomicU8, AtomicU32, AtomicUsize, Backoff, FIRST_STREAK, unlikely};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Biased,
    /// Its users exclude each other already, so any thread becomes the owner for the asking.
    Trusting,
}

/// One for each of seven owners, and the last for the spinlock.
const FLAGS: usize = 8;
const SPINLOCK: usize = 7;

// The values of a flag.
const TAKEN: u8 = 0;
const FREE: u8 = 1;

const NOBODY: usize = 0;

#[repr(C)]
pub struct RawLock {
    flags: [AtomicU8; FLAGS],
    /// The owner's thread pointer, whose low bits are 0, plus the number of its flag.
    owner: AtomicUsize,
    /// The flag that the holder of the lock has taken. While there is an owner, it is the owner's.
    held: AtomicUsize,
    // The rest changes only under the spinlock.
    last_thread: AtomicUsize,
    streak: AtomicU32,
    next_flag: AtomicU8,
    policy: Policy,
}

impl RawLock {
    pub fn new(policy: Policy) -> Self {
        Self {
            owner: AtomicUsize::new(NOBODY),
            flags: std::array::from_fn(|_| AtomicU8::new(FREE)),
            held: AtomicUsize::new(SPINLOCK),
            last_thread: AtomicUsize::new(NOBODY),
            streak: AtomicU32::new(0),
            next_flag: AtomicU8::new(0),
            policy,
        }
    }

    /// Succeeds only for the owner. It calls no function.
    #[inline(always)]
    pub fn try_lock_as_owner(&self) -> bool {
        let owner = self.owner.load(Relaxed);
        self.flags.get(owner ^ platform::this_thread()).is_some_and(|flag| self.enter(owner, flag))
    }

    /// The same for the lock's first owner alone, in fewer instructions and registers.
    #[inline(always)]
    pub fn try_lock_as_first_owner(&self) -> bool {
        let thread = platform::this_thread();
        self.owner.load(Relaxed) == thread && self.enter(thread, self.flag(0))
    }

    #[inline(always)]
    fn enter(&self, owner: usize, flag: &AtomicU8) -> bool {
        if platform::take(flag) {
            platform::light_fence();
            if self.owner.load(Relaxed) == owner {
                return true;
            }
            flag.store(FREE, Release);
        }
        unlikely();
        false
    }

    /// The way in for any thread, by the spinlock.
    #[inline(always)]
    pub fn lock_slowly(&self) {
        let thread = platform::this_thread();
        if self.policy == Policy::Trusting {
            return self.become_owner(thread, 0);
        }
        if !self.try_spinlock() {
            self.wait();
        }
        self.count_entry(thread);
    }

    /// For a thread that only wants a look. It gives up if another was the last to take the lock.
    pub fn try_lock_unless_used_elsewhere(&self) -> bool {
        let is_ours = [NOBODY, platform::this_thread()].contains(&self.last_thread.load(Relaxed));
        self.try_lock_as_owner() || is_ours && self.try_spinlock()
    }

    /// Any thread may unlock for the holder.
    #[inline(always)]
    pub fn unlock(&self, is_first_owner: bool) {
        self.flag(if is_first_owner { 0 } else { self.held.load(Relaxed) }).store(FREE, Release);
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the index is reduced to the length")]
    fn flag(&self, number: usize) -> &AtomicU8 {
        &self.flags[number % FLAGS]
    }

    #[inline(always)]
    fn take_spinlock(&self) -> bool {
        self.flag(SPINLOCK).compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok()
    }

    /// Takes the spinlock, unless that is held or the lock has an owner.
    #[inline(always)]
    fn try_spinlock(&self) -> bool {
        if !self.take_spinlock() {
            return false;
        }
        let has_owner = self.owner.load(Relaxed) != NOBODY;
        if has_owner {
            self.flag(SPINLOCK).store(FREE, Release);
        }
        !has_owner
    }

    /// Takes the spinlock, and the bias from any owner. It spins on loads, which leave the cache
    /// line with the holder, and yields if that takes long.
    #[cold]
    #[inline(never)]
    fn wait(&self) {
        let backoff = Backoff::new();
        while self.flag(SPINLOCK).load(Relaxed) != FREE || !self.take_spinlock() {
            backoff.snooze();
        }
        let owner = self.owner.load(Relaxed);
        if owner != NOBODY {
            self.owner.store(NOBODY, Relaxed);
            platform::heavy_fence();
            while self.flag(owner).load(Acquire) != FREE {
                backoff.snooze();
            }
            self.held.store(SPINLOCK, Relaxed);
        }
    }

    /// With the spinlock held and no owner: makes `thread` the owner if it has earned that. Each
    /// owner needs a longer streak than the last, since the last turned out to be a mistake.
    #[inline(always)]
    fn count_entry(&self, thread: usize) {
        if self.last_thread.load(Relaxed) != thread {
            self.last_thread.store(thread, Relaxed);
            self.streak.store(0, Relaxed);
        }
        let (streak, number) = (self.streak.load(Relaxed), self.next_flag.load(Relaxed));
        self.streak.store(streak.wrapping_add(1), Relaxed);
        if usize::from(number) < SPINLOCK
            && streak >= FIRST_STREAK << (2 * number)
            && platform::has_heavy_fence()
        {
            unlikely();
            self.next_flag.store(number + 1, Relaxed);
            self.become_owner(thread, number.into());
            self.flag(SPINLOCK).store(FREE, Release);
        }
    }

    /// Leaves the lock held by its new owner.
    #[inline(always)]
    fn become_owner(&self, thread: usize, number: usize) {
        self.flag(number).store(TAKEN, Relaxed);
        self.held.store(number, Relaxed);
        self.owner.store(thread | number, Release);
    }
}
