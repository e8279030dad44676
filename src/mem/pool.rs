//! Small cells, handed out from pinned pages: doorbell records, and Tavor's address vectors.

use std::ptr::NonNull;
use std::sync::Mutex;

use super::{Buffer, Shared, Slot, reserve};
use crate::sync::lock_mutex;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct PoolRules {
    /// The size of a cell: a multiple of 8.
    pub cell: usize,
    /// How much of each page is used.
    pub page: usize,
    /// Fill each page from its end.
    pub is_descending: bool,
    /// Never give a page back, even when it is empty.
    pub keeps_pages: bool,
}

/// `T` is what the owner attaches to each page, such as its registration.
pub struct Pool<T>(Shared<Pages<T>>);

struct Pages<T> {
    rules: PoolRules,
    list: Mutex<Vec<Page<T>>>,
}

struct Page<T> {
    /// Dropped before the memory that it describes.
    label: T,
    buffer: Buffer,
    /// The offsets of the free cells; the next to be used is last.
    free: Vec<usize>,
}

impl<T> Pool<T> {
    pub fn new(rules: PoolRules) -> Result<Self> {
        Shared::new(Pages { rules, list: Mutex::default() }).map(Self)
    }

    /// A cell, and what `read_label` makes of its page's label. `grow` supplies a page
    /// when all are full.
    pub fn lease<L>(
        &self,
        grow: impl FnOnce() -> Result<(Buffer, T)>,
        read_label: impl FnOnce(&T) -> L,
    ) -> Result<(Lease<T>, L)> {
        let mut pages = lock_mutex(&self.0.list);
        if pages.iter().all(|page| page.free.is_empty()) {
            reserve(&mut pages, 1)?;
            pages.push(Page::new(self.0.rules, grow)?);
        }
        let free = pages.iter_mut().find_map(|page| Some((page.free.pop()?, page)));
        let (offset, page) = free.ok_or(Error::NoMemory { bytes: self.0.rules.cell })?;
        // SAFETY: `Page::new` listed only cells inside the buffer.
        let start = unsafe { page.buffer.start().add(offset) };
        Ok((Lease { start, offset, pages: self.0.clone() }, read_label(&page.label)))
    }
}

impl<T> Page<T> {
    fn new(rules: PoolRules, grow: impl FnOnce() -> Result<(Buffer, T)>) -> Result<Self> {
        let cells = rules.page / rules.cell;
        let mut free = Vec::new();
        reserve(&mut free, cells)?;
        free.extend((0..cells).map(|cell| cell * rules.cell));
        if !rules.is_descending {
            free.reverse();
        }
        let (buffer, label) = grow()?;
        let page = Self { label, buffer, free };
        if page.buffer.len() < rules.page || !rules.cell.is_multiple_of(8) {
            return Err(Error::NoMemory { bytes: rules.page });
        }
        Ok(page)
    }
}

/// One cell, aligned to 8 bytes. It is given back as it is when dropped, since programs destroy an
/// address handle whose vector the card has yet to read.
pub struct Lease<T> {
    start: NonNull<u8>,
    offset: usize,
    pages: Shared<Pages<T>>,
}

// SAFETY: the cell belongs to no thread, and is only accessed as device memory.
unsafe impl<T: Send> Send for Lease<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Lease<T> {}

impl<T> Lease<T> {
    #[inline(always)]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    pub fn offset_in_page(&self) -> usize {
        self.offset
    }

    /// The cell, if the pool's cells are `N` bytes long.
    pub fn slot<const N: u32>(&self) -> Option<Slot<'_, N>> {
        let fits = self.pages.rules.cell == N as usize && N.is_multiple_of(16);
        // SAFETY: such cells are aligned to 16 bytes, and their page outlives its leases.
        fits.then(|| unsafe { Slot::from_raw(self.start) })
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        let rules = self.pages.rules;
        let page_address = self.address() - self.offset as u64;
        let mut pages = lock_mutex(&self.pages.list);
        pages.retain_mut(|page| {
            if page.buffer.address() == page_address {
                page.free.push(self.offset);
            }
            rules.keeps_pages || page.free.len() < rules.page / rules.cell
        });
    }
}
