//! Creating, changing and destroying an SRQ, basic or XRC.

use std::ffi::c_int;

use super::{Context, Cq, Family, NewSrq, Opened, Pd, Placement, Series};
use crate::error::{Error, Result};
use crate::heap::Arc;
use crate::ibv::refusal::{created, status};
use crate::ibv::verbs::{self, SrqAttr, SrqInitAttr, SrqInitAttrEx};
use crate::ibv::{Object, Owned};
use crate::queue::{FreeList, RecvSource, SharedQueue};
use crate::request::QpType;
use crate::sync::Lock;
use crate::wqe::cqe::QueueId;

pub type Srq<F> = Object<verbs::Srq, SrqState<F>>;

#[repr(C)]
pub struct SrqState<F: Family> {
    pub queue: Lock<SharedQueue<F::Srq>>,
    /// For new QPs, whose thread need not be the one that posts.
    pub list: Arc<FreeList>,
    pub srqn: u32,
    /// An XRC SRQ completes on its own CQ; any other, on the CQs of its QPs.
    pub xrc_cq: Option<&'static Cq<F>>,
    context: &'static Context<F>,
    _key: F::RingKey,
    _placement: Placement,
}

impl<F: Family> Srq<F> {
    /// Leaves the granted sizes in `attr`.
    pub fn new(context: &'static Context<F>, attr: &mut SrqInitAttrEx) -> Result<Box<Self>> {
        type Attr = SrqInitAttrEx;
        let has = |field| attr.comp_mask & field != 0;
        let known = Attr::HAS_TYPE | Attr::HAS_PD | Attr::HAS_XRCD | Attr::HAS_CQ;
        Error::only_bits("comp_mask", attr.comp_mask, known)?;
        let pd = if has(Attr::HAS_PD) { context.pd(attr.pd, "pd")? } else { None };
        let pd = pd.ok_or(Error::Missing { field: "pd" })?;
        let srq_type = if has(Attr::HAS_TYPE) { attr.srq_type } else { 0 };
        let has_xrc = F::QP_TYPES.contains(&QpType::XrcReceive);
        Error::only_bits("srq_type", srq_type, if has_xrc { Attr::XRC } else { 0 })?;
        let xrc_cq = match srq_type {
            Attr::XRC if !has(Attr::HAS_XRCD) || attr.xrcd.is_null() => {
                return Err(Error::Missing { field: "xrcd" });
            }
            Attr::XRC => {
                let cq = if has(Attr::HAS_CQ) { context.cq(attr.cq, "cq")? } else { None };
                Some(cq.ok_or(Error::Missing { field: "cq" })?)
            }
            _ => None,
        };
        let limits = &context.limits;
        Error::at_most("max_wr", attr.attr.max_wr, "max_srq_wr", limits.max_srq_wr)?;
        Error::at_most("max_sge", attr.attr.max_sge, "max_srq_sge", limits.max_srq_sge)?;

        Self::create(&context.kernel, |raw| {
            let (placement, mut asked) =
                (Placement::new(context, Some(pd)), Attr { srq_type, ..*attr });
            let _locks = xrc_cq.map(|_| context.lock_to_create(Series::XrcSrq));
            xrc_cq.map(|cq| cq.queue.consumer.lock().qps.reserve()).transpose()?;
            let NewSrq { srqn, queue, key } = F::create_srq(pd, &placement, raw, &mut asked)?;
            let list = queue.list.clone();
            if let Some(cq) = xrc_cq {
                let source = RecvSource::Srq(list.clone());
                cq.queue.consumer.lock().qps.add_receiver(QueueId::XrcSrq(srqn), source);
            }
            // A ring can be rounded up past what the device would accept again.
            attr.attr = SrqAttr { max_wr: asked.attr.max_wr.min(limits.max_srq_wr), ..asked.attr };
            let queue = Lock::new(queue, placement.locking);
            Ok(SrqState { queue, list, srqn, xrc_cq, context, _key: key, _placement: placement })
        })
    }

    pub fn destroy(&self) -> Result<()> {
        let _lock = self.xrc_cq.map(|_| self.context.lock_to_destroy(Series::XrcSrq));
        self.context.kernel.destroy_srq(&self.raw)?;
        self.xrc_cq.inspect(|cq| cq.queue.detach(QueueId::XrcSrq(self.srqn)));
        Ok(())
    }
}

pub extern "C" fn create_srq<F: Family>(
    pd: &'static Pd<F>,
    basic: &mut SrqInitAttr,
) -> Option<Box<Srq<F>>> {
    let mut attr = SrqInitAttrEx {
        srq_context: basic.srq_context,
        attr: basic.attr,
        comp_mask: SrqInitAttrEx::HAS_PD,
        pd: (&pd.raw).into(),
        ..SrqInitAttrEx::default()
    };
    created("ibv_create_srq", Srq::new(pd.context, &mut attr).inspect(|_| basic.attr = attr.attr))
}

pub extern "C" fn create_srq_ex<F: Family>(
    context: &'static Opened<F>,
    attr: &mut SrqInitAttrEx,
) -> Option<Box<Srq<F>>> {
    created("ibv_create_srq_ex", Srq::new(context, attr))
}

pub extern "C" fn modify_srq<F: Family>(srq: &Srq<F>, attr: &mut SrqAttr, mask: u32) -> c_int {
    status("ibv_modify_srq", srq.context.kernel.modify_srq(&srq.raw, attr, mask))
}

pub extern "C" fn query_srq<F: Family>(srq: &Srq<F>, attr: &mut SrqAttr) -> c_int {
    let result = srq.context.kernel.query_srq(&srq.raw, attr);
    let within_limit = |()| attr.max_wr = attr.max_wr.min(srq.context.limits.max_srq_wr);
    status("ibv_query_srq", result.map(within_limit))
}

pub extern "C" fn destroy_srq<F: Family>(srq: Owned<Srq<F>>) -> c_int {
    srq.destroy("ibv_destroy_srq", Srq::destroy)
}
