//! A shared receive queue.

use super::{ConnectX, abi};
use crate::Result;
use crate::family::SrqFormat;
use crate::mem::{Purpose, Record, Ring, Shared, Slot};
use crate::object::{Context, Placement};
use crate::queue::{Outcome, Post, SharedQueue};
use crate::sys::attributes::SrqInit;
use crate::sys::request::PostedReceive;
use crate::sys::{Raw, objects};
use crate::wqe::UNIT;

pub struct Srq {
    pub(super) queue: Shared<SharedQueue>,
    pub(super) record: Record,
    number: u32,
}

/// Makes `wqe` lead to the one at `next`.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "an SRQ has at most 2^16 WQEs")]
pub fn link(wqe: Slot<32>, next: u32) {
    wqe.store16(2, next as u16);
}

impl Srq {
    pub fn create(
        context: &Context<ConnectX>,
        placement: &Placement,
        raw: &Raw<objects::Srq>,
        attributes: &mut SrqInit,
    ) -> Result<Self> {
        let entries = attributes.attr.max_sge;
        let slots = (attributes.attr.max_wr + 1).next_power_of_two();
        let stride = ((1 + entries) * UNIT).next_power_of_two().max(2 * UNIT);
        let buffer = placement.allocate(slots as usize * stride as usize, Purpose::Srq)?;
        let record = context.new_record()?;
        let command = abi::CreateRing { buffer: buffer.address(), record: record.cell().address() };
        let ring = Ring::new(buffer, 0, stride, slots)?;
        let queue = SharedQueue::new(ring, entries, placement.threading, link)?;
        let number = context.kernel.create_srq(raw, attributes, command)?;
        Ok(Self { queue, record, number })
    }
}

impl SrqFormat for Srq {
    fn number(&self) -> u32 {
        self.number
    }

    fn queue(&self) -> &Shared<SharedQueue> {
        &self.queue
    }
}

impl Post for Srq {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a PostedReceive) -> Outcome<'a, PostedReceive> {
        self.queue.post_list(&self.record, list)
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedReceive) -> Option<()> {
        self.queue.post_quickly(&self.record, request)
    }
}
