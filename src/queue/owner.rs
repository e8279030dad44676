//! The object that a queue belongs to, as a refusal names it.

use crate::error::{Backlog, Error};
use crate::ibv::refusal::Refusal;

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
    #[inline(always)]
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
