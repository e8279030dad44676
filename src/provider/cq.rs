//! Creating, arming, resizing and destroying a CQ.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};

use super::poll::{self, Current};
use super::{Context, Family, Placement};
use crate::dma::{DmaRing, Purpose};
use crate::error::{Error, Result};
use crate::heap::Box;
use crate::ibv::Object;
use crate::ibv::verbs::{self, CqInitAttrEx};
use crate::mem::Geometry;
use crate::queue::{CompletionQueue, Consumer, CqFormat, Owner};
use crate::sync::{Lock, Locking};
use crate::wqe::cqe::{CQE_BYTES, CqeFormat};

pub type Cq<F> = Object<verbs::Cq, CqState<F>>;
pub type CqRing = DmaRing<CQE_BYTES>;

#[repr(C)]
pub struct CqState<F: Family> {
    pub queue: CompletionQueue<F::Cq>,
    /// Held by the program from `ibv_start_poll` to `ibv_end_poll`.
    pub current: Lock<Current>,
    pub context: &'static Context<F>,
    /// Counts events, so that the card can tell a new request from one that it has served.
    pub arm_sn: AtomicU32,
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
        let last_vector = context.kernel.context().num_comp_vectors().saturating_sub(1);
        Error::at_most("comp_vector", attr.comp_vector, "the last completion vector", last_vector)?;
        let count = ring_count(context, attr.cqe)?;
        let parent = attr.parent_domain.only_if(attr.comp_mask & Attr::HAS_PARENT_DOMAIN != 0);
        let parent = parent.non_null().map(|pd| context.pd(pd, "parent_domain")).transpose()?;

        Self::create(&context.kernel, |raw| {
            let placement = Placement::new(context, parent);
            let consumer = Consumer::new(new_ring(context, &placement, count)?)?;
            let attr = Attr { cqe: count - 1, comp_mask: 0, ..*attr };
            let format = F::create_cq(context, raw, &attr, &consumer.ring)?;
            let queue = CompletionQueue::new(consumer, format);
            let current = Lock::new(Current::default(), Locking::BIASED);
            Ok(CqState { queue, current, context, arm_sn: 1.into(), placement })
        })
    }

    /// The same, with the functions of `struct ibv_cq_ex`.
    pub fn new_ex(context: &'static Context<F>, attr: &CqInitAttrEx) -> Result<Box<Self>> {
        let mut cq = Self::new(context, attr)?;
        cq.set_poll_ops(poll::ops());
        Ok(cq)
    }

    /// For a queue that completes here.
    pub fn owner(&'static self, names: &'static [&'static str; 2], number: u32) -> Owner {
        Owner { names: Some(names), number, cq: Some(&self.queue), ..Owner::default() }
    }

    pub fn resize(&self, cqe: u32) -> Result<()> {
        let count = ring_count(self.context, cqe)?;
        let mut consumer = self.queue.consumer.lock();
        if count == consumer.ring.count() {
            return Ok(());
        }
        let pending = consumer.count_pending::<<F::Cq as CqFormat>::Cqe>();
        Error::at_most("the number of unpolled completions", pending, "the new size", count - 1)?;
        let ring = new_ring(self.context, &self.placement, count)?;
        consumer.index = F::resize_cq(self, &consumer, &ring)?;
        consumer.ring = ring;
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

fn new_ring<F: Family>(context: &Context<F>, placement: &Placement, count: u32) -> Result<CqRing> {
    let geometry = Geometry { offset: 0, stride: context.family.cqe_size(), count };
    let ring = DmaRing::new(&placement.allocate(geometry.end(), Purpose::Cq)?, geometry)?;
    ring.slots().for_each(|(_, cqe)| <F::Cq as CqFormat>::Cqe::hand_back(cqe));
    // Only a 64-byte CQE has its data in the second half.
    Ok(if geometry.stride == 64 { ring.skip() } else { ring })
}

pub extern "C" fn req_notify_cq<F: Family>(cq: &Cq<F>, solicited_only: c_int) -> c_int {
    cq.queue.format.arm(solicited_only != 0, cq.arm_sn.load(Ordering::Relaxed) & 3);
    0
}

pub extern "C" fn cq_event<F: Family>(cq: &Cq<F>) {
    cq.arm_sn.fetch_add(1, Ordering::Relaxed);
}
