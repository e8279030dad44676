//! The bookkeeping of a send or receive queue: which slots are free, and each one's `wr_id`.
//!
//! A WQE's *position* counts on from lap to lap, and its low bits are its index in the ring. Tavor's
//! rings need not have 2^n slots, so there positions skip the unused indices at the end of a lap.
#![expect(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::dma::{Buffer, DmaRing};
use crate::endian::Be64;
use crate::error::{Backlog, Error, Result, likely, refuse};
use crate::heap::{Arc, Cyclic};
use crate::mem::{Geometry, Ring, Slot};

/// A ring of WQEs, with the `wr_id` of each.
///
/// Debuggers and the software card's findings name requests by reading this: each queue's object
/// points at one, and it starts with the array, the array's mask and the address of the first WQE.
#[repr(C)]
pub struct Wqes<const MIN: u32> {
    wr_ids: Cyclic<AtomicU64>,
    pub ring: DmaRing<MIN>,
}

impl<const MIN: u32> Wqes<MIN> {
    pub fn new(ring: DmaRing<MIN>) -> Result<Self> {
        Ok(Self { wr_ids: Cyclic::with_at_least(ring.count())?, ring })
    }

    /// The slot at `index`, with its `wr_id` set if one is given.
    #[inline(always)]
    pub fn claim(&self, index: u32, wr_id: Option<&u64>) -> Slot<'_> {
        let place = self.ring.at(index).start().as_ptr();
        // SAFETY: the index is in the ring, and the array is at least as long.
        unsafe {
            wr_id.inspect(|&&id| {
                self.wr_ids.start().add(index as usize).as_ref().store(id, Ordering::Relaxed)
            });
            self.ring.slot(place)
        }
    }

    /// `index` may also be a position.
    #[inline(always)]
    pub fn wr_id(&self, index: u32) -> &AtomicU64 {
        self.wr_ids.at(index)
    }
}

/// What the two sides of a queue share. The posting side writes it under the queue's lock, and the
/// polling side under the CQ's.
#[repr(C)]
pub struct WorkQueue<const MIN: u32> {
    pub wqes: Wqes<MIN>,
    /// The position after the last request that was retired. Releasing it frees their slots.
    tail: AtomicU32,
}

impl<const MIN: u32> WorkQueue<MIN> {
    #[inline(always)]
    pub fn tail(&self) -> u32 {
        self.tail.load(Ordering::Relaxed)
    }

    /// Retires the request at `index` and the unsignalled ones from `tail` on, and returns its `wr_id`.
    #[inline(always)]
    pub fn retire(&self, tail: u32, index: u32) -> u64 {
        let position = tail.wrapping_add(index.wrapping_sub(tail) & self.wqes.wr_ids.mask());
        let wr_id = self.wqes.wr_id(position).load(Ordering::Relaxed);
        self.tail.store(position.wrapping_add(1), Ordering::Release);
        wr_id
    }
}

/// The posting side of a queue.
#[repr(C)]
pub struct Producer<const MIN: u32> {
    /// Has the top bit of a WQE set on odd laps.
    owner_bit: Cell<Be64>,
    index: Cell<u32>,
    /// The end of the free slots or of the lap, whichever is nearer, so that one comparison covers
    /// both. It spares most posts a look at the tail, which another core may own. At most the count.
    limit: Cell<u32>,
    /// The position of this lap's first slot.
    lap_start: Cell<u32>,
    // Copies, so that posting need not touch the cache line of `queue`, which is the polling side's.
    wr_ids: NonNull<AtomicU64>,
    ring: DmaRing<MIN>,
    queue: Arc<WorkQueue<MIN>>,
    /// How many requests may be outstanding.
    depth: u32,
    /// A closed queue takes no requests at all.
    is_closed: bool,
    draft: Draft,
}

/// The free slots that a batch has written in. They stay free until it is complete.
#[repr(C)]
struct Draft {
    /// How far `next` may go without a second look. At most the count.
    limit: u32,
    /// The index of the first, less the count if the batch has wrapped round.
    first: u32,
    next: u32,
    /// Always the place of a slot.
    newest: *mut u8,
}

// SAFETY: its pointers lead into the ring and to atomics in `queue`, which any thread may use.
unsafe impl<const MIN: u32> Send for Producer<MIN> {}

impl<const MIN: u32> Producer<MIN> {
    const NAME: &str = if MIN == 64 { "send queue" } else { "receive queue" };

    pub fn new(buffer: &Arc<Buffer>, geometry: Geometry, depth: u32) -> Result<Self> {
        let wqes = Wqes::new(DmaRing::new(buffer, geometry)?)?;
        let (wr_ids, ring) = (wqes.wr_ids.start(), DmaRing::new(buffer, geometry)?);
        let queue = Arc::new(WorkQueue { wqes, tail: AtomicU32::new(0) })?;
        let draft = Draft { next: 0, limit: 0, first: 0, newest: ring.place(0) };
        let (owner_bit, index, limit, lap_start, is_closed) = Default::default();
        Ok(Self {
            owner_bit,
            index,
            limit,
            lap_start,
            wr_ids,
            ring,
            queue,
            depth,
            is_closed,
            draft,
        })
    }

    #[inline(always)]
    pub fn ring(&self) -> &DmaRing<MIN> {
        &self.ring
    }

    pub fn queue(&self) -> &Arc<WorkQueue<MIN>> {
        &self.queue
    }

    /// Forgets every request, and starts again at `position`, which is the start of an even lap.
    /// The CQ must hold no completion for them.
    pub fn restart_at(&mut self, position: u32) {
        (self.owner_bit, self.index, self.limit) = Default::default();
        self.lap_start.set(position);
        self.queue.tail.store(position, Ordering::Release);
    }

    pub fn set_closed(&mut self, is_closed: bool) {
        (self.is_closed, self.limit) = (is_closed, 0.into());
    }

    /// The index at which the free slots end. Beyond the count, they reach into the next lap.
    #[inline(always)]
    fn end_of_room(&self) -> u32 {
        let tail = self.queue.tail.load(Ordering::Acquire);
        let retired = tail.wrapping_sub(self.lap_start.get()).cast_signed();
        let skipped =
            if retired < 0 { self.queue.wqes.wr_ids.len() - self.ring.count() } else { 0 };
        if self.is_closed { 0 } else { (self.depth + skipped).saturating_add_signed(retired) }
    }

    #[inline(always)]
    pub fn begin_draft(&mut self) {
        let (index, limit) = (self.index.get(), self.limit.get());
        (self.draft.first, self.draft.next, self.draft.limit) = (index, index, limit);
    }

    #[inline(always)]
    pub fn drafted(&self) -> u32 {
        self.draft.next.wrapping_sub(self.draft.first)
    }

    /// Takes one more slot for the batch, unless [`Producer::widen_draft`] must look for room first.
    #[inline(always)]
    pub fn draft(&mut self, wr_id: u64) -> Option<Slot<'_>> {
        let index = Some(self.draft.next).filter(|&next| next < self.draft.limit)?;
        (self.draft.next, self.draft.newest) = (index + 1, self.ring.place(index));
        // SAFETY: the index is below the limit, so it is in the ring, and in the array too.
        unsafe {
            let slot = self.ring.slot(self.draft.newest);
            self.wr_ids.add(index as usize).as_ref().store(wr_id, Ordering::Relaxed);
            Some(slot)
        }
    }

    pub fn widen_draft(&mut self) -> Result<()> {
        let (room, count) = (self.drafted(), self.ring.count());
        let (index, end) = (self.index.get() + room, self.end_of_room());
        if index >= end || room >= self.depth {
            return Err(if self.is_closed { IN_RESET } else { Error::NoRoom { room } });
        }
        let lap = if index < count { 0 } else { count };
        (self.draft.first, self.draft.next) = (self.index.get().wrapping_sub(lap), index - lap);
        self.draft.limit = count.min(end - lap);
        Ok(())
    }

    /// The slot that was drafted last.
    #[inline(always)]
    pub fn newest(&self) -> Slot<'_> {
        // SAFETY: it is always the place of a slot.
        unsafe { self.ring.slot(self.draft.newest) }
    }

    /// Whether `test` holds for any outstanding WQE. `cleared` has the positions for which the last
    /// search found that it does not, so that asking again and again costs no more than asking once.
    pub fn any_outstanding(&self, cleared: &mut Range<u32>, test: impl Fn(Slot) -> bool) -> bool {
        let queue = &self.queue;
        let (tail, head) = (queue.tail(), self.lap_start.get().wrapping_add(self.index.get()));
        if cleared.start != tail {
            *cleared = tail..tail;
        }
        while cleared.end != head {
            if self.ring.get(cleared.end & queue.wqes.wr_ids.mask()).is_some_and(&test) {
                return true;
            }
            cleared.end = cleared.end.wrapping_add(1);
        }
        false
    }
}

const IN_RESET: Error = Error::Misuse { rule: "the QP is in the RESET state" };

/// Where a queue's free slots come from.
pub trait Supply: 'static {
    /// What refusals call the most entries of a receive.
    const MAX_SGE: &str = "max_recv_sge";
    type Cursor<'a>: FreeSlots<'a>;

    fn cursor(&self) -> Self::Cursor<'_>;

    /// The free slots that it knows of are used up.
    fn needs_room(&self) -> bool {
        false
    }
}

impl<const MIN: u32> Supply for Producer<MIN> {
    type Cursor<'a> = Cursor<'a, MIN>;

    #[inline(always)]
    fn cursor(&self) -> Cursor<'_, MIN> {
        let (index, limit, wr_ids) = (self.index.get(), self.limit.get(), self.wr_ids);
        let (place, stride) = (self.ring.place(index), self.ring.geometry().stride);
        Cursor { producer: self, index: index as usize, place, limit, stride, wr_ids }
    }

    fn needs_room(&self) -> bool {
        self.index.get() >= self.limit.get()
    }
}

/// The free slots of a queue, during one call.
pub trait FreeSlots<'a> {
    /// True only if the known ones were used up, and it found more.
    fn make_room(&mut self) -> bool;

    /// The next of the known ones, with its `wr_id` set if one is given. It stays free until
    /// [`FreeSlots::advance`], so its request may still be refused.
    fn claim(&self, wr_id: Option<&u64>) -> Result<Slot<'a>>;

    /// Where that slot starts in its buffer.
    fn offset(&self) -> u32;

    /// The WQE before, for cards that link each WQE to the next.
    fn previous(&self) -> Slot<'a>;

    /// Counts the claimed slot as posted.
    fn advance(&mut self, slot: Slot<'a>);

    /// The position of the next WQE.
    fn position(&self) -> u32;

    /// Keeps the place for the next call.
    fn save(&mut self);
}

/// A [`Producer`] during one call, with what changes from request to request in registers.
pub struct Cursor<'a, const MIN: u32> {
    producer: &'a Producer<MIN>,
    index: usize,
    /// Where the slot at `index` starts.
    place: *mut u8,
    // Copies, since the compiler would load these again after each store to the ring.
    limit: u32,
    stride: u32,
    wr_ids: NonNull<AtomicU64>,
}

#[expect(clippy::cast_possible_truncation, reason = "the index is at most the count")]
impl<'a, const MIN: u32> Cursor<'a, MIN> {
    #[inline(always)]
    pub fn ring(&self) -> &'a Ring<'static, MIN> {
        &self.producer.ring
    }

    /// The index of the next WQE, or the count at the end of a lap.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.index as u32
    }

    pub fn stride(&self) -> u32 {
        self.stride
    }

    /// The slot that is `distance` further on, in a ring of 2^n slots.
    #[inline(always)]
    pub fn ahead(&self, distance: u32) -> Slot<'a> {
        let slot = self.ring().wrapping(self.index().wrapping_add(distance));
        // SAFETY: it is the place of a slot.
        unsafe { self.slot(slot.start().as_ptr()) }
    }

    /// # Safety
    /// As for [`Ring::slot`].
    #[inline(always)]
    unsafe fn slot(&self, place: *mut u8) -> Slot<'a> {
        // SAFETY: the caller's promise, and `Producer::new` made a ring whose slots fill its stride.
        unsafe {
            std::hint::assert_unchecked(self.stride >= MIN);
            Slot::new(NonNull::new_unchecked(place), self.stride)
        }
    }

    /// ConnectX's owner bit for the slot that was claimed last.
    #[inline(always)]
    pub fn owner_bit(&self) -> Be64 {
        self.producer.owner_bit.get()
    }
}

impl<'a, const MIN: u32> FreeSlots<'a> for Cursor<'a, MIN> {
    #[inline(always)]
    fn make_room(&mut self) -> bool {
        if likely(self.index() < self.limit).is_some() {
            return false;
        }
        let Producer { owner_bit, index, limit, lap_start, ring, queue, .. } = self.producer;
        if self.index >= ring.count() as usize {
            lap_start.update(|start| start.wrapping_add(queue.wqes.wr_ids.len()));
            owner_bit.update(|bit| Be64(bit.0 ^ Be64::new(1 << 63).0));
            index.set(0);
            (self.index, self.place) = (0, ring.place(0));
        }
        self.limit = self.producer.end_of_room().min(ring.count());
        limit.set(self.limit);
        self.index() < self.limit
    }

    #[inline(always)]
    fn claim(&self, wr_id: Option<&u64>) -> Result<Slot<'a>> {
        if self.index() >= self.limit {
            let (queue, depth, backlog) =
                (Producer::<MIN>::NAME, self.producer.depth, Backlog::Unknown);
            let full = Error::QueueFull { queue, depth, backlog };
            return refuse(if self.producer.is_closed { IN_RESET } else { full });
        }
        // SAFETY: the index is below the limit, so it is in the ring, and in the array too.
        unsafe {
            wr_id.inspect(|&&id| self.wr_ids.add(self.index).as_ref().store(id, Ordering::Relaxed));
            Ok(self.slot(self.place))
        }
    }

    fn offset(&self) -> u32 {
        self.ring().geometry().offset_of(self.index())
    }

    #[inline(always)]
    fn previous(&self) -> Slot<'a> {
        let ring = self.ring();
        match likely(self.index > 0) {
            // SAFETY: the index is at most the count, so the one before it is in the ring.
            Some(()) => unsafe { ring.slot(ring.step(self.place, -1)) },
            None => ring.clamped(u32::MAX),
        }
    }

    fn advance(&mut self, _: Slot<'a>) {
        (self.index, self.place) = (self.index + 1, self.place.wrapping_add(self.stride as usize));
    }

    fn position(&self) -> u32 {
        self.producer.lap_start.get().wrapping_add(self.index())
    }

    #[inline(always)]
    fn save(&mut self) {
        self.producer.index.set(self.index());
        // A second look spares the request a register.
        self.stride = self.ring().geometry().stride;
    }
}
