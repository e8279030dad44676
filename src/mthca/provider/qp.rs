//! The queues of a QP, and the command that creates them.

use super::doorbell::{Doorbell, Kind};
use super::recv::Rq;
use super::{InfiniHost, abi, register};
use crate::dma::{Buffer, Purpose};
use crate::error::{Error, Result};
use crate::heap::Arc;
use crate::ibv::Raw;
use crate::ibv::verbs::{self, QpInitAttrEx};
use crate::mem::Geometry;
use crate::mthca::sizing::QpLayout;
use crate::mthca::{dialect, wqe};
use crate::provider::{QueuePair, Queues};
use crate::queue::{Batch, Producer, RecvQueue, SendQueue};
use crate::wqe::SendLimits;

/// The card needs the rings' region, and Arbel both records, even for queues of depth 0.
pub type QpMemory = Option<(Arc<Buffer>, [Option<Doorbell>; 2])>;

fn new_producer<const MIN: u32>(
    buffer: &Arc<Buffer>,
    ring: Geometry,
) -> Result<Option<Producer<MIN>>> {
    (ring.count > 0).then(|| Producer::new(buffer, ring, ring.count)).transpose()
}

pub fn create<const IS_ARBEL: bool>(
    qp: &mut QueuePair<InfiniHost<IS_ARBEL>>,
    raw: &Raw<verbs::Qp>,
    attr: &mut QpInitAttrEx,
) -> Result<Queues<InfiniHost<IS_ARBEL>>> {
    let generation = InfiniHost::<IS_ARBEL>::GENERATION;
    let known = QpInitAttrEx::HAS_PD | QpInitAttrEx::HAS_CREATE_FLAGS | QpInitAttrEx::HAS_SEND_OPS;
    Error::only_bits("comp_mask", attr.comp_mask, known)?;
    let (card, kernel) = (&qp.context.family, &qp.context.kernel);
    let pd = qp.pd.ok_or(Error::Missing { field: "pd" })?;
    let layout = QpLayout::new(generation, qp.qp_type, &attr.cap)?;
    let buffer = qp.placement.allocate(layout.sq().end(), Purpose::Qp)?;
    let (sends, receives) =
        (new_producer(&buffer, layout.sq())?, new_producer(&buffer, layout.rq())?);
    let batch = sends.as_ref().map(|producer| Batch::new(producer, qp.is_extended)).transpose()?;
    let lkey = register(pd, &buffer, 0)?;
    let (sq_doorbell, sq_at) = card.doorbell(Kind::Sq)?;
    let (rq_doorbell, rq_at) = card.doorbell(Kind::Rq)?;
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
    kernel.create_qp(raw, attr, command).map_err(|error| match error {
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
    cap.max_recv_sge = cap.max_recv_sge.min(if qp.has_rq() { layout.max_recv_sge() } else { 0 });
    let (max_sge, max_inline_data) = (cap.max_send_sge, cap.max_inline_data);
    let encoder =
        dialect::encoder(qp.qp_type, SendLimits { max_sge, max_sge_rd: max_sge, max_inline_data });

    let [mut sq_doorbell, mut rq_doorbell] =
        [sq_doorbell, rq_doorbell].map(|doorbell| Some(doorbell.assign(raw.qp_num())));
    let sq = sends.zip(batch).and_then(|(producer, batch)| {
        wqe::prepare_sq(generation, producer.ring());
        Some(SendQueue::new(producer, encoder, sq_doorbell.take()?, batch))
    });
    let rq = receives.and_then(|producer| {
        wqe::prepare_rq(generation, producer.ring(), cap.max_recv_sge);
        Some(RecvQueue::new(producer, cap.max_recv_sge, Rq(rq_doorbell.take()?)))
    });
    qp.memory = Some((buffer, [sq_doorbell, rq_doorbell]));
    Ok((sq, rq))
}
