//! The fabric: everything that the cards hold, their ports and their clock.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use ferrule_rings::PushError;
use rustc_hash::FxHashMap;

use crate::cause::Downfall;
use crate::cq::Cq;
use crate::device::{Device, Port};
use crate::dma::Dma;
use crate::ethernet::Flows;
use crate::finding::Findings;
use crate::overlap::Claims;
use crate::process::Process;
use crate::protection::Keys;
use crate::qp::{Departure, Qp};
use crate::receive::{QueueId, ReceiveQueue};
use crate::recent::Recent;
use crate::timers::{Timer, Timers};
use crate::{
    Counters, CqId, DeviceId, DeviceSpec, Event, Gid, PortId, PortSpec, ProcessId, QpId, TraceLine,
};

/// Why the card refuses a command from its driver.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the card has no such {0}")]
    Unknown(&'static str),
    #[error("{0} memory window(s) are still bound to the region; unbind or free them first")]
    WindowsBound(u32),
    #[error("the card has run out of memory keys")]
    OutOfKeys,
    #[error("the card already has a region or window at the index of key {0:#x}")]
    KeyInUse(u32),
    #[error("{0} is not attached to the multicast group {1}")]
    NotAttached(QpId, Gid),
    #[error(transparent)]
    Resize(#[from] PushError),
}

/// Every card, and the switch between them.
pub struct Fabric {
    pub(crate) started: Instant,
    pub(crate) now: Instant,
    pub(crate) timers: Timers,

    pub(crate) devices: Vec<Device>,
    pub(crate) processes: BTreeMap<ProcessId, Rc<Process>>,
    pub(crate) keys: Keys,
    pub(crate) qps: FxHashMap<QpId, Qp>,
    pub(crate) cqs: FxHashMap<CqId, Cq>,
    pub(crate) receive_queues: FxHashMap<QueueId, ReceiveQueue>,
    pub(crate) groups: BTreeMap<Gid, Vec<QpId>>,
    pub(crate) flows: Flows,
    pub(crate) dma: Dma,

    /// QPs that fail once the request in hand has completed, so that no flush overtakes it.
    pub(crate) doomed: Vec<(QpId, Downfall)>,
    pub(crate) departed: Recent<QpId, Departure>,
    pub(crate) claims: Claims,
    pub(crate) counters: Counters,

    pub(crate) events: Vec<Event>,
    pub(crate) findings: Findings,
    pub(crate) trace: Vec<TraceLine>,
}

impl Fabric {
    pub fn new(now: Instant) -> Self {
        Self {
            started: now,
            now,
            timers: Timers::default(),
            devices: Vec::new(),
            processes: BTreeMap::new(),
            keys: Keys::default(),
            qps: FxHashMap::default(),
            cqs: FxHashMap::default(),
            receive_queues: FxHashMap::default(),
            groups: BTreeMap::new(),
            flows: Flows::default(),
            dma: Dma::default(),
            doomed: Vec::new(),
            departed: Recent::default(),
            claims: Claims::default(),
            counters: Counters::default(),
            events: Vec::new(),
            findings: Findings::default(),
            trace: Vec::new(),
        }
    }

    /// Plugs in a card, with its ports up.
    pub fn add_device(&mut self, spec: DeviceSpec) -> DeviceId {
        self.devices.push(spec.into());
        DeviceId(self.devices.len() - 1)
    }

    pub fn port_spec(&self, id: PortId) -> Option<&PortSpec> {
        self.port(id).map(|port| &port.spec)
    }

    pub fn port_is_up(&self, id: PortId) -> bool {
        self.port(id).is_some_and(|port| port.up)
    }

    /// Pulls a port's cable or plugs it back in. QPs keep their state; their packets are lost.
    pub fn set_port_up(&mut self, id: PortId, up: bool) -> Result<(), Error> {
        let index = usize::from(id.number).checked_sub(1);
        let port = index.and_then(|index| self.devices.get_mut(id.device.0)?.ports.get_mut(index));
        if std::mem::replace(&mut port.ok_or(Error::Unknown("port"))?.up, up) != up {
            self.events.push(if up { Event::PortActive(id) } else { Event::PortError(id) });
        }
        Ok(())
    }

    /// The value of the clock that stamps a card's completions.
    pub fn clock(&self, device: DeviceId, now: Instant) -> u64 {
        const NANOS_PER_MILLI: u128 = 1_000_000;
        let khz = self.devices.get(device.0).map_or(0, |device| device.clock_khz);
        let ticks = now.duration_since(self.started).as_nanos() * u128::from(khz) / NANOS_PER_MILLI;
        u64::try_from(ticks).unwrap_or(u64::MAX)
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.next_deadline()
    }

    /// Does what has fallen due: retries, flushes and moderated events.
    pub fn advance(&mut self, now: Instant) {
        self.now = now;
        for timer in self.timers.take_due(now) {
            match timer {
                Timer::Send(qp) => self.run_send_queue(qp),
                Timer::Flush(qp) => self.flush_receives(qp),
                Timer::Moderation(cq) => self.release_event(cq),
            }
        }
        self.fail_doomed();
    }

    /// The interrupts raised since the last call, oldest first, but for those of guests' cards.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.set_guest_events_aside();
        std::mem::take(&mut self.events)
    }

    pub(crate) fn port(&self, id: PortId) -> Option<&Port> {
        self.devices.get(id.device.0)?.ports.get(usize::from(id.number).checked_sub(1)?)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = (PortId, &Port)> {
        self.devices.iter().enumerate().flat_map(|(index, device)| {
            (1..)
                .zip(&device.ports)
                .map(move |(number, port)| (PortId { device: DeviceId(index), number }, port))
        })
    }
}
