//! In tests: a record of what this thread does to memory that a card sees, in program order.
//!
//! No run on x86 can show that a barrier is missing, so the tests read it from here.

use std::cell::RefCell;
use std::slice;

/// The instruction that a barrier runs on each architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    pub x86_64: &'static str,
    pub aarch64: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store {
    pub address: usize,
    pub length: usize,
    /// The last eight bytes or fewer, as a big-endian number.
    pub value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Store(Store),
    Load { address: usize },
    Barrier(Barrier),
}

thread_local! {
    static EVENTS: RefCell<Option<Vec<Event>>> = const { RefCell::new(None) };
}

pub fn record<R>(work: impl FnOnce() -> R) -> (R, Vec<Event>) {
    EVENTS.set(Some(Vec::new()));
    (work(), EVENTS.take().unwrap())
}

pub fn note(event: Event) {
    EVENTS.with_borrow_mut(|events| events.as_mut().map(|events| events.push(event)));
}

/// # Safety
/// `length` bytes at `target` have just been written, and can be read.
pub unsafe fn note_store<T>(target: *const T, length: usize) {
    if length > 0 && EVENTS.with_borrow(Option::is_some) {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts(target.cast::<u8>(), length) };
        let value = bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        note(Event::Store(Store { address: target.addr(), length, value }));
    }
}
