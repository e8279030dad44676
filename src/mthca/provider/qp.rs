//! The queues of a QP, and the command that creates them.

use super::dbrec::Kind;
use super::{Chip, InfiniHost, abi, register, send};
use crate::dma::{Buffer, Purpose};
use crate::error::{Error, Result};
use crate::heap::Arc;
use crate::ibv::verbs::QpInitAttrEx;
use crate::mem::Geometry;
use crate::mthca::sizing::QpLayout;
use crate::mthca::{dialect, wqe};
use crate::provider::{NewQp, Queues};
use crate::queue::{Batch, Producer, RecvQueue, SendQueue};
use crate::wqe::SendLimits;

/// The card needs the rings' region, and Arbel both records, even for queues of depth 0.
pub struct QpMemory<C: Chip> {
    _buffer: Arc<Buffer>,
    _unused_sq: Option<send::Sq>,
    _unused_rq: Option<C::Rq<false>>,
}

fn new_producer<const MIN: u32>(
    buffer: &Arc<Buffer>,
    ring: Geometry,
) -> Result<Option<Producer<MIN>>> {
    (ring.count > 0).then(|| Producer::new(buffer, ring, ring.count)).transpose()
}

pub fn create<C: Chip>(
    new: &NewQp<InfiniHost<C>>,
    attr: &mut QpInitAttrEx,
) -> Result<Queues<InfiniHost<C>>> {
    let known = QpInitAttrEx::HAS_PD | QpInitAttrEx::HAS_CREATE_FLAGS | QpInitAttrEx::HAS_SEND_OPS;
    Error::only_bits("comp_mask", attr.comp_mask, known)?;
    let (card, kernel) = (&new.context.family, &new.context.kernel);
    let pd = new.pd.ok_or(Error::Missing { field: "pd" })?;
    let layout = QpLayout::new(C::GENERATION, new.qp_type, &attr.cap)?;
    let buffer = new.placement.allocate(layout.sq().end(), Purpose::Qp)?;
    let (sends, receives) =
        (new_producer(&buffer, layout.sq())?, new_producer(&buffer, layout.rq())?);
    let is_extended = attr.has(QpInitAttrEx::HAS_SEND_OPS);
    let batch = sends.as_ref().map(|producer| Batch::new(producer, is_extended)).transpose()?;
    let lkey = register(pd, &buffer, 0)?;
    let (sq_dbrec, sq_at) = card.chip.new_dbrec(Kind::Sq)?;
    let (rq_dbrec, rq_at) = card.chip.new_dbrec(Kind::Rq)?;
    let command = abi::CreateQp {
        lkey,
        zero: 0,
        sq_db_page: sq_at.page,
        rq_db_page: rq_at.page,
        sq_db_index: sq_at.index,
        rq_db_index: rq_at.index,
    };
    let max_inline_data = attr.cap.max_inline_data;
    let has_flags = attr.has(QpInitAttrEx::HAS_CREATE_FLAGS) && attr.create_flags != 0;
    kernel.create_qp(new.raw, attr, command).map_err(|error| match error {
        // Flags aside, the size of the largest WQE is the one limit that the kernel keeps to itself.
        Error::Kernel { errno: libc::EINVAL, .. } if max_inline_data > 0 && !has_flags => {
            let rule = "a WQE of this card cannot hold so much; ask for less";
            Error::invalid("max_inline_data", max_inline_data, rule)
        }
        _ => error,
    })?;

    // The kernel's grant is no larger than the strides, and we rely on that.
    let (cap, room) = (&mut attr.cap, layout.send_limits());
    cap.max_send_sge = cap.max_send_sge.min(room.max_sge);
    cap.max_inline_data = cap.max_inline_data.min(room.max_inline_data);
    cap.max_recv_sge = cap.max_recv_sge.min(if new.has_rq() { layout.max_recv_sge() } else { 0 });
    let (max_sge, max_inline_data) = (cap.max_send_sge, cap.max_inline_data);
    let encoder =
        dialect::encoder(new.qp_type, SendLimits { max_sge, max_sge_rd: max_sge, max_inline_data });

    let qp_num = new.raw.qp_num();
    let mut sq_format = Some(C::sq(&card.uar, sq_dbrec, qp_num));
    let mut rq_format = Some(C::rq(&card.uar, rq_dbrec, qp_num));
    let sq = sends.zip(batch).and_then(|(producer, batch)| {
        wqe::prepare_sq(C::GENERATION, producer.ring());
        Some(SendQueue::new(producer, encoder, sq_format.take()?, batch))
    });
    let rq = receives.and_then(|producer| {
        wqe::prepare_rq(C::GENERATION, producer.ring(), cap.max_recv_sge);
        Some(RecvQueue::new(producer, cap.max_recv_sge, rq_format.take()?))
    });
    let memory = QpMemory { _buffer: buffer, _unused_sq: sq_format, _unused_rq: rq_format };
    Ok(Queues { sq, rq, memory: Some(memory) })
}
