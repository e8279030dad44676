//! Small cells, handed out from pinned pages: doorbell records, and Tavor's address vectors.

use std::ptr::NonNull;

use super::Buffer;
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

/// `T` is what the owner attaches to each page, such as its registration.
pub struct Pool<T> {
    rules: PoolRules,
    pages: Lock<Pages<T>>,
}

struct Pages<T> {
    /// A page keeps its place in the list for as long as it exists.
    list: Vec<Option<Page<T>>>,
    /// The pages before this one are full.
    first_with_room: usize,
}

struct Page<T> {
    /// Dropped before the memory that it describes.
    label: T,
    buffer: Buffer,
    /// The offsets of the free cells; the next to be used is last.
    free: Vec<u32>,
}

impl<T> Pool<T> {
    pub fn new(rules: PoolRules) -> Self {
        let pages = Pages { list: Vec::new(), first_with_room: 0 };
        Self { rules, pages: Lock::new(pages, Locking::BIASED) }
    }

    /// A cell, and what `read_label` makes of its page's label. `grow` supplies a page when all are full.
    #[inline(always)]
    pub fn lease<L>(
        &'static self,
        grow: impl FnOnce() -> Result<(Buffer, T)>,
        read_label: impl FnOnce(&T) -> L,
    ) -> Result<(Lease<T>, L)> {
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
        Ok((Lease { start, offset, page: *index, pool: self }, read_label(&page.label)))
    }
}

impl<T> Page<T> {
    #[inline(never)]
    fn new(rules: PoolRules, grow: impl FnOnce() -> Result<(Buffer, T)>) -> Result<Self> {
        let mut free = Vec::new();
        reserve(&mut free, rules.cells as usize)?;
        free.extend((0..rules.cells).map(|cell| cell * rules.cell));
        if !rules.is_descending {
            free.reverse();
        }
        let (buffer, label) = grow()?;
        let (page, bytes) =
            (Self { label, buffer, free }, rules.cells as usize * rules.cell as usize);
        if page.buffer.len() < bytes || rules.cell < 8 || !rules.cell.is_power_of_two() {
            return Err(Error::NoMemory { bytes });
        }
        Ok(page)
    }
}

/// One cell, aligned to 8 bytes. It is given back as it is when dropped, since programs destroy an
/// address handle whose vector the card has yet to read.
pub struct Lease<T: 'static> {
    start: NonNull<u8>,
    offset: u32,
    page: usize,
    pool: &'static Pool<T>,
}

// SAFETY: the cell belongs to no thread, and the pool may be shared if `T` may be sent.
unsafe impl<T: Send> Send for Lease<T> {}
// SAFETY: the cell is only accessed as device memory.
unsafe impl<T: Send> Sync for Lease<T> {}

impl<T> Lease<T> {
    #[inline(always)]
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

impl<T> Drop for Lease<T> {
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
