//! The bookkeeping of queues, which is the same whatever their format.

mod receive;
mod routes;
mod shared;
mod table;
mod work;

pub use receive::{ReceiveQueue, Scatter};
pub use routes::{Link, Routes, Sender, Source, Subject};
pub use shared::{FreeList, SharedQueue};
pub use work::{Head, WorkQueue};

use crate::sys::request::Posted;
use crate::{Error, Result};

/// The request at which a list stopped, and why. Those before it were posted.
pub struct Refused<'a, R> {
    pub request: &'a R,
    pub error: Error,
}

/// Posts each request of a list in turn, up to the first that is refused.
#[inline(always)]
pub fn post_each<'a, R: Posted>(
    list: &'a R,
    mut post: impl FnMut(&'a R) -> Result<()>,
) -> Result<(), Refused<'a, R>> {
    let mut request = list;
    loop {
        post(request).map_err(|error| Refused { request, error })?;
        match request.next() {
            Some(next) => request = next,
            None => return Ok(()),
        }
    }
}

/// Something that takes lists of `R`.
pub trait Post<R> {
    fn post_list<'a>(&self, list: &'a R) -> Result<(), Refused<'a, R>>;

    /// Posts a request that is alone in its list.
    #[inline(always)]
    fn post_one(&self, request: &R) -> Result<()> {
        self.post_list(request).map_err(|refused| refused.error)
    }

    /// Posts `request`, which is alone in its list, if it is of the commonest kind and nothing is
    /// in the way. Otherwise it changes nothing, and [`Post::post_one`] takes over.
    ///
    /// It runs the same code with the rare exits cut off. That leaves a function which calls
    /// nothing, and so saves no registers.
    fn post_quickly(&self, request: &R) -> Option<()>;
}

impl<R, P: Post<R>> Post<R> for &P {
    #[inline(always)]
    fn post_list<'a>(&self, list: &'a R) -> Result<(), Refused<'a, R>> {
        P::post_list(self, list)
    }

    #[inline(always)]
    fn post_quickly(&self, request: &R) -> Option<()> {
        P::post_quickly(self, request)
    }
}

/// Checks that all `count` requests of a list would be posted to a queue with `room` for more.
#[inline(always)]
pub fn check_batch<'a, R: Posted>(
    list: &'a R,
    count: usize,
    room: u32,
    check: impl FnMut(&'a R) -> Result<()>,
) -> Result<(), Refused<'a, R>> {
    if count > room as usize {
        return Err(Refused { request: list, error: Error::NoRoom { requests: count, room } });
    }
    post_each(list, check)
}
