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
    /// A plain spinlock.
    Unbiased,
    /// It excludes nobody.
    Unlocked,
}

/// One for each of seven owners, and the last for the spinlock.
const FLAGS: usize = 8;
const SPINLOCK: u8 = 7;

// The values of a flag.
const TAKEN: u8 = 0;
const FREE: u8 = 1;

// Values of `owner` that are no thread.
const NOBODY: usize = 0;
const UNLOCKED: usize = usize::MAX;

#[repr(C)]
pub struct RawLock {
    /// The owner's thread pointer, whose low bits are 0, plus the number of its flag.
    owner: AtomicUsize,
    flags: [AtomicU8; FLAGS],
    /// The flag that the holder of the lock has taken. While there is an owner, it is the owner's.
    held: AtomicU8,
    // The rest changes only under the spinlock.
    next_flag: AtomicU8,
    streak: AtomicU32,
    last_thread: AtomicUsize,
}

impl RawLock {
    pub fn new(policy: Policy) -> Self {
        Self {
            owner: AtomicUsize::new(if policy == Policy::Unlocked { UNLOCKED } else { NOBODY }),
            flags: std::array::from_fn(|_| AtomicU8::new(FREE)),
            held: AtomicU8::new(SPINLOCK),
            next_flag: AtomicU8::new(if policy == Policy::Biased { 0 } else { SPINLOCK }),
            streak: AtomicU32::new(0),
            last_thread: AtomicUsize::new(NOBODY),
        }
    }

    #[inline(always)]
    pub fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    /// Gives up where [`RawLock::lock`] would wait. It calls no function.
    #[inline(always)]
    pub fn try_lock(&self) -> bool {
        let (owner, thread) = (self.owner.load(Relaxed), platform::this_thread());
        if owner == thread {
            return self.enter_as_owner(owner, 0);
        }
        unlikely();
        if owner == UNLOCKED {
            true
        } else if owner == NOBODY {
            let is_taken = self.try_spinlock();
            if is_taken {
                self.count_entry(thread);
            }
            is_taken
        } else {
            owner ^ thread < FLAGS && self.enter_as_owner(owner, owner.to_le_bytes()[0])
        }
    }

    /// The shortest part of [`RawLock::try_lock`]: it succeeds only for the lock's first owner.
    #[inline(always)]
    pub fn try_lock_as_first_owner(&self) -> bool {
        let thread = platform::this_thread();
        self.owner.load(Relaxed) == thread && self.enter_as_owner(thread, 0)
    }

    /// Like [`RawLock::lock`], and quicker if the policy is [`Policy::Unbiased`].
    #[inline(always)]
    pub fn lock_unbiased(&self) {
        if !self.try_spinlock() {
            self.wait();
        }
    }

    /// Whether another thread was the last to take the lock.
    pub fn is_used_elsewhere(&self) -> bool {
        ![NOBODY, platform::this_thread()].contains(&self.last_thread.load(Relaxed))
    }

    /// Any thread may unlock for the holder.
    #[inline(always)]
    pub fn unlock(&self) {
        self.flag(self.held.load(Relaxed)).store(FREE, Release);
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the index is reduced to the length")]
    fn flag(&self, number: u8) -> &AtomicU8 {
        &self.flags[usize::from(number) % FLAGS]
    }

    #[inline(always)]
    fn enter_as_owner(&self, owner: usize, number: u8) -> bool {
        let flag = self.flag(number);
        // The flag is taken if this thread holds the lock already: in a user-level thread that was
        // switched out, or in a batch that another thread may be about to complete. Looking first
        // keeps `take` from overwriting that thread's unlock.
        if flag.load(Acquire) == FREE && platform::take(flag) {
            platform::light_fence();
            if self.owner.load(Relaxed) == owner {
                return true;
            }
            flag.store(FREE, Release);
        }
        unlikely();
        false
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
        if number < SPINLOCK
            && streak >= FIRST_STREAK << (2 * number)
            && platform::has_heavy_fence()
        {
            self.next_flag.store(number + 1, Relaxed);
            self.flag(number).store(TAKEN, Relaxed);
            self.held.store(number, Relaxed);
            self.owner.store(thread | usize::from(number), Release);
            self.flag(SPINLOCK).store(FREE, Release);
        }
    }

    /// Spins on loads, which leave the cache line with the holder, and yields if that takes long.
    #[cold]
    #[inline(never)]
    fn wait(&self) {
        let (backoff, spinlock) = (Backoff::new(), self.flag(SPINLOCK));
        while spinlock.load(Relaxed) != FREE || !self.take_spinlock() {
            backoff.snooze();
        }
        let owner = self.owner.load(Relaxed);
        if owner != NOBODY && owner != UNLOCKED {
            self.owner.store(NOBODY, Relaxed);
            platform::heavy_fence();
            while self.flag(owner.to_le_bytes()[0]).load(Acquire) != FREE {
                backoff.snooze();
            }
            self.held.store(SPINLOCK, Relaxed);
        }
        self.count_entry(platform::this_thread());
    }
}
