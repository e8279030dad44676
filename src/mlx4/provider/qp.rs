//! The queues of a QP, and the command that creates them.

use super::recv::Counted;
use super::{ConnectX, abi, send};
use crate::dma::{Buffer, Purpose};
use crate::error::{Error, Result};
use crate::heap::Arc;
use crate::ibv::Raw;
use crate::ibv::verbs::{self, QpInitAttrEx};
use crate::mem::Geometry;
use crate::mlx4::dialect;
use crate::mlx4::sizing::{ReceiveLayout, SendLayout, place_rings};
use crate::provider::{Context, QueuePair, Queues};
use crate::queue::{Batch, Producer, RecvQueue, SendQueue};
use crate::request::{QpCap, QpType};
use crate::wqe::SEGMENT;

/// What `mlx4dv_create_qp` adds.
#[derive(Clone, Copy, Default)]
pub struct QpOptions {
    /// Messages up to this size are delivered into the receive WQE itself.
    pub inl_recv_sz: Option<u32>,
}

pub fn create(
    qp: &QueuePair<ConnectX>,
    raw: &Raw<verbs::Qp>,
    attr: &mut QpInitAttrEx,
    options: QpOptions,
) -> Result<Queues<ConnectX>> {
    let kernel = &qp.context.kernel;
    if attr.has(QpInitAttrEx::HAS_IND_TABLE | QpInitAttrEx::HAS_RX_HASH) {
        let command = rss_command(qp.qp_type, attr)?;
        return kernel.create_qp(raw, attr, command).map(|()| (None, None));
    }
    if qp.qp_type == QpType::XrcReceive {
        // The kernel builds it, and ignores the command.
        return kernel.create_qp(raw, attr, abi::CreateQp::default()).map(|()| (None, None));
    }

    let (send, receive) = layouts(qp, attr, options.inl_recv_sz.unwrap_or(0))?;
    let [sq_ring, rq_ring] = place_rings(send.stride(), send.slots(), receive.as_ref());
    let buffer = qp.placement.allocate(sq_ring.end().max(rq_ring.end()), Purpose::Qp)?;
    let producer = Producer::new(&buffer, sq_ring, send.max_send_wr())?;
    let batch = Batch::new(&producer, qp.is_extended)?;
    let rq = receive.map(|layout| new_rq(qp.context, &buffer, rq_ring, &layout)).transpose()?;

    let granted = QpCap {
        max_send_wr: send.max_send_wr(),
        max_send_sge: send.limits().max_sge,
        max_inline_data: send.limits().max_inline_data,
        max_recv_wr: receive.map_or(0, |layout| layout.max_recv_wr),
        max_recv_sge: receive.map_or(0, |layout| layout.max_recv_sge),
    };
    let log2 = |power_of_two: u32| power_of_two.trailing_zeros().to_le_bytes()[0];
    let command = abi::CreateQp {
        buf_addr: buffer.address(),
        db_addr: rq.as_ref().map_or(0, |rq| rq.format.0.0.address()),
        log_sq_bb_count: log2(send.slots()),
        log_sq_stride: log2(send.stride()),
        zero: [0; 2],
        inl_recv_sz: options.inl_recv_sz.and(receive).map_or(0, |layout| layout.stride),
    };
    attr.cap = granted;
    kernel.create_qp(raw, attr, command)?;
    // The kernel answers with sizes that it has rounded up, even past its own limits.
    attr.cap = granted;

    let encoder = dialect::encoder(&send, attr.sq_sig_all != 0);
    let format = send::Sq::new(&qp.context.family, raw.qp_num(), send.headroom());
    Ok((Some(SendQueue::new(producer, encoder, format, batch)), rq))
}

fn layouts(
    qp: &QueuePair<ConnectX>,
    attr: &QpInitAttrEx,
    inl_recv_sz: u32,
) -> Result<(SendLayout, Option<ReceiveLayout>)> {
    let tso_header = attr.has(QpInitAttrEx::HAS_TSO_HEADER).then_some(attr.max_tso_header);
    let tso = tso_header.map_or(0, |bytes| (4 + u32::from(bytes)).next_multiple_of(SEGMENT));
    let send = SendLayout::with_reserve(qp.qp_type, &attr.cap, tso)?;

    let most = if qp.has_rq() { qp.context.family.max_inl_recv_sz } else { 0 };
    Error::at_most("inl_recv_sz", inl_recv_sz, "this QP's max_inl_recv_sz", most)?;
    let receive = ReceiveLayout::new(attr.cap.max_recv_wr, attr.cap.max_recv_sge, inl_recv_sz)?;
    let (max_qp_wr, max_sge) = (qp.context.limits.max_qp_wr, qp.context.limits.max_sge);
    Ok((send.within(max_qp_wr, max_sge), qp.has_rq().then_some(receive.within(max_qp_wr, max_sge))))
}

pub fn new_rq(
    context: &'static Context<ConnectX>,
    buffer: &Arc<Buffer>,
    ring: Geometry,
    layout: &ReceiveLayout,
) -> Result<RecvQueue<Counted<0>>> {
    let producer = Producer::new(buffer, ring, layout.max_recv_wr)?;
    Ok(RecvQueue::new(producer, layout.max_recv_sge, Counted(context.new_dbrec()?)))
}

/// An RSS QP has no queues of its own: it spreads packets over a table of work queues.
fn rss_command(qp_type: QpType, attr: &QpInitAttrEx) -> Result<abi::CreateRssQp> {
    if !attr.has(QpInitAttrEx::HAS_RX_HASH) {
        return Err(Error::Missing { field: "rx_hash_conf" });
    }
    if !attr.has(QpInitAttrEx::HAS_IND_TABLE) || attr.rwq_ind_tbl.is_null() {
        return Err(Error::Missing { field: "rwq_ind_tbl" });
    }
    if qp_type != QpType::RawPacket {
        return Err(Error::invalid("qp_type", attr.qp_type, "RSS needs IBV_QPT_RAW_PACKET"));
    }
    if attr.cap.max_send_wr != 0 {
        return Err(Error::invalid("max_send_wr", attr.cap.max_send_wr, "an RSS QP cannot send"));
    }
    let (hash, key) = (&attr.rx_hash_conf, attr.rx_hash_conf.key());
    let wrong_length =
        Error::Unsupported { field: "rx_hash_key_len", value: key.len() as u64, supported: 40 };
    Ok(abi::CreateRssQp {
        hash_fields: hash.rx_hash_fields_mask,
        hash_function: hash.rx_hash_function,
        zero: [0; 7],
        hash_key: key.try_into().map_err(|_| wrong_length)?,
        more_zero: [0; 2],
    })
}
