//! `ibv_post_send`.
//!
//! It sorts a request by its class, and jumps to a function that was compiled for that class and for
//! the QP's type. Whatever those cannot post goes the general way, which finds the reason:
//!
//! ```text
//!        here                               the family's `send` module
//! post ─┬─ single, inlined, gathered ────── post_alone
//!       │      ↓ anything in the way
//!       ├─ post_any ─────────────────────── post_any, post_rest
//!       │                                       ↑ at the first other request
//!       └─ list ─────────────────────────── post_common
//! ```

use std::ffi::c_int;
use std::num::NonZeroUsize;

use super::outcome::{BadRequest, report_refusal};
use crate::Error;
use crate::family::{Family, QpFormat, SendFormat, Specialisation};
use crate::object::Qp;
use crate::queue::Refused;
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
    pub const fn new<S: Specialisation<F>>() -> Self {
        Self {
            single: single::<F, S>,
            list: list::<F, S>,
            inlined: inlined::<F, S>,
            gathered: gathered::<F, S>,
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

/// The reason for a refusal is thrown away here, and found again by the general way. With the rare
/// exits cut off, what is left calls nothing, and so saves few registers.
macro_rules! quick_paths {
    ($($name:ident: $class:ty),*) => {$(
        extern "C" fn $name<F: Family, S: Specialisation<F>>(qp: &Qp<F>, form: $class, bad: Bad) -> c_int {
            if let Some(sender) = qp.format.sender()
                && let Some(mut producer) = sender.producer().lock_at_once()
                && sender.post_alone(&mut producer, S::SHAPE, form.posted(), form).is_ok()
            {
                return 0;
            }
            post_any(qp, form.posted(), bad)
        }
    )*};
}
quick_paths!(single: Single, inlined: Inlined, gathered: Gathered);

/// If the list's length is given as `whole`, all of it is posted or nothing.
extern "C" fn list<F: Family, S: Specialisation<F>>(
    qp: &Qp<F>,
    list: &PostedSend,
    bad: Bad,
    whole: Option<NonZeroUsize>,
) -> c_int {
    let Some(sender) = qp.format.sender() else { return post_any(qp, list, bad) };
    let mut producer = sender.producer().lock();
    let outcome = match whole.map(|count| sender.check_batch(&producer, list, count)) {
        Some(Err(refused)) => Err(refused),
        _ => sender.post_common(&mut producer, S::SHAPE, list),
    };
    drop(producer);
    match outcome {
        Ok(()) => 0,
        Err(refused) => report(call(qp, &bad), qp, &refused, bad),
    }
}

#[cold]
#[inline(never)]
extern "C" fn post_any<F: Family>(qp: &Qp<F>, list: &PostedSend, bad: Bad) -> c_int {
    post_for(call(qp, &bad), qp, list, bad)
}

/// The general way, on behalf of the verb `call`.
pub fn post_for<F: Family>(call: &'static str, qp: &Qp<F>, list: &PostedSend, bad: Bad) -> c_int {
    let outcome = match qp.format.sender() {
        Some(sender) => sender.post_any(list),
        None => Err(Refused {
            request: list,
            error: Error::Misuse { rule: "this QP has no send queue" },
        }),
    };
    outcome.map_or_else(|refused| report(call, qp, &refused, bad), |()| 0)
}

/// Only a batch has nowhere to say which request was refused.
fn call<F: Family>(qp: &Qp<F>, bad: &Bad) -> &'static str {
    if bad.is_none() && qp.batch.is_some() { "ibv_wr_complete" } else { "ibv_post_send" }
}

#[inline(never)]
fn report<F: Family>(
    call: &'static str,
    qp: &Qp<F>,
    refused: &Refused<PostedSend>,
    bad: Bad,
) -> c_int {
    report_refusal(call, ("QP", qp.raw.qp_num()), refused, bad, |error| qp.explain_send(error))
}
