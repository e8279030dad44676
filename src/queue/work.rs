//! What the two ends of a send or receive queue share: the ring, each slot's `wr_id`, and how far
//! completions have retired it.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use crate::error::{refuse, unlikely};
use crate::mem::{Cyclic, Ring, Shared, Slot, Tagged, TaggedSlot, TaggedView};
use crate::sys::request::Posted;
use crate::{Backlog, Error, Result};

/// The posting side writes it under the queue's lock, and the polling side under the CQ's.
#[repr(C)]
pub struct WorkQueue<const MIN: u32> {
    ids: Cyclic<AtomicU64>,
    pub ring: Ring<MIN>,
    /// How many requests may be outstanding.
    depth: u32,
    /// A closed queue has no room at all.
    is_closed: AtomicBool,
    /// How many requests have been retired. Releasing it hands their slots back to the poster.
    tail: AtomicU32,
    /// The slot of the oldest outstanding request, for cards that name slots.
    oldest_slot: AtomicU32,
}

/// The posting side's own counters.
#[cfg_attr(not(test), derive(Default))]
pub struct Head {
    /// How many requests have been posted.
    pub position: u32,
    /// Posting may go this far without another look at the tail, which another core may own.
    limit: u32,
}

impl<const MIN: u32> WorkQueue<MIN> {
    const NAME: &str = if MIN == 64 { "send queue" } else { "receive queue" };

    pub fn new(ring: Ring<MIN>, depth: u32) -> Result<Shared<Self>> {
        let ids = Cyclic::with_at_least(ring.count())?;
        Shared::new(Self {
            ids,
            ring,
            depth,
            is_closed: AtomicBool::new(false),
            tail: AtomicU32::new(0),
            oldest_slot: AtomicU32::new(0),
        })
    }

    /// How many more requests fit, once `position` have been posted.
    #[inline(always)]
    pub fn room(&self, position: u32) -> u32 {
        let depth = if self.is_closed.load(Ordering::Relaxed) { 0 } else { self.depth };
        depth.saturating_sub(position.wrapping_sub(self.tail.load(Ordering::Acquire)))
    }

    /// Only for a queue that is new or has just been reset, since a [`Head`] remembers its room.
    pub fn set_closed(&self, is_closed: bool) {
        self.is_closed.store(is_closed, Ordering::Relaxed);
    }

    /// Checks that a request may be posted at `position`.
    #[inline(always)]
    fn check_room(&self, head: &mut Head, position: u32) -> Result<()> {
        if position == head.limit {
            unlikely();
            match self.room(position) {
                0 => {
                    let (queue, depth) = (Self::NAME, self.depth);
                    return refuse(Error::QueueFull { queue, depth, backlog: Backlog::Unknown });
                }
                room => head.limit = position.wrapping_add(room),
            }
        }
        Ok(())
    }

    /// `slot` is an index, or a position in a ring of 2^n slots.
    #[inline(always)]
    pub fn id(&self, slot: u32) -> u64 {
        self.ids.at(slot).load(Ordering::Relaxed)
    }

    /// The position of the oldest outstanding request.
    #[inline(always)]
    pub fn oldest(&self) -> u32 {
        self.tail.load(Ordering::Relaxed)
    }

    /// The outstanding position whose low 16 bits are `index`.
    #[inline(always)]
    pub fn position_of(&self, index: u16) -> u32 {
        let oldest = self.oldest();
        oldest.wrapping_add(u32::from(index).wrapping_sub(oldest) & 0xffff)
    }

    /// Retires the request at `position` and all before it, and returns its `wr_id`.
    #[inline(always)]
    pub fn retire(&self, position: u32) -> u64 {
        let wr_id = self.id(position);
        self.tail.store(position.wrapping_add(1), Ordering::Release);
        wr_id
    }

    /// Like [`Self::retire`], for the request in `slot` of a ring of any length.
    #[inline(always)]
    pub fn retire_slot(&self, slot: u32) -> u64 {
        let wr_id = self.id(slot);
        let (oldest, count) = (self.oldest_slot.load(Ordering::Relaxed), self.ring.count());
        // `oldest` may equal `count`, which stands for 0 and gives the same distance.
        let before =
            slot.checked_sub(oldest).unwrap_or(slot.wrapping_add(count).wrapping_sub(oldest));
        self.oldest_slot.store(slot.wrapping_add(1), Ordering::Relaxed);
        self.tail.store(self.oldest().wrapping_add(before).wrapping_add(1), Ordering::Release);
        wr_id
    }

    /// Forgets every request. The CQ must hold no completion for them.
    pub fn reset(&self, head: &mut Head) {
        *head = Head::default();
        self.oldest_slot.store(0, Ordering::Relaxed);
        self.tail.store(0, Ordering::Release);
    }
}

/// The posting side's share in a [`WorkQueue`].
pub struct PostingEnd<const MIN: u32>(Tagged<WorkQueue<MIN>, MIN>);

impl<const MIN: u32> PostingEnd<MIN> {
    pub fn new(queue: Shared<WorkQueue<MIN>>) -> Self {
        Self(Tagged::new(queue, |queue| (&queue.ring, &queue.ids)))
    }

    #[inline(always)]
    pub fn queue(&self) -> &Shared<WorkQueue<MIN>> {
        self.0.owner()
    }

    /// [`Slots::claim`] for a request on its own. Nothing else is loaded until there is room, which
    /// leaves registers free.
    #[inline(always)]
    pub fn claim(&self, head: &mut Head, request: &impl Posted) -> Result<Slot<'_, MIN>> {
        self.queue().check_room(head, head.position)?;
        Ok(self.slots().take(head.position, request.wr_id()))
    }

    #[inline(always)]
    pub fn slots(&self) -> Slots<'_, MIN> {
        Slots { end: self, view: self.0.view() }
    }
}

/// A claimed slot stays free until its position is counted as posted, so the request may still be
/// refused.
#[derive(Clone, Copy)]
pub struct Slots<'a, const MIN: u32> {
    end: &'a PostingEnd<MIN>,
    view: TaggedView<'a, MIN>,
}

impl<'a, const MIN: u32> Slots<'a, MIN> {
    /// The slot for `position` in a ring of 2^n slots, if it is free.
    #[inline(always)]
    pub fn claim(&self, head: &mut Head, position: u32, wr_id: u64) -> Result<Slot<'a, MIN>> {
        self.end.queue().check_room(head, position)?;
        Ok(self.take(position, wr_id))
    }

    #[inline(always)]
    fn take(&self, position: u32, wr_id: u64) -> Slot<'a, MIN> {
        let claimed = self.view.wrapping(position);
        claimed.tag.store(wr_id, Ordering::Relaxed);
        claimed.slot
    }

    /// The same in a ring of any length, where it is the slot after `index`.
    #[inline(always)]
    pub fn claim_after(
        &self,
        head: &mut Head,
        position: u32,
        index: u32,
        wr_id: u64,
    ) -> Result<TaggedSlot<'a, MIN>> {
        self.end.queue().check_room(head, position)?;
        let claimed = self.view.after(index);
        claimed.tag.store(wr_id, Ordering::Relaxed);
        Ok(claimed)
    }

    #[inline(always)]
    pub fn wrapping(&self, position: u32) -> Slot<'a, MIN> {
        self.view.wrapping(position).slot
    }

    #[inline(always)]
    pub fn at(&self, index: u32) -> Slot<'a, MIN> {
        self.view.at(index).slot
    }
}

impl WorkQueue<64> {
    /// Whether any request of a full send queue asked for a completion.
    pub fn has_signalled(&self) -> bool {
        // Both families keep that flag in the same place.
        const FLAGS: u32 = 8;
        const COMPLETION: u32 = 1 << 3;
        let first = self.oldest() % self.ring.count();
        let mut slots = (0..self.depth).map(|n| self.ring.at((first + n) % self.ring.count()));
        slots.any(|slot| slot.load32(FLAGS).get() & COMPLETION != 0)
    }
}

#[cfg(test)]
thread_local! {
    /// Where a new [`Head`] starts, so that a test can reach a wrap without 2^32 posts.
    pub static FIRST_POSITION: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

#[cfg(test)]
impl Default for Head {
    fn default() -> Self {
        Self { position: FIRST_POSITION.get(), limit: FIRST_POSITION.get() }
    }
}
