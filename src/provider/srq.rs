//! Creating, changing and destroying an SRQ, basic or XRC.

use super::{Context, Cq, Family, Pd, Placement, Series};
use crate::dma::{DmaRing, Purpose};
use crate::error::{Error, Result};
use crate::heap::{Arc, Box};
use crate::ibv::Object;
use crate::ibv::verbs::{self, SrqAttr, SrqInitAttr, SrqInitAttrEx};
use crate::queue::{CqFormat, FreeList, Front, SharedQueue, Source};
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
    pub context: &'static Context<F>,
    _placement: Placement,
}

impl<F: Family> Srq<F> {
    /// Leaves the granted sizes in `attr`.
    pub fn new(context: &'static Context<F>, attr: &mut SrqInitAttrEx) -> Result<Box<Self>> {
        type Attr = SrqInitAttrEx;
        let has = |field| attr.comp_mask & field != 0;
        let known = Attr::HAS_TYPE | Attr::HAS_PD | Attr::HAS_XRCD | Attr::HAS_CQ;
        Error::only_bits("comp_mask", attr.comp_mask, known)?;
        let pd = context.pd(attr.pd.only_if(has(Attr::HAS_PD)), "pd")?;
        let srq_type = if has(Attr::HAS_TYPE) { attr.srq_type } else { 0 };
        let has_xrc = F::QP_TYPES.contains(&QpType::XrcReceive);
        Error::only_bits("srq_type", srq_type, if has_xrc { Attr::XRC } else { 0 })?;
        let xrc_cq = match srq_type {
            Attr::XRC if !has(Attr::HAS_XRCD) || attr.xrcd.is_null() => {
                return Err(Error::Missing { field: "xrcd" });
            }
            Attr::XRC => Some(context.cq(attr.cq.only_if(has(Attr::HAS_CQ)), "cq")?),
            _ => None,
        };
        let (SrqAttr { max_wr, max_sge, .. }, limits) = (attr.attr, &context.limits);
        Error::at_most("max_wr", max_wr, "max_srq_wr", limits.max_srq_wr)?;
        Error::at_most("max_sge", max_sge, "max_srq_sge", limits.max_srq_sge)?;
        let ring = F::srq_ring(max_wr, max_sge)?;

        Self::create(&context.kernel, |raw| {
            let placement = Placement::new(context, Some(pd));
            let buffer = placement.allocate(ring.end(), Purpose::Srq)?;
            let list = FreeList::new::<<F::Cq as CqFormat>::Cqe>(DmaRing::new(&buffer, ring)?)?;
            let _locks =
                xrc_cq.map(|cq| context.lock_to_create(Series::XrcSrq, [cq])).transpose()?;
            let mut asked = Attr { srq_type, ..*attr };
            let (srqn, format) = F::create_srq(pd, raw, &mut asked, &buffer)?;
            xrc_cq.inspect(|cq| cq.queue.attach(QueueId::XrcSrq(srqn), Source::Srq(list.clone())));
            // A ring can be rounded up past what the device would accept again.
            attr.attr = SrqAttr { max_wr: asked.attr.max_wr.min(limits.max_srq_wr), ..asked.attr };
            let mut queue =
                SharedQueue::new(Front { list: list.clone(), position: 0.into() }, max_sge, format);
            (queue.owner.names, queue.owner.number) = (Some(&["ibv_post_srq_recv", "SRQ"]), srqn);
            let queue = Lock::new(queue, placement.locking);
            Ok(SrqState { queue, list, srqn, xrc_cq, context, _placement: placement })
        })
    }

    /// The same, for `ibv_create_srq`.
    pub fn new_basic(pd: &'static Pd<F>, basic: &mut SrqInitAttr) -> Result<Box<Self>> {
        let mut attr = SrqInitAttrEx {
            srq_context: basic.srq_context,
            attr: basic.attr,
            comp_mask: SrqInitAttrEx::HAS_PD,
            pd: (&pd.raw).into(),
            ..SrqInitAttrEx::default()
        };
        Self::new(pd.context, &mut attr).inspect(|_| basic.attr = attr.attr)
    }

    pub fn query(&self, attr: &mut SrqAttr) -> Result<()> {
        self.context.kernel.query_srq(&self.raw, attr)?;
        attr.max_wr = attr.max_wr.min(self.context.limits.max_srq_wr);
        Ok(())
    }

    pub fn destroy(&self) -> Result<()> {
        let _lock = self.xrc_cq.map(|_| self.context.lock_to_destroy(Series::XrcSrq));
        self.context.kernel.destroy_srq(&self.raw)?;
        self.xrc_cq.inspect(|cq| cq.queue.detach(QueueId::XrcSrq(self.srqn)));
        Ok(())
    }
}
