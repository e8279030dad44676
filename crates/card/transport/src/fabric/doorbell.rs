//! Acts on a doorbell. Nothing in a send queue is looked at before one is rung.

use std::time::Instant;

use ferrule_rings::{CqDoorbell, Doorbell, ReceiveDoorbell, SendDoorbell};

use super::{COMMAND_TURN, Fabric};
use crate::queues::RqId;
use crate::{CqId, DeviceId, Event, FindingKind, ProcessId, QpId, SrqId, Text};

/// The name of the queue that a doorbell is for, if the process that rang it has no such queue.
type Stray = String;

impl Fabric {
    /// Does one turn of what a doorbell sets off, and leaves the rest to [`Self::advance`].
    pub fn ring(
        &mut self,
        now: Instant,
        process: ProcessId,
        device: DeviceId,
        doorbell: &Doorbell,
    ) {
        self.set_time(now);
        self.reports.counters.doorbells += 1;
        self.trace(process, "doorbell", doorbell);
        let rung = match doorbell {
            Doorbell::Send(doorbell) => {
                self.ring_send(now, process, QpId { device, number: doorbell.qpn }, doorbell)
            }
            Doorbell::Receive(doorbell) => self.ring_receive(
                process,
                RqId::Own(QpId { device, number: doorbell.number }),
                doorbell,
            ),
            Doorbell::SharedReceive(doorbell) => self.ring_receive(
                process,
                RqId::Shared(SrqId { device, number: doorbell.number }),
                doorbell,
            ),
            Doorbell::Completion(doorbell) => {
                self.ring_cq(process, CqId { device, number: doorbell.cqn }, doorbell)
            }
        };
        if let Err(queue) = rung {
            let details = "this process has no such queue\nstop using a queue before destroying it";
            self.report(
                process,
                FindingKind::StrayDoorbell,
                (),
                Text::about(queue, "doorbell ignored", details),
            );
        }
    }

    fn ring_send(
        &mut self,
        now: Instant,
        process: ProcessId,
        id: QpId,
        doorbell: &SendDoorbell,
    ) -> Result<(), Stray> {
        let qp = self.queues.qps.get(id);
        qp.filter(|qp| qp.context.process() == process && qp.sq.is_some())
            .ok_or_else(|| id.to_string())?;
        self.turn(now, COMMAND_TURN).ring(id, doorbell);
        Ok(())
    }

    fn ring_receive(
        &mut self,
        process: ProcessId,
        id: RqId,
        doorbell: &ReceiveDoorbell,
    ) -> Result<(), Stray> {
        self.queues
            .rqs
            .get(id)
            .filter(|rq| rq.owner.process.id == process)
            .ok_or_else(|| id.to_string())?;
        self.queues.rqs.fetch(id, Some(doorbell), &mut self.reports);
        self.queues.serve_rq(id, &mut self.reports);
        Ok(())
    }

    fn ring_cq(
        &mut self,
        process: ProcessId,
        id: CqId,
        doorbell: &CqDoorbell,
    ) -> Result<(), Stray> {
        let cq = self.queues.cqs.get_mut(id).ok();
        let cq = cq.filter(|cq| cq.owner.process.id == process).ok_or_else(|| id.to_string())?;
        match cq.ring.ring(cq.owner.memory(), doorbell) {
            Ok(true) => self.reports.events.push(Event::Completion(id)),
            Ok(false) => {}
            Err(malformed) => self.reports.report_malformed(&cq.owner, id, &malformed),
        }
        Ok(())
    }
}
