//! The functions that C calls, and the life cycle of each verbs object, for any [`Family`].

mod ah;
mod context;
mod cq;
mod family;
pub mod mr;
mod pd;
pub mod poll;
pub mod post;
pub mod qp;
pub mod srq;
mod transition;
mod wr;

pub use context::{Context, Port, Series, install};
pub use cq::Cq;
pub use family::{DeviceDetails, Family, NewQp, NewSrq, Queues};
pub use pd::{Pd, Placement};
pub use qp::Qp;
pub use srq::Srq;

use crate::ibv::ops::{ContextOps, Objects};

/// An `ibv_context` of ours, as C passes it.
pub type Opened<F> = crate::ibv::Opened<Context<F>>;

impl<F: Family> Objects for F {
    type Context = Context<F>;
    type Pd = pd::ProtectionDomain<F>;
    type Td = pd::ThreadDomain;
    type AhMemory = <F as Family>::AhMemory;
    type Cq = cq::CqState<F>;
    type Srq = srq::SrqState<F>;
    type Qp = qp::QueuePair<F>;
    type Wq = <F as Family>::Wq;
}

/// The verbs that every family has.
pub fn common_ops<F: Family>() -> ContextOps<F> {
    ContextOps {
        query_device_ex: Some(context::query_device),
        query_port: Some(context::query_port),
        alloc_pd: Some(pd::alloc_pd),
        alloc_parent_domain: Some(pd::alloc_parent_domain),
        dealloc_pd: Some(pd::dealloc_pd),
        alloc_td: Some(pd::alloc_td),
        dealloc_td: Some(pd::dealloc_td),
        reg_mr: Some(mr::reg_mr),
        dereg_mr: Some(mr::dereg_mr),
        create_ah: Some(ah::create_ah),
        destroy_ah: Some(ah::destroy_ah::<F>),
        create_cq: Some(cq::create_cq),
        create_cq_ex: Some(cq::create_cq_ex),
        poll_cq: Some(poll::poll_cq),
        req_notify_cq: Some(cq::req_notify_cq),
        cq_event: Some(cq::cq_event),
        resize_cq: Some(cq::resize_cq),
        destroy_cq: Some(cq::destroy_cq),
        create_srq: Some(srq::create_srq),
        create_srq_ex: Some(srq::create_srq_ex),
        modify_srq: Some(srq::modify_srq),
        query_srq: Some(srq::query_srq),
        post_srq_recv: Some(post::post::<post::SrqRecv<F>>),
        destroy_srq: Some(srq::destroy_srq),
        create_qp: Some(qp::create_qp),
        create_qp_ex: Some(qp::create_qp_ex),
        modify_qp: Some(qp::modify_qp),
        query_qp: Some(qp::query_qp),
        post_send: Some(post::post_send),
        post_recv: Some(post::post::<post::Recv<F>>),
        attach_mcast: Some(qp::attach_mcast),
        detach_mcast: Some(qp::detach_mcast),
        destroy_qp: Some(qp::destroy_qp),
        ..ContextOps::NONE
    }
}
