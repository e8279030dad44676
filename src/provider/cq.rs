//! Creating, arming, resizing and destroying a CQ.

use std::ffi::c_int;
use std::sync::Mutex;

use super::poll::{self, Current};
use super::{Context, Family, Opened, Placement};
use crate::error::{Error, Result};
use crate::ibv::refusal::{created, status};
use crate::ibv::verbs::{self, CqInitAttrEx, Ptr};
use crate::ibv::{Object, Owned};
use crate::queue::{CompletionQueue, Consumer, CqFormat};
use crate::sync::{Lock, Locking, lock_mutex};

pub type Cq<F> = Object<verbs::Cq, CqState<F>>;

#[repr(C)]
pub struct CqState<F: Family> {
    pub queue: CompletionQueue<F::Cq>,
    /// Held by the program from `ibv_start_poll` to `ibv_end_poll`.
    pub current: Lock<Current>,
    pub context: &'static Context<F>,
    key: Mutex<F::RingKey>,
    placement: Placement,
}

impl<F: Family> Cq<F> {
    pub fn new(context: &'static Context<F>, attr: &CqInitAttrEx) -> Result<Box<Self>> {
        type Attr = CqInitAttrEx;
        Error::only_bits("comp_mask", attr.comp_mask, Attr::HAS_FLAGS | Attr::HAS_PARENT_DOMAIN)?;
        if attr.comp_mask & Attr::HAS_FLAGS != 0 {
            // Accepted, but the lock stays: other threads may still add and remove QPs.
            Error::only_bits("flags", attr.flags, Attr::SINGLE_THREADED)?;
        }
        // The timestamp takes the place of these two in the CQE.
        let displaced = if attr.wc_flags & Attr::TIMESTAMP != 0 { Attr::SLID_AND_SL } else { 0 };
        Error::only_bits("wc_flags", attr.wc_flags, F::WC_FLAGS & !displaced)?;
        let last_vector = context.kernel.num_comp_vectors().saturating_sub(1);
        Error::at_most("comp_vector", attr.comp_vector, "the last completion vector", last_vector)?;
        let count = ring_count(context, attr.cqe)?;
        let parent = match attr.comp_mask & Attr::HAS_PARENT_DOMAIN {
            0 => None,
            _ => context.pd(attr.parent_domain, "parent_domain")?,
        };

        let placement = Placement::new(context, parent);
        let (ring, key) = F::new_cq_ring(context, &placement, count)?;
        let consumer = Consumer::new(ring)?;
        Self::create(&context.kernel, |raw| {
            let attr = Attr { cqe: count - 1, comp_mask: 0, ..*attr };
            let format = F::create_cq(context, raw, &attr, (&consumer.ring, &key))?;
            let queue = CompletionQueue::new(consumer, format);
            let current = Lock::new(Current::default(), Locking::BIASED);
            Ok(CqState { queue, current, context, key: Mutex::new(key), placement })
        })
    }

    pub fn resize(&self, cqe: u32) -> Result<()> {
        let count = ring_count(self.context, cqe)?;
        let mut consumer = self.queue.consumer.lock();
        if count == consumer.ring.count() {
            return Ok(());
        }
        let pending = consumer.count_pending::<<F::Cq as CqFormat>::Cqe>();
        Error::at_most("the number of unpolled completions", pending, "the new size", count - 1)?;
        let (ring, key) = F::new_cq_ring(self.context, &self.placement, count)?;
        let cq = (&self.raw, &self.queue.format);
        consumer.index = F::resize_cq(&self.context.kernel, cq, &consumer, (&ring, &key))?;
        (consumer.ring, *lock_mutex(&self.key)) = (ring, key);
        Ok(())
    }
}

/// A ring has 2^n CQEs, one of which stays free.
fn ring_count<F: Family>(context: &Context<F>, cqe: u32) -> Result<u32> {
    if cqe.cast_signed() < 1 {
        return Err(Error::invalid("cqe", cqe.cast_signed(), "a CQ holds at least 1 completion"));
    }
    Error::at_most("cqe", cqe, "max_cqe", context.limits.max_cqe)?;
    Ok((cqe + 1).next_power_of_two())
}

pub extern "C" fn create_cq<F: Family>(
    context: &'static Opened<F>,
    cqe: u32,
    channel: Ptr,
    comp_vector: u32,
) -> Option<Box<Cq<F>>> {
    let attr = CqInitAttrEx { cqe, channel, comp_vector, ..CqInitAttrEx::default() };
    created("ibv_create_cq", Cq::new(context, &attr))
}

pub extern "C" fn create_cq_ex<F: Family>(
    context: &'static Opened<F>,
    attr: &CqInitAttrEx,
) -> Option<Box<Cq<F>>> {
    let mut cq = created("ibv_create_cq_ex", Cq::new(context, attr))?;
    cq.set_poll_ops(poll::ops());
    Some(cq)
}

pub extern "C" fn req_notify_cq<F: Family>(cq: &Cq<F>, solicited_only: c_int) -> c_int {
    cq.queue.format.arm(solicited_only != 0);
    0
}

pub extern "C" fn cq_event<F: Family>(cq: &Cq<F>) {
    cq.queue.format.count_event();
}

pub extern "C" fn resize_cq<F: Family>(cq: &Cq<F>, cqe: u32) -> c_int {
    status("ibv_resize_cq", cq.resize(cqe))
}

pub extern "C" fn destroy_cq<F: Family>(cq: Owned<Cq<F>>) -> c_int {
    cq.destroy("ibv_destroy_cq", |cq| cq.context.kernel.destroy_cq(&cq.raw))
}
