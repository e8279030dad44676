//! Takes in the requests that a doorbell announces, at once or, on a late card, after a delay.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use ferrule_rings::{Payload, Posted, SendDoorbell, SendRequest};
use serde::Serialize;

use super::{Requester, SLICE, leaves_the_card};
use crate::explain::Attempt;
use crate::queues::{Pending, QpContext};
use crate::timers::Timer;
use crate::{QpId, QpState};

#[derive(Serialize)]
struct TracedWqe<'a> {
    qpn: u32,
    #[serde(flatten)]
    posted: &'a Posted<SendRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_us: Option<u128>,
}

/// Most delays are short, which keeps programs usable. A process's first few, and a few by
/// chance, are long enough for it to get the CPU back on a busy machine and reuse its buffer.
fn late_delay(rng: &mut Rng, earlier_doorbells: u64) -> Duration {
    const LONG_AT_FIRST: u64 = 4;
    const LONG_ONE_IN: u32 = 128;
    let is_long = rng.u32(..LONG_ONE_IN) == 0 || earlier_doorbells < LONG_AT_FIRST;
    Duration::from_micros(rng.u64(if is_long { 20_000..40_000 } else { 100..1000 }))
}

impl Requester<'_> {
    /// Acts on the doorbell of a QP that has a send queue.
    pub fn ring(&mut self, id: QpId, doorbell: &SendDoorbell) {
        let Some(qp) = self.queues.qps.get_mut(id) else { return };
        let (from, Some(sq)) = (qp.context.clone(), &mut qp.sq) else { return };
        let (process, state) = (&from.owner.process, from.attributes.state);
        let mut fetched = Vec::new();
        let outcome = sq.ring.ring(from.owner.memory(), doorbell, &mut fetched);
        let delay = process.late.get().then(|| {
            late_delay(
                &mut sq.delays,
                process.send_doorbells.replace(process.send_doorbells.get() + 1),
            )
        });
        for posted in &fetched {
            let delay_us = delay.map(|delay| delay.as_micros());
            self.reports.trace(
                process,
                "send_wqe",
                &TracedWqe { qpn: id.number, posted, delay_us },
            );
        }
        // The provider prepares an mlx4 ring only on the way out of RESET.
        if let Err(malformed) = outcome
            && state != QpState::Reset
        {
            self.reports.report_malformed(&from.owner, id, &malformed);
        }
        if matches!(state, QpState::Reset | QpState::Init | QpState::ReadyToReceive) {
            self.reports.counters.dropped += fetched.len() as u64;
            return fetched
                .iter()
                .for_each(|posted| self.explain().early_send(Attempt { from: &from, posted }));
        }

        let was_idle = sq.pending.is_empty();
        let due = self.queues.timers.now + delay.unwrap_or_default();
        if let Some(retries) = sq.progress.as_mut().and_then(|progress| progress.retries.as_mut())
            && std::mem::take(&mut retries.leaves_gap)
        {
            self.queues.timers.set_no_later(Timer::Send(id), due);
        }
        for posted in fetched {
            // A fenced request may rightly send what an earlier read has yet to bring.
            let watched =
                posted.request.as_ref().ok().filter(|request| delay.is_some() && !request.fence);
            let checksum = watched.and_then(|request| self.checksum(&from, request));
            if let Some(sq) = self.queues.qps.sq_mut(id) {
                sq.pending.push_back(Pending { posted: Rc::new(posted), due, checksum });
            }
        }
        if was_idle {
            self.run(id);
        }
    }

    /// The CRC of the bytes that a send or a write gathers from the program's memory.
    fn checksum(&self, from: &QpContext, request: &SendRequest) -> Option<u32> {
        let sends_memory = matches!(request.payload, Payload::Gather(_))
            && leaves_the_card(request)
            && !request.operation.opcode().has_response();
        let source = self.source(from, sends_memory.then_some(&request.payload)?).ok()?;
        let (mut hasher, length) = (crc32fast::Hasher::new(), source.length());
        for start in (0..length.div_ceil(SLICE)).map(|slice| slice * SLICE) {
            hasher.update(&source.to_vec(start..length.min(start + SLICE)).ok()?);
        }
        Some(hasher.finalize())
    }

    /// Warns, once, if the bytes that are about to be sent are not those of the doorbell.
    pub(super) fn check_buffer(
        &mut self,
        attempt: Attempt<'_>,
        request: &SendRequest,
        posted: Option<u32>,
    ) {
        if posted.is_some()
            && self.checksum(attempt.from, request).is_some_and(|now| Some(now) != posted)
        {
            self.explain().buffer_changed(attempt, &request.payload);
            let sq = self.queues.qps.sq_mut(attempt.from.id);
            if let Some(pending) = sq.and_then(|sq| sq.pending.front_mut()) {
                pending.checksum = None;
            }
        }
    }
}
