//! A work queue: a receive queue on its own, for RSS.

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use super::qp::new_rq;
use super::{ConnectX, abi};
use crate::dma::{DmaRing, Purpose};
use crate::error::{Error, Result};
use crate::ibv::refusal::{Refusal, created, status};
use crate::ibv::verbs::{self, WqAttr, WqInitAttr};
use crate::ibv::wr::{Posted, PostedRecv};
use crate::ibv::{Object, Owned};
use crate::mlx4::sizing::{ReceiveLayout, place_rings};
use crate::mlx4::wqe;
use crate::provider::post::{Target, post, with_backlog};
use crate::provider::{Context, Cq, Opened, Placement, Series};
use crate::queue::{Counted, Pass, RecvQueue, RecvSource, Refused};
use crate::sync::Lock;
use crate::wqe::cqe::QueueId;
use crate::wqe::payload::CHUNK;

pub type Wq = Object<verbs::Wq, WqState>;

pub struct WqState {
    pub rq: Lock<RecvQueue<Counted<0>>>,
    context: &'static Context<ConnectX>,
    cq: &'static Cq<ConnectX>,
    _placement: Placement,
}

/// Leaves the granted sizes in `attr`.
fn create(context: &'static Context<ConnectX>, attr: &mut WqInitAttr) -> Result<Box<Wq>> {
    Error::only_bits("wq_type", attr.wq_type, 0u32)?;
    Error::only_bits("comp_mask", attr.comp_mask, WqInitAttr::HAS_FLAGS)?;
    let create_flags =
        if attr.comp_mask & WqInitAttr::HAS_FLAGS != 0 { attr.create_flags } else { 0 };
    Error::only_bits("create_flags", create_flags, WqInitAttr::SCATTER_FCS)?;
    let limits = &context.limits;
    Error::at_most("max_wr", attr.max_wr, "max_qp_wr", limits.max_qp_wr)?;
    Error::at_most("max_sge", attr.max_sge, "the device's max_sge", limits.max_sge)?;
    let pd = context.pd(attr.pd, "pd")?.ok_or(Error::Missing { field: "pd" })?;
    let cq = context.cq(attr.cq, "cq")?.ok_or(Error::Missing { field: "cq" })?;

    // To the card it is a QP, and the kernel gives it a send queue of one chunk.
    let layout =
        ReceiveLayout::new(attr.max_wr, attr.max_sge, 0)?.within(limits.max_qp_wr, limits.max_sge);
    let [sq_ring, rq_ring] = place_rings(CHUNK, 1, Some(&layout));
    let placement = Placement::new(context, Some(pd));
    let buffer = placement.allocate(sq_ring.end().max(rq_ring.end()), Purpose::Wq)?;
    wqe::disown(DmaRing::<CHUNK>::new(&buffer, sq_ring)?.at(0));
    let rq = new_rq(context, &buffer, rq_ring, &layout)?;

    let mut wq = Wq::create(&context.kernel, |raw| {
        let _locks = context.lock_to_create(Series::Qp);
        cq.queue.consumer.lock().qps.reserve()?;
        let range = &context.family.log_wq_range;
        let (buf_addr, db_addr) = (buffer.address(), rq.format().0.0.address());
        let command = abi::CreateWq {
            buf_addr,
            db_addr,
            log_range_size: range.load(Ordering::Relaxed),
            zero: [0; 7],
        };
        let granted =
            WqInitAttr { max_wr: layout.max_recv_wr, max_sge: layout.max_recv_sge, ..*attr };
        context.kernel.create_wq(raw, WqInitAttr { create_flags, ..granted }, command)?;
        // The next ones take their numbers from the range that is now open.
        range.store(0, Ordering::Relaxed);
        *attr = granted;
        let source = RecvSource::Own(rq.producer.queue().clone());
        cq.queue.consumer.lock().qps.add_receiver(QueueId::Receive(raw.wq_num()), source);
        Ok(WqState { rq: Lock::new(rq, placement.locking), context, cq, _placement: placement })
    })?;
    wq.set_post_recv(post::<Wq>);
    Ok(wq)
}

pub extern "C" fn create_wq(
    context: &'static Opened<ConnectX>,
    attr: &mut WqInitAttr,
) -> Option<Box<Wq>> {
    created("ibv_create_wq", create(context, attr))
}

pub extern "C" fn modify_wq(wq: &Wq, attr: &WqAttr) -> c_int {
    let result = wq.context.kernel.modify_wq(&wq.raw, attr, abi::ModifyWq::default());
    if result.is_ok() && attr.is_reset() {
        wq.cq.queue.clean(QueueId::Receive(wq.raw.wq_num()));
        wq.rq.lock().reset();
    }
    status("ibv_modify_wq", result)
}

pub extern "C" fn destroy_wq(wq: Owned<Wq>) -> c_int {
    wq.destroy("ibv_destroy_wq", |wq| {
        let _lock = wq.context.lock_to_destroy(Series::Qp);
        wq.context.kernel.destroy_wq(&wq.raw)?;
        wq.cq.queue.detach(QueueId::Receive(wq.raw.wq_num()));
        Ok(())
    })
}

impl Target for Wq {
    type Object = Self;
    type Queue = RecvQueue<Counted<0>>;
    type Wr = PostedRecv;

    #[inline(always)]
    fn queue(wq: &Self) -> Option<&Lock<Self::Queue>> {
        Some(&wq.rq)
    }

    #[inline(always)]
    fn start(rq: &mut Self::Queue) -> impl Pass<Wr = PostedRecv> {
        rq.start()
    }

    fn explain(
        wq: &Self,
        _: Option<&mut Self::Queue>,
        Refused { wr, error }: Refused<PostedRecv>,
        _: bool,
    ) -> Refusal {
        let error = with_backlog(error, || wq.cq.queue.backlog());
        Refusal {
            call: "ibv_post_wq_recv",
            request: Some(("WQ", wq.raw.wq_num(), wr.wr_id())),
            error,
        }
    }
}
