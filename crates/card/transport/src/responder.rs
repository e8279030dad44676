//! The receiving end of a message: takes a receive, fills it and completes it.

use ferrule_rings::{Arrival, Memory, Outcome, Service};

use crate::cause::{LocalFault, LossReason, Refusal, Rejection, Setback};
use crate::datagram::{GRH_LENGTH, Header};
use crate::dma::{CopyFault, Cursor, Source};
use crate::process::Owner;
use crate::protection::Accessor;
use crate::qp::{Endpoint, Intake};
use crate::receive::{Consumed, Inbox, QueueId};
use crate::{Access, CqId, Fabric, QpId, SrqId};

/// A QP that has taken in a request, and the queue that serves it.
pub(crate) struct Responder {
    pub end: Endpoint,
    inbox: Option<Inbox>,
}

impl Responder {
    /// The SRQ that an XRC request names: its PD and its process stand in for the target QP's.
    fn xrc_inbox(&self) -> Option<&Inbox> {
        self.inbox.as_ref().filter(|inbox| inbox.service == Service::Xrc)
    }

    pub fn accessor(&self) -> Accessor {
        Accessor { qp: self.end.id, pd: self.xrc_inbox().map_or(self.end.pd, |inbox| inbox.pd) }
    }

    fn owner(&self) -> &Owner {
        self.xrc_inbox().map_or(&self.end.owner, |inbox| &inbox.owner)
    }

    pub fn memory(&self) -> &dyn Memory {
        self.owner().memory()
    }

    pub fn refuses(&self, refusal: Refusal, receive: Option<Consumed>) -> Setback {
        if refusal.may_be_death() && self.owner().is_gone() {
            return self.end.turns_away(LossReason::Dying).into();
        }
        Setback::Refused(Box::new(Rejection { responder: self.end.party(), refusal, receive }))
    }
}

impl Fabric {
    pub(crate) fn responder(
        &self,
        end: Endpoint,
        remote_srq: Option<u32>,
    ) -> Result<Responder, Setback> {
        let inbox = match (&end.intake, remote_srq) {
            (&Intake::Queue { queue, cq }, _) => self.inbox(&end, queue, cq),
            (Intake::XrcTarget { .. }, Some(number)) => {
                let Some(inbox) = self.xrc_inbox(&end, number) else {
                    let responder = Responder { end, inbox: None };
                    return Err(responder.refuses(Refusal::NoSuchSrq { number }, None));
                };
                Some(inbox)
            }
            _ => None,
        };
        Ok(Responder { end, inbox })
    }

    /// The SRQ with this number, if it is in the domain of the XRC target `end`.
    pub(crate) fn xrc_inbox(&self, end: &Endpoint, number: u32) -> Option<Inbox> {
        let Intake::XrcTarget { domain } = end.intake else { return None };
        let queue = QueueId::Shared(SrqId { device: end.id.device, number });
        let xrc = self.receive_queues.get(&queue)?.xrc.filter(|xrc| xrc.domain == domain)?;
        self.inbox(end, queue, xrc.cq)
    }

    pub(crate) fn inbox(&self, end: &Endpoint, id: QueueId, cq: CqId) -> Option<Inbox> {
        let queue = self.receive_queues.get(&id)?;
        Some(Inbox {
            qp: end.id,
            queue: id,
            cq,
            pd: queue.pd,
            owner: queue.owner.clone(),
            service: end.service,
        })
    }

    pub(crate) fn consume(&mut self, to: &Responder) -> Result<Consumed, Setback> {
        to.inbox.as_ref().and_then(|inbox| self.take_receive(inbox)).ok_or_else(|| {
            let srq = to.inbox.as_ref().and_then(|inbox| inbox.queue.srq());
            to.end
                .turns_away(LossReason::NoReceive {
                    srq,
                    min_rnr_timer: to.end.attributes.min_rnr_timer,
                })
                .into()
        })
    }

    /// Writes a message into a receive; a datagram's goes behind the room for its header.
    pub(crate) fn scatter(
        &mut self,
        to: &Responder,
        receive: Consumed,
        header: Option<&Header>,
        source: Source<'_>,
    ) -> Result<Consumed, Setback> {
        let length = source.length();
        let needed = length + header.map_or(0, |_| GRH_LENGTH as u64);
        let copied = self
            .open_receive(&receive, length, needed, header)
            .map(|sink| self.dma.copy(source, sink));
        match copied {
            Ok(Ok(())) => {
                self.check_receive(&receive, length, needed);
                Ok(receive)
            }
            Ok(Err(CopyFault::Source(fault))) => {
                self.return_receive(receive);
                Err(LocalFault::Unmapped(fault).into())
            }
            Ok(Err(CopyFault::Sink(fault))) => {
                Err(to.refuses(Refusal::ScatterUnmapped(fault), Some(receive)))
            }
            Err(refusal) => Err(to.refuses(refusal, Some(receive))),
        }
    }

    /// Checks a receive for `needed` bytes, and returns the place for the last `length` of them.
    fn open_receive<'a>(
        &self,
        Consumed { inbox, posted, .. }: &'a Consumed,
        length: u64,
        needed: u64,
        header: Option<&Header>,
    ) -> Result<Cursor<'a>, Refusal> {
        let request = posted
            .request
            .as_ref()
            .map_err(|malformed| Refusal::MalformedReceive(malformed.clone()))?;
        let capacity = request.capacity();
        if needed > capacity {
            return Err(Refusal::ReceiveTooSmall { length, capacity, datagram: header.is_some() });
        }
        let by = Accessor { qp: inbox.qp, pd: inbox.pd };
        let spans = self
            .keys
            .list(by, &request.scatter, needed, Access::LOCAL_WRITE)
            .map_err(Refusal::Scatter)?;
        let mut sink = Cursor::new(inbox.owner.memory(), spans);
        match header {
            Some(Header::Global(bytes)) => sink.write(bytes),
            Some(Header::Local) => sink.skip(GRH_LENGTH),
            None => Ok(()),
        }
        .map_err(Refusal::ScatterUnmapped)?;
        Ok(sink)
    }

    pub(crate) fn complete_receive(&mut self, receive: Consumed, arrival: Arrival) {
        self.retire_receive(&receive, Outcome::Received(arrival));
    }

    pub(crate) fn retire_receive(
        &mut self,
        Consumed { inbox, posted, .. }: &Consumed,
        outcome: Outcome,
    ) {
        let Some(queue) = self.receive_queues.get_mut(&inbox.queue) else { return };
        if let Some(wqe) = queue.ring.retire(posted.slot, matches!(outcome, Outcome::Failed(_))) {
            let xrc_srq =
                inbox.queue.srq().filter(|_| inbox.service == Service::Xrc).map(|srq| srq.number);
            self.complete(inbox.cq, inbox.qp, wqe, outcome, xrc_srq);
        }
    }

    pub(crate) fn count_received(&mut self, id: QpId, length: u64) {
        self.counters.traffic.count_received(length);
        if let Some(qp) = self.qps.get_mut(&id) {
            qp.traffic.count_received(length);
        }
    }
}
