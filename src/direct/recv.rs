//! A QP's own receive queue, and an SRQ.

use std::collections::{HashMap, VecDeque};

use super::memory::OwnedRing;
use super::window::{NOT_OUTSTANDING, Window};
use super::{Cqe, Doorbell, Layout, Memory, SrqCap};
use crate::error::{Backlog, Error, Result};
use crate::format::Format;
use crate::mlx4::cqe::Mlx4Cqe;
use crate::mthca::Generation;
use crate::mthca::cqe::MthcaCqe;
use crate::mthca::wqe::{LONGEST_RECEIVE_CHAIN, RECEIVE_DOORBELL};
use crate::mthca::wqe::{link_tavor_receive, prepare_rq, tavor_receive_doorbell};
use crate::request::Sge;
use crate::wqe::builder::{check_number, check_scatter_list, scatter};
use crate::wqe::cqe::CqeFormat;
use crate::wqe::payload::Payload;
use crate::wqe::{END_OF_LIST, SEGMENT, Wqe};

/// Writes receive WQEs into the slots that a queue chooses.
#[derive(Debug)]
struct Writer<'a> {
    format: Format,
    is_srq: bool,
    number: u32,
    max_sge: u32,
    ring: OwnedRing<'a, 16>,
    /// The WQE that was posted last. Tavor links the next one to it.
    newest: u32,
    /// How many requests the queue has ever had.
    posted: u32,
    /// How many of those no doorbell has announced.
    unannounced: u32,
    /// On Tavor, the offset and the size of the first of them.
    first: u32,
}

impl<'a> Writer<'a> {
    fn new(
        format: Format,
        is_srq: bool,
        number: u32,
        max_sge: u32,
        ring: OwnedRing<'a, 16>,
    ) -> Self {
        let newest = ring.before(0);
        Self { format, is_srq, number, max_sge, ring, newest, posted: 0, unannounced: 0, first: 0 }
    }

    /// Returns how many bytes of the slot the card will read.
    fn write(&mut self, index: u32, sges: &[Sge]) -> Result<u32> {
        let is_tavor = self.format == Format::Tavor;
        if is_tavor && self.unannounced == LONGEST_RECEIVE_CHAIN {
            let rule =
                "Tavor's doorbell announces at most 256 receives: ring it before posting more";
            return Err(Error::Misuse { rule });
        }
        let limit_name = if self.is_srq { "the SRQ's max_sge" } else { "max_recv_sge" };
        check_scatter_list(sges, limit_name, self.max_sge)?;
        // Where a link gives the WQE's size, the list needs no end.
        let room = if is_tavor && !self.is_srq { 0 } else { self.max_sge };
        let slot = self.ring.at(index);
        let used = scatter(slot, self.header(), sges)?;
        let entries = used + u32::from(Payload::scatter(slot, self.header()).end(used, room));
        if is_tavor {
            let segments = link_tavor_receive([self.ring.at(self.newest), slot], used, self.is_srq);
            if self.unannounced == 0 {
                self.first = self.ring.geometry().offset_of(index) | segments;
            }
        }
        (self.newest, self.posted) = (index, self.posted.wrapping_add(1));
        self.unannounced = self.unannounced.saturating_add(1);
        Ok(self.header() + entries * SEGMENT)
    }

    /// The bytes before a scatter list.
    fn header(&self) -> u32 {
        match (self.is_srq, self.format) {
            (true, _) => SEGMENT,
            (false, Format::ConnectX) => Mlx4Cqe::RECEIVE_HEADER,
            (false, _) => MthcaCqe::RECEIVE_HEADER,
        }
    }

    fn doorbell(&mut self) -> Option<Doorbell> {
        let count = std::mem::take(&mut self.unannounced);
        (count > 0).then(|| match self.format {
            Format::Tavor => {
                let value = tavor_receive_doorbell(self.number, self.first, count);
                Doorbell::for_double_word(RECEIVE_DOORBELL, value)
            }
            _ => Doorbell::for_posted(self.posted),
        })
    }
}

/// The receive queue of a QP.
#[derive(Debug)]
pub struct ReceiveQueue<'a> {
    writer: Writer<'a>,
    window: Window,
}

impl<'a> ReceiveQueue<'a> {
    /// Sets up the receive ring in `memory`, which is the whole buffer of a QP that has had no
    /// receives since it was created or reset.
    pub fn new(layout: &Layout, qp_num: u32, memory: Memory<'a>) -> Result<Self> {
        check_number("qp_num", qp_num)?;
        let (format, cap) = (layout.format(), layout.cap());
        if cap.max_recv_wr == 0 {
            return Err(Error::Misuse { rule: "this QP has no receive ring" });
        }
        let ring = OwnedRing::zeroed(memory, layout.rq())?;
        if let Some(generation) = Generation::of(format) {
            prepare_rq(generation, &ring, cap.max_recv_sge);
        }
        let window = Window::new(ring.count(), cap.max_recv_wr);
        Ok(Self { writer: Writer::new(format, false, qp_num, cap.max_recv_sge, ring), window })
    }

    /// Writes a receive WQE that scatters a message over `sges`, and returns its index in the ring.
    ///
    /// A refused request is not posted. Tavor needs a doorbell for every 256 requests.
    pub fn post(&mut self, sges: &[Sge]) -> Result<u32> {
        let index = self.window.claim("receive queue")?;
        self.window.advance(self.writer.write(index, sges)?);
        Ok(index)
    }

    /// The doorbell for the requests that were posted since the last one, if there are any.
    #[must_use = "the card learns nothing until the doorbell is rung"]
    pub fn doorbell(&mut self) -> Option<Doorbell> {
        self.writer.doorbell()
    }

    /// Frees the slot of the request that `cqe` completes, and returns the index that
    /// [`ReceiveQueue::post`] gave for it.
    ///
    /// After an error every outstanding request fails, but Tavor does not write a CQE for each.
    pub fn retire(&mut self, cqe: &Cqe) -> Result<u32> {
        cqe.check_queue(self.writer.format, false, Some(self.writer.number))?;
        self.window.retire(cqe.receive_index_in(&self.writer.ring, self.window.oldest()))
    }

    /// How many requests have been posted and not retired.
    pub fn outstanding(&self) -> u32 {
        self.window.outstanding()
    }

    /// A copy of the WQE at `index`, as far as the card reads it, if it is outstanding.
    pub fn wqe(&self, index: u32) -> Option<Wqe> {
        self.window.length(index).map(|length| Wqe::copy_of(self.writer.ring.at(index), length))
    }

    /// The buffer that the ring is in.
    pub fn memory(&self) -> &Memory<'a> {
        self.writer.ring.memory()
    }
}

/// An SRQ. Its requests complete in any order.
#[derive(Debug)]
pub struct SharedReceiveQueue<'a> {
    writer: Writer<'a>,
    /// The free WQEs, in the order of their links in the ring.
    free: VecDeque<u32>,
    /// The free WQE after those. It is kept back, so that there is always one to link the next to.
    last: u32,
    /// The index and the size of each WQE that has been posted and not retired.
    outstanding: HashMap<u32, u32>,
}

impl<'a> SharedReceiveQueue<'a> {
    /// Sets up the ring of an SRQ that has had no receives. [`SrqCap::ring`] says how long `memory`
    /// must be.
    pub fn new(format: Format, cap: &SrqCap, srqn: u32, memory: Memory<'a>) -> Result<Self> {
        check_number("srqn", srqn)?;
        let ring = OwnedRing::zeroed(memory, cap.ring(format)?)?;
        for (_, slot) in ring.slots() {
            (1..slot.len() / SEGMENT).for_each(|entry| END_OF_LIST.store(slot, entry * SEGMENT));
        }
        let (count, writer) = (ring.count(), Writer::new(format, true, srqn, cap.max_sge, ring));
        let mut queue =
            Self { writer, free: VecDeque::new(), last: 0, outstanding: HashMap::new() };
        (1..count).for_each(|index| queue.release(index));
        Ok(queue)
    }

    fn release(&mut self, index: u32) {
        let last = self.writer.ring.at(self.last);
        match self.writer.format {
            Format::ConnectX => Mlx4Cqe::link_srq(last, index),
            _ => MthcaCqe::link_srq(last, index),
        }
        self.free.push_back(std::mem::replace(&mut self.last, index));
    }

    /// Writes a receive WQE that scatters a message over `sges`, and returns its index in the ring.
    ///
    /// A refused request is not posted. Tavor needs a doorbell for every 256 requests.
    pub fn post(&mut self, sges: &[Sge]) -> Result<u32> {
        let (depth, backlog) = (self.writer.ring.count() - 1, Backlog::Unknown);
        let &index = self.free.front().ok_or(Error::QueueFull { queue: "SRQ", depth, backlog })?;
        self.outstanding.insert(index, self.writer.write(index, sges)?);
        self.free.pop_front();
        Ok(index)
    }

    /// The doorbell for the requests that were posted since the last one, if there are any.
    #[must_use = "the card learns nothing until the doorbell is rung"]
    pub fn doorbell(&mut self) -> Option<Doorbell> {
        self.writer.doorbell()
    }

    /// Frees the slot of the request that `cqe` completes, and returns the index that
    /// [`SharedReceiveQueue::post`] gave for it. Only an XRC CQE names its SRQ, so for any other the
    /// caller must know that the CQE's QP uses this one.
    pub fn retire(&mut self, cqe: &Cqe) -> Result<u32> {
        cqe.check_queue(self.writer.format, false, None)?;
        if cqe.xrc_srqn().is_some_and(|srqn| srqn != self.writer.number) {
            return Err(Error::Misuse { rule: "the CQE is for another SRQ" });
        }
        let index = cqe
            .index_in(&self.writer.ring)
            .filter(|index| self.outstanding.remove(index).is_some());
        index.inspect(|&index| self.release(index)).ok_or(NOT_OUTSTANDING)
    }

    /// How many requests have been posted and not retired.
    pub fn outstanding(&self) -> u32 {
        self.outstanding.len().try_into().unwrap_or(u32::MAX)
    }

    /// A copy of the WQE at `index`, as far as the card reads it, if it is outstanding.
    pub fn wqe(&self, index: u32) -> Option<Wqe> {
        self.outstanding.get(&index).map(|&length| Wqe::copy_of(self.writer.ring.at(index), length))
    }

    /// The buffer that the ring is in.
    pub fn memory(&self) -> &Memory<'a> {
        self.writer.ring.memory()
    }
}
