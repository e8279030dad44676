//! Where the builders' output goes.

use std::cell::Cell;

use super::{INLINE_HEADER, UNIT, Unit};
use crate::Result;
use crate::endian::{Be32, Be64};

/// The memory of one WQE. Offsets count from its start.
pub trait Sink: Copy {
    fn put_word(self, offset: u32, word: Be32);

    /// Writes `tail` and then `head`, with [`Sink::order`] between them if `is_ordered`.
    fn put_halves(self, offset: u32, head: Be64, tail: Be64, is_ordered: bool);

    fn put_bytes(self, offset: u32, bytes: &[u8]);

    /// The card sees all that was written so far before anything that follows.
    fn order(self);

    #[inline(always)]
    fn put(self, offset: u32, unit: Unit) {
        self.put_halves(offset, unit.head, unit.tail, false);
    }

    #[inline(always)]
    fn put_all<const N: usize>(self, offset: u32, units: [Unit; N]) {
        for (index, unit) in (0..).zip(units) {
            self.put(offset + index * UNIT, unit);
        }
    }

    /// Writes a unit whose first word tells the card that it, and all written before it, is valid.
    #[inline(always)]
    fn publish(self, offset: u32, unit: Unit) {
        self.put_halves(offset, unit.head, unit.tail, true);
    }

    /// Writes `bytes`, and then the word before them, which makes them valid.
    #[inline(always)]
    fn publish_bytes(self, offset: u32, header: Be32, bytes: &[u8]) {
        self.put_bytes(offset + INLINE_HEADER, bytes);
        self.order();
        self.put_word(offset, header);
    }

    /// Publishes a unit for each item, the last one first. Returns the offset after them.
    #[inline(always)]
    fn publish_backwards<T>(self, offset: u32, items: &[T], unit: impl Fn(&T) -> Unit) -> u32 {
        let end = offset + UNIT * u32::try_from(items.len()).unwrap_or_default();
        for (index, item) in (1..).zip(items.iter().rev()) {
            self.publish(end - index * UNIT, unit(item));
        }
        end
    }
}

/// Keeps nothing: building into it only checks a request.
#[derive(Clone, Copy)]
pub struct Discard;

impl Sink for Discard {
    fn put_word(self, _: u32, _: Be32) {}
    fn put_halves(self, _: u32, _: Be64, _: Be64, _: bool) {}
    fn put_bytes(self, _: u32, _: &[u8]) {}
    fn order(self) {}
}

impl Sink for &[Cell<u8>] {
    fn put_word(self, offset: u32, word: Be32) {
        self.put_bytes(offset, &word.get().to_be_bytes());
    }

    fn put_halves(self, offset: u32, head: Be64, tail: Be64, _: bool) {
        self.put_bytes(offset, &Unit { head, tail }.to_bytes());
    }

    fn put_bytes(self, offset: u32, bytes: &[u8]) {
        for (cell, &byte) in self.iter().skip(offset as usize).zip(bytes) {
            cell.set(byte);
        }
    }

    fn order(self) {}
}

/// A WQE in ordinary memory. Bytes that the builder left alone are 0.
#[derive(Clone, Debug)]
pub struct Descriptor {
    bytes: [u8; 1024],
    units: u32,
}

impl Descriptor {
    /// Runs a builder that returns the WQE's size in units.
    pub(crate) fn build(builder: impl FnOnce(&[Cell<u8>]) -> Result<u32>) -> Result<Self> {
        let mut bytes = [0; 1024];
        let units = builder(Cell::from_mut(bytes.as_mut_slice()).as_slice_of_cells())?;
        Ok(Self { bytes, units })
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.units as usize * UNIT as usize).unwrap_or(&self.bytes)
    }
}
