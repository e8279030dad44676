//! The queues of a QP, and the command that creates them.

use super::send::SendQueue;
use super::sizing::{BufferLayout, ReceiveLayout, SendLayout};
use super::wqe::Sender;
use super::{ConnectX, abi};
use crate::family::{NewQp, QpFormat};
use crate::mem::{Buffer, Purpose, Ring, Shared};
use crate::object::{Context, Placement};
use crate::queue::{Gap, ReceiveQueue, WorkQueue};
use crate::request::{Capabilities, QpType, SendFlags};
use crate::sys::attributes::QpInit;
use crate::wqe::UNIT;
use crate::{Error, Result};

/// What `mlx4dv_create_qp` adds.
#[derive(Clone, Copy, Default)]
pub struct QpOptions {
    /// Messages up to this size are delivered into the receive WQE itself.
    pub inline_receive_bytes: Option<u32>,
}

#[derive(Default)]
#[repr(C)]
pub struct Queues {
    pub(super) send: Option<SendQueue>,
    _gap: Gap,
    pub(super) receive: Option<ReceiveQueue<0>>,
}

impl Queues {
    pub fn create(new: &NewQp<ConnectX>, attributes: &mut QpInit) -> Result<Self> {
        let kernel = new.context.kernel;
        if attributes.has(QpInit::HAS_INDIRECTION_TABLE | QpInit::HAS_RECEIVE_HASH) {
            kernel.create_qp(new.raw, attributes, rss_command(new.qp_type, attributes)?)?;
            return Ok(Self::default());
        }
        if new.qp_type == QpType::XrcReceive {
            // The kernel builds it, and ignores the command.
            kernel.create_qp(new.raw, attributes, abi::CreateQp::default())?;
            return Ok(Self::default());
        }

        let (send, receive) = layouts(new, attributes)?;
        let places = BufferLayout::new(send.stride, send.slots, receive.as_ref());
        let buffer = new.placement.allocate(places.bytes, Purpose::Qp)?;
        let ring = Ring::new(buffer.clone(), places.send_offset, send.stride, send.slots)?;
        let send_queue = WorkQueue::new(ring, send.depth)?;
        let receive_queue = receive.map(|layout| {
            new_receive_queue(
                new.context,
                new.placement,
                buffer.clone(),
                places.receive_offset,
                &layout,
            )
        });
        let receive_queue = receive_queue.transpose()?;

        let granted = Capabilities {
            max_send_wr: send.depth,
            max_send_sge: send.limits.entries,
            max_inline_data: send.limits.inline_bytes,
            max_recv_wr: receive.map_or(0, |layout| layout.depth),
            max_recv_sge: receive.map_or(0, |layout| layout.entries),
        };
        let inline_receive = new.options.inline_receive_bytes.and(receive);
        let command = abi::CreateQp {
            buffer: buffer.address(),
            record: receive_queue.as_ref().map_or(0, |queue| queue.record.cell().address()),
            log_send_slots: log2(send.slots),
            log_send_stride: log2(send.stride),
            zero: [0; 2],
            inline_receive_bytes: inline_receive.map_or(0, |layout| layout.stride),
        };
        attributes.cap = granted;
        kernel.create_qp(new.raw, attributes, command)?;
        // The kernel answers with sizes that it has rounded up, even past its own limits.
        attributes.cap = granted;

        let flags =
            if attributes.sq_sig_all != 0 { SendFlags::SIGNALED } else { SendFlags::default() };
        let sender = Sender { flags, ..Sender::new(new.qp_type, &send) };
        let (card, qpn, threading) =
            (&new.context.family, new.raw.qp_num(), new.placement.threading);
        let send = SendQueue::new(card, send_queue, &send, sender, qpn, threading);
        Ok(Self { send: Some(send), _gap: Gap::default(), receive: receive_queue })
    }
}

fn layouts(
    new: &NewQp<ConnectX>,
    attributes: &QpInit,
) -> Result<(SendLayout, Option<ReceiveLayout>)> {
    let (asked, limits) = (attributes.cap, &new.context.limits);
    let tso_segment = match attributes.has(QpInit::HAS_TSO_HEADER) {
        true => (4 + u32::from(attributes.max_tso_header)).next_multiple_of(UNIT),
        false => 0,
    };
    let (depth, entries, inline_bytes) =
        (asked.max_send_wr, asked.max_send_sge, asked.max_inline_data);
    let send = SendLayout::with_reserve(new.qp_type, depth, entries, inline_bytes, tso_segment)?;

    let inline_bytes = new.options.inline_receive_bytes.unwrap_or(0);
    let most = if new.has_receive_queue { new.context.family.max_inline_receive } else { 0 };
    Error::at_most("inl_recv_sz", inline_bytes, "this QP's max_inl_recv_sz", most)?;
    let receive = ReceiveLayout::new(asked.max_recv_wr, asked.max_recv_sge, inline_bytes)?;
    Ok((
        send.within(limits.max_qp_wr, limits.max_sge),
        new.has_receive_queue.then_some(receive.within(limits.max_qp_wr, limits.max_sge)),
    ))
}

pub fn new_receive_queue(
    context: &Context<ConnectX>,
    placement: &Placement,
    buffer: Shared<Buffer>,
    offset: u32,
    layout: &ReceiveLayout,
) -> Result<ReceiveQueue<0>> {
    let queue =
        WorkQueue::new(Ring::new(buffer, offset, layout.stride, layout.slots)?, layout.depth)?;
    Ok(ReceiveQueue::new(queue, layout.entries, context.new_record()?, placement.threading))
}

/// An RSS QP has no queues of its own: it spreads packets over a table of work queues.
fn rss_command(qp_type: QpType, attributes: &QpInit) -> Result<abi::CreateRssQp> {
    if !attributes.has(QpInit::HAS_RECEIVE_HASH) {
        return Err(Error::Missing { field: "rx_hash_conf" });
    }
    if !attributes.has(QpInit::HAS_INDIRECTION_TABLE) || attributes.rwq_ind_tbl.get().is_null() {
        return Err(Error::Missing { field: "rwq_ind_tbl" });
    }
    if qp_type != QpType::RawPacket {
        return Err(Error::invalid("qp_type", attributes.qp_type, "RSS needs IBV_QPT_RAW_PACKET"));
    }
    if attributes.cap.max_send_wr != 0 {
        return Err(Error::invalid(
            "max_send_wr",
            attributes.cap.max_send_wr,
            "an RSS QP cannot send",
        ));
    }
    let hash = &attributes.rx_hash_conf;
    let wrong_length = Error::Unsupported {
        field: "rx_hash_key_len",
        value: hash.key().len() as u64,
        supported: 40,
    };
    Ok(abi::CreateRssQp {
        hash_fields: hash.rx_hash_fields_mask,
        hash_function: hash.rx_hash_function,
        zero: [0; 7],
        hash_key: hash.key().try_into().map_err(|_| wrong_length)?,
        more_zero: [0; 2],
    })
}

fn log2(power_of_two: u32) -> u8 {
    power_of_two.trailing_zeros().to_le_bytes()[0]
}

impl QpFormat<ConnectX> for Queues {
    type Send = SendQueue;
    type Receive = ReceiveQueue<0>;

    #[inline(always)]
    fn sender(&self) -> Option<&SendQueue> {
        self.send.as_ref()
    }

    fn receive_queue(&self) -> Option<&Shared<WorkQueue<16>>> {
        self.receive.as_ref().map(ReceiveQueue::queue)
    }

    #[inline(always)]
    fn receiver(&self) -> Option<&ReceiveQueue<0>> {
        self.receive.as_ref()
    }

    fn reset(&self) {
        self.send.iter().for_each(SendQueue::reset);
        self.receive.iter().for_each(ReceiveQueue::reset);
    }
}
