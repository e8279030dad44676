//! Shows the card what each thread is waiting for, so that it can explain a wait without an end.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrule_protocol::{WAIT_SLOTS, Wait, WaitCall};

use crate::connection;

/// Each slot has the words of a [`Wait`].
static TABLE: [[AtomicU64; size_of::<Wait>() / 8]; WAIT_SLOTS] =
    [const { [const { AtomicU64::new(0) }; _] }; _];

pub fn table_address() -> u64 {
    TABLE.as_ptr().addr() as u64
}

/// A thread that is cancelled in `wait` leaves its slot filled, so the card checks that it lives.
pub fn during<T>(kind: WaitCall, first: u64, second: u64, wait: impl FnOnce() -> T + Copy) -> T {
    if !connection::ever_made() {
        return wait();
    }
    let id = rustix::thread::gettid().as_raw_pid().cast_unsigned();
    let [call, thread, serial, arguments @ ..] = &TABLE[id as usize % WAIT_SLOTS];
    serial.fetch_add(1, Ordering::Relaxed);
    thread.store(id.into(), Ordering::Relaxed);
    arguments[0].store(first, Ordering::Relaxed);
    arguments[1].store(second, Ordering::Relaxed);
    call.store(kind as u64, Ordering::Release);
    let result = wait();
    call.store(0, Ordering::Release);
    result
}
