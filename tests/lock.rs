//! Runs the queue lock, and a CQ's table of QPs behind it, under loom. That tries every
//! interleaving, and every value that a weakly ordered machine could return.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

#[path = "../src/sync/gate.rs"]
mod gate;
use gate::{Gate, Key, Policy};

#[path = "../src/queue/table.rs"]
#[expect(dead_code)]
mod table;
use table::Table;

// What the table needs of the provider.
use ferrule::{Error, Result};
use platform as error;
#[path = "../src/mem/heap.rs"]
#[expect(dead_code, unsafe_code)]
mod mem;

/// Stands in for `src/sync/platform.rs`. The two halves of the asymmetric fence together promise
/// what two full fences do.
mod platform {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};

    use loom::sync::atomic::fence;
    pub use loom::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

    /// Every entry through the spinlock makes a favourite.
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

/// loom fails any access to `count` that is not ordered after the one before it.
struct Counter {
    gate: Gate,
    count: UnsafeCell<u32>,
}

impl Counter {
    fn new(policy: Policy) -> Arc<Self> {
        let counter = Arc::new(Self { gate: Gate::new(policy), count: UnsafeCell::new(0) });
        assert!(counter.gate.policy() == policy);
        counter
    }

    #[expect(unsafe_code)]
    fn add_and_leave(&self, key: Key) -> u32 {
        // SAFETY: loom checks it; that is the test.
        let count = self.count.with_mut(|count| unsafe {
            *count += 1;
            *count
        });
        self.gate.leave(key);
        count
    }

    fn add(&self) -> u32 {
        self.add_and_leave(self.gate.enter())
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
fn the_plain_spinlock_excludes() {
    check(|| {
        let counter = Counter::new(Policy::Impartial);
        let other = Counter::spawn(&counter, |counter| _ = counter.add());
        counter.add();
        other.join().unwrap();
        assert_eq!(counter.add(), 3);
    });
}

#[test]
fn an_impartial_entry_excludes_even_a_favourite() {
    for policy in [Policy::Impartial, Policy::Favouring] {
        check(move || {
            let counter = Counter::new(policy);
            counter.add();
            let other = Counter::spawn(&counter, |counter| {
                _ = counter.add_and_leave(counter.gate.enter_impartially());
            });
            counter.add();
            other.join().unwrap();
            assert_eq!(counter.add(), 4);
        });
    }
}

#[test]
fn a_favourite_and_the_thread_that_deposes_it_exclude_each_other() {
    check(|| {
        let counter = Counter::new(Policy::Favouring);
        counter.add();
        let other = Counter::spawn(&counter, |counter| _ = (counter.add(), counter.add()));
        counter.add();
        other.join().unwrap();
        assert_eq!(counter.add(), 5);
    });
}

#[test]
fn the_lock_still_excludes_when_its_terms_run_out() {
    check(|| {
        let counter = Counter::new(Policy::Favouring);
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
        let counter = Counter::new(Policy::Favouring);
        let attempt =
            |counter: &Counter| _ = counter.gate.try_enter().map(|key| counter.add_and_leave(key));
        let other = Counter::spawn(&counter, attempt);
        attempt(&counter);
        other.join().unwrap();
        assert!(counter.add() > 1, "both attempts failed");
    });
}

#[test]
fn a_favourite_cannot_enter_twice() {
    check(|| {
        let counter = Counter::new(Policy::Favouring);
        counter.add();
        let key = counter.gate.enter();
        assert!(counter.gate.try_enter().is_none());
        assert_eq!(counter.add_and_leave(key), 2);
    });
}

#[test]
fn another_thread_can_leave_on_the_favourites_behalf() {
    check(|| {
        let counter = Counter::new(Policy::Favouring);
        let kept = counter.gate.enter().to_byte();
        let other = Counter::spawn(&counter, move |counter| {
            _ = counter.add_and_leave(Key::from_byte(kept))
        });
        assert_eq!(counter.add(), 2);
        other.join().unwrap();
    });
}

#[test]
fn a_thread_domains_lock_stops_nobody() {
    check(|| {
        let counter = Counter::new(Policy::Open);
        assert!(counter.gate.try_enter().is_some() && counter.gate.try_enter().is_some());
    });
}

struct Routes {
    gate: Gate,
    table: UnsafeCell<Table<&'static str>>,
}

impl Routes {
    #[expect(unsafe_code)]
    fn locked<R>(&self, work: impl FnOnce(&mut Table<&'static str>) -> R) -> R {
        let key = self.gate.enter();
        // SAFETY: loom checks it; that is the test.
        let result = self.table.with_mut(|table| work(unsafe { &mut *table }));
        self.gate.leave(key);
        result
    }

    /// In two steps, since the kernel creates the QP between them.
    fn add(&self, number: u32, name: &'static str) {
        self.locked(Table::reserve).unwrap();
        self.locked(|table| table.insert(number, name));
    }

    fn find(&self, number: u32) -> Option<&'static str> {
        self.locked(|table| table.get(number).copied())
    }
}

#[test]
fn a_qp_is_found_while_another_comes_and_goes() {
    check(|| {
        let table = UnsafeCell::new(Table::new().unwrap());
        let routes = Arc::new(Routes { gate: Gate::new(Policy::Favouring), table });
        routes.add(1, "polled");
        let shared = routes.clone();
        let other = thread::spawn(move || {
            shared.add(2, "passing");
            assert_eq!(shared.locked(|table| table.remove(2)), Some("passing"));
        });
        assert_eq!(routes.find(1), Some("polled"));
        other.join().unwrap();
        assert_eq!((routes.find(1), routes.find(2)), (Some("polled"), None));
    });
}
