//! Queue pairs: their life, and what each change of state sets off.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use ferrule_rings::{Format, Posted, ReceiveRing, SendRequest, SendRing, Service};

use crate::cause::{Downfall, Party};
use crate::process::Owner;
use crate::protection::Accessor;
use crate::receive::{QueueId, ReceiveQueue};
use crate::requester::Retries;
use crate::timers::Timer;
use crate::{
    CqId, Error, Event, Fabric, PortId, ProcessId, QpAttributes, QpEvent, QpId, QpState, Rss,
    SrqId, Traffic,
};

/// A new QP, in state RESET. A work queue is a raw-packet QP with its own receive ring and no
/// send side, and receives from RTR on.
pub struct QpSpec {
    pub id: QpId,
    pub process: ProcessId,
    /// The address of the program's `ibv_qp` or `ibv_wq`.
    pub user_handle: u64,
    /// Unused by an XRC target, which takes the PD of the SRQ that each request names.
    pub pd: u32,
    pub service: Service,
    pub send: Option<SendSide>,
    pub receive: ReceiveSide,
    /// Do not receive its own multicast.
    pub block_loopback: bool,
    /// Deliver each frame's check sequence with it.
    pub scatter_fcs: bool,
}

pub struct SendSide {
    pub ring: SendRing,
    pub cq: CqId,
    /// `max_send_wr`.
    pub depth: u32,
}

impl SendSide {
    /// An mlx4 doorbell names no WQE, so that card starts at the first, whatever was rung in RESET.
    fn start(&mut self) {
        if self.ring.geometry().format == Format::Mlx4 {
            self.ring.reset();
        }
    }
}

pub enum ReceiveSide {
    None,
    Own { ring: Box<ReceiveRing>, cq: CqId },
    Shared { srq: SrqId, cq: CqId },
    XrcTarget { domain: u32 },
    Spread(Rss),
}

/// Where a QP's incoming messages go.
#[derive(Clone)]
pub(crate) enum Intake {
    None,
    Queue { queue: QueueId, cq: CqId },
    XrcTarget { domain: u32 },
    Spread(Rc<Rss>),
}

/// A QP without its queues. A request works on copies of these, as both ends may be one QP.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub id: QpId,
    pub owner: Owner,
    pub pd: u32,
    pub service: Service,
    pub attributes: QpAttributes,
    pub intake: Intake,
    pub block_loopback: bool,
    pub scatter_fcs: bool,
}

impl Endpoint {
    pub fn process(&self) -> ProcessId {
        self.owner.process.id
    }

    pub fn port(&self) -> PortId {
        PortId { device: self.id.device, number: self.attributes.port }
    }

    pub fn party(&self) -> Party {
        Party { qp: self.id, pid: self.owner.process.pid }
    }

    pub fn accessor(&self) -> Accessor {
        Accessor { qp: self.id, pd: self.pd }
    }

    pub fn is_reliable(&self) -> bool {
        matches!(self.service, Service::Rc | Service::Xrc)
    }
}

pub(crate) struct Qp {
    pub end: Endpoint,
    pub send: Option<SendSide>,
    /// Fetched from the send ring, and not yet completed.
    pub sends: VecDeque<Posted<SendRequest>>,
    /// Present while the oldest send waits to be tried again.
    pub retries: Option<Retries>,
    /// Whether a packet has come in since the last reset.
    pub established: bool,
    /// What put it into an error state, and when.
    pub downfall: Option<(Downfall, Instant)>,
    pub traffic: Traffic,
}

/// How a QP that once existed went away.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Departure {
    pub pid: u32,
    pub exited: bool,
}

impl Fabric {
    pub fn create_qp(&mut self, spec: QpSpec) -> Result<(), Error> {
        let QpSpec {
            id,
            process,
            user_handle,
            pd,
            service,
            send,
            receive,
            block_loopback,
            scatter_fcs,
        } = spec;
        let owner = self.owner(process, user_handle)?;
        let intake = match receive {
            ReceiveSide::None => Intake::None,
            ReceiveSide::Own { ring, cq } => {
                self.receive_queues
                    .insert(QueueId::Own(id), ReceiveQueue::new(*ring, owner.clone(), pd, None));
                Intake::Queue { queue: QueueId::Own(id), cq }
            }
            ReceiveSide::Shared { srq, cq } => Intake::Queue { queue: QueueId::Shared(srq), cq },
            ReceiveSide::XrcTarget { domain } => Intake::XrcTarget { domain },
            ReceiveSide::Spread(rss) => Intake::Spread(Rc::new(rss)),
        };
        let attributes = QpAttributes::default();
        let qp = Qp {
            end: Endpoint {
                id,
                owner,
                pd,
                service,
                attributes,
                intake,
                block_loopback,
                scatter_fcs,
            },
            send,
            sends: VecDeque::new(),
            retries: None,
            established: false,
            downfall: None,
            traffic: Traffic::default(),
        };
        self.qps.insert(id, qp);
        Ok(())
    }

    /// The QP's context as it is now: errors change its state, and traffic its PSNs.
    pub fn qp_attributes(&self, id: QpId) -> Option<QpAttributes> {
        self.qps.get(&id).map(|qp| qp.end.attributes)
    }

    /// Whether the QP is in SQD with a send still under way.
    pub fn qp_is_draining(&self, id: QpId) -> bool {
        self.qps
            .get(&id)
            .is_some_and(|qp| qp.end.attributes.state == QpState::SendDrain && qp.retries.is_some())
    }

    /// Replaces the QP's context. The driver has checked the transition and the values.
    pub fn modify_qp(
        &mut self,
        now: Instant,
        id: QpId,
        attributes: QpAttributes,
    ) -> Result<(), Error> {
        self.now = now;
        let qp = self.qps.get_mut(&id).ok_or(Error::Unknown("QP"))?;
        let before = qp.end.attributes.state;
        qp.end.attributes = attributes;
        match (before, attributes.state) {
            (_, QpState::Reset) => self.reset_qp(id),
            (_, QpState::Error) => {
                qp.end.attributes.state = before;
                self.doomed.push((id, Downfall::Modified));
            }
            (QpState::Reset, QpState::Init) => qp.send.iter_mut().for_each(SendSide::start),
            (QpState::ReadyToSend, QpState::SendDrain) => self.note_if_drained(id),
            (QpState::Init, QpState::ReadyToReceive)
            | (QpState::ReadyToReceive, QpState::ReadyToSend) => {
                self.check_read_depths(id);
            }
            (QpState::SendDrain | QpState::SendError, QpState::ReadyToSend) => {
                qp.downfall = None;
                self.resume_send_queue(id);
            }
            _ => {}
        }
        self.fail_doomed();
        Ok(())
    }

    /// Fails a QP as a fault in the card would: a fatal event, state ERR and flushes.
    pub fn fail_qp(&mut self, now: Instant, id: QpId) -> Result<(), Error> {
        self.now = now;
        self.qps.get(&id).ok_or(Error::Unknown("QP"))?;
        self.doomed.push((id, Downfall::Injected));
        self.fail_doomed();
        Ok(())
    }

    /// Also takes the QP out of its multicast groups and steering rules.
    pub fn destroy_qp(&mut self, id: QpId) {
        self.reset_qp(id);
        let Some(qp) = self.qps.remove(&id) else { return };
        self.receive_queues.remove(&QueueId::Own(id));
        self.leave_groups(id);
        self.flows.remove_for(id);
        let process = &qp.end.owner.process;
        self.departed.insert(id, Departure { pid: process.pid, exited: process.exited.get() });
    }

    /// Forgets all posted work, without completions.
    fn reset_qp(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(&id) else { return };
        qp.end.attributes = QpAttributes::default();
        qp.sends.clear();
        (qp.retries, qp.established, qp.downfall) = (None, false, None);
        if let Some(send) = &mut qp.send {
            send.ring.reset();
        }
        self.empty_receive_queue(QueueId::Own(id));
        self.timers.cancel(Timer::Send(id));
        self.timers.cancel(Timer::Flush(id));
    }

    pub(crate) fn note_if_drained(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(&id).filter(|qp| qp.retries.is_none()) else { return };
        let attributes = &mut qp.end.attributes;
        if attributes.state == QpState::SendDrain && std::mem::take(&mut attributes.notify_drained)
        {
            self.events.push(Event::Qp(id, QpEvent::SendQueueDrained));
        }
    }

    pub(crate) fn endpoint(&self, id: QpId) -> Option<Endpoint> {
        self.qps.get(&id).map(|qp| qp.end.clone())
    }
}
