//! A set of the address space's pages, which takes no lock and does not call `malloc`.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::pages::PAGE_SIZE;

const WORD_PAGES: usize = u64::BITS as usize;
/// A leaf covers 16 GiB.
const LEAF_WORDS: usize = 1 << 16;
const LEAF_PAGES: usize = LEAF_WORDS * WORD_PAGES;
/// Linux maps nothing above this, unless it is asked to on a machine with five-level paging.
const ADDRESS_SPACE: usize = 1 << 47;

type Leaf = [AtomicU64; LEAF_WORDS];

/// Its methods take ranges of addresses, and mean every page that the range touches.
pub struct PageSet([AtomicPtr<Leaf>; ADDRESS_SPACE / PAGE_SIZE / LEAF_PAGES]);

impl PageSet {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(null_mut()) }; _])
    }

    pub fn insert(&self, range: &Range<usize>) {
        for (word, bits) in self.words(range, true) {
            word.fetch_or(bits, Ordering::Relaxed);
        }
    }

    pub fn remove(&self, range: &Range<usize>) {
        for (word, bits) in self.words(range, false) {
            // An untouched part of a leaf takes no memory.
            if word.load(Ordering::Relaxed) & bits != 0 {
                word.fetch_and(!bits, Ordering::Relaxed);
            }
        }
    }

    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        self.words(range, false).any(|(word, bits)| word.load(Ordering::Relaxed) & bits != 0)
    }

    /// The words that cover a range, each with its bits that lie inside it.
    fn words(&self, range: &Range<usize>, grow: bool) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let mut page = range.start / PAGE_SIZE;
        let end = if range.is_empty() { 0 } else { range.end.min(ADDRESS_SPACE) };
        let end = end.div_ceil(PAGE_SIZE);
        std::iter::from_fn(move || {
            while page < end {
                let Some(leaf) = self.leaf(page / LEAF_PAGES, grow) else {
                    page = (page + 1).next_multiple_of(LEAF_PAGES);
                    continue;
                };
                let count = (end - page).min(WORD_PAGES - page % WORD_PAGES);
                let bits = u64::MAX >> (WORD_PAGES - count) << (page % WORD_PAGES);
                let word = &leaf[page % LEAF_PAGES / WORD_PAGES];
                page += count;
                return Some((word, bits));
            }
            None
        })
    }

    fn leaf(&self, index: usize, grow: bool) -> Option<&Leaf> {
        let (slot, access) = (&self.0[index], ProtFlags::READ | ProtFlags::WRITE);
        if grow && slot.load(Ordering::Acquire).is_null() {
            let size = size_of::<Leaf>();
            // SAFETY: the mapping is new, and is unmapped only if nobody else has seen it.
            unsafe {
                let new = mm::mmap_anonymous(null_mut(), size, access, MapFlags::PRIVATE).ok()?;
                let (success, failure) = (Ordering::AcqRel, Ordering::Acquire);
                if slot.compare_exchange(null_mut(), new.cast(), success, failure).is_err() {
                    let _ = mm::munmap(new, size);
                }
            }
        }
        // SAFETY: the pointer is null, or to a leaf that stays mapped.
        unsafe { slot.load(Ordering::Acquire).as_ref() }
    }
}
