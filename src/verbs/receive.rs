//! `ibv_post_recv`, `ibv_post_srq_recv` and `ibv_post_wq_recv`.

use std::ffi::c_int;

use super::outcome::{BadRequest, report_refusal};
use crate::Error;
use crate::family::{Family, QpFormat, SrqFormat};
use crate::object::{Qp, Srq};
use crate::queue::{Post, Refused};
use crate::sys::request::{Posted, PostedReceive};

/// An object that receives are posted to.
pub trait Target {
    const CALL: &str;

    fn queue(&self) -> Option<&impl Post>;

    /// The kind of object, and its number.
    fn name(&self) -> (&'static str, u32);

    /// Adds what the queue could not know to the reason for a refusal.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

/// The verb itself. It jumps to the slower way, so the quick one pays for nothing that that needs.
pub extern "C" fn post<T: Target>(
    target: &T,
    list: Option<&PostedReceive>,
    bad: BadRequest<PostedReceive>,
) -> c_int {
    let Some(first) = list else { return 0 };
    match target.queue() {
        Some(queue) if first.next().is_none() && queue.post_quickly(first).is_some() => 0,
        _ => post_list(target, first, bad),
    }
}

#[inline(never)]
extern "C" fn post_list<T: Target>(
    target: &T,
    list: &PostedReceive,
    bad: BadRequest<PostedReceive>,
) -> c_int {
    let rule = "this QP has no receive queue; if it has an SRQ, use ibv_post_srq_recv";
    let outcome = match target.queue() {
        Some(queue) => queue.post_list(list),
        None => Err(Refused { request: list, error: Error::Misuse { rule } }),
    };
    match outcome {
        Ok(()) => 0,
        Err(refused) => {
            report_refusal(T::CALL, target.name(), &refused, bad, |error| target.explain(error))
        }
    }
}

impl<F: Family> Target for Qp<F> {
    const CALL: &str = "ibv_post_recv";

    #[inline(always)]
    fn queue(&self) -> Option<&impl Post> {
        self.format.receiver()
    }

    fn name(&self) -> (&'static str, u32) {
        ("QP", self.raw.qp_num())
    }

    fn explain(&self, error: Error) -> Error {
        self.explain_receive(error)
    }
}

impl<F: Family> Target for Srq<F> {
    const CALL: &str = "ibv_post_srq_recv";

    #[inline(always)]
    fn queue(&self) -> Option<&impl Post> {
        Some(&self.format)
    }

    fn name(&self) -> (&'static str, u32) {
        ("SRQ", self.format.number())
    }
}
