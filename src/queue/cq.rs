//! Polling: from a CQE to its queue, to its `wr_id`, to the completion. Also cleaning a CQ.

use std::fmt::Display;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use super::qp_table::QpTable;
use super::{FreeList, RecvSource};
use crate::completion::Wc;
use crate::dma::DmaRing;
use crate::error::{Backlog, Error, Result};
use crate::log;
use crate::mem::{Slot, barrier};
use crate::sync::{Guard, Lock, Locking};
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

    fn arm(&self, solicited_only: bool);

    /// The program has received a completion event.
    fn count_event(&self);
}

#[repr(C)]
pub struct CompletionQueue<F> {
    /// It is a real lock even in a thread domain, since other threads may add and remove QPs.
    pub consumer: Lock<Consumer>,
    pub format: F,
    /// The program reads the ring itself, so our consumer index means nothing.
    pub is_direct: AtomicBool,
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

    /// Retires the request of a successful CQE, and describes it in `out`. It gives up, with nothing
    /// changed, on any other CQE, or if `receiver` or `lock_srq` does.
    #[inline(always)]
    fn read<C: CqeFormat>(
        &self,
        cqe: Cqe,
        out: &mut MaybeUninit<Wc>,
        receiver: impl FnOnce(u32) -> QueueId,
        lock_srq: impl FnOnce(&FreeList) -> Option<Guard<()>>,
    ) -> Option<()> {
        let (kind, qp_num) = (C::kind(cqe), cqe.qp_num());
        let base = |wr_id| Wc { wr_id, qp_num, ..Wc::default() };
        match kind {
            CqeKind::Receive => {
                let route = self.qps.receiver(receiver(qp_num))?;
                let wr_id = match &route.source {
                    RecvSource::Own(rq) => {
                        rq.retire(C::receive_index(cqe, &rq.wqes.ring, rq.tail())?)
                    }
                    RecvSource::Srq(srq) => {
                        let index = srq.index_in::<C>(cqe)?;
                        srq.retire::<C>(lock_srq(srq)?, index)
                    }
                };
                C::read_receive(cqe, base(wr_id), &route.port, out);
            }
            CqeKind::Send => {
                let sq = &self.qps.sender(qp_num)?.queue;
                out.write(cqe.read_send(base(sq.retire(C::wqe_index(cqe, &sq.wqes.ring)?))));
            }
            CqeKind::Error => return None,
        }
        Some(())
    }

    /// [`Consumer::read`] for nearly every CQE. It calls no function.
    #[inline(always)]
    fn read_common<C: CqeFormat>(&self, cqe: Cqe, out: &mut MaybeUninit<Wc>) -> Option<()> {
        self.read::<C>(cqe, out, QueueId::Receive, |srq| srq.back.try_lock_as_first_owner())
    }

    /// Reads any CQE, and says whether that has used it up. `None` if no queue here has its request.
    #[cold]
    #[inline(never)]
    fn read_any<F: CqFormat>(&self, cqe: Cqe, out: &mut MaybeUninit<Wc>) -> Option<bool> {
        let id = F::Cqe::queue(cqe);
        if F::Cqe::kind(cqe) != CqeKind::Error {
            return self
                .read::<F::Cqe>(cqe, out, |_| id, |srq| Some(srq.back.lock()))
                .map(|()| true);
        }
        // Each WQE is read before it is retired, since it may then be posted again.
        let mut fail = |wr_id: &std::sync::atomic::AtomicU64, wqe: &dyn Display| {
            log_failure(id, out.write(F::Cqe::read_error(cqe, wr_id.load(Ordering::Relaxed))), wqe);
        };
        let goes_on;
        if let QueueId::Send(qp_num) = id {
            let super::SendRoute { queue: sq, is_datagram } = self.qps.sender(qp_num)?;
            let index = F::Cqe::wqe_index(cqe, &sq.wqes.ring)? % sq.wqes.ring.count();
            let (slot, head) = (sq.wqes.ring.at(index), F::Cqe::head_of(&sq.wqes.ring, index));
            fail(sq.wqes.wr_id(index), &describe::Send { slot, head, is_datagram: *is_datagram });
            goes_on = F::continue_chain(cqe.slot, slot);
            sq.retire(index);
            return Some(!goes_on);
        }
        match &self.qps.receiver(id)?.source {
            RecvSource::Own(rq) => {
                let ring = &rq.wqes.ring;
                let index = F::Cqe::receive_index(cqe, ring, rq.tail())? % ring.count();
                let (slot, end) = (ring.at(index), F::Cqe::receive_bytes(ring, index));
                fail(
                    rq.wqes.wr_id(index),
                    &describe::Entries { slot, start: F::Cqe::RECEIVE_HEADER, end },
                );
                goes_on = F::continue_chain(cqe.slot, slot);
                rq.retire(index);
            }
            RecvSource::Srq(srq) => {
                let index = srq.index_in::<F::Cqe>(cqe)?;
                let slot = srq.wqes.ring.at(index);
                fail(
                    srq.wqes.wr_id(index),
                    &describe::Entries { slot, start: SEGMENT, end: slot.len() },
                );
                goes_on = false;
                srq.retire::<F::Cqe>(srq.back.lock_slowly(), index);
            }
        }
        Some(!goes_on)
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

    /// Polls one completion, and says whether there was one. It calls no function, and so gives up
    /// on a CQE that needs more; [`CompletionQueue::poll`] then takes that.
    #[inline(always)]
    pub fn poll_one(
        &self,
        consumer: &mut Consumer,
        out: &mut MaybeUninit<Wc>,
        inspect: impl FnOnce(Cqe),
    ) -> Option<bool> {
        let Some(cqe) = F::Cqe::pending(&consumer.ring, consumer.index) else { return Some(false) };
        consumer.read_common::<F::Cqe>(cqe, out)?;
        inspect(cqe);
        F::Cqe::hand_back(cqe.slot);
        consumer.index = consumer.index.wrapping_add(1);
        self.format.publish(consumer.index, 1);
        Some(true)
    }

    /// Fills the start of `out`, and says how much of it. `inspect` sees each CQE that was read.
    #[inline(always)]
    pub fn poll(
        &self,
        consumer: &mut Consumer,
        out: &mut [MaybeUninit<Wc>],
        mut inspect: impl FnMut(Cqe),
    ) -> Result<usize> {
        let (mut index, room) = (consumer.index, out.len());
        let mut rest = out.iter_mut();
        while rest.len() > 0
            && let Some(cqe) = F::Cqe::pending(&consumer.ring, index)
            && let Some(wc) = rest.next()
        {
            let common = consumer.read_common::<F::Cqe>(cqe, wc).map(|()| true);
            let Some(is_used_up) = common.or_else(|| consumer.read_any::<F>(cqe, wc)) else {
                // The good completions are reported now, and the stray one by the next poll.
                return self.stop_at_stray(consumer, index, room - rest.len() - 1);
            };
            inspect(cqe);
            if is_used_up {
                F::Cqe::hand_back(cqe.slot);
                index = index.wrapping_add(1);
            }
        }
        self.advance_to(consumer, index);
        Ok(room - rest.len())
    }

    /// The CQE at `index` belongs to no queue of this CQ. It is consumed if it is the poll's first.
    #[cold]
    #[inline(never)]
    fn stop_at_stray(&self, consumer: &mut Consumer, index: u32, polled: usize) -> Result<usize> {
        let Some(cqe) = F::Cqe::pending(&consumer.ring, index).filter(|_| polled == 0) else {
            self.advance_to(consumer, index);
            return Ok(polled);
        };
        let (QueueId::Send(number) | QueueId::Receive(number) | QueueId::XrcSrq(number)) =
            F::Cqe::queue(cqe);
        F::Cqe::hand_back(cqe.slot);
        self.advance_to(consumer, index.wrapping_add(1));
        Err(Error::StrayCompletion { number })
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
        let consumer = &mut *self.consumer.lock_slowly();
        let Consumer { index, ring, qps } = &*consumer;
        let slot = |ahead: u32| ring.wrapping(index.wrapping_add(ahead));
        let mut removed = 0;
        for ahead in (0..consumer.count_pending::<F::Cqe>()).rev() {
            let cqe = F::Cqe::in_slot(slot(ahead));
            if F::Cqe::queue(cqe) == id {
                if let Some(RecvSource::Srq(srq)) = qps.receiver(id).map(|route| &route.source)
                    && let Some(wqe) = srq.index_in::<F::Cqe>(cqe)
                {
                    srq.retire::<F::Cqe>(srq.back.lock_slowly(), wqe);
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

    /// Cleans up after a queue that the kernel has destroyed, and forgets it.
    pub fn detach(&self, id: QueueId) {
        self.clean(id);
        self.consumer.lock_slowly().qps.remove(id);
    }

    /// Whether completions await polling, if that can be seen without disturbing the poller.
    pub fn backlog(&self) -> Backlog {
        match self.consumer.try_peek().filter(|_| !self.is_direct.load(Ordering::Relaxed)) {
            Some(consumer) => match F::Cqe::pending(&consumer.ring, consumer.index) {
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
