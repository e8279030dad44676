//! The device pages that this process has mapped, and what an access to one sends to the card.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrule_protocol::{MAX_STORE, Operation, PageKind, Request};
use rustix::io::Errno;

use crate::connection;
use crate::fork::NewChild;
use crate::lock::Lock;
use crate::mask::with_signals_blocked;

pub const PAGE_SIZE: usize = 4096;
/// Three pages for each of more contexts than a card has.
const MAX_PAGES: usize = 4096;

/// BlueFlame takes whole blocks of this size.
const BLOCK: usize = 64;
/// A copied descriptor gives its own size in the low bits of this byte, in units of 16.
const SIZE_BYTE: usize = 7;
const SIZE_MASK: u8 = 0x3f;
const SIZE_UNIT: usize = 16;

/// Zero where a slot is free. Read without a lock, because every `munmap` and fault looks here.
static ADDRESSES: [AtomicUsize; MAX_PAGES] = [const { AtomicUsize::new(0) }; MAX_PAGES];
static PAGES: Lock<[Page; MAX_PAGES]> = Lock::new([const { Page::new(PageKind::Doorbell) }; _]);
/// Slots from here on have never been used.
static HIGH_WATER: AtomicUsize = AtomicUsize::new(0);

struct Page {
    kind: PageKind,
    /// Mapped by a process that this one was forked from.
    inherited: bool,
    /// Adjacent stores that have not been sent yet: `collected` bytes for offset `start`.
    pending: [u8; MAX_STORE],
    start: usize,
    collected: usize,
}

/// The place of a mapped page in the table.
#[derive(Clone, Copy, PartialEq)]
pub struct Slot(usize);

fn used_addresses() -> &'static [AtomicUsize] {
    &ADDRESSES[..HIGH_WATER.load(Ordering::Acquire)]
}

pub fn register(address: usize, kind: PageKind) -> Result<(), Errno> {
    let claim = |slot: &AtomicUsize| {
        slot.compare_exchange(0, address, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    };
    let index = ADDRESSES.iter().position(claim).ok_or(Errno::NOMEM)?;
    with_signals_blocked(|| PAGES.with(|pages| pages[index] = Page::new(kind)));
    HIGH_WATER.fetch_max(index + 1, Ordering::AcqRel);
    Ok(())
}

/// Forgets the pages in a range that is being unmapped.
pub fn forget(range: &Range<usize>) {
    for slot in used_addresses() {
        if range.contains(&slot.load(Ordering::Acquire)) {
            slot.store(0, Ordering::Release);
        }
    }
}

/// The device page that holds `address`, if there is one.
pub fn find(address: usize) -> Option<Slot> {
    let base = address - address % PAGE_SIZE;
    let holds = |slot: &AtomicUsize| base != 0 && slot.load(Ordering::Acquire) == base;
    used_addresses().iter().position(holds).map(Slot)
}

pub fn leave_to_parent(child: &NewChild) {
    let used = used_addresses().len();
    PAGES.take_over(child, |pages| pages[..used].iter_mut().for_each(|page| page.inherited = true));
}

/// These are for the fault handler, which runs with signals blocked.
impl Slot {
    /// Returns whether the store is part of a BlueFlame copy that has more to come.
    pub fn store(self, offset: usize, bytes: &[u8]) -> bool {
        PAGES.with(|pages| pages[self.0].store(offset, bytes))
    }

    /// A card that has gone reads as all ones, as on PCI.
    pub fn load(self, offset: usize, width: usize) -> u64 {
        let value = PAGES.with(|pages| pages[self.0].send(Operation::Load, offset, width, &[]));
        value.unwrap_or(u64::MAX)
    }
}

impl Page {
    const fn new(kind: PageKind) -> Self {
        Self { kind, inherited: false, pending: [0; _], start: 0, collected: 0 }
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> bool {
        if offset != self.start + self.collected || self.collected + bytes.len() > MAX_STORE {
            self.flush();
            self.start = offset;
        }
        self.pending[self.collected..][..bytes.len()].copy_from_slice(bytes);
        self.collected += bytes.len();
        if self.kind != PageKind::BlueFlame || self.copy_is_complete() {
            self.flush();
        }
        self.collected != 0
    }

    fn copy_is_complete(&self) -> bool {
        let size = usize::from(self.pending[SIZE_BYTE] & SIZE_MASK) * SIZE_UNIT;
        self.collected >= size.next_multiple_of(BLOCK).clamp(BLOCK, MAX_STORE)
    }

    fn flush(&mut self) {
        if self.collected != 0 {
            if self.inherited {
                crate::inherited::report();
            } else {
                self.send(Operation::Store, self.start, 0, &self.pending[..self.collected]);
            }
            self.collected = 0;
        }
    }

    fn send(&self, operation: Operation, offset: usize, width: usize, data: &[u8]) -> Option<u64> {
        let arguments = [self.kind as u64, offset as u64, width as u64];
        let request = Request { operation, file: 0, arguments };
        Some(connection::call_from_handler(&request, data).ok()?.reply.value)
    }
}
