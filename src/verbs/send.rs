//! `ibv_post_send`.
//!
//! It sorts a request by its class, and jumps to a function that was compiled for that class and for
//! the QP's type. Whatever those cannot post goes the general way, which finds the reason:
//!
//! ```text
//!        here                               the family's `send` module
//! post ─┬─ single, inlined, gathered ────── post_alone
//!       │      ↓ anything in the way
//!       ├─ post_any ─────────────────────── post_rest
//!       │                                       ↑ at the first other request
//!       └─ list ─────────────────────────── post_common
//! ```

use std::ffi::c_int;
use std::num::NonZeroUsize;

use super::outcome::{BadRequest, report_refusal};
use crate::Error;
use crate::family::{Family, QpFormat, SendPath};
use crate::object::Qp;
use crate::queue::{Outcome, Refused};
use crate::sys::request::{Class, Gathered, Inlined, Posted, PostedSend, Single};

type Bad<'a> = BadRequest<'a, PostedSend>;

/// The functions for one QP, chosen when it is created.
pub struct PostSend<F: Family> {
    single: extern "C" fn(&Qp<F>, Single, Bad) -> c_int,
    list: extern "C" fn(&Qp<F>, &PostedSend, Bad, Option<NonZeroUsize>) -> c_int,
    inlined: extern "C" fn(&Qp<F>, Inlined, Bad) -> c_int,
    gathered: extern "C" fn(&Qp<F>, Gathered, Bad) -> c_int,
}

impl<F: Family> PostSend<F> {
    /// For a QP without a send queue.
    pub const NONE: Self = Self::new::<Nowhere>();

    pub const fn new<P: SendPath<F>>() -> Self {
        Self {
            single: single::<F, P>,
            list: list::<F, P>,
            inlined: inlined::<F, P>,
            gathered: gathered::<F, P>,
        }
    }
}

pub extern "C" fn post<F: Family>(qp: &Qp<F>, list: Option<&PostedSend>, bad: Bad) -> c_int {
    let Some(first) = list else { return 0 };
    if first.next().is_some() {
        return (qp.post_send.list)(qp, first, bad, None);
    }
    match first.class() {
        Class::Single(form) => (qp.post_send.single)(qp, form, bad),
        Class::Inlined(form) => (qp.post_send.inlined)(qp, form, bad),
        Class::Gathered(form) => (qp.post_send.gathered)(qp, form, bad),
        Class::Other => post_any(qp, first, bad),
    }
}

/// Posts all `count` requests of `list`, or none.
#[inline(always)]
pub fn post_whole<F: Family>(qp: &Qp<F>, list: &PostedSend, count: usize) -> c_int {
    match count {
        1 => post(qp, Some(list), None),
        _ => (qp.post_send.list)(qp, list, None, NonZeroUsize::new(count)),
    }
}

macro_rules! quick_paths {
    ($($name:ident: $class:ty),*) => {$(
        extern "C" fn $name<F: Family, P: SendPath<F>>(qp: &Qp<F>, form: $class, bad: Bad) -> c_int {
            match P::post_quickly(&qp.format, form.posted(), form) {
                Some(()) => 0,
                None => post_any(qp, form.posted(), bad),
            }
        }
    )*};
}
quick_paths!(single: Single, inlined: Inlined, gathered: Gathered);

extern "C" fn list<F: Family, P: SendPath<F>>(
    qp: &Qp<F>,
    list: &PostedSend,
    bad: Bad,
    whole: Option<NonZeroUsize>,
) -> c_int {
    match P::post_list(&qp.format, list, whole) {
        Some(Ok(())) => 0,
        outcome => status(call(qp, &bad), qp, list, outcome, bad),
    }
}

#[cold]
#[inline(never)]
extern "C" fn post_any<F: Family>(qp: &Qp<F>, list: &PostedSend, bad: Bad) -> c_int {
    status(call(qp, &bad), qp, list, qp.format.post_sends(list), bad)
}

/// Only a batch has nowhere to say which request was refused.
fn call<F: Family>(qp: &Qp<F>, bad: &Bad) -> &'static str {
    if bad.is_none() && qp.batch.is_some() { "ibv_wr_complete" } else { "ibv_post_send" }
}

#[inline(never)]
pub fn status<F: Family>(
    call: &'static str,
    qp: &Qp<F>,
    list: &PostedSend,
    outcome: Option<Outcome>,
    bad: Bad,
) -> c_int {
    let absent =
        Refused { request: list, error: Error::Misuse { rule: "this QP has no send queue" } };
    match outcome.unwrap_or(Err(absent)) {
        Ok(()) => 0,
        Err(refused) => report_refusal(call, ("QP", qp.raw.qp_num()), &refused, bad, |error| {
            qp.explain_send(error)
        }),
    }
}

enum Nowhere {}

impl<F: Family> SendPath<F> for Nowhere {
    fn post_quickly<'a>(
        _: &F::Qp,
        _: &PostedSend,
        _: impl crate::wqe::form::Form<'a>,
    ) -> Option<()> {
        None
    }

    fn post_list<'a>(_: &F::Qp, _: &'a PostedSend, _: Option<NonZeroUsize>) -> Option<Outcome<'a>> {
        None
    }
}
