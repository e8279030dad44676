//! The queues of a QP, and the command that creates them.

use super::context::Key;
use super::receive::{Doorbell, Receiver};
use super::records::Kind;
use super::send::SendQueue;
use super::sizing::{self, QpLayout, RingLayout};
use super::{InfiniHost, abi};
use crate::family::{NewQp, QpFormat};
use crate::mem::{Buffer, Purpose, Record, Ring, Shared};
use crate::queue::{Gap, WorkQueue};
use crate::sys::attributes::QpInit;
use crate::wqe::{SendLimits, UNIT};
use crate::{Error, Result};

#[derive(Default)]
#[repr(C)]
pub struct Queues {
    /// The key is dropped before the memory that it describes, even if there is no ring in that.
    _registered: Option<(Key, Shared<Buffer>)>,
    pub(super) send: Option<SendQueue>,
    _gap: Gap,
    receive: Option<Receiver>,
    /// Arbel wants a record even for a queue of depth 0.
    _idle_records: [Option<Record>; 2],
}

fn new_queue<const MIN: u32>(
    buffer: &Shared<Buffer>,
    layout: RingLayout,
) -> Result<Option<Shared<WorkQueue<MIN>>>> {
    let RingLayout { offset, stride, slots } = layout;
    (slots > 0)
        .then(|| WorkQueue::new(Ring::new(buffer.clone(), offset, stride, slots)?, slots))
        .transpose()
}

impl Queues {
    pub fn create(new: &NewQp<InfiniHost>, attributes: &mut QpInit) -> Result<Self> {
        let known = QpInit::HAS_PD | QpInit::HAS_CREATE_FLAGS | QpInit::HAS_SEND_OPS;
        Error::only_bits("comp_mask", attributes.comp_mask, known)?;
        let (card, threading) = (&new.context.family, new.placement.threading);
        let pd = new.pd.ok_or(Error::Missing { field: "pd" })?;
        let layout = QpLayout::new(card.generation(), new.qp_type, &attributes.cap)?;
        let buffer = new.placement.allocate(layout.send.end() as usize, Purpose::Qp)?;
        let (send, receive) =
            (new_queue(&buffer, layout.send)?, new_queue(&buffer, layout.receive)?);
        let key = Key::for_ring(pd, &buffer)?;
        let (send_entry, receive_entry) =
            (card.new_record(Kind::Send)?, card.new_record(Kind::Receive)?);
        let command = abi::CreateQp {
            lkey: key.lkey(),
            zero: 0,
            send_page: send_entry.page,
            receive_page: receive_entry.page,
            send_record: send_entry.index,
            receive_record: receive_entry.index,
        };
        let inline_bytes = attributes.cap.max_inline_data;
        new.context.kernel.create_qp(new.raw, attributes, command).map_err(|error| {
            // The size of the largest WQE is the one limit that the kernel keeps to itself.
            let rule = "a WQE of this card cannot hold so much; ask for less";
            error.explained_by(|| {
                (inline_bytes > 0).then(|| Error::invalid("max_inline_data", inline_bytes, rule))
            })
        })?;

        // The kernel's grant is no larger than the strides, and we rely on that.
        let (granted, room) =
            (&mut attributes.cap, sizing::send_limits(new.qp_type, layout.send.stride));
        granted.max_send_sge = granted.max_send_sge.min(room.entries);
        granted.max_inline_data = granted.max_inline_data.min(room.inline_bytes);
        let receive_room = if new.has_receive_queue { layout.receive.stride / UNIT - 1 } else { 0 };
        granted.max_recv_sge = granted.max_recv_sge.min(receive_room);
        let (entries, inline_bytes) = (granted.max_send_sge, granted.max_inline_data);
        let limits = SendLimits { entries, read_entries: entries, inline_bytes };

        let qpn = new.raw.qp_num();
        let (mut send_record, mut receive_record) =
            (send_entry.assign(qpn), receive_entry.assign(qpn));
        let send = send.map(|queue| {
            SendQueue::new(card, queue, (new.qp_type, qpn), limits, send_record.take(), threading)
        });
        let receive = receive.map(|queue| {
            let doorbell = Doorbell::new(card, qpn);
            Receiver::new(queue, granted.max_recv_sge, receive_record.take(), doorbell, threading)
        });
        Ok(Self {
            _registered: Some((key, buffer)),
            send,
            _gap: Gap::default(),
            receive,
            _idle_records: [send_record, receive_record],
        })
    }
}

impl QpFormat<InfiniHost> for Queues {
    type Send = SendQueue;
    type Receive = Receiver;

    #[inline(always)]
    fn sender(&self) -> Option<&SendQueue> {
        self.send.as_ref()
    }

    fn receive_queue(&self) -> Option<&Shared<WorkQueue<16>>> {
        self.receive.as_ref().map(Receiver::queue)
    }

    #[inline(always)]
    fn receiver(&self) -> Option<&Receiver> {
        self.receive.as_ref()
    }

    fn reset(&self) {
        self.send.iter().for_each(SendQueue::reset);
        self.receive.iter().for_each(Receiver::reset);
    }
}
