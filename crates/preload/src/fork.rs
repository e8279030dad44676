//! Notices that the process is a copy of the one that set this library's state up.
//!
//! `_Fork` and `clone` run no `atfork` handlers, so the sign is a page that the kernel wipes in
//! every child. A child of `vfork` shares its parent's memory, and rightly sees no change.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::pages::PAGE_SIZE;
use crate::{connection, inherited, mask, pages, program_action, stack};

const WIPED: u8 = 0;
const SETTLING: u8 = 1;
const SETTLED: u8 = 2;

static MARK: AtomicPtr<AtomicU8> = AtomicPtr::new(null_mut());

/// Proof that no thread of this process has taken a lock since the fork.
pub struct NewChild(());

pub fn prepare() {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the page is new and ours alone, and the handler is never unloaded.
    unsafe {
        let Ok(page) = mm::mmap_anonymous(null_mut(), PAGE_SIZE, access, MapFlags::PRIVATE) else {
            return;
        };
        let _ = mm::madvise(page, PAGE_SIZE, Advice::LinuxWipeOnFork);
        page.cast::<u8>().write(SETTLED);
        MARK.store(page.cast(), Ordering::Release);
        libc::pthread_atfork(Some(inherited::list_rings), None, Some(after_fork));
    }
}

fn mark() -> Option<&'static AtomicU8> {
    // SAFETY: the pointer is null, or to a page that stays mapped.
    unsafe { MARK.load(Ordering::Acquire).as_ref() }
}

/// Acts at once where it can: a child's copy of the socket hides its parent's death from the card.
extern "C" fn after_fork() {
    if let Some(mark) = mark() {
        mark.store(WIPED, Ordering::Release);
        settle(mark);
        inherited::close_rings();
    }
}

/// Lets go of the parent's state, if this is a child's first use of the library.
pub fn notice() {
    if let Some(mark) = mark().filter(|mark| mark.load(Ordering::Acquire) != SETTLED) {
        settle(mark);
    }
}

#[cold]
fn settle(mark: &AtomicU8) {
    mask::with_signals_blocked(|| {
        if mark.compare_exchange(WIPED, SETTLING, Ordering::Acquire, Ordering::Relaxed).is_ok() {
            let child = NewChild(());
            connection::leave_to_parent(&child);
            pages::leave_to_parent(&child);
            program_action::take_over(&child);
            stack::take_over(&child);
            mark.store(SETTLED, Ordering::Release);
        }
    });
    while mark.load(Ordering::Acquire) != SETTLED {
        rustix::thread::sched_yield();
    }
}
