//! A doorbell record: two words in memory, from which the card reads a counter.

use volatile_register::RW;

use super::Lease;
use crate::endian::{Be32, Be64};
use crate::mem::barrier;

#[repr(C, align(8))]
struct Words {
    first: RW<Be32>,
    second: RW<Be32>,
}

pub struct Dbrec(pub Lease);

impl Dbrec {
    fn words(&self) -> &Words {
        // SAFETY: a cell is aligned and at least this long. It is ordinary memory, which the card
        // only reads.
        unsafe { self.0.start().cast().as_ref() }
    }

    pub fn first(&self) -> Be32 {
        self.words().first.read()
    }

    pub fn set_first(&self, word: Be32) {
        write(&self.words().first, word);
    }

    pub fn set_second(&self, word: Be32) {
        write(&self.words().second, word);
    }

    /// Both words in one store, so that the card never sees half of a change.
    pub fn set_both(&self, words: Be64) {
        // SAFETY: they are the same eight aligned bytes as in `words`.
        write(unsafe { self.0.start().cast().as_ref() }, words);
    }

    /// Tells the card how many WQEs have been posted.
    #[inline(always)]
    pub fn set_posted(&self, count: u32) {
        // The card must not find the count before the WQEs.
        barrier::to_device();
        self.set_first(Be32::new(count & 0xffff));
    }
}

/// The card must not take it for a live queue's, and the next owner counts from 0.
impl Drop for Dbrec {
    fn drop(&mut self) {
        self.set_both(Be64::ZERO);
    }
}

fn write<T: Copy>(field: &RW<T>, value: T) {
    // SAFETY: a record holds no state that Rust relies on.
    unsafe {
        field.write(value);
        #[cfg(test)]
        crate::mem::journal::note_store(field, size_of::<T>());
    }
}
