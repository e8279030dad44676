//! The posting side's place in a ring of linked WQEs, whose length need not be a power of two.

use crate::Result;
use crate::mem::{Slot, TaggedSlot};
use crate::queue::{Head, PostingEnd, Slots};

/// What stays between calls.
pub struct Producer {
    pub head: Head,
    /// The slot of the newest WQE.
    newest: u32,
}

impl Producer {
    pub fn new<const MIN: u32>(end: &PostingEnd<MIN>) -> Self {
        Self { head: Head::default(), newest: end.queue().ring.count() - 1 }
    }

    pub fn reset<const MIN: u32>(&mut self, end: &PostingEnd<MIN>) {
        end.queue().reset(&mut self.head);
        *self = Self::new(end);
    }

    #[inline(always)]
    pub fn cursor<'a, const MIN: u32>(&self, end: &'a PostingEnd<MIN>) -> Cursor<'a, MIN> {
        let slots = end.slots();
        Cursor {
            slots,
            position: self.head.position,
            index: self.newest,
            newest: slots.at(self.newest),
        }
    }

    #[inline(always)]
    pub fn save<const MIN: u32>(&mut self, cursor: &Cursor<MIN>) {
        (self.head.position, self.newest) = (cursor.position, cursor.index);
    }
}

/// The same during a call.
pub struct Cursor<'a, const MIN: u32> {
    slots: Slots<'a, MIN>,
    pub position: u32,
    index: u32,
    newest: Slot<'a, MIN>,
}

impl<'a, const MIN: u32> Cursor<'a, MIN> {
    /// The next slot, if it is free. It stays free until [`Cursor::advance`].
    #[inline(always)]
    pub fn claim(&self, producer: &mut Producer, wr_id: u64) -> Result<TaggedSlot<'a, MIN>> {
        self.slots.claim_after(&mut producer.head, self.position, self.index, wr_id)
    }

    /// Moves on to the claimed slot, and returns the WQE that must be linked to it.
    #[inline(always)]
    pub fn advance(&mut self, claimed: TaggedSlot<'a, MIN>) -> Slot<'a, MIN> {
        (self.position, self.index) = (self.position.wrapping_add(1), claimed.index);
        std::mem::replace(&mut self.newest, claimed.slot)
    }
}
