//! Completion channels and asynchronous event files: who hears of what, and how much each has read.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_transport::EventSource;
use zerocopy::IntoBytes;

use crate::abi::uverbs::AsyncEvent;
use crate::file::{FileId, FileKind, NewFile};
use crate::mailbox::Mailboxes;
use crate::program::{Program, Room};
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
    WqFatal = 19,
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
    async_files: BTreeSet<FileId>,
    subscribers: BTreeMap<Subscription, Subscriber>,
    serials: u64,
}

fn post(runs: &mut Runs, file: FileId, subscription: Option<Subscription>, event: Event) {
    match runs.newest(file) {
        Some((key, run)) if (*key, run.event) == (subscription, event) => run.count += 1,
        _ => runs.push(file, subscription, Run { event, count: 1 }),
    }
}

impl Events {
    pub fn open(&mut self, file: NewFile) {
        self.runs.open(file.id);
        if file.kind == FileKind::AsyncEvents {
            self.async_files.insert(file.id);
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

    pub fn raise(&mut self, source: EventSource, event_type: Option<EventType>) {
        let all = Subscription { source, serial: 0 }..=Subscription { source, serial: u64::MAX };
        for (&subscription, subscriber) in self.subscribers.range(all) {
            let event = Event { element: subscriber.user_handle, event_type };
            post(&mut self.runs, subscriber.file, Some(subscription), event);
        }
    }

    /// Tells every context about a port.
    pub fn broadcast(&mut self, port: u8, event_type: EventType) {
        let event = Event { element: port.into(), event_type: Some(event_type) };
        for &file in &self.async_files {
            post(&mut self.runs, file, None, event);
        }
    }

    /// Moves the oldest event of `file` to the program, and gives its length.
    pub fn read(&mut self, file: FileId, program: &Program, room: Room) -> Result<usize, Refusal> {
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
