//! `epoll`, with a name for each thing that it watches.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::{self, Errno};

const EVENTS_PER_WAIT: usize = 1024;
const KIND_BITS: u32 = 3;

/// What a descriptor is, and which of its kind. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    ProgramListener,
    ToolListener,
    Program(u64),
    Tool(u64),
    File(u64),
    /// These two have the number of their `ferrule pci`.
    VmmListener(u64),
    Vmm(u64),
}

impl From<Source> for EventData {
    fn from(source: Source) -> Self {
        let (kind, number) = match source {
            Source::ProgramListener => (0, 0),
            Source::ToolListener => (1, 0),
            Source::Program(number) => (2, number),
            Source::Tool(number) => (3, number),
            Source::File(number) => (4, number),
            Source::VmmListener(number) => (5, number),
            Source::Vmm(number) => (6, number),
        };
        Self::new_u64(number << KIND_BITS | kind)
    }
}

impl From<EventData> for Source {
    fn from(data: EventData) -> Self {
        let number = data.u64() >> KIND_BITS;
        match data.u64() % (1 << KIND_BITS) {
            0 => Self::ProgramListener,
            1 => Self::ToolListener,
            2 => Self::Program(number),
            3 => Self::Tool(number),
            4 => Self::File(number),
            5 => Self::VmmListener(number),
            _ => Self::Vmm(number),
        }
    }
}

pub(crate) struct Poller(OwnedFd);

/// The outcome of one wait.
pub(crate) struct Ready(Vec<Event>);

impl Poller {
    pub fn new() -> io::Result<Self> {
        epoll::create(CreateFlags::CLOEXEC).map(Self)
    }

    /// Hang-ups are reported whatever `flags` says. Closing the descriptor ends the watch.
    pub fn watch(
        &self,
        descriptor: impl AsFd,
        source: Source,
        flags: EventFlags,
    ) -> io::Result<()> {
        epoll::add(&self.0, descriptor, source.into(), flags)
    }

    pub fn change(&self, descriptor: impl AsFd, source: Source, flags: EventFlags) {
        // This allocates nothing, so it cannot fail for a descriptor that is being watched.
        let _ = epoll::modify(&self.0, descriptor, source.into(), flags);
    }

    pub fn wait(&self, ready: &mut Ready, deadline: Option<Instant>) -> io::Result<()> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        ready.0.clear();
        match epoll::wait(&self.0, spare_capacity(&mut ready.0), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}

impl Ready {
    pub fn new() -> Self {
        Self(Vec::with_capacity(EVENTS_PER_WAIT))
    }

    pub fn hung_up(&self) -> impl Iterator<Item = Source> {
        self.select(true)
    }

    pub fn active(&self) -> impl Iterator<Item = Source> {
        self.select(false)
    }

    fn select(&self, hung_up: bool) -> impl Iterator<Item = Source> {
        let has_hung_up = |flags: EventFlags| flags.intersects(EventFlags::HUP | EventFlags::ERR);
        let selected = self.0.iter().filter(move |event| has_hung_up(event.flags) == hung_up);
        selected.map(|event| event.data.into())
    }
}
