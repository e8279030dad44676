//! When a reliable request that did not get through is tried again, and when it is given up.

use std::time::{Duration, Instant};

use super::{Requester, Step};
use crate::attributes::{ENDLESS_RNR_RETRY, ack_timeout, rnr_delay};
use crate::cause::{Discard, DiscardReason};
use crate::explain::Attempt;
use crate::queues::{Progress, Retries, RqId};
use crate::timers::Timer;

/// A send that has met no receive for this long is reported.
const STUCK_AFTER: Duration = Duration::from_secs(2);
/// With endless retries, a send sleeps after this many until a receive is posted. It still looks
/// now and then, in case its path has failed.
const RNR_RETRIES_AWAKE: u8 = 2;
const RNR_SLEEP: Duration = Duration::from_millis(500);
/// A crowd sleeps longer, or its looks would take up all of the card's time.
const RNR_SLEEP_PER_TIMER: Duration = Duration::from_micros(500);

impl Requester<'_> {
    /// With `leaves_gap`, a later packet would draw a PSN sequence NAK, and so an early retry.
    pub(super) fn retry(
        &mut self,
        attempt: Attempt<'_>,
        discard: Discard,
        leaves_gap: bool,
        progress: &mut Progress,
    ) -> Step {
        let (id, now) = (attempt.from.id, self.queues.timers.now);
        let retries = progress.retries.get_or_insert_with(|| Retries::new(now));
        retries.leaves_gap = false;
        let wait = match discard.reason {
            DiscardReason::NoReceive { rq, min_rnr_timer } => {
                self.count_at(id, |counters| counters.rnr_naks_received += 1);
                if let Some(responder) = &discard.at {
                    self.count_at(responder.qp, |counters| counters.rnr_naks_sent += 1);
                }
                let rnr_retry = attempt.from.attributes.rnr_retry;
                if rnr_retry != ENDLESS_RNR_RETRY && retries.rnr_naks >= rnr_retry {
                    return self.give_up(attempt, &discard, retries.since);
                }
                Some(self.wait_after_rnr_nak(attempt, &discard, rq, min_rnr_timer, retries))
            }
            _ => self.wait_for_timeout(attempt, discard, leaves_gap, retries),
        };
        if let Some(wait) = wait {
            self.queues.timers.set(Timer::Send(id), now + wait);
        }
        progress.resend = true;
        Step::Waiting
    }

    fn wait_after_rnr_nak(
        &mut self,
        attempt: Attempt<'_>,
        discard: &Discard,
        rq: Option<RqId>,
        min_rnr_timer: u8,
        retries: &mut Retries,
    ) -> Duration {
        let (from, now, delay) = (attempt.from, self.queues.timers.now, rnr_delay(min_rnr_timer));
        if retries.rnr_naks == 0 && min_rnr_timer == 0 {
            self.explain().longest_rnr_wait(attempt, discard);
        }
        if now >= retries.since + STUCK_AFTER
            && !std::mem::replace(&mut retries.reported_stuck, true)
        {
            self.explain().stuck_send(attempt, discard, STUCK_AFTER);
        }
        (retries.rnr_naks, retries.timeouts) = (retries.rnr_naks.saturating_add(1), 0);
        self.reports.counters.rnr_retries += 1;
        if from.attributes.rnr_retry != ENDLESS_RNR_RETRY || retries.rnr_naks <= RNR_RETRIES_AWAKE {
            return delay;
        }
        if let Some(responder) = discard.at.as_ref().map(|at| at.qp).zip(rq) {
            self.queues.await_receive(from.id, responder, retries.since, now + delay);
        }
        delay.max(RNR_SLEEP).max(RNR_SLEEP_PER_TIMER * self.queues.timers.count())
    }

    /// Gives the time until the next try, or `None` if the QP's timeout is infinite.
    fn wait_for_timeout(
        &mut self,
        attempt: Attempt<'_>,
        discard: Discard,
        leaves_gap: bool,
        retries: &mut Retries,
    ) -> Option<Duration> {
        let from = attempt.from;
        let is_noticed = leaves_gap && self.has_later_request(from.id);
        let wait =
            if is_noticed { Some(Duration::ZERO) } else { ack_timeout(from.attributes.timeout) };
        if wait.is_none() {
            self.explain().endless_send(attempt, &discard);
        } else {
            self.reports.counters.timeouts += 1;
            self.network.count(from.port(), |counters| counters.timeouts += 1);
        }
        if retries.timeouts >= from.attributes.retry_count {
            retries.exhausted = Some(discard);
        }
        retries.timeouts = retries.timeouts.saturating_add(1);
        retries.leaves_gap = leaves_gap && !is_noticed;
        wait
    }

    /// Waits for a delayed packet, unless all the timeouts run out before it `arrives`. Gives
    /// `None` once it is there.
    pub(super) fn await_packet(
        &mut self,
        attempt: Attempt<'_>,
        one_way: Duration,
        arrives: Instant,
        sent: Instant,
    ) -> Option<Step> {
        let (from, now) = (attempt.from, self.queues.timers.now);
        let timeout = ack_timeout(from.attributes.timeout).filter(|_| from.is_reliable());
        let tries = u32::from(from.attributes.retry_count) + 1;
        if timeout
            .map(|timeout| sent + timeout * tries)
            .is_some_and(|last| last < arrives && last <= now)
        {
            return Some(self.give_up(attempt, &DiscardReason::Delayed { one_way }.into(), sent));
        }
        if arrives <= now {
            return None;
        }
        // The path is looked at again at each timeout, since a retry gets through once it has healed.
        let mut timeouts = timeout
            .into_iter()
            .flat_map(|timeout| (1..=tries).map(move |nth| sent + timeout * nth));
        let next =
            timeouts.find(|&expiry| now < expiry).map_or(arrives, |expiry| expiry.min(arrives));
        self.queues.timers.set(Timer::Send(from.id), next);
        Some(Step::Waiting)
    }
}
