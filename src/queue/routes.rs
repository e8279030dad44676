//! The queues that complete on one CQ, by the number that their CQEs carry.
//!
//! Each CQ has its own table, under its own lock. So a lookup needs no other synchronisation, and
//! a CQE that names some other CQ's queue finds nothing.

use super::table::Table;
use super::{SharedQueue, WorkQueue};
use crate::Result;
use crate::mem::Shared;

/// Whose completion a CQE is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Send(u32),
    /// The number of a QP or of a work queue.
    Receive(u32),
    XrcSrq(u32),
}

impl Subject {
    /// The key in the table of receivers. Numbers have 24 bits, and each kind has its own series.
    #[inline(always)]
    fn key(self) -> u32 {
        match self {
            Self::Receive(number) => number,
            Self::XrcSrq(number) => number | 1 << 24,
            Self::Send(number) => number | 2 << 24,
        }
    }

    pub fn number(self) -> u32 {
        let (Self::Send(number) | Self::Receive(number) | Self::XrcSrq(number)) = self;
        number
    }
}

pub struct SendRoute {
    pub queue: Shared<WorkQueue<64>>,
    pub is_datagram: bool,
}

pub struct ReceiveRoute {
    pub source: Source,
    /// `None` for the default, which changes nothing in a completion.
    pub link: Option<Link>,
}

#[derive(Clone)]
pub enum Source {
    Own(Shared<WorkQueue<16>>),
    Shared(Shared<SharedQueue>),
}

/// What a QP's port changes in the meaning of its requests and completions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub is_ethernet: bool,
    /// The card computes and checks IP checksums for this QP.
    pub has_checksums: bool,
}

pub struct Routes {
    senders: Table<SendRoute>,
    receivers: Table<ReceiveRoute>,
}

impl Routes {
    pub fn new() -> Result<Self> {
        Ok(Self { senders: Table::new()?, receivers: Table::new()? })
    }

    #[inline(always)]
    pub fn sender(&self, number: u32) -> Option<&SendRoute> {
        self.senders.get(number)
    }

    #[inline(always)]
    pub fn receiver(&self, subject: Subject) -> Option<&ReceiveRoute> {
        self.receivers.get(subject.key())
    }

    /// Makes room for one more sender and one more receiver.
    pub fn reserve(&mut self) -> Result<()> {
        self.senders.reserve()?;
        self.receivers.reserve()
    }

    pub fn add_sender(&mut self, number: u32, sender: SendRoute) {
        self.senders.insert(number, sender);
    }

    pub fn add_receiver(&mut self, subject: Subject, source: Source) {
        self.receivers.insert(subject.key(), ReceiveRoute { source, link: None });
    }

    pub fn set_link(&mut self, subject: Subject, link: Link) {
        if let Some(receiver) = self.receivers.get_mut(subject.key()) {
            receiver.link = (link != Link::default()).then_some(link);
        }
    }

    pub fn remove(&mut self, subject: Subject) {
        match subject {
            Subject::Send(number) => drop(self.senders.remove(number)),
            _ => drop(self.receivers.remove(subject.key())),
        }
    }
}
