//! Acts on a doorbell. Nothing in a send queue is looked at before one is rung.

use std::time::Instant;

use ferrule_rings::{
    CqDoorbell, Doorbell, Malformed, Posted, ReceiveDoorbell, SendDoorbell, SendRequest,
};
use serde::Serialize;

use crate::finding::Text;
use crate::process::Owner;
use crate::receive::QueueId;
use crate::{CqId, DeviceId, Event, Fabric, FindingKind, ProcessId, QpId, QpState, SrqId};

#[derive(Serialize)]
struct Fetched<'a> {
    qpn: u32,
    #[serde(flatten)]
    posted: &'a Posted<SendRequest>,
}

/// The queue that a doorbell names, when the process that rang it has no such queue.
type Stray = String;

impl Fabric {
    /// Does all that a doorbell sets off, but for what must wait for [`Self::advance`].
    pub fn ring(
        &mut self,
        now: Instant,
        process: ProcessId,
        device: DeviceId,
        doorbell: &Doorbell,
    ) {
        self.now = now;
        self.counters.doorbells += 1;
        self.trace(process, "doorbell", doorbell);
        let rung = match doorbell {
            Doorbell::Send(doorbell) => {
                self.ring_send(process, QpId { device, number: doorbell.qpn }, doorbell)
            }
            Doorbell::Receive(doorbell) => self.ring_receive(
                process,
                QueueId::Own(QpId { device, number: doorbell.number }),
                doorbell,
            ),
            Doorbell::SharedReceive(doorbell) => self.ring_receive(
                process,
                QueueId::Shared(SrqId { device, number: doorbell.number }),
                doorbell,
            ),
            Doorbell::Completion(doorbell) => {
                self.ring_cq(process, CqId { device, number: doorbell.cqn }, doorbell)
            }
        };
        if let Err(queue) = rung {
            let details = "this process has no such queue\nstop using a queue before destroying it";
            self.tell(process, FindingKind::StrayDoorbell, (), |_| {
                Text::about(queue, "doorbell ignored", details)
            });
        }
        self.fail_doomed();
    }

    fn ring_send(
        &mut self,
        process: ProcessId,
        id: QpId,
        doorbell: &SendDoorbell,
    ) -> Result<(), Stray> {
        let qp = self.qps.get_mut(&id).filter(|qp| qp.end.process() == process);
        let (end, send) =
            qp.and_then(|qp| Some((&qp.end, qp.send.as_mut()?))).ok_or_else(|| id.to_string())?;
        let (owner, state) = (end.owner.clone(), end.attributes.state);
        let mut fetched = Vec::new();
        let outcome = send.ring.ring(owner.memory(), doorbell, &mut fetched);
        for posted in &fetched {
            self.trace(process, "send_wqe", &Fetched { qpn: id.number, posted });
        }
        // The provider prepares an mlx4 ring only on the way out of RESET.
        if let Err(malformed) = outcome
            && state != QpState::Reset
        {
            self.tell_malformed(&owner, id, &malformed);
        }

        if matches!(state, QpState::Reset | QpState::Init | QpState::ReadyToReceive) {
            fetched.iter().for_each(|posted| self.warn_of_early_send(id, posted));
        } else if let Some(qp) = self.qps.get_mut(&id) {
            qp.sends.extend(fetched);
            self.resume_send_queue(id);
        }
        Ok(())
    }

    fn ring_receive(
        &mut self,
        process: ProcessId,
        id: QueueId,
        doorbell: &ReceiveDoorbell,
    ) -> Result<(), Stray> {
        self.receive_queues
            .get(&id)
            .filter(|queue| queue.owner.process.id == process)
            .ok_or_else(|| id.to_string())?;
        self.fetch_receives(id, Some(doorbell));
        if let QueueId::Own(qp) = id {
            self.flush_receives(qp);
        }
        Ok(())
    }

    fn ring_cq(
        &mut self,
        process: ProcessId,
        id: CqId,
        doorbell: &CqDoorbell,
    ) -> Result<(), Stray> {
        let cq = self
            .cqs
            .get_mut(&id)
            .filter(|cq| cq.owner.process.id == process)
            .ok_or_else(|| id.to_string())?;
        let owner = cq.owner.clone();
        match cq.ring.ring(owner.memory(), doorbell) {
            Ok(true) => self.events.push(Event::Completion(id)),
            Ok(false) => {}
            Err(malformed) => self.tell_malformed(&owner, id, &malformed),
        }
        Ok(())
    }

    /// Reports a ring, record or doorbell that breaks the card's rules.
    pub(crate) fn tell_malformed(
        &mut self,
        owner: &Owner,
        queue: impl std::fmt::Display,
        malformed: &Malformed,
    ) {
        if owner.is_gone() {
            return;
        }
        let rule = std::mem::discriminant(malformed);
        self.tell(owner.process.id, FindingKind::MalformedQueue, rule, |_| {
            let blame = "this is a fault in the provider, or something overwrote its memory";
            Text::about(queue, "the queue breaks the card's rules", format!("{malformed}\n{blame}"))
        });
    }
}
