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

#[derive(Default)]
pub struct Route {
    pub source: Source,
    pub reading: Reading,
}

/// Where a completion's request is.
#[derive(Default)]
pub enum Source {
    Rq(Arc<WorkQueue<16>>),
    Srq(Arc<FreeList>),
    Sq {
        queue: Arc<WorkQueue<64>>,
        is_datagram: bool,
    },
    /// In a table's empty places.
    #[default]
    Nothing,
}

/// One table for each kind of [`QueueId`], since their numbers overlap.
pub struct QpTable([Table<Route>; 3]);

impl QpTable {
    pub fn new() -> Result<Self> {
        Ok(Self([Table::new()?, Table::new()?, Table::new()?]))
    }

    #[inline(always)]
    pub fn get(&self, id: QueueId, is_quick: bool) -> Option<&Route> {
        id.choose(self.0.each_ref()).get(id.number(), is_quick)
    }

    pub fn get_mut(&mut self, id: QueueId) -> Option<&mut Route> {
        id.choose(self.0.each_mut()).get_mut(id.number())
    }

    /// Makes room for one more queue of each kind.
    pub fn reserve(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Table::reserve)
    }

    pub fn insert(&mut self, id: QueueId, source: Source) {
        id.choose(self.0.each_mut()).insert(id.number(), Route { source, ..Route::default() });
    }

    pub fn remove(&mut self, id: QueueId) {
        id.choose(self.0.each_mut()).remove(id.number());
    }
}

impl QueueId {
    #[inline(always)]
    fn choose<T>(self, [sends, receives, xrc_srqs]: [T; 3]) -> T {
        match self {
            Self::Send(_) => sends,
            Self::Receive(_) => receives,
            Self::XrcSrq(_) => xrc_srqs,
        }
    }
}
