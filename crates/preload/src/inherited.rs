//! Notices a forked child that uses its parent's queues.
//!
//! The child has only a copy of them, so its polls find nothing and its receives go nowhere. Neither
//! touches a device page. So the child starts with those copies closed, and the first fault on one
//! is reported and opens it again.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use ferrule_protocol::{Operation, Request};
use rustix::mm::{MprotectFlags, mprotect};

use crate::page_set::PageSet;
use crate::pages::PAGE_SIZE;
use crate::{connection, maps};

const MAX_RINGS: usize = 1024;

/// The start and the end of each ring's pages, as the card wrote them before the last fork.
static RINGS: [[AtomicUsize; 2]; MAX_RINGS] = [const { [const { AtomicUsize::new(0) }; _] }; _];
static RING_COUNT: AtomicUsize = AtomicUsize::new(0);
static CLOSED: PageSet = PageSet::new();
static REPORTED: AtomicBool = AtomicBool::new(false);

fn protect(range: &Range<usize>, access: MprotectFlags) -> bool {
    // SAFETY: the pages hold only a ring, and the fault handler undoes their closing.
    unsafe { mprotect(range.start as *mut c_void, range.len(), access) }.is_ok()
}

/// For the parent, before it forks.
pub extern "C" fn list_rings() {
    let arguments = [RINGS.as_ptr().addr() as u64, MAX_RINGS as u64, 0];
    let request = Request { operation: Operation::ListRings, file: 0, arguments };
    let count = connection::call_if_connected(&request).and_then(|count| count.try_into().ok());
    RING_COUNT.store(count.unwrap_or(0), Ordering::Relaxed);
}

/// For the child. It fails for pages that `ibv_fork_init` has withheld, which fault anyway.
pub fn close_rings() {
    REPORTED.store(false, Ordering::Relaxed);
    for [start, end] in RINGS.iter().take(RING_COUNT.load(Ordering::Relaxed)) {
        let range = start.load(Ordering::Relaxed)..end.load(Ordering::Relaxed);
        if protect(&range, MprotectFlags::empty()) {
            CLOSED.insert(&range);
        }
    }
}

/// Forgets the pages in a range that is being unmapped.
pub fn forget(range: &Range<usize>) {
    CLOSED.remove(range);
}

/// For the fault handler. Returns whether the fault was on a closed page, which is now open.
pub fn reopen(address: usize) -> bool {
    let start = address - address % PAGE_SIZE;
    let page = start..start.saturating_add(PAGE_SIZE);
    if !CLOSED.overlaps(&page) {
        return false;
    }
    // A program's own allocator can put a ring in shared memory, and then it is no copy.
    let mut is_copy = true;
    maps::for_each(|mapping| is_copy &= !(mapping.is_shared && mapping.range.contains(&address)));
    if is_copy {
        report();
    }
    protect(&page, MprotectFlags::READ | MprotectFlags::WRITE)
}

/// For the fault handler.
pub fn report() {
    if !REPORTED.swap(true, Ordering::Relaxed) {
        let request = Request { operation: Operation::InheritedQueue, file: 0, arguments: [0; _] };
        let _ = connection::call_from_handler(&request, &[]);
    }
}
