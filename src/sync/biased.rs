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
const SPINLOCK: u8 = 7;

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
    /// How many more entries in a row would make that thread the owner.
    streak_left: AtomicU32,
    next_flag: AtomicU8,
    policy: Policy,
}

impl RawLock {
    pub fn new(policy: Policy) -> Self {
        Self {
            owner: AtomicUsize::new(NOBODY),
            flags: std::array::from_fn(|_| AtomicU8::new(FREE)),
            held: AtomicUsize::new(SPINLOCK.into()),
            last_thread: AtomicUsize::new(NOBODY),
            streak_left: AtomicU32::new(0),
            next_flag: AtomicU8::new(0),
            policy,
        }
    }

    /// Fails if the lock is held, or is due to change its owner. It calls no function.
    #[inline(always)]
    pub fn try_lock(&self) -> bool {
        if self.try_lock_as_owner() {
            return true;
        }
        let is_taken = self.streak_left.load(Relaxed) > 0 && self.try_spinlock();
        is_taken.then(|| self.count_entry()).is_some()
    }

    #[inline(always)]
    pub fn try_lock_as_owner(&self) -> bool {
        let owner = self.owner.load(Relaxed);
        self.flags.get(owner ^ platform::this_thread()).is_some_and(|flag| self.enter(owner, flag))
    }

    /// The same for the lock's first owner alone, in fewer instructions and registers.
    #[inline(always)]
    pub fn try_lock_as_first_owner(&self) -> bool {
        let thread = platform::this_thread();
        platform::holds(&self.owner, thread) && self.enter(thread, self.flag(0))
    }

    #[inline(always)]
    fn enter(&self, owner: usize, flag: &AtomicU8) -> bool {
        if platform::take(flag) {
            platform::light_fence();
            if platform::holds(&self.owner, owner) {
                return true;
            }
            flag.store(FREE, Release);
        }
        unlikely();
        false
    }

    /// The way in for any thread at any time.
    #[cold]
    #[inline(never)]
    pub fn lock_slowly(&self) {
        let thread = platform::this_thread();
        if self.policy == Policy::Trusting {
            return self.become_owner(thread, 0);
        }
        self.wait();
        if self.count_entry() > 0 {
            return;
        }
        let number = self.next_flag.load(Relaxed);
        if number == SPINLOCK || !platform::has_heavy_fence() {
            self.next_flag.store(SPINLOCK, Relaxed);
            return self.streak_left.store(u32::MAX, Relaxed);
        }
        self.next_flag.store(number + 1, Relaxed);
        self.become_owner(thread, number.into());
        self.spinlock().store(FREE, Release);
    }

    /// For a thread that only wants a look. It gives up if another was the last to take the lock.
    pub fn try_lock_unless_used_elsewhere(&self) -> bool {
        let is_ours = [NOBODY, platform::this_thread()].contains(&self.last_thread.load(Relaxed));
        self.try_lock_as_owner() || is_ours && self.try_spinlock()
    }

    /// Any thread may unlock for the holder.
    pub fn unlock(&self, is_first_owner: bool) {
        self.flag(if is_first_owner { 0 } else { self.held.load(Relaxed) }).store(FREE, Release);
    }

    #[expect(clippy::indexing_slicing, reason = "the index is reduced to the length")]
    fn flag(&self, number: usize) -> &AtomicU8 {
        &self.flags[number % FLAGS]
    }

    fn spinlock(&self) -> &AtomicU8 {
        self.flag(SPINLOCK.into())
    }

    fn take_spinlock(&self) -> bool {
        self.spinlock().compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok()
    }

    /// Takes the spinlock, unless that is held or the lock has an owner.
    #[inline(always)]
    fn try_spinlock(&self) -> bool {
        if !self.take_spinlock() {
            return false;
        }
        let has_owner = self.owner.load(Relaxed) != NOBODY;
        if has_owner {
            self.spinlock().store(FREE, Release);
        }
        !has_owner
    }

    /// Takes the spinlock, and the bias from any owner. It spins on loads, which leave the cache
    /// line with the holder, and yields if that takes long.
    fn wait(&self) {
        let backoff = Backoff::new();
        while self.spinlock().load(Relaxed) != FREE || !self.take_spinlock() {
            backoff.snooze();
        }
        let owner = self.owner.load(Relaxed);
        if owner != NOBODY {
            self.owner.store(NOBODY, Relaxed);
            platform::heavy_fence();
            while self.flag(owner).load(Acquire) != FREE {
                backoff.snooze();
            }
            self.held.store(SPINLOCK.into(), Relaxed);
        }
    }

    /// With the spinlock held: counts this thread's entry, and says how many more it needs.
    #[inline(always)]
    fn count_entry(&self) -> u32 {
        let thread = platform::this_thread();
        let left = if self.last_thread.load(Relaxed) == thread {
            self.streak_left.load(Relaxed).saturating_sub(1)
        } else {
            self.last_thread.store(thread, Relaxed);
            // Each owner needs a longer streak than the last, which turned out to be a mistake.
            FIRST_STREAK << (2 * self.next_flag.load(Relaxed))
        };
        self.streak_left.store(left, Relaxed);
        left
    }

    /// Leaves the lock held by its new owner.
    fn become_owner(&self, thread: usize, number: usize) {
        self.flag(number).store(TAKEN, Relaxed);
        self.held.store(number, Relaxed);
        self.owner.store(thread | number, Release);
    }
}
