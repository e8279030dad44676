//! Runs the queue lock, and a CQ's table of QPs behind it, under loom. That tries every
//! interleaving, and every value that a weakly ordered machine could return.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

#[path = "../src/sync/biased.rs"]
mod biased;
use biased::{Policy, RawLock};

#[path = "../src/queue/table.rs"]
#[expect(dead_code)]
mod table;
use table::Table;

// What the table needs of the provider.
mod error {
    pub use ferrule::{Error, Result};

    pub use crate::platform::unlikely;
}
#[path = "../src/heap.rs"]
#[expect(dead_code)]
mod heap;

/// Stands in for `src/sync/platform.rs`. loom has no asymmetric fence, so both of its halves are
/// modelled as full fences. That `membarrier` gives as much is the kernel's promise, and not tested.
mod platform {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

    use loom::sync::atomic::fence;
    pub use loom::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

    /// Every entry through the spinlock makes an owner.
    pub const FIRST_STREAK: u32 = 0;

    pub struct Backoff;

    impl Backoff {
        pub fn new() -> Self {
            Self
        }

        pub fn snooze(&self) {
            loom::thread::yield_now();
        }
    }

    pub fn has_heavy_fence() -> bool {
        true
    }

    /// Loads and a store, since the real instruction is not atomic towards other CPUs either.
    pub fn take(flag: &AtomicU8) -> bool {
        flag.load(Acquire) == 1 && {
            let before = flag.load(Relaxed);
            flag.store(0, Relaxed);
            before == 1
        }
    }

    pub fn holds(word: &AtomicUsize, value: usize) -> bool {
        word.load(Relaxed) == value
    }

    pub fn light_fence() {
        fence(SeqCst);
    }

    pub fn heavy_fence() {
        fence(SeqCst);
    }

    loom::thread_local! {
        static IDENTITY: Cell<usize> = Cell::new(new_identity());
    }

    fn new_identity() -> usize {
        static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(16);
        NEXT.fetch_add(16, Relaxed)
    }

    pub fn this_thread() -> usize {
        IDENTITY.with(Cell::get)
    }

    pub fn become_another_thread() {
        IDENTITY.with(|identity| identity.set(new_identity()));
    }

    pub fn unlikely() {}
}

fn lock(lock: &RawLock) {
    if !lock.try_lock() {
        lock.lock_slowly();
    }
}

/// loom fails any access to `count` that is not ordered after the one before it.
struct Counter {
    lock: RawLock,
    count: UnsafeCell<u32>,
}

impl Counter {
    fn new(policy: Policy) -> Arc<Self> {
        Arc::new(Self { lock: RawLock::new(policy), count: UnsafeCell::new(0) })
    }

    #[expect(unsafe_code)]
    fn add_and_unlock(&self) -> u32 {
        // SAFETY: loom checks it; that is the test.
        let count = self.count.with_mut(|count| unsafe {
            *count += 1;
            *count
        });
        self.lock.unlock(false);
        count
    }

    fn add(&self) -> u32 {
        lock(&self.lock);
        self.add_and_unlock()
    }

    fn spawn(this: &Arc<Self>, work: impl FnOnce(&Self) + 'static) -> thread::JoinHandle<()> {
        let this = this.clone();
        thread::spawn(move || work(&this))
    }
}

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn two_threads_that_come_at_once_exclude_each_other() {
    check(|| {
        let counter = Counter::new(Policy::Biased);
        let other = Counter::spawn(&counter, |counter| _ = counter.add());
        counter.add();
        other.join().unwrap();
        assert_eq!(counter.add(), 3);
    });
}

#[test]
fn the_owner_and_the_thread_that_revokes_its_bias_exclude_each_other() {
    check(|| {
        let counter = Counter::new(Policy::Biased);
        counter.add();
        let other = Counter::spawn(&counter, |counter| _ = (counter.add(), counter.add()));
        counter.add();
        other.join().unwrap();
        assert_eq!(counter.add(), 5);
    });
}

#[test]
fn the_lock_still_excludes_when_its_flags_run_out() {
    check(|| {
        let counter = Counter::new(Policy::Biased);
        for _ in 0..7 {
            platform::become_another_thread();
            counter.add();
        }
        let other = Counter::spawn(&counter, |counter| _ = (counter.add(), counter.add()));
        counter.add();
        other.join().unwrap();
        assert_eq!(counter.add(), 11);
    });
}

#[test]
fn an_attempt_that_does_not_wait_excludes_too() {
    check(|| {
        let counter = Counter::new(Policy::Biased);
        let attempt = |counter: &Counter| {
            _ = counter.lock.try_lock_unless_used_elsewhere().then(|| counter.add_and_unlock())
        };
        let other = Counter::spawn(&counter, attempt);
        attempt(&counter);
        other.join().unwrap();
        assert!(counter.add() > 1, "both attempts failed");
    });
}

#[test]
fn the_owner_cannot_enter_twice() {
    check(|| {
        let counter = Counter::new(Policy::Biased);
        counter.add();
        assert!(counter.lock.try_lock_as_first_owner());
        assert!(!counter.lock.try_lock_as_owner() && !counter.lock.try_lock_as_first_owner());
        assert_eq!(counter.add_and_unlock(), 2);
    });
}

#[test]
fn another_thread_can_unlock_for_the_owner() {
    check(|| {
        let counter = Counter::new(Policy::Biased);
        lock(&counter.lock);
        let other = Counter::spawn(&counter, |counter| _ = counter.add_and_unlock());
        assert_eq!(counter.add(), 2);
        other.join().unwrap();
    });
}

#[test]
fn a_thread_domains_lock_goes_to_whoever_asks() {
    check(|| {
        let counter = Counter::new(Policy::Trusting);
        for count in 1..20 {
            platform::become_another_thread();
            assert_eq!(counter.add(), count);
            assert!(counter.lock.try_lock_as_first_owner());
            counter.lock.unlock(true);
        }
    });
}

struct QpTable {
    lock: RawLock,
    table: UnsafeCell<Table<&'static str>>,
}

impl QpTable {
    #[expect(unsafe_code)]
    fn locked<R>(&self, work: impl FnOnce(&mut Table<&'static str>) -> R) -> R {
        lock(&self.lock);
        // SAFETY: loom checks it; that is the test.
        let result = self.table.with_mut(|table| work(unsafe { &mut *table }));
        self.lock.unlock(false);
        result
    }

    /// In two steps, since the kernel creates the QP between them.
    fn add(&self, number: u32, name: &'static str) {
        self.locked(Table::reserve).unwrap();
        self.locked(|table| table.insert(number, name));
    }

    fn find(&self, number: u32) -> Option<&'static str> {
        self.locked(|table| table.get(number, false).copied())
    }
}

#[test]
fn a_qp_is_found_while_another_comes_and_goes() {
    check(|| {
        let table = UnsafeCell::new(Table::new().unwrap());
        let qps = Arc::new(QpTable { lock: RawLock::new(Policy::Biased), table });
        qps.add(1, "polled");
        let shared = qps.clone();
        let other = thread::spawn(move || {
            shared.add(2, "passing");
            shared.locked(|table| {
                assert_eq!(table.get(2, false), Some(&"passing"));
                table.remove(2);
            });
        });
        assert_eq!(qps.find(1), Some("polled"));
        other.join().unwrap();
        assert_eq!((qps.find(1), qps.find(2)), (Some("polled"), None));
    });
}
