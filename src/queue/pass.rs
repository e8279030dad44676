//! What the posting loop needs of a queue.

use crate::error::{Backlog, Error, Result};
use crate::ibv::refusal::Refusal;
use crate::ibv::wr::Posted;
use crate::mem::Shuffle;
use crate::wqe::payload::Path;

/// A queue that takes lists of requests. Its code is compiled for each `TRANSPORT`.
pub trait Queue<const TRANSPORT: u32> {
    type Wr: Posted;
    /// What a call remembers of its WQEs until it rings.
    type Chain: Default;

    fn start(&mut self, chain: Self::Chain) -> impl Pass<Wr = Self::Wr, Chain = Self::Chain>;

    /// The free slots that it knows of are used up.
    fn needs_room(&self) -> bool;

    /// Adds what the queue knows to the reason for a refusal.
    fn explain(&mut self, wr: &Self::Wr, error: Error) -> Refusal;
}

/// One call's work on a locked queue.
pub trait Pass {
    type Wr: Posted;
    type Chain;

    /// True only if the known free slots were used up, and it found more.
    fn make_room(&mut self) -> bool;

    /// Writes the request's WQE into the next free slot. A refused request leaves the ring as it was.
    fn append(&mut self, wr: &Self::Wr, path: Path, is_alone: bool) -> Result<()>;

    /// The position of the next WQE.
    fn position(&self) -> u32;

    fn shuffle(&self) -> Option<Shuffle>;

    /// Another request follows the one that was appended last.
    fn proceed(&mut self);

    /// Keeps the place for [`Queue::start`] to go on from.
    fn pause(self) -> Self::Chain;

    /// Tells the card of the WQEs that were appended.
    fn ring(self);
}

/// What a refusal says of the object that a queue belongs to.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    /// The verb that posts to the queue, and the kind of object.
    pub names: Option<&'static [&'static str; 2]>,
    pub number: u32,
    /// The queue's CQ, if it has only one.
    pub cq: Option<&'static dyn Polled>,
    pub sq_sig_all: bool,
    /// It is a QP that was created for the `ibv_wr_*` calls.
    pub is_extended: bool,
}

pub trait Polled: Sync {
    /// Whether completions await polling, if that can be seen without disturbing the poller.
    fn backlog(&self) -> Backlog;
}

impl Owner {
    /// If the queue is full, this also says what keeps it so.
    pub(super) fn refusal(&self, wr_id: u64, mut error: Error) -> Refusal {
        if let (Error::QueueFull { backlog: backlog @ Backlog::Unknown, .. }, Some(cq)) =
            (&mut error, self.cq)
        {
            *backlog = cq.backlog();
        }
        let [call, kind] = self.names.copied().unwrap_or_default();
        Refusal { call, request: Some((kind, self.number, wr_id)), error }
    }
}
