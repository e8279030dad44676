//! The fabric as its drivers see it. Each call hands work to the part that owns the state.

mod cards;
mod doorbell;
mod memory;
mod queues;
mod status;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::rc::Rc;
use std::time::Instant;

use fastrand::Rng;
use ferrule_rings::{Memory, PushError};
use serde::Serialize;

pub use cards::DEFAULT_NODE;
pub use status::{
    Counters, CqStatus, FaultStatus, PortStatus, ProcessStatus, QpStatus, Status, Traffic,
};

use crate::dma::Dma;
use crate::network::Network;
use crate::process::{InlineProbe, Owner, Process};
use crate::protection::Keys;
use crate::queues::Queues;
use crate::reports::Reports;
use crate::requester::{Requester, SLICE, STEP_COST};
use crate::timers::Timer;
use crate::{
    DeviceId, Event, Exchange, Finding, FindingKind, Gid, ProcessId, QpId, RunId, Text, TraceLine,
};

/// The card works in turns of this many bytes, and serves its programs' calls between them. A
/// doorbell's turn is longer than a timer's, so that most messages arrive before the post returns.
const COMMAND_TURN: u64 = 8 * SLICE;
const TIMER_TURN: u64 = SLICE;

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
    started: Instant,
    processes: BTreeMap<ProcessId, Rc<Process>>,
    network: Network,
    keys: Keys,
    queues: Queues,
    dma: Dma,
    reports: Reports,
}

impl Fabric {
    pub fn new(now: Instant) -> Self {
        Self {
            started: now,
            processes: BTreeMap::new(),
            network: Network::default(),
            keys: Keys::default(),
            queues: Queues::new(now),
            dma: Dma::default(),
            reports: Reports::default(),
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.queues.timers.next_deadline()
    }

    /// Does one turn of what has fallen due: slices, retries, flushes and moderated events.
    pub fn advance(&mut self, now: Instant) {
        let mut turn = self.turn(now, TIMER_TURN);
        while turn.budget > 0
            && let Some(timer) = turn.queues.timers.pop_due()
        {
            let queues = &mut *turn.queues;
            match timer {
                Timer::Send(qp) => turn.run(qp),
                Timer::Watch(process) => queues.poll_doorbell_records(process, turn.reports),
                Timer::Moderation(cq) => {
                    queues.cqs.release_event(cq, &mut queues.timers, turn.reports)
                }
            }
            turn.spend(STEP_COST);
        }
    }

    fn set_time(&mut self, now: Instant) {
        self.queues.timers.now = now;
        self.reports.uptime = now.duration_since(self.started);
    }

    fn turn(&mut self, now: Instant, budget: u64) -> Requester<'_> {
        self.set_time(now);
        let Self { network, keys, queues, dma, reports, .. } = self;
        Requester { network, keys, queues, dma, reports, budget }
    }

    pub fn add_process(&mut self, id: ProcessId, pid: u32, memory: Rc<dyn Memory>) {
        self.processes.insert(id, Rc::new(Process::new(id, pid, memory)));
    }

    /// Notes that a program has ended, and sums up its repeated findings. Call this *before*
    /// destroying what it left behind, so that its peers hear why their QP or key has gone.
    pub fn remove_process(&mut self, id: ProcessId) {
        if let Some(process) = self.processes.remove(&id) {
            if let InlineProbe::Refused(text) = process.inline_probe.take() {
                self.reports.tell(&process, FindingKind::RefusedCommand, (), || text);
            }
            process.exited.set(true);
            self.reports.findings.report_repeats(&process);
        }
    }

    /// Has findings about a process name the node of the card that it uses.
    pub fn set_process_node(&mut self, id: ProcessId, device: DeviceId) {
        let node = self.network.device(device).and_then(|device| device.node.clone());
        self.processes.get(&id).inspect(|process| drop(process.node.replace(node)));
    }

    /// Turns off, or on again, the search for overlapping and overhanging receives, which costs
    /// time on every message and is wasted on a program whose findings nobody reads.
    pub fn set_checked(&mut self, id: ProcessId, checked: bool) {
        self.processes.get(&id).inspect(|process| process.checked.set(checked));
    }

    /// Findings of these kinds are neither told to the process nor counted.
    pub fn ignore_findings(&mut self, id: ProcessId, kinds: &'static [FindingKind]) {
        self.processes.get(&id).inspect(|process| process.ignored.set(kinds));
    }

    pub fn set_traced(&mut self, id: ProcessId, traced: bool) {
        self.processes.get(&id).inspect(|process| process.traced.set(traced));
    }

    /// Puts a program's QPs under the faults of its run.
    pub fn set_run(&mut self, id: ProcessId, run: RunId) {
        self.processes.get(&id).inspect(|process| process.run.set(Some(run)));
    }

    /// Has the card wait before it acts on each of a program's send doorbells.
    pub fn set_late(&mut self, id: ProcessId, late: bool) {
        self.processes.get(&id).inspect(|process| process.late.set(late));
    }

    /// Fixes the delays and the losses of the QPs that a program creates from now on.
    pub fn set_seed(&mut self, id: ProcessId, seed: u64) {
        self.processes.get(&id).inspect(|process| *process.rng.borrow_mut() = Rng::with_seed(seed));
    }

    /// Adds a finding of the driver's. Findings of one `kind` with equal `rule`s are repeats.
    pub fn report(&mut self, process: ProcessId, kind: FindingKind, rule: impl Hash, text: Text) {
        if let Some(process) = self.processes.get(&process) {
            self.reports.tell(process, kind, rule, || text);
        }
    }

    /// Keeps a refusal of `max_inline_data` until the program ends, and drops it if a QP follows.
    pub fn report_inline_refusal(&mut self, process: ProcessId, text: Text) {
        if let Some(process) = self.processes.get(&process)
            && let probe @ InlineProbe::None = &mut *process.inline_probe.borrow_mut()
        {
            *probe = InlineProbe::Refused(text);
        }
    }

    /// Adds a line to a program's trace, if it has one. `fields` must serialize as a map.
    pub fn trace(&mut self, process: ProcessId, event: &str, fields: &impl Serialize) {
        if let Some(process) = self.processes.get(&process) {
            self.reports.trace(process, event, fields);
        }
    }

    /// Starts or stops the keeping of every transmission for [`Self::take_exchanges`].
    pub fn set_tapped(&mut self, tapped: bool) {
        self.reports.tap = tapped.then(|| self.reports.tap.take().unwrap_or_default());
    }

    /// Makes a program's sends wait, or lets them go on. The wait uses up no retries.
    pub fn set_held(&mut self, id: ProcessId, held: bool) {
        let Some(process) = self.processes.get(&id) else { return };
        let (mut waiting, timers) = (process.held.borrow_mut(), &mut self.queues.timers);
        if held {
            waiting.get_or_insert_default();
        } else {
            for qp in waiting.take().unwrap_or_default() {
                timers.set_no_later(Timer::Send(qp), timers.now);
            }
        }
    }

    /// The interrupts raised since the last call, oldest first, but for those of guests' cards.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.network.set_guest_events_aside(&mut self.reports.events);
        std::mem::take(&mut self.reports.events)
    }

    /// The findings made since the last call, oldest first.
    pub fn take_findings(&mut self) -> Vec<Finding> {
        self.reports.findings.take()
    }

    /// The trace lines made since the last call, oldest first.
    pub fn take_trace(&mut self) -> Vec<TraceLine> {
        std::mem::take(&mut self.reports.trace)
    }

    /// The transmissions since the last call, oldest first.
    pub fn take_exchanges(&mut self) -> Vec<Exchange> {
        self.reports.tap.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn process(&self, id: ProcessId) -> Result<Rc<Process>, Error> {
        self.processes.get(&id).cloned().ok_or(Error::Unknown("process"))
    }

    fn owner(&self, id: ProcessId, user_handle: u64) -> Result<Owner, Error> {
        Ok(Owner { process: self.process(id)?, user_handle })
    }
}
