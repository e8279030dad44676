//! A completion queue: creating, polling, cleaning and resizing it.

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Context, Destroy, Placement};
use crate::completion::Completion;
use crate::error::unlikely;
use crate::family::{CqFormat, Cqe, Family, Reading};
use crate::mem::{Ring, barrier};
use crate::queue::{Routes, Source, Subject};
use crate::sync::Lock;
use crate::sys::attributes::CqInit;
use crate::sys::{Blank, Object, objects};
use crate::{Backlog, Error, Result, log};

pub type Cq<F> = Object<objects::Cq, CompletionQueue<F>>;

pub struct CompletionQueue<F: Family> {
    pub consumer: Lock<Consumer<F>>,
    /// Held by the program from `ibv_start_poll` to `ibv_end_poll`.
    pub reader: Lock<()>,
    pub format: F::Cq,
    pub context: &'static Context<F>,
    /// The program reads the ring itself, so our consumer index means nothing.
    pub is_direct: AtomicBool,
    placement: Placement,
}

pub struct Consumer<F: Family> {
    /// How many entries have been consumed.
    pub index: u32,
    /// Dropped before the ring that it describes.
    key: <F::Cq as CqFormat<F>>::RingKey,
    pub ring: Ring<32>,
    pub routes: Routes,
}

/// What [`Consumer::next`] found.
enum Next<'a> {
    /// It is in `out`. The entry stays as it is until the index is published.
    Completion(Cqe<'a>),
    Empty,
    /// An entry that belongs to no queue of this CQ. It has not been consumed.
    Stray,
}

impl<F: Family> Consumer<F> {
    #[inline(always)]
    fn next(&mut self, format: &F::Cq, out: &mut MaybeUninit<Completion>) -> Next<'_> {
        let index = self.index;
        let Some(entry) = F::Cq::pending(&self.ring, index) else { return Next::Empty };
        match format.read(entry, &self.routes, out) {
            Some(Reading::Consumed) => {
                F::Cq::hand_back(entry);
                self.index = index.wrapping_add(1);
            }
            Some(Reading::Kept) => {}
            None => {
                unlikely();
                return Next::Stray;
            }
        }
        Next::Completion(entry)
    }

    /// Consumes the stray entry that [`Consumer::next`] stopped at.
    #[cold]
    fn skip_stray(&mut self) -> Error {
        let entry = self.ring.wrapping(self.index);
        let number = F::Cq::subject(entry).number();
        F::Cq::hand_back(entry);
        self.index = self.index.wrapping_add(1);
        Error::StrayCompletion { number }
    }

    fn is_pending(&self, ahead: u32) -> bool {
        F::Cq::pending(&self.ring, self.index.wrapping_add(ahead)).is_some()
    }

    /// The card fills the ring in order, so the end of what it wrote can be found by bisection.
    fn count_pending(&self) -> u32 {
        let (mut pending, mut most) = (0, self.ring.count());
        while pending < most {
            let middle = pending.midpoint(most);
            if self.is_pending(middle) { pending = middle + 1 } else { most = middle }
        }
        pending
    }

    /// Removes the entries of `subject`. The others keep their order, and slide toward the newest
    /// end, because the card may be writing beyond it.
    fn remove_entries(&mut self, subject: Subject) {
        let source = self.routes.receiver(subject).map(|receiver| &receiver.source);
        let mut removed = 0;
        for ahead in (0..self.count_pending()).rev() {
            let position = self.index.wrapping_add(ahead);
            let entry = self.ring.wrapping(position);
            if F::Cq::subject(entry) == subject {
                if let Some(Source::Shared(srq)) = source {
                    F::Cq::retire_shared(entry, srq);
                }
                removed += 1;
            } else if removed > 0 {
                F::Cq::overwrite(self.ring.wrapping(position.wrapping_add(removed)), entry);
            }
        }
        for _ in 0..removed {
            F::Cq::hand_back(self.ring.wrapping(self.index));
            self.index = self.index.wrapping_add(1);
        }
    }
}

impl<F: Family> Cq<F> {
    pub fn create(context: &'static Context<F>, init: &CqInit) -> Result<Box<Self>> {
        Error::only_bits(
            "comp_mask",
            init.comp_mask,
            CqInit::HAS_FLAGS | CqInit::HAS_PARENT_DOMAIN,
        )?;
        if init.comp_mask & CqInit::HAS_FLAGS != 0 {
            // Accepted, but the lock stays: other threads may still add and remove QPs.
            Error::only_bits("flags", init.flags, CqInit::SINGLE_THREADED)?;
        }
        // The timestamp takes the place of these two in the CQE.
        let displaced =
            if init.wc_flags & CqInit::TIMESTAMP != 0 { CqInit::SLID_AND_SL } else { 0 };
        Error::only_bits("wc_flags", init.wc_flags, F::Cq::FIELDS & !displaced)?;
        let last_vector = context.kernel.completion_vectors().saturating_sub(1);
        Error::at_most("comp_vector", init.comp_vector, "the last completion vector", last_vector)?;
        let count = ring_count(context, init.cqe)?;

        let parent = match init.comp_mask & CqInit::HAS_PARENT_DOMAIN {
            0 => None,
            _ => context.pd(init.parent_domain, "parent_domain")?,
        };
        let placement = Placement::new(context, parent);
        let (ring, key) = F::Cq::new_ring(context, &placement, count)?;
        let consumer = Consumer { index: 0, key, ring, routes: Routes::new()? };
        let cq = Blank::new()?;
        let init = CqInit { cqe: count - 1, comp_mask: 0, ..*init };
        let format = F::Cq::create(context, cq.raw(), &init, &consumer.ring, &consumer.key)?;
        let consumer = Lock::new(consumer, placement.threading);
        let reader = Lock::new((), placement.threading);
        let is_direct = AtomicBool::new(false);
        Ok(cq.finish(CompletionQueue { consumer, reader, format, context, is_direct, placement }))
    }

    /// Fills the start of `out`, and says how much of it. `inspect` sees each entry that was read.
    #[inline(always)]
    pub fn poll(
        &self,
        out: &mut [MaybeUninit<Completion>],
        mut inspect: impl FnMut(Cqe),
    ) -> Result<usize> {
        let mut consumer = self.consumer.lock();
        let first = consumer.index;
        let mut polled = 0;
        for completion in out {
            match consumer.next(&self.format, completion) {
                Next::Completion(entry) => {
                    inspect(entry);
                    polled += 1;
                }
                Next::Stray if polled == 0 => {
                    let error = consumer.skip_stray();
                    self.publish(&consumer, first);
                    return Err(error);
                }
                // The good completions are reported now, and the stray one by the next poll.
                Next::Empty | Next::Stray => break,
            }
        }
        self.publish(&consumer, first);
        Ok(polled)
    }

    /// Tells the card what has been consumed since the index was `first`.
    #[inline(always)]
    fn publish(&self, consumer: &Consumer<F>, first: u32) {
        if consumer.index != first {
            self.format.publish(consumer.index, consumer.index.wrapping_sub(first));
        }
    }

    /// Drops the completions of a queue that the card has stopped using.
    pub fn clean(&self, subject: Subject) {
        if !self.is_direct.load(Ordering::Relaxed) {
            let mut consumer = self.consumer.lock();
            let first = consumer.index;
            consumer.remove_entries(subject);
            // The entries that moved must be in place before the card reuses the ones they left.
            barrier::to_device();
            self.publish(&consumer, first);
        }
    }

    /// Cleans up after a queue that the kernel has destroyed, and forgets it.
    pub fn detach(&self, subject: Subject) {
        self.clean(subject);
        self.consumer.lock().routes.remove(subject);
    }

    pub fn resize(&self, entries: u32) -> Result<()> {
        let count = ring_count(self.context, entries)?;
        let mut consumer = self.consumer.lock();
        if count == consumer.ring.count() {
            return Ok(());
        }
        let pending = consumer.count_pending();
        Error::at_most("the number of unpolled completions", pending, "the new size", count - 1)?;
        let (ring, key) = F::Cq::new_ring(self.context, &self.placement, count)?;
        // The key goes first, whether it is this one or the old one that is dropped.
        let mut other = (key, ring);
        let (old, new) = ((&consumer.ring, consumer.index), (&other.1, &other.0));
        consumer.index = self.format.resize(self.context.kernel, &self.raw, old, new)?;
        std::mem::swap(&mut consumer.key, &mut other.0);
        std::mem::swap(&mut consumer.ring, &mut other.1);
        Ok(())
    }

    /// How many completions await polling, if that can be seen without waiting.
    pub fn backlog(&self) -> Backlog {
        let consumer = self.consumer.try_lock().filter(|_| !self.is_direct.load(Ordering::Relaxed));
        consumer.map_or(Backlog::Unknown, |consumer| Backlog::Unpolled(consumer.count_pending()))
    }
}

impl<F: Family> Destroy for Cq<F> {
    fn destroy(&self) -> Result<()> {
        self.context.kernel.destroy_cq(&self.raw)
    }
}

/// A ring has 2^n entries, one of which stays free.
fn ring_count<F: Family>(context: &Context<F>, entries: u32) -> Result<u32> {
    if entries.cast_signed() < 1 {
        return Err(Error::invalid(
            "cqe",
            entries.cast_signed(),
            "a CQ holds at least 1 completion",
        ));
    }
    Error::at_most("cqe", entries, "max_cqe", context.limits.max_cqe)?;
    Ok((entries + 1).next_power_of_two())
}

/// Logs an error completion with its WQE, which must not have been retired yet.
pub fn log_failure(subject: Subject, completion: &Completion, wqe: &dyn fmt::Display) {
    if log::is_enabled() {
        let Completion { qp_num, wr_id, status, vendor_err, .. } = completion;
        let kind = if matches!(subject, Subject::Send(_)) { "send" } else { "receive" };
        log::print(format_args!(
            "QP {qp_num:#x}: {kind} wr_id {wr_id} failed: {status}, vendor error {vendor_err:#x}{wqe}"
        ));
    }
}
