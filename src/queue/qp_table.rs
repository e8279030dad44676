//! The queues that complete on one CQ, by the number that their CQEs carry.
//!
//! Each CQ has its own table, under its own lock. So a lookup needs no other synchronisation, and
//! a CQE that names some other CQ's queue finds nothing.

use super::FreeList;
use super::table::Table;
use super::work::WorkQueue;
use crate::error::Result;
use crate::heap::Arc;
use crate::wqe::cqe::QueueId;
use crate::wqe::send::PortFeatures;

pub struct SendRoute {
    pub queue: Arc<WorkQueue<64>>,
    pub is_datagram: bool,
}

pub struct RecvRoute {
    pub source: RecvSource,
    /// `None` for the default, which changes nothing in a completion.
    pub port: Option<PortFeatures>,
}

pub enum RecvSource {
    Own(Arc<WorkQueue<16>>),
    Srq(Arc<FreeList>),
}

pub struct QpTable {
    senders: Table<SendRoute>,
    receivers: Table<RecvRoute>,
}

/// Numbers have 24 bits, and XRC SRQs are numbered apart from QPs.
#[inline(always)]
fn key(id: QueueId) -> u32 {
    match id {
        QueueId::Send(number) | QueueId::Receive(number) => number,
        QueueId::XrcSrq(number) => number | 1 << 24,
    }
}

impl QpTable {
    pub fn new() -> Result<Self> {
        Ok(Self { senders: Table::new()?, receivers: Table::new()? })
    }

    #[inline(always)]
    pub fn sender(&self, qp_num: u32, is_quick: bool) -> Option<&SendRoute> {
        self.senders.find(qp_num, is_quick)
    }

    #[inline(always)]
    pub fn receiver(&self, id: QueueId, is_quick: bool) -> Option<&RecvRoute> {
        if matches!(id, QueueId::Send(_)) { None } else { self.receivers.find(key(id), is_quick) }
    }

    /// Makes room for one more sender and one more receiver.
    pub fn reserve(&mut self) -> Result<()> {
        self.senders.reserve()?;
        self.receivers.reserve()
    }

    pub fn add_sender(&mut self, qp_num: u32, sender: SendRoute) {
        self.senders.insert(qp_num, sender);
    }

    pub fn add_receiver(&mut self, id: QueueId, source: RecvSource) {
        self.receivers.insert(key(id), RecvRoute { source, port: None });
    }

    pub fn set_port(&mut self, qp_num: u32, port: PortFeatures) {
        if let Some(receiver) = self.receivers.get_mut(qp_num) {
            receiver.port = (port != PortFeatures::default()).then_some(port);
        }
    }

    pub fn remove(&mut self, id: QueueId) {
        match id {
            QueueId::Send(qp_num) => drop(self.senders.remove(qp_num)),
            _ => drop(self.receivers.remove(key(id))),
        }
    }
}
