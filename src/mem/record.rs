//! A doorbell record: two words in memory, from which the card reads a counter.

use volatile_register::RW;

use super::Lease;
use crate::endian::{Be32, Be64};

#[repr(C, align(8))]
struct Words {
    first: RW<Be32>,
    second: RW<Be32>,
}

/// A cell of a pool whose pages are labelled with their number in the card's table of records.
pub struct Record(Lease<u32>);

impl Record {
    pub fn new(cell: Lease<u32>) -> Self {
        Self(cell)
    }

    pub fn cell(&self) -> &Lease<u32> {
        &self.0
    }

    #[inline(always)]
    fn words(&self) -> &Words {
        // SAFETY: a cell is aligned and at least this long. It is ordinary memory, which the card
        // only reads.
        unsafe { self.0.start().cast().as_ref() }
    }

    pub fn first(&self) -> Be32 {
        self.words().first.read()
    }

    #[inline(always)]
    pub fn set_first(&self, word: Be32) {
        // SAFETY: a record holds no state that Rust relies on.
        unsafe { self.words().first.write(word) };
    }

    #[inline(always)]
    pub fn set_second(&self, word: Be32) {
        // SAFETY: as above.
        unsafe { self.words().second.write(word) };
    }

    /// Both words in one store, so that the card never sees half of a change.
    pub fn set_both(&self, words: Be64) {
        // SAFETY: the same eight aligned bytes as `words`.
        unsafe { self.0.start().cast::<RW<Be64>>().as_ref().write(words) };
    }
}
