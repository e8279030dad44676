//! A shared receive queue.

use super::context::Key;
use super::receive::{Chain, Doorbell};
use super::records::Kind;
use super::sizing::RingLayout;
use super::wqe::{HAS_DOORBELL, NEXT_ADDRESS, NEXT_SIZE, RECEIVE};
use super::{InfiniHost, abi};
use crate::Result;
use crate::endian::Be32;
use crate::family::SrqFormat;
use crate::mem::{Purpose, Record, Ring, Shared, Slot, barrier};
use crate::object::{Pd, Placement};
use crate::queue::{FreeList, Outcome, Post, Scatter, SharedQueue, post_each_receive};
use crate::sys::attributes::SrqInit;
use crate::sys::request::PostedReceive;
use crate::sys::{Raw, objects};

pub struct Srq {
    /// Dropped before the ring that it describes.
    _key: Key,
    queue: Shared<SharedQueue>,
    /// Arbel counts here, and Tavor rings the doorbell.
    record: Option<Record>,
    doorbell: Doorbell,
    number: u32,
}

/// Makes `wqe` lead to the one at `next`.
#[inline(always)]
pub fn link(wqe: Slot<32>, next: u32) {
    wqe.store32(NEXT_ADDRESS, Be32::new(next.wrapping_mul(wqe.len()) | RECEIVE));
}

impl Srq {
    pub fn create(
        pd: &Pd<InfiniHost>,
        placement: &Placement,
        raw: &Raw<objects::Srq>,
        attributes: &mut SrqInit,
    ) -> Result<Self> {
        let (card, sizes) = (&pd.context.family, attributes.attr);
        let layout = RingLayout::shared(card.generation(), sizes.max_wr, sizes.max_sge);
        let buffer = placement.allocate(layout.end() as usize, Purpose::Srq)?;
        let ring = Ring::new(buffer, 0, layout.stride, layout.slots)?;
        let queue = SharedQueue::new(ring, sizes.max_sge, placement.threading, link)?;
        let (key, entry) = (Key::for_ring(pd, queue.ring.buffer())?, card.new_record(Kind::Srq)?);
        let command = abi::CreateSrq { lkey: key.lkey(), record: entry.index, page: entry.page };
        let number = pd.context.kernel.create_srq(raw, attributes, command)?;
        let (record, doorbell) = (entry.assign(number), Doorbell::new(card, number));
        Ok(Self { _key: key, queue, record, doorbell, number })
    }

    #[inline(always)]
    fn append_for_tavor(
        &self,
        list: &mut FreeList,
        chain: &mut Chain,
        request: Scatter,
    ) -> Result<()> {
        let ring = &self.queue.ring;
        let index = self.queue.write(list, request)?;
        ring.at(index).store32(NEXT_SIZE, Be32::ZERO);
        // The card may follow the link as soon as it is marked.
        barrier::to_device();
        ring.at(list.newest).store32(NEXT_SIZE, Be32::new(HAS_DOORBELL));
        list.newest = index;
        self.doorbell.extend(chain, ring.offset_of(index), 0);
        Ok(())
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
    fn post_list<'a>(&self, requests: &'a PostedReceive) -> Outcome<'a, PostedReceive> {
        if let Some(record) = &self.record {
            return self.queue.post_list(record, requests);
        }
        let (mut list, mut chain) = (self.queue.list.lock(), Chain::default());
        let outcome = post_each_receive(
            requests,
            #[inline(always)]
            |request| self.append_for_tavor(&mut list, &mut chain, request),
        );
        self.doorbell.ring(chain);
        outcome
    }

    #[inline(always)]
    fn post_quickly(&self, request: &PostedReceive) -> Option<()> {
        if let Some(record) = &self.record {
            return self.queue.post_quickly(record, request);
        }
        let request = Scatter::common(request)?;
        let (mut list, mut chain) = (self.queue.list.lock_at_once()?, Chain::default());
        self.append_for_tavor(&mut list, &mut chain, request).ok()?;
        self.doorbell.ring(chain);
        Some(())
    }
}
