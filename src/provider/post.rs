//! `ibv_post_send`, `ibv_post_recv`, `ibv_post_srq_recv` and `ibv_post_wq_recv`.
//!
//! They are one function, [`post`], compiled for each kind of queue. It takes the lock and posts the
//! commonest request itself. That calls nothing, so it saves few registers. For a list, or for any
//! other request, it jumps to a function that has the code for that.

use std::ffi::c_int;
use std::marker::PhantomData;

use super::{Family, Qp, Srq};
use crate::error::{Backlog, Error};
use crate::ibv::ops::BadWr;
use crate::ibv::refusal::Refusal;
use crate::ibv::wr::{Kind, Posted, PostedRecv, PostedSend};
use crate::queue::{self, Pass, RecvQueue, Refused, SendQueue, SharedQueue};
use crate::request::{Opcode, QpType};
use crate::sync::{Guard, Lock};
use crate::wqe::send::WorkRequest;

/// One queue of a kind of object, with the verb that posts to it.
pub trait Target {
    type Object: 'static;
    type Queue: 'static;
    type Wr: Posted;

    fn queue(object: &Self::Object) -> Option<&Lock<Self::Queue>>;

    fn start(queue: &mut Self::Queue) -> impl Pass<Wr = Self::Wr>;

    /// Adds what the queue could not know to the reason for a refusal.
    fn explain(
        object: &Self::Object,
        queue: Option<&mut Self::Queue>,
        refused: Refused<Self::Wr>,
        has_bad_wr: bool,
    ) -> Refusal;
}

pub extern "C" fn post_send<F: Family>(
    qp: &Qp<F>,
    wr: Option<&PostedSend>,
    bad: BadWr<PostedSend>,
) -> c_int {
    match qp.sq.as_ref().map(|sq| sq.transport) {
        Some(QpType::Rc) => lock_and_dispatch::<Send<F, RC>>(qp, wr, bad),
        _ => post_send_apart(qp, wr, bad),
    }
}

#[inline(never)]
extern "C" fn post_send_apart<F: Family>(
    qp: &Qp<F>,
    wr: Option<&PostedSend>,
    bad: BadWr<PostedSend>,
) -> c_int {
    match qp.sq.as_ref().map(|sq| sq.transport) {
        Some(QpType::Ud) => lock_and_dispatch::<Send<F, UD>>(qp, wr, bad),
        Some(QpType::XrcSend) if has_xrc::<F>() => post::<Send<F, XRC>>(qp, wr, bad),
        Some(QpType::RawPacket) if has_xrc::<F>() => post::<Send<F, RAW>>(qp, wr, bad),
        _ => wr.map_or(0, |wr| post_as_other_thread::<Send<F, UD>>(qp, wr, bad)),
    }
}

/// It is false when compiling if the family has only RC, UC and UD, which leaves other code out.
#[inline(always)]
pub fn has_xrc<F: Family>() -> bool {
    F::QP_TYPES.contains(&QpType::XrcSend)
}

// The transports that sending is compiled for.
pub const RC: u32 = QpType::Rc as u32;
pub const UD: u32 = QpType::Ud as u32;
pub const XRC: u32 = QpType::XrcSend as u32;
pub const RAW: u32 = QpType::RawPacket as u32;

#[inline(never)]
pub extern "C" fn post<T: Target>(
    object: &T::Object,
    wr: Option<&T::Wr>,
    bad: BadWr<T::Wr>,
) -> c_int {
    lock_and_dispatch::<T>(object, wr, bad)
}

#[inline(always)]
fn lock_and_dispatch<T: Target>(
    object: &T::Object,
    wr: Option<&T::Wr>,
    bad: BadWr<T::Wr>,
) -> c_int {
    let Some(wr) = wr else { return 0 };
    match T::queue(object).and_then(Lock::try_lock_as_first_owner) {
        Some(queue) => dispatch::<T, _>(object, wr, bad, queue),
        None => post_as_other_thread::<T>(object, wr, bad),
    }
}

#[inline(never)]
extern "C" fn post_as_other_thread<T: Target>(
    object: &T::Object,
    wr: &T::Wr,
    bad: BadWr<T::Wr>,
) -> c_int {
    match T::queue(object) {
        Some(queue) => dispatch::<T, _>(object, wr, bad, queue.lock_inline()),
        None => report::<T>(object, Refused { wr, error: NO_QUEUE }, bad, None),
    }
}

#[inline(always)]
fn dispatch<T: Target, const IS_FIRST_OWNER: bool>(
    object: &T::Object,
    wr: &T::Wr,
    bad: BadWr<T::Wr>,
    mut queue: Guard<T::Queue, IS_FIRST_OWNER>,
) -> c_int {
    if wr.next().is_some() {
        return post_list::<T>(object, wr, bad, queue.into_any());
    }
    match wr.kind() {
        Kind::Few => post_common::<T, false>(object, wr, bad, queue.into_any()),
        Kind::Inline => post_common::<T, true>(object, wr, bad, queue.into_any()),
        one => match queue::post_common(T::start(&mut queue), wr, one) {
            Some(()) => 0,
            None => post_alone::<T>(object, wr, bad, queue.into_any()),
        },
    }
}

#[inline(never)]
extern "C" fn post_common<T: Target, const IS_INLINE: bool>(
    object: &T::Object,
    wr: &T::Wr,
    bad: BadWr<T::Wr>,
    mut queue: Guard<T::Queue>,
) -> c_int {
    let kind = if IS_INLINE { Kind::Inline } else { Kind::Few };
    match queue::post_common(T::start(&mut queue), wr, kind) {
        Some(()) => 0,
        None => post_alone::<T>(object, wr, bad, queue),
    }
}

#[inline(never)]
extern "C" fn post_alone<T: Target>(
    object: &T::Object,
    wr: &T::Wr,
    bad: BadWr<T::Wr>,
    mut queue: Guard<T::Queue>,
) -> c_int {
    match queue::post_alone(T::start(&mut queue), wr) {
        Ok(()) => 0,
        Err(error) => report::<T>(object, Refused { wr, error }, bad, Some(queue)),
    }
}

#[inline(never)]
extern "C" fn post_list<T: Target>(
    object: &T::Object,
    wr: &T::Wr,
    bad: BadWr<T::Wr>,
    mut queue: Guard<T::Queue>,
) -> c_int {
    match queue::post_list(T::start(&mut queue), wr) {
        Ok(()) => 0,
        Err(refused) => report::<T>(object, refused, bad, Some(queue)),
    }
}

#[cold]
#[inline(never)]
fn report<T: Target>(
    object: &T::Object,
    refused: Refused<T::Wr>,
    bad: BadWr<T::Wr>,
    mut queue: Option<Guard<T::Queue>>,
) -> c_int {
    let has_bad_wr = bad.map(|bad| bad.write(refused.wr)).is_some();
    let refusal = T::explain(object, queue.as_deref_mut(), refused, has_bad_wr);
    // The program's refusal handler may use the queue.
    drop(queue);
    refusal.report()
}

/// Says what keeps a full queue full.
#[inline(always)]
pub fn with_backlog(error: Error, backlog: impl FnOnce() -> Backlog) -> Error {
    match error {
        Error::QueueFull { queue, depth, .. } => {
            Error::QueueFull { queue, depth, backlog: backlog() }
        }
        _ => error,
    }
}

pub const NO_QUEUE: Error = Error::Misuse {
    rule: "this QP has no such queue; if it has an SRQ, receives go to ibv_post_srq_recv",
};

/// The send queue of a QP whose transport is `TRANSPORT`.
pub struct Send<F, const TRANSPORT: u32>(PhantomData<F>);

impl<F, const TRANSPORT: u32> Send<F, TRANSPORT> {
    pub const TRANSPORT: QpType = QpType::from_raw(TRANSPORT).unwrap();
}

impl<F: Family, const TRANSPORT: u32> Target for Send<F, TRANSPORT> {
    type Object = Qp<F>;
    type Queue = SendQueue<F::Sq>;
    type Wr = PostedSend;

    #[inline(always)]
    fn queue(qp: &Qp<F>) -> Option<&Lock<Self::Queue>> {
        qp.sq.as_ref().map(|sq| &sq.queue)
    }

    #[inline(always)]
    fn start(sq: &mut Self::Queue) -> impl Pass<Wr = PostedSend> {
        sq.start(Self::TRANSPORT)
    }

    fn explain(
        qp: &Qp<F>,
        sq: Option<&mut Self::Queue>,
        Refused { wr, error }: Refused<PostedSend>,
        has_bad_wr: bool,
    ) -> Refusal {
        let error = with_backlog(error, || {
            match qp.sq_sig_all || sq.is_none_or(SendQueue::has_signalled) {
                true => qp.send_cq.map_or(Backlog::Unknown, |cq| cq.queue.backlog()),
                false => Backlog::Unsignalled,
            }
        });
        // `ibv_bind_mw` posts a request of our own, so it has no `bad_wr`.
        let is_ours = !has_bad_wr && wr.opcode() == Opcode::BindWindow as u32;
        let call = if is_ours { "ibv_bind_mw" } else { "ibv_post_send" };
        Refusal { call, request: Some(("QP", qp.raw.qp_num(), wr.wr_id())), error }
    }
}

/// The receive queue of a QP.
pub struct Recv<F>(PhantomData<F>);

impl<F: Family> Target for Recv<F> {
    type Object = Qp<F>;
    type Queue = RecvQueue<F::Rq>;
    type Wr = PostedRecv;

    #[inline(always)]
    fn queue(qp: &Qp<F>) -> Option<&Lock<Self::Queue>> {
        qp.rq.as_ref()
    }

    #[inline(always)]
    fn start(rq: &mut Self::Queue) -> impl Pass<Wr = PostedRecv> {
        rq.start()
    }

    fn explain(
        qp: &Qp<F>,
        _: Option<&mut Self::Queue>,
        Refused { wr, error }: Refused<PostedRecv>,
        _: bool,
    ) -> Refusal {
        let error = match error {
            // The stock provider's ENOMEM is peculiar to it, and so is kept to its kind of QP.
            Error::TooManySges { count, limit_name, limit } if qp.is_extended => {
                Error::AboveLimit {
                    field: "num_sge",
                    value: count,
                    limit_name,
                    limit: limit.into(),
                }
            }
            _ => {
                with_backlog(error, || qp.recv_cq.map_or(Backlog::Unknown, |cq| cq.queue.backlog()))
            }
        };
        Refusal { call: "ibv_post_recv", request: Some(("QP", qp.raw.qp_num(), wr.wr_id())), error }
    }
}

pub struct SrqRecv<F>(PhantomData<F>);

impl<F: Family> Target for SrqRecv<F> {
    type Object = Srq<F>;
    type Queue = SharedQueue<F::Srq>;
    type Wr = PostedRecv;

    #[inline(always)]
    fn queue(srq: &Srq<F>) -> Option<&Lock<Self::Queue>> {
        Some(&srq.queue)
    }

    #[inline(always)]
    fn start(srq: &mut Self::Queue) -> impl Pass<Wr = PostedRecv> {
        srq.start()
    }

    fn explain(
        srq: &Srq<F>,
        _: Option<&mut Self::Queue>,
        Refused { wr, error }: Refused<PostedRecv>,
        _: bool,
    ) -> Refusal {
        Refusal { call: "ibv_post_srq_recv", request: Some(("SRQ", srq.srqn, wr.wr_id())), error }
    }
}
