//! Small cells, handed out from pinned pages: doorbell records, and Tavor's address vectors.

use std::ptr::NonNull;

use super::{Buffer, page_size};
use crate::error::{Error, Result};
use crate::heap::reserve;
use crate::mem::Slot;
use crate::sync::{Lock, Locking};

#[derive(Clone, Copy)]
pub struct PoolRules {
    /// The size of a cell: a power of two, and at least 8.
    pub cell: u32,
    /// How many cells each page has.
    pub cells: u32,
    /// Fill each page from its end.
    pub is_descending: bool,
    /// Never give a page back, even when it is empty.
    pub keeps_pages: bool,
}

impl PoolRules {
    /// Whole pages of the system's, which come and go with their cells.
    pub fn cells_of(cell: u32) -> Self {
        let cells = u32::try_from(page_size()).unwrap_or_default() / cell;
        Self { cell, cells, is_descending: false, keeps_pages: false }
    }
}

pub struct Pool {
    rules: PoolRules,
    pages: Lock<Pages>,
}

struct Pages {
    /// A page keeps its place in the list for as long as it exists.
    list: Vec<Option<Page>>,
    /// The pages before this one are full.
    first_with_room: usize,
}

struct Page {
    /// What the card knows it by: its key, or its number in Arbel's table of records.
    label: u32,
    buffer: Buffer,
    /// The offsets of the free cells; the next to be used is last.
    free: Vec<u32>,
}

impl Pool {
    pub fn new(rules: PoolRules) -> Self {
        let pages = Pages { list: Vec::new(), first_with_room: 0 };
        Self { rules, pages: Lock::new(pages, Locking::BIASED) }
    }

    /// A cell, and the label of its page. `grow` supplies a page and its label when all are full.
    #[inline(always)]
    pub fn lease(
        &'static self,
        grow: impl FnOnce() -> Result<(Buffer, u32)>,
    ) -> Result<(Lease, u32)> {
        let Pages { list, first_with_room: index } = &mut *self.pages.lock_inline();
        while list.get(*index).and_then(Option::as_ref).is_some_and(|page| page.free.is_empty()) {
            *index += 1;
        }
        if *index == list.len() {
            reserve(list, 1)?;
            list.push(None);
        }
        let no_cell = Error::NoMemory { bytes: self.rules.cell as usize };
        let page = match list.get_mut(*index).ok_or(no_cell)? {
            Some(page) => page,
            gap => gap.insert(Page::new(self.rules, grow)?),
        };
        let offset = page.free.pop().ok_or(no_cell)?;
        // SAFETY: `Page::new` listed only cells inside the buffer.
        let start = unsafe { page.buffer.start().add(offset as usize) };
        Ok((Lease { start, offset, page: *index, pool: self }, page.label))
    }
}

impl Page {
    #[inline(never)]
    fn new(rules: PoolRules, grow: impl FnOnce() -> Result<(Buffer, u32)>) -> Result<Self> {
        let mut free = Vec::new();
        reserve(&mut free, rules.cells as usize)?;
        free.extend((0..rules.cells).map(|cell| cell * rules.cell));
        if !rules.is_descending {
            free.reverse();
        }
        let (buffer, label) = grow()?;
        let bytes = rules.cells as usize * rules.cell as usize;
        if buffer.len() < bytes || rules.cell < 8 || !rules.cell.is_power_of_two() {
            return Err(Error::NoMemory { bytes });
        }
        Ok(Self { label, buffer, free })
    }
}

/// One cell, aligned to 8 bytes. It is given back as it is when dropped, since programs destroy an
/// address handle whose vector the card has yet to read.
pub struct Lease {
    start: NonNull<u8>,
    offset: u32,
    page: usize,
    pool: &'static Pool,
}

// SAFETY: the cell belongs to no thread, and the pool has a lock.
unsafe impl Send for Lease {}
// SAFETY: the cell is only accessed as device memory.
unsafe impl Sync for Lease {}

impl Lease {
    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    pub fn offset_in_page(&self) -> u32 {
        self.offset
    }

    pub fn slot(&self) -> Slot<'_> {
        // SAFETY: the cell is aligned to its size, and its page is not freed while it is leased.
        unsafe { Slot::new(self.start, self.pool.rules.cell / 16 * 16) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (rules, mut pages) = (self.pool.rules, self.pool.pages.lock_inline());
        pages.first_with_room = pages.first_with_room.min(self.page);
        if let Some(place) = pages.list.get_mut(self.page) {
            place.take_if(|page| {
                page.free.push(self.offset);
                !rules.keeps_pages && page.free.len() == rules.cells as usize
            });
        }
    }
}
