//! The bookkeeping of queues, which is the same whatever their format.

mod receive;
mod routes;
mod shared;
mod table;
mod work;

pub use receive::{ReceiveQueue, Scatter, post_each_receive};
pub use routes::{Link, Routes, SendRoute, Source, Subject};
pub use shared::{FreeList, SharedQueue};
#[cfg(test)]
pub use work::FIRST_POSITION;
pub use work::{Head, PostingEnd, Slots, WorkQueue};

use std::num::NonZeroUsize;

use crossbeam_utils::CachePadded;

use crate::sys::request::{Posted, PostedReceive, PostedSend};
use crate::{Error, Result};

/// The request at which a list stopped, and why. Those before it were posted.
pub struct Refused<'a, R> {
    pub request: &'a R,
    pub error: Error,
}

/// How posting a list went.
pub type Outcome<'a, R = PostedSend> = Result<(), Refused<'a, R>>;

/// Posts each request of a list in turn, up to the first that is refused.
#[inline(always)]
pub fn post_each<'a, R: Posted>(
    list: &'a R,
    mut post: impl FnMut(&'a R) -> Result<()>,
) -> Outcome<'a, R> {
    let mut request = list;
    loop {
        post(request).map_err(|error| Refused { request, error })?;
        match request.next() {
            Some(next) => request = next,
            None => return Ok(()),
        }
    }
}

/// A queue that takes receives.
pub trait Post {
    fn post_list<'a>(&self, list: &'a PostedReceive) -> Outcome<'a, PostedReceive>;

    /// Posts `request`, which is alone in its list, if it is of the commonest kind and nothing is
    /// in the way. Otherwise it changes nothing, and [`Post::post_list`] takes over.
    ///
    /// It runs the same code with the rare exits cut off. That leaves a function which calls
    /// nothing, and so saves no registers.
    fn post_quickly(&self, request: &PostedReceive) -> Option<()>;
}

/// Checks that all `count` requests of a list would be posted to a queue with `room` for more.
#[inline(always)]
pub fn check_batch<'a, R: Posted>(
    list: &'a R,
    count: NonZeroUsize,
    room: u32,
    check: impl FnMut(&'a R) -> Result<()>,
) -> Outcome<'a, R> {
    if count.get() > room as usize {
        return Err(Refused {
            request: list,
            error: Error::NoRoom { requests: count.get(), room },
        });
    }
    post_each(list, check)
}

/// Goes between a QP's queues, since one thread often sends while another receives. It is as long as
/// the cache's unit of sharing, but not aligned: `malloc` spaces only plain blocks evenly.
#[derive(Default)]
pub struct Gap {
    _bytes: [u64; align_of::<CachePadded<u8>>() / 8],
}
