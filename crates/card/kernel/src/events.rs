//! Completion channels and asynchronous event files: who hears of what, and how much each has read.

use std::collections::BTreeMap;

use ferrule_transport::{CqId, DeviceId, PortId, ProcessId, QpId, SrqId};
use zerocopy::IntoBytes;

use crate::abi::uverbs::AsyncEvent;
use crate::acknowledgement::{Awaited, Wait, Waits};
use crate::file::{FileId, FileKind, NewFile};
use crate::mailbox::Mailboxes;
use crate::program::{Program, UserBuffer};
use crate::refusal::Refusal;

/// `enum ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    CqError = 0,
    QpFatal = 1,
    QpRequestError = 2,
    QpAccessError = 3,
    Established = 4,
    SendQueueDrained = 5,
    PortActive = 9,
    PortError = 10,
    SrqError = 14,
    SrqLimitReached = 15,
    LastWqeReached = 16,
    GidChange = 18,
    WqFatal = 19,
}

/// What an event can be about, besides a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventSource {
    /// The events of a CQ's completion channel.
    Completions(CqId),
    Cq(CqId),
    Qp(QpId),
    WorkQueue(QpId),
    Srq(SrqId),
}

impl EventSource {
    /// The object's name, the verb that destroys it, and where its structure in `verbs.h` counts acknowledgements.
    fn destruction(self) -> (String, &'static str, u64) {
        match self {
            Self::Completions(cq) => (cq.to_string(), "ibv_destroy_cq", 120),
            Self::Cq(cq) => (cq.to_string(), "ibv_destroy_cq", 124),
            Self::Qp(qp) => (qp.to_string(), "ibv_destroy_qp", 152),
            Self::WorkQueue(wq) => (wq.to_string(), "ibv_destroy_wq", 144),
            Self::Srq(srq) => (srq.to_string(), "ibv_destroy_srq", 120),
        }
    }
}

/// One object's interest in a source. An XRC target QP has one for each time that it was opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    pub source: EventSource,
    serial: u64,
}

#[derive(Clone, Copy)]
pub struct Subscriber {
    file: FileId,
    /// The program's name for the object: libibverbs passes its address.
    pub user_handle: u64,
    /// Events that the program has read.
    pub reported: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Event {
    element: u64,
    /// Completion events have none.
    event_type: Option<EventType>,
}

/// Equal events in a row, which take no more memory than one.
struct Run {
    event: Event,
    count: u64,
}

/// A port's events belong to no subscription.
type Runs = Mailboxes<Option<Subscription>, Run>;

#[derive(Default)]
pub struct Events {
    runs: Runs,
    async_files: BTreeMap<FileId, DeviceId>,
    subscribers: BTreeMap<Subscription, Subscriber>,
    serials: u64,
    pub waits: Waits,
}

fn post(runs: &mut Runs, file: FileId, subscription: Option<Subscription>, event: Event) {
    match runs.newest(file) {
        Some((key, run)) if (*key, run.event) == (subscription, event) => run.count += 1,
        _ => runs.push(file, subscription, Run { event, count: 1 }),
    }
}

impl Events {
    pub fn open(&mut self, file: NewFile, device: DeviceId) {
        self.runs.open(file.id);
        if file.kind == FileKind::AsyncEvents {
            self.async_files.insert(file.id, device);
        }
    }

    pub fn close(&mut self, file: FileId) {
        self.runs.close(file);
        self.async_files.remove(&file);
    }

    pub fn readable(&self, file: FileId) -> bool {
        !self.runs.is_empty(file)
    }

    pub fn changed_files(&mut self) -> &mut Vec<FileId> {
        &mut self.runs.changed
    }

    pub fn subscribe(
        &mut self,
        source: EventSource,
        file: FileId,
        user_handle: u64,
    ) -> Subscription {
        self.serials += 1;
        let subscription = Subscription { source, serial: self.serials };
        self.subscribers.insert(subscription, Subscriber { file, user_handle, reported: 0 });
        subscription
    }

    /// Ends a subscription and drops its unread events.
    pub fn unsubscribe(&mut self, subscription: Subscription) -> Option<Subscriber> {
        let subscriber = self.subscribers.remove(&subscription)?;
        self.runs.remove(subscriber.file, Some(subscription)..=Some(subscription));
        Some(subscriber)
    }

    /// The same for an object that the program destroys, which libibverbs then keeps until all the events that were
    /// read are acknowledged. Gives their number.
    pub fn unsubscribe_and_await(
        &mut self,
        subscription: Subscription,
        process: ProcessId,
        program: &Program,
    ) -> u32 {
        let Some(Subscriber { user_handle, reported, .. }) = self.unsubscribe(subscription) else {
            return 0;
        };
        let (name, verb, counter) = subscription.source.destruction();
        let awaited = match subscription.source {
            EventSource::Completions(_) => Awaited::Completions(name),
            _ => Awaited::Async(name),
        };
        let counter_at = user_handle.wrapping_add(counter);
        let wait = Wait { verb, awaited, reported, counter_at, identity_at: user_handle };
        self.waits.begin(process, program, wait);
        reported
    }

    /// The CQs of each of these completion channels.
    pub fn cqs_of(&self, channels: impl Iterator<Item = FileId>) -> Vec<Vec<CqId>> {
        let mut cqs: BTreeMap<_, _> = channels.map(|file| (file, Vec::new())).collect();
        // Completions sort before all other sources.
        for (subscription, subscriber) in &self.subscribers {
            let EventSource::Completions(cq) = subscription.source else { break };
            cqs.entry(subscriber.file).and_modify(|cqs| cqs.push(cq));
        }
        cqs.into_values().collect()
    }

    pub fn raise(&mut self, source: EventSource, event_type: Option<EventType>) {
        let all = Subscription { source, serial: 0 }..=Subscription { source, serial: u64::MAX };
        for (&subscription, subscriber) in self.subscribers.range(all) {
            let event = Event { element: subscriber.user_handle, event_type };
            post(&mut self.runs, subscriber.file, Some(subscription), event);
        }
    }

    /// Tells every context on a card about one of its ports.
    pub fn broadcast(&mut self, port: PortId, event_type: EventType) {
        let event = Event { element: port.number.into(), event_type: Some(event_type) };
        for (&file, _) in self.async_files.iter().filter(|&(_, &device)| device == port.device) {
            post(&mut self.runs, file, None, event);
        }
    }

    /// Moves the oldest event of `file` to the program, and gives its length.
    pub fn read(
        &mut self,
        file: FileId,
        program: &Program,
        room: UserBuffer,
    ) -> Result<usize, Refusal> {
        let &mut (subscription, ref mut run) = self.runs.oldest(file).ok_or(Refusal::NoEvent)?;
        let Event { element, event_type } = run.event;
        let record = event_type.map(|event_type| AsyncEvent {
            element,
            event_type: event_type as u32,
            reserved: 0,
        });
        let bytes = record.as_ref().map_or(element.as_bytes(), IntoBytes::as_bytes);
        if room.len < bytes.len() {
            return Err(Refusal::Invalid("the buffer is too small for one event"));
        }
        program.write(room.address, bytes)?;

        run.count -= 1;
        if run.count == 0 {
            self.runs.pop(file);
        }
        if let Some(subscriber) =
            subscription.and_then(|subscription| self.subscribers.get_mut(&subscription))
        {
            subscriber.reported = subscriber.reported.wrapping_add(1);
        }
        Ok(bytes.len())
    }
}
