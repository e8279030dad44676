//! `ibv_post_send`, `ibv_post_recv` and `ibv_post_srq_recv`.

use std::ffi::c_int;

use super::{Family, Qp, QueuePair, Srq};
use crate::error::{Error, likely};
use crate::ibv::Object;
use crate::ibv::ops::BadWr;
use crate::ibv::refusal::Refusal;
use crate::ibv::wr::{Posted, PostedRecv, PostedSend};
use crate::queue::post::{Posting, RAW, RC, RECEIVING, UD, XRC};
use crate::request::QpType;

pub extern "C" fn post_send<F: Family>(
    qp: &Qp<F>,
    wr: Option<&PostedSend>,
    bad: BadWr<PostedSend>,
) -> c_int {
    match &qp.sq {
        Some(sq) if likely(sq.transport == QpType::Rc).is_some() => {
            Posting::<_, RC>::post(&sq.queue, wr, bad)
        }
        _ => post_datagram(qp, wr, bad),
    }
}

#[inline(never)]
extern "C" fn post_datagram<F: Family>(
    qp: &Qp<F>,
    wr: Option<&PostedSend>,
    bad: BadWr<PostedSend>,
) -> c_int {
    match &qp.sq {
        Some(sq) if likely(sq.transport == QpType::Ud).is_some() => {
            Posting::<_, UD>::post(&sq.queue, wr, bad)
        }
        _ => post_rare_send(qp, wr, bad),
    }
}

#[inline(never)]
extern "C" fn post_rare_send<F: Family>(
    qp: &Qp<F>,
    wr: Option<&PostedSend>,
    bad: BadWr<PostedSend>,
) -> c_int {
    // A family that lacks a transport gets no code for it.
    let is = |transport| F::QP_TYPES.contains(&transport) && qp.qp_type == transport;
    match &qp.sq {
        Some(sq) if is(QpType::XrcSend) => Posting::<_, XRC>::post_apart(&sq.queue, wr, bad),
        Some(sq) if is(QpType::RawPacket) => Posting::<_, RAW>::post_apart(&sq.queue, wr, bad),
        _ => refuse_without_queue(qp, wr, bad),
    }
}

/// For a QP, and for a work queue.
pub extern "C" fn post_recv<H, F: Family>(
    qp: &Object<H, QueuePair<F>>,
    wr: Option<&PostedRecv>,
    bad: BadWr<PostedRecv>,
) -> c_int {
    match &*qp.rq {
        Some(rq) => Posting::<_, RECEIVING>::post(rq, wr, bad),
        None => refuse_without_queue(qp, wr, bad),
    }
}

pub extern "C" fn post_srq_recv<F: Family>(
    srq: &Srq<F>,
    wr: Option<&PostedRecv>,
    bad: BadWr<PostedRecv>,
) -> c_int {
    Posting::<_, RECEIVING>::post(&srq.queue, wr, bad)
}

#[cold]
#[inline(never)]
extern "C" fn refuse_without_queue<F: Family, Wr: Posted>(
    qp: &QueuePair<F>,
    wr: Option<&Wr>,
    bad: BadWr<Wr>,
) -> c_int {
    let Some(wr) = wr else { return 0 };
    bad.map(|bad| bad.write(wr));
    let rule = "this QP has no such queue; if it has an SRQ, receives go to ibv_post_srq_recv";
    let request = Some(("QP", qp.qp_num, *wr.wr_id()));
    Refusal { call: Wr::VERB, request, error: Error::Misuse { rule } }.report()
}
