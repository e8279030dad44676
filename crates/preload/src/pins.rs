//! Tells the card when registered pages leave the address space.
//!
//! A real card pins a region's pages, and keeps them whatever is mapped there later. The software
//! card reaches memory by address, so it has to learn of each system call that replaces pages.
//! Where the outcome is certain it learns beforehand, and no transfer reaches the new pages.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ferrule_protocol::{Operation, Pin, Request};
use rustix::mm;

use crate::connection;
use crate::maps::{self, Mapping};
use crate::page_set::PageSet;
use crate::pages::{self, PAGE_SIZE};
use crate::raw::{self, Arguments};

pub const FAILED: usize = usize::MAX;
const MADV_GUARD_INSTALL: c_int = 102;

/// The pages that have been registered. Calls on any others cost nothing extra.
static PINNED: PageSet = PageSet::new();
/// The card's number for the newest registration.
static LAST_PIN: AtomicU64 = AtomicU64::new(0);
/// The pages that children do not inherit, which `ibv_fork_init` asks for.
static WITHHELD: PageSet = PageSet::new();
static USES_USERFAULTFD: AtomicBool = AtomicBool::new(false);

/// Notes a registration that a reply has brought.
pub fn add(pin: &Pin) {
    if let (Ok(start), Ok(end)) = (pin.start.try_into(), pin.end.try_into()) {
        PINNED.insert(&(start..end));
    }
    LAST_PIN.store(pin.number, Ordering::Release);
}

/// Pinning brings pages in. That matters here only to a program that watches its memory with
/// userfaultfd, as libfabric can: the card could not touch a watched page that is missing.
pub fn fault_in(pin: &Pin) {
    if USES_USERFAULTFD.load(Ordering::Relaxed)
        && let (Ok(start), Ok(end)) = (usize::try_from(pin.start), usize::try_from(pin.end))
    {
        let start = start - start % PAGE_SIZE;
        // SAFETY: reading a page in changes nothing in it.
        let _ = unsafe {
            mm::madvise(start as *mut c_void, end - start, mm::Advice::LinuxPopulateRead)
        };
    }
}

pub fn is_withheld_from_children(address: usize) -> bool {
    WITHHELD.overlaps(&(address..address.saturating_add(1)))
}

/// The pages that a system call means by an address and a length, or none if it would refuse them.
fn pages_at(start: usize, length: usize) -> Range<usize> {
    let end = start.checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE_SIZE));
    let valid = |&end: &usize| start.is_multiple_of(PAGE_SIZE) && end < 1 << 56;
    start..end.filter(valid).unwrap_or(start)
}

#[expect(clippy::cast_possible_truncation, reason = "the upper half of an int's register is junk")]
pub fn int(argument: usize) -> c_int {
    (argument as u32).cast_signed()
}

/// A system call in progress. Registrations that other threads make meanwhile are of new pages.
#[derive(Clone, Copy)]
struct Change {
    last_pin: u64,
}

impl Change {
    /// For pages that have gone, at addresses that another thread may be using again.
    fn lost(self, range: &Range<usize>) {
        if PINNED.overlaps(range) {
            let arguments = [range.start as u64, range.end as u64, self.last_pin];
            connection::call_if_connected(&Request {
                operation: Operation::Unmap,
                file: 0,
                arguments,
            });
        }
    }

    /// After `MADV_DONTNEED`, a shared mapping finds its old pages again.
    fn discarded(self, range: &Range<usize>) {
        if PINNED.overlaps(range) {
            maps::for_each(|Mapping { range: mapped, is_shared, .. }| {
                if !is_shared {
                    self.lost(&(range.start.max(mapped.start)..range.end.min(mapped.end)));
                }
            });
        }
    }

    /// For addresses that are the caller's alone, whose old pages have gone or are about to.
    fn vacate(self, range: &Range<usize>) {
        self.lost(range);
        PINNED.remove(range);
        WITHHELD.remove(range);
        pages::forget(range);
        crate::inherited::forget(range);
    }
}

/// Lets `run` make the system call `number`, which it reports as the C library does.
pub fn watch(number: c_long, arguments: Arguments, run: impl FnOnce() -> usize) -> usize {
    let change = Change { last_pin: LAST_PIN.load(Ordering::Acquire) };
    let [start, length, third, flags, fifth, _] = arguments;
    let range = pages_at(start, length);
    let old_break = if number == libc::SYS_brk { program_break() } else { 0 };
    match number {
        libc::SYS_munmap => change.vacate(&range),
        libc::SYS_mmap if PINNED.overlaps(&range) && will_replace(arguments) => {
            change.vacate(&range);
        }
        libc::SYS_mremap if int(flags) & libc::MREMAP_FIXED != 0 && !range.is_empty() => {
            change.lost(&pages_at(fifth, third));
        }
        libc::SYS_shmdt if change.last_pin != 0 => maps::for_each(|mapping| {
            if mapping.segment == Some(start) {
                change.vacate(&mapping.range);
            }
        }),
        _ => {}
    }

    let result = run();
    // Old pages at a new mapping's address went by a call that we could not see.
    match number {
        libc::SYS_madvise if result == FAILED && int(third) == libc::MADV_DONTFORK => {
            report_refused_withholding(&range);
        }
        _ if result == FAILED => {}
        libc::SYS_mmap => change.vacate(&pages_at(result, length)),
        libc::SYS_shmat => change.vacate(&pages_at(result, segment_size(int(start)))),
        libc::SYS_mremap if result == start => {
            let new_end = pages_at(start, third).end;
            change.lost(&(range.end.min(new_end)..range.end.max(new_end)));
        }
        libc::SYS_mremap => {
            change.lost(&range);
            change.vacate(&pages_at(result, third));
        }
        libc::SYS_brk => change.lost(&(program_break()..old_break)),
        libc::SYS_userfaultfd => USES_USERFAULTFD.store(true, Ordering::Relaxed),
        libc::SYS_remap_file_pages => change.lost(&range),
        libc::SYS_madvise => match int(third) {
            libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED => change.discarded(&range),
            libc::MADV_REMOVE | MADV_GUARD_INSTALL => change.lost(&range),
            libc::MADV_DONTFORK => WITHHELD.insert(&range),
            libc::MADV_DOFORK => WITHHELD.remove(&range),
            _ => {}
        },
        _ => {}
    }
    result
}

/// For an aligned range, `EINVAL` means that it would split a huge page.
fn report_refused_withholding(range: &Range<usize>) {
    if !range.is_empty() && crate::interpose::errno() == libc::EINVAL {
        let arguments = [range.start as u64, range.len() as u64, 0];
        let operation = Operation::RefusedWithholding;
        connection::call_if_connected(&Request { operation, file: 0, arguments });
    }
}

/// The end of the heap's last page.
fn program_break() -> usize {
    // SAFETY: an address of 0 changes nothing.
    unsafe { raw::syscall(libc::SYS_brk, [0; _]) }.cast_unsigned().next_multiple_of(PAGE_SIZE)
}

/// Whether an `mmap` will succeed over what is there, as judged by trying it elsewhere.
fn will_replace([_, length, protection, flags, descriptor, offset]: Arguments) -> bool {
    if int(flags) & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != libc::MAP_FIXED {
        return false;
    }
    let flags = flags & !((libc::MAP_FIXED | libc::MAP_POPULATE) as usize);
    // SAFETY: the trial mapping goes where nothing is, and only it is unmapped.
    unsafe {
        let trial =
            raw::syscall(libc::SYS_mmap, [0, length, protection, flags, descriptor, offset]);
        trial >= 0
            && raw::syscall(libc::SYS_munmap, [trial.cast_unsigned(), length, 0, 0, 0, 0]) == 0
    }
}

fn segment_size(id: c_int) -> usize {
    // SAFETY: all zeros is a valid `shmid_ds`, which the call fills or leaves alone.
    unsafe {
        let mut status: libc::shmid_ds = std::mem::zeroed();
        libc::shmctl(id, libc::IPC_STAT, &mut status);
        status.shm_segsz
    }
}
