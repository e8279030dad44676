//! The queues that complete on one CQ, by the number that their CQEs carry.
//!
//! Each CQ has its own table, under its own lock. So a lookup needs no other synchronisation, and
//! a CQE that names some other CQ's queue finds nothing.

use super::FreeList;
use super::table::Table;
use super::work::WorkQueue;
use crate::error::Result;
use crate::heap::Arc;
use crate::wqe::cqe::{QueueId, Reading};
use crate::wqe::send::PortFeatures;

pub struct SendRoute {
    pub queue: Arc<WorkQueue<64>>,
    pub is_datagram: bool,
}

#[derive(Default)]
pub struct RecvRoute {
    pub source: RecvSource,
    pub reading: Reading,
}

#[derive(Default)]
pub enum RecvSource {
    Own(Arc<WorkQueue<16>>),
    Srq(Arc<FreeList>),
    /// In a table's empty places.
    #[default]
    Nothing,
}

pub struct QpTable {
    senders: Table<Option<SendRoute>>,
    receivers: Table<RecvRoute>,
    /// These are numbered apart from QPs.
    xrc_srqs: Table<RecvRoute>,
}

impl QpTable {
    pub fn new() -> Result<Self> {
        Ok(Self { senders: Table::new()?, receivers: Table::new()?, xrc_srqs: Table::new()? })
    }

    #[inline(always)]
    pub fn sender(&self, qp_num: u32, is_quick: bool) -> Option<&SendRoute> {
        self.senders.get(qp_num, is_quick)?.as_ref()
    }

    #[inline(always)]
    pub fn receiver(&self, id: QueueId, is_quick: bool) -> Option<&RecvRoute> {
        match id {
            QueueId::Send(_) => None,
            QueueId::Receive(qp_num) => self.receivers.get(qp_num, is_quick),
            QueueId::XrcSrq(srqn) => self.xrc_srqs.get(srqn, is_quick),
        }
    }

    /// Makes room for one more queue of each kind.
    pub fn reserve(&mut self) -> Result<()> {
        self.senders.reserve()?;
        self.receivers.reserve()?;
        self.xrc_srqs.reserve()
    }

    pub fn add_sender(&mut self, qp_num: u32, sender: SendRoute) {
        self.senders.insert(qp_num, Some(sender));
    }

    pub fn add_receiver(&mut self, id: QueueId, source: RecvSource) {
        let is_xrc = matches!(id, QueueId::XrcSrq(_));
        let table = if is_xrc { &mut self.xrc_srqs } else { &mut self.receivers };
        table.insert(id.number(), RecvRoute { source, reading: Reading::default() });
    }

    pub fn set_port(&mut self, qp_num: u32, port: PortFeatures) {
        if let Some(receiver) = self.receivers.get_mut(qp_num) {
            receiver.reading = Reading::new(port);
        }
    }

    pub fn remove(&mut self, id: QueueId) {
        match id {
            QueueId::Send(qp_num) => self.senders.remove(qp_num),
            QueueId::Receive(qp_num) => self.receivers.remove(qp_num),
            QueueId::XrcSrq(srqn) => self.xrc_srqs.remove(srqn),
        }
    }
}
