//! How the card is told of a queue's progress. Tavor has only the registers of the UAR page. Arbel also
//! has records, in one table per context, which the kernel maps for the card page by page and never unmaps.

use std::ops::Range;
use std::sync::Mutex;

use super::InfiniHost;
use crate::dma::{Allocator, Buffer, Dbrec, Pool, PoolRules, Purpose, Register};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result};
use crate::mthca::wqe::{CQ_DOORBELL, RECEIVE_DOORBELL, SEND_DOORBELL};
use crate::sync::lock_mutex;

/// Whatever the system's page size is.
const PAGE: u32 = 4096;
const RECORD: u32 = 8;

#[derive(Clone, Copy)]
pub enum Kind {
    ConsumerIndex = 1,
    Arm = 2,
    Sq = 3,
    Rq = 4,
    Srq = 5,
}

pub struct Doorbell {
    pub register: Register<Be64>,
    pub queue_num: u32,
    kind: Kind,
    /// Arbel has one.
    pub dbrec: Option<Dbrec>,
}

impl<const IS_ARBEL: bool> InfiniHost<IS_ARBEL> {
    /// For a queue that the kernel has yet to number.
    pub fn doorbell(&'static self, kind: Kind) -> Result<(Doorbell, Location)> {
        let register = self.uar.register(match kind {
            Kind::ConsumerIndex | Kind::Arm => CQ_DOORBELL,
            Kind::Sq => SEND_DOORBELL,
            Kind::Rq | Kind::Srq => RECEIVE_DOORBELL,
        });
        let (dbrec, location) = IS_ARBEL.then(|| self.dbrecs.allocate(kind)).transpose()?.unzip();
        Ok((Doorbell { register, queue_num: 0, kind, dbrec }, location.unwrap_or_default()))
    }
}

impl Doorbell {
    pub fn assign(mut self, queue_num: u32) -> Self {
        self.queue_num = queue_num;
        self.dbrec.as_ref().inspect(|dbrec| dbrec.set_second(Be32::new(self.label())));
        self
    }

    /// The second word of the record: whose it is.
    pub fn label(&self) -> u32 {
        self.queue_num << 8 | (self.kind as u32) << 5
    }

    /// The queue counts from 0 again.
    pub fn restart(&self) {
        self.dbrec.as_ref().inspect(|dbrec| dbrec.set_first(Be32::ZERO));
    }
}

/// The kinds that go with a doorbell grow up from the start of the table, and the others down from
/// its end.
pub struct Table {
    rising: Pool,
    falling: Pool,
    unused_pages: Mutex<Range<u32>>,
}

/// What the kernel needs to find a record. Tavor has none, and passes zeroes.
#[derive(Clone, Copy, Default)]
pub struct Location {
    pub index: u32,
    pub page: u64,
}

impl Table {
    pub fn new(table_bytes: u32) -> Self {
        let (cell, cells) = (RECORD, PAGE / RECORD);
        let pool =
            |is_descending| Pool::new(PoolRules { cell, cells, is_descending, keeps_pages: true });
        let unused_pages = Mutex::new(0..table_bytes / PAGE);
        Self { rising: pool(false), falling: pool(true), unused_pages }
    }

    fn allocate(&'static self, kind: Kind) -> Result<(Dbrec, Location)> {
        let rises = matches!(kind, Kind::Arm | Kind::Sq);
        let add_page = || {
            let buffer = Buffer::new(PAGE as usize, Allocator::default(), Purpose::Pool)?;
            let mut unused = lock_mutex(&self.unused_pages);
            // Like the kernel, keep the two groups two pages apart.
            let page = match (unused.len() > 2, rises) {
                (false, _) => None,
                (true, true) => unused.next(),
                (true, false) => unused.next_back(),
            };
            let (command, hint) =
                ("finding a doorbell record", "the context's table of records is full");
            Ok((buffer, page.ok_or(Error::Kernel { command, errno: libc::ENOMEM, hint })?))
        };
        let pool = if rises { &self.rising } else { &self.falling };
        let (cell, page_number) = pool.lease(add_page)?;
        let offset = cell.offset_in_page();
        let (index, page) =
            ((page_number * PAGE + offset) / RECORD, cell.address() - u64::from(offset));
        Ok((Dbrec(cell), Location { index, page }))
    }
}
