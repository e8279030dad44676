//! A QP's error states, and the flushing of the requests that it still holds.

use std::time::Duration;

use ferrule_rings::{Outcome, Syndrome};

use crate::cause::Downfall;
use crate::finding::{Count, Text};
use crate::qp::{Endpoint, Intake};
use crate::receive::{Consumed, QueueId};
use crate::timers::Timer;
use crate::{Event, Fabric, FindingKind, QpEvent, QpId, QpState};

/// Receives posted to a QP in error ring no doorbell, so the card looks for them: often at first,
/// then at a fraction of the time since the failure.
const FIRST_FLUSH_LOOK: Duration = Duration::from_micros(500);
const SLOWEST_FLUSH_LOOK: Duration = Duration::from_millis(50);
const FLUSH_LOOK_BACKOFF: u32 = 4;
/// The least time between looks at any QP, which keeps the card idle however many have failed.
const FLUSH_LOOK_SPACING: Duration = Duration::from_micros(50);

impl Fabric {
    /// Ties the flushes to come to the failure in hand.
    pub(crate) fn aftermath(&self, id: QpId, state: QpState) -> String {
        let sends = self.qps.get(&id).map_or(0, |qp| qp.sends.len());
        let receives =
            self.receive_queues.get(&QueueId::Own(id)).filter(|_| state == QpState::Error);
        let flushed = match sends + receives.map_or(0, |queue| queue.waiting.len()) {
            0 => "any later request".to_owned(),
            count => format!("{} and any later one", Count(count as u64, "more request")),
        };
        format!("the QP goes to state {state}, which flushes {flushed}")
    }

    /// Puts the doomed QPs into their error states. Their flushes may overrun a CQ and doom more.
    pub(crate) fn fail_doomed(&mut self) {
        while !self.doomed.is_empty() {
            for (id, downfall) in std::mem::take(&mut self.doomed) {
                self.enter_error(id, downfall);
            }
        }
    }

    fn enter_error(&mut self, id: QpId, downfall: Downfall) {
        let Some(qp) = self.qps.get_mut(&id).filter(|qp| qp.end.attributes.state != QpState::Error)
        else {
            return;
        };
        let state = state_after(&qp.end, downfall);
        qp.end.attributes.state = state;
        (qp.retries, qp.downfall) = (None, Some((downfall, self.now)));
        self.timers.cancel(Timer::Send(id));
        if matches!(downfall, Downfall::BrokenCq(_) | Downfall::Injected) {
            self.events.push(Event::Qp(id, QpEvent::Fatal));
        }
        if state == QpState::Error
            && matches!(qp.end.intake, Intake::Queue { queue: QueueId::Shared(_), .. })
        {
            self.events.push(Event::Qp(id, QpEvent::LastWqeReached));
        }
        if matches!(downfall, Downfall::Injected) {
            let process = qp.end.process();
            self.fetch_receives(QueueId::Own(id), None);
            self.tell(process, FindingKind::InjectedFault, (), |fabric| {
                Text::about(
                    id,
                    "failed by `ferrule fault`: IBV_EVENT_QP_FATAL",
                    fabric.aftermath(id, state),
                )
            });
        }
        self.flush_sends(id);
        self.flush_receives(id);
    }

    pub(crate) fn flush_sends(&mut self, id: QpId) {
        while let Some(posted) = self.qps.get_mut(&id).and_then(|qp| qp.sends.pop_front()) {
            self.retire_send(id, posted.slot, Outcome::Failed(Syndrome::Flushed));
        }
    }

    /// Flushes the QP's own receive queue, if it is in state ERR, and keeps an eye on it.
    pub(crate) fn flush_receives(&mut self, id: QpId) {
        let Some(qp) = self.qps.get(&id).filter(|qp| qp.end.attributes.state == QpState::Error)
        else {
            return;
        };
        let (Intake::Queue { queue: queue @ QueueId::Own(_), cq }, Some((_, since))) =
            (&qp.end.intake, qp.downfall)
        else {
            return;
        };
        let Some(inbox) = self.inbox(&qp.end, *queue, *cq) else { return };
        self.fetch_receives(inbox.queue, None);
        while let Some((posted, _)) = self.pop_receive(inbox.queue) {
            let receive = Consumed { inbox: inbox.clone(), posted, rival: None };
            self.retire_receive(&receive, Outcome::Failed(Syndrome::Flushed));
        }
        let pause = (self.now.duration_since(since) / FLUSH_LOOK_BACKOFF)
            .clamp(FIRST_FLUSH_LOOK, SLOWEST_FLUSH_LOOK);
        let crowd =
            FLUSH_LOOK_SPACING.saturating_mul(u32::try_from(self.timers.len()).unwrap_or(u32::MAX));
        self.timers.set(Timer::Flush(id), self.now + pause.max(crowd));
    }
}

/// A failed send stops only the send queue of an unreliable QP.
pub(crate) fn state_after(end: &Endpoint, downfall: Downfall) -> QpState {
    if matches!(downfall, Downfall::Send(_)) && !end.is_reliable() {
        QpState::SendError
    } else {
        QpState::Error
    }
}
