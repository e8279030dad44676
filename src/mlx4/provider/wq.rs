//! A work queue: a receive queue on its own, for RSS.

use std::sync::atomic::Ordering;

use super::qp::new_rq;
use super::{ConnectX, abi};
use crate::dma::{DmaRing, Purpose};
use crate::error::{Error, Result};
use crate::heap::Box;
use crate::ibv::verbs::{DeviceAttr, WqAttr, WqInitAttr};
use crate::mlx4::sizing::{ReceiveLayout, place_rings};
use crate::mlx4::wqe;
use crate::provider::{Context, QueuePair, Series, ops, post};
use crate::request::QpType;
use crate::wqe::payload::CHUNK;

pub type Wq = ops::Wq<ConnectX>;

impl Wq {
    /// Leaves the granted sizes in `attr`.
    pub fn new(context: &'static Context<ConnectX>, attr: &mut WqInitAttr) -> Result<Box<Self>> {
        Error::only_bits("wq_type", attr.wq_type, 0u32)?;
        Error::only_bits("comp_mask", attr.comp_mask, WqInitAttr::HAS_FLAGS)?;
        let create_flags = if attr.comp_mask == 0 { 0 } else { attr.create_flags };
        Error::only_bits("create_flags", create_flags, WqInitAttr::SCATTER_FCS)?;
        let DeviceAttr { max_qp_wr, max_sge, .. } = context.limits;
        Error::at_most("max_wr", attr.max_wr, "max_qp_wr", max_qp_wr)?;
        Error::at_most("max_sge", attr.max_sge, "the device's max_sge", max_sge)?;
        let (pd, cq) = (context.pd(attr.pd, "pd")?, context.cq(attr.cq, "cq")?);
        let layout = ReceiveLayout::new(attr.max_wr, attr.max_sge, 0)?.within(max_qp_wr, max_sge);
        let (max_wr, max_sge) = (layout.max_recv_wr, layout.max_recv_sge);

        let mut wq = Self::create(&context.kernel, |raw| {
            // To the card it is a QP, and the kernel gives it a send queue of one chunk.
            let [sq_ring, rq_ring] = place_rings(CHUNK, 1, Some(&layout));
            let mut qp = QueuePair::new(context, QpType::RawPacket, Some(pd));
            let buffer = qp.placement.allocate(sq_ring.end().max(rq_ring.end()), Purpose::Wq)?;
            wqe::disown(DmaRing::<CHUNK>::new(&buffer, sq_ring)?.at(0));
            let rq = new_rq(context, &buffer, rq_ring, &layout)?;

            let _locks = context.lock_to_create(Series::Qp, [cq])?;
            let (buf_addr, db_addr) = (buffer.address(), rq.format.0.0.address());
            let log_range_size = context.family.log_wq_range.load(Ordering::Relaxed);
            let command = abi::CreateWq { buf_addr, db_addr, log_range_size, zero: [0; 7] };
            let granted = &mut WqInitAttr { max_wr, max_sge, create_flags, ..*attr };
            context.kernel.create_wq(context.kernel.context(), granted, raw, command)?;
            // The next ones take their numbers from the range that is now open.
            context.family.log_wq_range.store(0, Ordering::Relaxed);
            (qp.qp_num, qp.recv_cq) = (raw.wq_num(), Some(cq));
            qp.set_rq(Some(rq), &["ibv_post_wq_recv", "WQ"]);
            Ok(qp)
        })?;
        (attr.max_wr, attr.max_sge) = (max_wr, max_sge);
        wq.set_post_recv(post::post_recv);
        Ok(wq)
    }

    pub fn modify(&self, attr: &WqAttr) -> Result<()> {
        self.context.kernel.modify_wq(&self.raw, attr, abi::ModifyWq::default())?;
        if attr.is_reset() {
            self.reset();
        }
        Ok(())
    }
}
