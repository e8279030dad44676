//! Which slots of a send or receive ring are outstanding.

use std::fmt;

use crate::error::{Backlog, Error, Result};

/// Requests complete in order, so the outstanding ones lie just before the next free slot.
pub(super) struct Window {
    slots: u32,
    depth: u32,
    next: u32,
    outstanding: u32,
    /// The size of each slot's WQE. The ring may not show it: Tavor's last link is always empty.
    lengths: Vec<u32>,
}

impl Window {
    pub fn new(slots: u32, depth: u32) -> Self {
        Self { slots, depth, next: 0, outstanding: 0, lengths: vec![0; slots as usize] }
    }

    pub fn outstanding(&self) -> u32 {
        self.outstanding
    }

    /// The index of the next free slot. It stays free until [`Window::advance`].
    pub fn claim(&self, queue: &'static str) -> Result<u32> {
        if self.outstanding == self.depth {
            return Err(Error::QueueFull { queue, depth: self.depth, backlog: Backlog::Unknown });
        }
        Ok(self.next)
    }

    /// The claimed slot now holds a WQE of `length` bytes.
    pub fn advance(&mut self, length: u32) {
        if let Some(place) = self.lengths.get_mut(self.next as usize) {
            *place = length;
        }
        (self.next, self.outstanding) = ((self.next + 1) % self.slots, self.outstanding + 1);
    }

    pub fn oldest(&self) -> u32 {
        (self.next + self.slots - self.outstanding) % self.slots
    }

    /// The size of the WQE at `index`, if it is outstanding.
    pub fn length(&self, index: u32) -> Option<u32> {
        self.lengths
            .get(index as usize)
            .copied()
            .filter(|_| self.older_than(index) < self.outstanding)
    }

    /// Frees the slot that a CQE names, if any, and those before it.
    pub fn retire(&mut self, index: Option<u32>) -> Result<u32> {
        let index =
            index.map(|index| index % self.slots).filter(|&index| self.length(index).is_some());
        let index = index.ok_or(NOT_OUTSTANDING)?;
        self.outstanding -= self.older_than(index) + 1;
        Ok(index)
    }

    fn older_than(&self, index: u32) -> u32 {
        (index + self.slots - self.oldest()) % self.slots
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} of {} outstanding, from index {}",
            self.outstanding,
            self.depth,
            self.oldest()
        )
    }
}

pub(super) const NOT_OUTSTANDING: Error =
    Error::Misuse { rule: "the CQE names a WQE that is not outstanding" };
