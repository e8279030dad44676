//! `ibv_post_send`, `ibv_post_recv` and their kin.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::outcome::Reason;
use crate::family::{Family, QpFormat, SrqFormat};
use crate::object::{Qp, Srq};
use crate::queue::{Post, Refused};
use crate::sys::request::{Posted, PostedReceive, PostedSend};
use crate::{Backlog, Error};

/// Where the program wants to hear which request was refused.
pub type BadRequest<'a, R> = Option<&'a mut MaybeUninit<*const R>>;

/// One of the posting verbs, for one kind of object.
pub trait Target {
    type Object;
    type Request: Posted;

    const CALL: &str;
    /// Why [`Target::queue`] may be `None`.
    const ABSENT: &str;

    fn queue(object: &Self::Object) -> Option<impl Post<Self::Request>>;

    /// The kind of object and its number.
    fn name(object: &Self::Object) -> (&'static str, u32);

    fn backlog(object: &Self::Object) -> Backlog;
}

/// The verb itself. It jumps to the slower ways, so the quick one pays for nothing that they need.
pub extern "C" fn entry<T: Target>(
    object: &T::Object,
    list: Option<&T::Request>,
    bad: BadRequest<T::Request>,
) -> c_int {
    let Some(first) = list else { return 0 };
    if first.next().is_some() {
        return post::<T, false>(object, first, bad);
    }
    match T::queue(object) {
        Some(queue) if queue.post_quickly(first).is_some() => 0,
        _ => post::<T, true>(object, first, bad),
    }
}

#[inline(never)]
extern "C" fn post<T: Target, const IS_ALONE: bool>(
    object: &T::Object,
    list: &T::Request,
    bad: BadRequest<T::Request>,
) -> c_int {
    let outcome = match T::queue(object) {
        Some(queue) if IS_ALONE => {
            queue.post_one(list).map_err(|error| Refused { request: list, error })
        }
        Some(queue) => queue.post_list(list),
        None => Err(Refused { request: list, error: Error::Misuse { rule: T::ABSENT } }),
    };
    match outcome {
        Ok(()) => 0,
        Err(refused) => report::<T>(T::CALL, object, &refused, bad),
    }
}

#[cold]
#[inline(never)]
pub fn report<T: Target>(
    call: &'static str,
    object: &T::Object,
    refused: &Refused<T::Request>,
    bad: BadRequest<T::Request>,
) -> c_int {
    if let Some(bad) = bad {
        bad.write(refused.request);
    }
    let error = match refused.error {
        Error::QueueFull { queue, depth, .. } => {
            Error::QueueFull { queue, depth, backlog: T::backlog(object) }
        }
        error => error,
    };
    let (kind, number) = T::name(object);
    Reason { call, request: Some((kind, number, refused.request.wr_id())), error }.report()
}

/// A way of posting sends that a family has specialised for some of its QPs.
pub trait SendPath<F: Family> {
    fn of(queues: &F::Qp) -> Option<impl Post<PostedSend>>;
}

/// The `post_send` of one QP, chosen when it is created.
pub struct PostSend<F: Family>(
    extern "C" fn(&Qp<F>, Option<&PostedSend>, BadRequest<PostedSend>) -> c_int,
);

impl<F: Family> PostSend<F> {
    pub const REFUSE: Self = Self::new::<Nowhere>();

    pub const fn new<P: SendPath<F>>() -> Self {
        Self(entry::<ToSendQueue<F, P>>)
    }
}

pub extern "C" fn send<F: Family>(
    qp: &Qp<F>,
    list: Option<&PostedSend>,
    bad: BadRequest<PostedSend>,
) -> c_int {
    (qp.post_send.0)(qp, list, bad)
}

pub enum Nowhere {}

impl<F: Family> SendPath<F> for Nowhere {
    fn of(_: &F::Qp) -> Option<impl Post<PostedSend>> {
        None::<Self>
    }
}

impl Post<PostedSend> for Nowhere {
    fn post_list<'a>(&self, _: &'a PostedSend) -> Result<(), Refused<'a, PostedSend>> {
        match *self {}
    }

    fn post_quickly(&self, _: &PostedSend) -> Option<()> {
        match *self {}
    }
}

pub struct ToSendQueue<F, P = Nowhere>(PhantomData<(F, P)>);

impl<F: Family, P: SendPath<F>> Target for ToSendQueue<F, P> {
    type Object = Qp<F>;
    type Request = PostedSend;

    const CALL: &str = "ibv_post_send";
    const ABSENT: &str = "this QP has no send queue";

    #[inline(always)]
    fn queue(qp: &Qp<F>) -> Option<impl Post<PostedSend>> {
        P::of(&qp.format)
    }

    fn name(qp: &Qp<F>) -> (&'static str, u32) {
        ("QP", qp.raw.qp_num())
    }

    fn backlog(qp: &Qp<F>) -> Backlog {
        qp.send_backlog()
    }
}

pub struct ToReceiveQueue<F>(PhantomData<F>);

impl<F: Family> Target for ToReceiveQueue<F> {
    type Object = Qp<F>;
    type Request = PostedReceive;

    const CALL: &str = "ibv_post_recv";
    const ABSENT: &str = "this QP has no receive queue; if it has an SRQ, use ibv_post_srq_recv";

    #[inline(always)]
    fn queue(qp: &Qp<F>) -> Option<impl Post<PostedReceive>> {
        qp.format.receiver()
    }

    fn name(qp: &Qp<F>) -> (&'static str, u32) {
        ("QP", qp.raw.qp_num())
    }

    fn backlog(qp: &Qp<F>) -> Backlog {
        qp.receive_backlog()
    }
}

pub struct ToSrq<F>(PhantomData<F>);

impl<F: Family> Target for ToSrq<F> {
    type Object = Srq<F>;
    type Request = PostedReceive;

    const CALL: &str = "ibv_post_srq_recv";
    const ABSENT: &str = "";

    #[inline(always)]
    fn queue(srq: &Srq<F>) -> Option<impl Post<PostedReceive>> {
        Some(&srq.format)
    }

    fn name(srq: &Srq<F>) -> (&'static str, u32) {
        ("SRQ", srq.format.number())
    }

    /// Its completions go to the CQs of all its QPs.
    fn backlog(_: &Srq<F>) -> Backlog {
        Backlog::Unknown
    }
}
