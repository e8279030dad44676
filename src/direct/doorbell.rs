//! The stores that tell a card about a queue.
#![expect(unsafe_code)]

use std::fmt;

use crate::endian::{Be32, Be64};
use crate::error::{Error, Result};
use crate::mem::barrier;

/// What tells a card of new WQEs or consumed CQEs: a word for the queue's doorbell record in memory,
/// a store to a register in the UAR page, or both.
///
/// A queue's doorbells must all be rung, in the order in which it gave them out.
#[derive(Clone, PartialEq, Eq)]
#[must_use = "the card learns nothing until the doorbell is rung"]
pub struct Doorbell {
    record: Option<Be32>,
    register: Option<(usize, Store)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Store {
    Word([u8; 4]),
    DoubleWord([u8; 8]),
}

impl Doorbell {
    pub(super) fn for_record(value: u32) -> Self {
        Self { record: Some(Be32::new(value)), register: None }
    }

    /// A work queue's record counts its WQEs in 16 bits.
    pub(super) fn for_posted(count: u32) -> Self {
        Self::for_record(count & 0xffff)
    }

    pub(super) fn for_word(offset: usize, value: Be32) -> Self {
        Self { record: None, register: Some((offset, Store::Word(value.to_bytes()))) }
    }

    pub(super) fn for_double_word(offset: usize, value: Be64) -> Self {
        Self { record: None, register: Some((offset, Store::DoubleWord(value.to_bytes()))) }
    }

    pub(super) fn after(self, first: Self) -> Self {
        Self { record: first.record, ..self }
    }

    /// The new first word of the queue's doorbell record, if it has one.
    pub fn record(&self) -> Option<Be32> {
        self.record
    }

    /// Where the register is in the UAR page, if one is written.
    pub fn uar_offset(&self) -> Option<usize> {
        self.register.map(|(offset, _)| offset)
    }

    /// What is written to the register, in one store: 4 bytes, 8, or none.
    pub fn bytes(&self) -> &[u8] {
        match &self.register {
            None => &[],
            Some((_, Store::Word(bytes))) => bytes,
            Some((_, Store::DoubleWord(bytes))) => bytes,
        }
    }

    /// Makes the stores, with the barriers that they need. `register` is the address of the register
    /// itself, such as `sdb` in a `struct mlx4dv_qp`, and `record` is such as `rdb` or `set_ci_db`.
    ///
    /// A pointer that this doorbell does not use may be null. If one that it uses is null or
    /// misaligned, it fails and stores nothing.
    ///
    /// # Safety
    /// Each pointer that it uses can be written, and no reference points at those bytes.
    pub unsafe fn ring(&self, register: *mut u8, record: *mut u32) -> Result<()> {
        if self.record.is_some() {
            check_pointer("the doorbell record", record.cast(), size_of::<u32>())?;
        }
        if self.register.is_some() {
            check_pointer("the doorbell register", register, self.bytes().len())?;
        }
        // From here on the card may overwrite the CQEs that were read, and fetch the WQEs.
        barrier::from_device();
        barrier::to_device();
        if let Some(value) = self.record {
            // SAFETY: it is aligned, and the caller promises the rest.
            unsafe { record.cast::<Be32>().write_volatile(value) };
            // Arbel may read the record as soon as any doorbell reaches it.
            barrier::flush();
        }
        // SAFETY: it is aligned for the store, and the caller promises the rest.
        unsafe {
            match self.register.map(|(_, store)| store) {
                Some(Store::Word(bytes)) => {
                    register.cast::<Be32>().write_volatile(Be32::from_bytes(bytes));
                }
                Some(Store::DoubleWord(bytes)) => {
                    register.cast::<Be64>().write_volatile(Be64::from_bytes(bytes));
                }
                None => {}
            }
        }
        Ok(())
    }
}

fn check_pointer(field: &'static str, pointer: *mut u8, width: usize) -> Result<()> {
    if pointer.is_null() {
        return Err(Error::Missing { field });
    }
    if !pointer.addr().is_multiple_of(width) {
        return Err(Error::Misuse { rule: "a doorbell's address must be a multiple of its width" });
    }
    Ok(())
}

impl fmt::Debug for Doorbell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut out = f.debug_struct("Doorbell");
        if let Some(record) = &self.record {
            out.field("record", record);
        }
        if let Some((offset, store)) = self.register {
            out.field("uar_offset", &format_args!("{offset:#x}"));
            match store {
                Store::Word(bytes) => out.field("value", &Be32::from_bytes(bytes)),
                Store::DoubleWord(bytes) => out.field("value", &Be64::from_bytes(bytes)),
            };
        }
        out.finish()
    }
}
