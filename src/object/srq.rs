//! A shared receive queue, basic or XRC.

use super::{Context, Cq, Destroy, Placement, Series};
use crate::family::{Family, SrqFormat};
use crate::queue::{Source, Subject};
use crate::request::QpType;
use crate::sys::attributes::{SrqInit, SrqSizes};
use crate::sys::{Blank, Object, objects};
use crate::{Error, Result};

pub type Srq<F> = Object<objects::Srq, SharedReceiveQueue<F>>;

pub struct SharedReceiveQueue<F: Family> {
    pub format: F::Srq,
    pub context: &'static Context<F>,
    /// An XRC SRQ completes on its own CQ; any other, on the CQs of its QPs.
    xrc_cq: Option<&'static Cq<F>>,
    _placement: Placement,
}

impl<F: Family> Srq<F> {
    pub fn create(
        context: &'static Context<F>,
        mut init: SrqInit,
        granted: &mut SrqSizes,
    ) -> Result<Box<Self>> {
        let has = |field| init.comp_mask & field != 0;
        let known = SrqInit::HAS_TYPE | SrqInit::HAS_PD | SrqInit::HAS_XRCD | SrqInit::HAS_CQ;
        Error::only_bits("comp_mask", init.comp_mask, known)?;
        let pd = if has(SrqInit::HAS_PD) { context.pd(init.pd, "pd")? } else { None };
        let pd = pd.ok_or(Error::Missing { field: "pd" })?;
        let srq_type = if has(SrqInit::HAS_TYPE) { init.srq_type } else { 0 };
        let has_xrc = F::QP_TYPES.contains(&QpType::XrcReceive);
        Error::only_bits("srq_type", srq_type, if has_xrc { SrqInit::XRC } else { 0 })?;
        let xrc_cq = match srq_type {
            SrqInit::XRC if !has(SrqInit::HAS_XRCD) || init.xrcd.get().is_null() => {
                return Err(Error::Missing { field: "xrcd" });
            }
            SrqInit::XRC => {
                let cq = if has(SrqInit::HAS_CQ) { context.cq(init.cq, "cq")? } else { None };
                Some(cq.ok_or(Error::Missing { field: "cq" })?)
            }
            _ => None,
        };
        Error::at_most("max_wr", init.attr.max_wr, "max_srq_wr", context.limits.max_srq_wr)?;
        Error::at_most("max_sge", init.attr.max_sge, "max_srq_sge", context.limits.max_srq_sge)?;
        init.srq_type = srq_type;

        let (srq, placement) = (Blank::new()?, Placement::new(context, Some(pd)));
        let _locks = xrc_cq.map(|_| context.lock_to_create(Series::XrcSrq));
        if let Some(cq) = xrc_cq {
            cq.consumer.lock().routes.reserve()?;
        }
        let format = F::create_srq(pd, &placement, srq.raw(), &mut init)?;
        if let Some(cq) = xrc_cq {
            let source = Source::Shared(format.queue().clone());
            cq.consumer.lock().routes.add_receiver(Subject::XrcSrq(format.number()), source);
        }
        // A ring can be rounded up past what the device would accept again.
        *granted =
            SrqSizes { max_wr: init.attr.max_wr.min(context.limits.max_srq_wr), ..init.attr };
        let state = SharedReceiveQueue { format, context, xrc_cq, _placement: placement };
        Ok(srq.finish(state))
    }

    pub fn query(&self, sizes: &mut SrqSizes) -> Result<()> {
        self.context.kernel.query_srq(&self.raw, sizes)?;
        sizes.max_wr = sizes.max_wr.min(self.context.limits.max_srq_wr);
        Ok(())
    }

    pub fn xrc_number(&self) -> Result<u32> {
        match self.xrc_cq {
            Some(_) => Ok(self.format.number()),
            None => Err(Error::Lacks { feature: "number for an SRQ that is not an XRC SRQ" }),
        }
    }
}

impl<F: Family> Destroy for Srq<F> {
    fn destroy(&self) -> Result<()> {
        let _lock = self.xrc_cq.map(|_| self.context.lock_to_destroy(Series::XrcSrq));
        self.context.kernel.destroy_srq(&self.raw)?;
        if let Some(cq) = self.xrc_cq {
            cq.detach(Subject::XrcSrq(self.format.number()));
        }
        Ok(())
    }
}
