//! Polling: from a CQE to its queue, to its `wr_id`, to the completion. Also cleaning a CQ.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::Polled;
use super::qp_table::{QpTable, Route, Source};
use crate::completion::Wc;
use crate::dma::DmaRing;
use crate::error::{Backlog, Error, Result, likely, unlikely};
use crate::log;
use crate::mem::{Slot, barrier};
use crate::sync::{Lock, Locking};
use crate::wqe::cqe::{CQE_BYTES, Cqe, CqeFormat, CqeKind, QueueId};
use crate::wqe::{SEGMENT, describe};

/// How a family takes CQEs back. The type itself holds the CQ's number, records and doorbell.
pub trait CqFormat: Send + Sync {
    type Cqe: CqeFormat;

    /// If an error CQE stands for more requests than the one in `wqe`, makes it name the next of
    /// them, and says so.
    fn continue_chain(_cqe: Slot, _wqe: Slot) -> bool {
        false
    }

    /// Tells the card that the consumer index has grown by `consumed`, which is not 0, to `index`.
    fn publish(&self, index: u32, consumed: u32);

    /// `arm_sn` is two bits that change with each event.
    fn arm(&self, solicited_only: bool, arm_sn: u32);
}

#[repr(C)]
pub struct CompletionQueue<F> {
    /// It is a real lock even in a thread domain, since other threads may add and remove QPs.
    pub consumer: Lock<Consumer>,
    /// The program reads the ring itself, so our consumer index means nothing.
    pub is_direct: AtomicBool,
    pub format: F,
}

pub struct Consumer {
    /// How many CQEs have been consumed.
    pub index: u32,
    pub ring: DmaRing<CQE_BYTES>,
    pub qps: QpTable,
}

impl Consumer {
    pub fn new(ring: DmaRing<CQE_BYTES>) -> Result<Self> {
        Ok(Self { index: 0, ring, qps: QpTable::new()? })
    }

    /// The oldest CQE that has not been consumed.
    #[inline(always)]
    pub fn pending<F: CqFormat>(&self) -> Option<Cqe<'_>> {
        F::Cqe::pending(&self.ring, self.index)
    }

    /// Retires the request of a successful CQE, and describes it in `wc`. It gives up, with no queue
    /// changed, on any other CQE. If it `is_quick` it calls no function, and so also gives up if
    /// it would have to search the table, or if an SRQ's lock is not with its first owner.
    #[inline(always)]
    fn read<C: CqeFormat>(&self, cqe: Cqe, wc: &mut Wc, is_quick: bool) -> Option<()> {
        wc.qp_num = cqe.qp_num();
        // The commonest gets a copy of its own, which need not look at the opcode again.
        if C::PLAIN_RECEIVE.is_some_and(|plain| likely(plain == cqe.opcode).is_some()) {
            return self.read_receive::<C>(cqe, wc, is_quick);
        }
        match C::kind(cqe) {
            CqeKind::Receive => self.read_receive::<C>(cqe, wc, is_quick),
            CqeKind::Send => {
                cqe.read_send(wc);
                let route = self.qps.get(QueueId::Send(wc.qp_num), is_quick)?;
                let Source::Sq { queue: sq, .. } = &route.source else { return None };
                wc.wr_id = sq.retire(sq.tail(), C::wqe_index(cqe, &sq.wqes.ring)?);
                Some(())
            }
            CqeKind::Error => None,
        }
    }

    #[inline(always)]
    fn read_receive<C: CqeFormat>(&self, cqe: Cqe, wc: &mut Wc, is_quick: bool) -> Option<()> {
        let route = match self.qps.get(QueueId::Receive(wc.qp_num), is_quick) {
            Some(route) => route,
            None => self.qps.get(QueueId::XrcSrq(C::xrc_srqn(cqe)?), is_quick)?,
        };
        C::read_receive(cqe, &route.reading, wc);
        if let Source::Rq(rq) = &route.source {
            let tail = rq.tail();
            wc.wr_id = rq.retire(tail, C::receive_index(cqe, &rq.wqes.ring, tail)?);
            return Some(());
        }
        let Source::Srq(srq) = &route.source else {
            unlikely();
            return None;
        };
        let index = srq.index_in::<C>(cqe)?;
        wc.wr_id = srq.wqes.wr_id(index).load(Ordering::Relaxed);
        match is_quick {
            true => srq.retire::<C>(&*srq.back.try_lock_as_first_owner()?, index),
            false => srq.retire::<C>(&srq.back.lock_inline(), index),
        }
        Some(())
    }

    /// Reads successful CQEs from `index` on, to the end of the lap at most, and says how many.
    #[inline(always)]
    fn read_run<C: CqeFormat>(
        &self,
        index: u32,
        out: &mut [Wc],
        is_quick: bool,
        mut inspect: impl FnMut(Cqe),
    ) -> u32 {
        let (lap, mut count) = (self.ring.lap_in_sign(index), 0);
        for (slot, wc) in self.ring.rest_of_lap(index).zip(out) {
            let Some(cqe) = C::pending_in(slot, lap) else { break };
            inspect(cqe);
            let Some(()) = self.read::<C>(cqe, wc, is_quick) else { break };
            C::hand_back(slot);
            count += 1;
        }
        count
    }

    /// Reads any CQE, and says whether that has used it up. `None` if no queue here has its request.
    #[cold]
    #[inline(never)]
    fn read_any<F: CqFormat>(&self, cqe: Cqe, wc: &mut Wc) -> Option<bool> {
        if F::Cqe::kind(cqe) != CqeKind::Error {
            return self.read::<F::Cqe>(cqe, wc, false).map(|()| true);
        }
        let id = F::Cqe::queue(cqe);
        // Each WQE is read before it is retired, since it may then be posted again.
        let mut fail = |wr_id: &AtomicU64, wqe: &dyn Display| {
            *wc = F::Cqe::read_error(cqe, wr_id.load(Ordering::Relaxed));
            log_failure(id, wc, wqe);
        };
        match &self.qps.get(id, false)?.source {
            Source::Sq { queue: sq, is_datagram } => {
                let ring = &sq.wqes.ring;
                let index = F::Cqe::wqe_index(cqe, ring)? % ring.count();
                let (slot, head) = (ring.at(index), F::Cqe::head_of(ring, index));
                fail(sq.wqes.wr_id(index), &describe::send(slot, head, *is_datagram));
                let goes_on = F::continue_chain(cqe.slot, slot);
                sq.retire(sq.tail(), index);
                Some(!goes_on)
            }
            Source::Rq(rq) => {
                let ring = &rq.wqes.ring;
                let index = F::Cqe::receive_index(cqe, ring, rq.tail())? % ring.count();
                let (slot, end) = (ring.at(index), F::Cqe::receive_bytes(ring, index));
                fail(rq.wqes.wr_id(index), &describe::entries(slot, F::Cqe::RECEIVE_HEADER..end));
                let goes_on = F::continue_chain(cqe.slot, slot);
                rq.retire(rq.tail(), index);
                Some(!goes_on)
            }
            Source::Srq(srq) => {
                let index = srq.index_in::<F::Cqe>(cqe)?;
                let slot = srq.wqes.ring.at(index);
                fail(srq.wqes.wr_id(index), &describe::entries(slot, SEGMENT..slot.len()));
                srq.retire::<F::Cqe>(&srq.back.lock(), index);
                Some(true)
            }
            Source::Nothing => None,
        }
    }

    /// The card fills the ring in order, so the end of what it wrote can be found by bisection.
    pub fn count_pending<C: CqeFormat>(&self) -> u32 {
        let (mut pending, mut most) = (0, self.ring.count());
        while pending < most {
            let middle = pending.midpoint(most);
            match C::pending(&self.ring, self.index.wrapping_add(middle)) {
                Some(_) => pending = middle + 1,
                None => most = middle,
            }
        }
        pending
    }
}

impl<F: CqFormat> CompletionQueue<F> {
    pub fn new(consumer: Consumer, format: F) -> Self {
        Self { consumer: Lock::new(consumer, Locking::BIASED), format, is_direct: false.into() }
    }

    /// Polls one completion, and says whether there was one. `None` leaves a CQE that
    /// [`Consumer::read`] gave up on for [`CompletionQueue::poll`].
    #[inline(always)]
    pub fn poll_one(
        &self,
        consumer: &mut Consumer,
        out: &mut Wc,
        is_quick: bool,
        inspect: impl FnOnce(Cqe),
    ) -> Option<bool> {
        let Some(cqe) = consumer.pending::<F>() else { return Some(false) };
        inspect(cqe);
        consumer.read::<F::Cqe>(cqe, out, is_quick)?;
        F::Cqe::hand_back(cqe.slot);
        self.advance_to(consumer, consumer.index.wrapping_add(1));
        Some(true)
    }

    /// Fills the start of `out`, and says how much of it. `inspect` sees each CQE before it is read.
    #[inline(always)]
    pub fn poll(
        &self,
        consumer: &mut Consumer,
        out: &mut [Wc],
        mut inspect: impl FnMut(Cqe),
    ) -> Result<usize> {
        let count = consumer.read_run::<F::Cqe>(consumer.index, out, true, &mut inspect);
        let (index, polled) = (consumer.index.wrapping_add(count), count as usize);
        if polled < out.len() && F::Cqe::pending(&consumer.ring, index).is_some() {
            return self.poll_on(consumer, out, (index, polled), inspect);
        }
        self.advance_to(consumer, index);
        Ok(polled)
    }

    /// Goes on with a poll that has met the end of a lap, or a CQE that is not quick to read.
    #[cold]
    #[inline(never)]
    fn poll_on(
        &self,
        consumer: &mut Consumer,
        out: &mut [Wc],
        (mut index, mut polled): (u32, usize),
        mut inspect: impl FnMut(Cqe),
    ) -> Result<usize> {
        while let Some(rest @ [_, ..]) = out.get_mut(polled..) {
            let count = consumer.read_run::<F::Cqe>(index, rest, false, &mut inspect);
            (index, polled) = (index.wrapping_add(count), polled + count as usize);
            let Some(wc) = out.get_mut(polled) else { break };
            let Some(cqe) = F::Cqe::pending(&consumer.ring, index) else { break };
            inspect(cqe);
            match consumer.read_any::<F>(cqe, wc) {
                Some(true) => {
                    F::Cqe::hand_back(cqe.slot);
                    index = index.wrapping_add(1);
                }
                Some(false) => {}
                // The good completions are reported now, and the stray one by the next poll.
                None if polled > 0 => break,
                None => {
                    let number = F::Cqe::queue(cqe).number();
                    F::Cqe::hand_back(cqe.slot);
                    self.advance_to(consumer, index.wrapping_add(1));
                    return Err(Error::StrayCompletion { number });
                }
            }
            polled += 1;
        }
        self.advance_to(consumer, index);
        Ok(polled)
    }

    #[inline(always)]
    fn advance_to(&self, consumer: &mut Consumer, index: u32) {
        let consumed = index.wrapping_sub(std::mem::replace(&mut consumer.index, index));
        if consumed > 0 {
            self.format.publish(index, consumed);
        }
    }

    /// Drops the completions of a queue that the card has stopped using. The others keep their
    /// order, and slide toward the newest end, because the card may be writing beyond it.
    pub fn clean(&self, id: QueueId) {
        if self.is_direct.load(Ordering::Relaxed) {
            return;
        }
        let consumer = &mut *self.consumer.lock();
        let Consumer { index, ring, qps } = &*consumer;
        let slot = |ahead: u32| ring.wrapping(index.wrapping_add(ahead));
        let mut removed = 0;
        for ahead in (0..consumer.count_pending::<F::Cqe>()).rev() {
            let cqe = F::Cqe::in_slot(slot(ahead));
            if F::Cqe::queue(cqe) == id {
                if let Some(Route { source: Source::Srq(srq), .. }) = qps.get(id, false)
                    && let Some(wqe) = srq.index_in::<F::Cqe>(cqe)
                {
                    srq.retire::<F::Cqe>(&srq.back.lock(), wqe);
                }
                removed += 1;
            } else if removed > 0 {
                F::Cqe::overwrite(slot(ahead + removed), cqe.slot);
            }
        }
        (0..removed).for_each(|ahead| F::Cqe::hand_back(slot(ahead)));
        // The CQEs that moved must be in place before the card reuses the slots that they left.
        barrier::to_device();
        self.advance_to(consumer, consumer.index.wrapping_add(removed));
    }

    /// The table must have room for it.
    pub fn attach(&self, id: QueueId, source: Source) {
        self.consumer.lock().qps.insert(id, source);
    }

    /// Cleans up after a queue that the kernel has destroyed, and forgets it.
    pub fn detach(&self, id: QueueId) {
        self.clean(id);
        self.consumer.lock().qps.remove(id);
    }
}

impl<F: CqFormat> Polled for CompletionQueue<F> {
    fn backlog(&self) -> Backlog {
        match self.consumer.try_peek().filter(|_| !self.is_direct.load(Ordering::Relaxed)) {
            Some(consumer) => match consumer.pending::<F>() {
                Some(_) => Backlog::Unpolled,
                None => Backlog::InFlight,
            },
            None => Backlog::Unknown,
        }
    }
}

fn log_failure(id: QueueId, wc: &Wc, wqe: &dyn Display) {
    if log::is_enabled() {
        let Wc { qp_num, wr_id, status, vendor_err, .. } = wc;
        let kind = if matches!(id, QueueId::Send(_)) { "send" } else { "receive" };
        log::print(format_args!(
            "QP {qp_num:#x}: {kind} wr_id {wr_id} failed: {status}, vendor error {vendor_err:#x}{wqe}"
        ));
    }
}
