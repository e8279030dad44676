//! Arbel's doorbell records. They live in one table per context, which the kernel maps for the card
//! page by page and never unmaps.

use std::ops::Range;
use std::sync::Mutex;

use crate::dma::{Allocator, Buffer, Dbrec, Pool, PoolRules, Purpose};
use crate::endian::Be32;
use crate::error::{Error, Result};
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

impl Kind {
    /// The second word of a record: whose it is.
    pub fn label(self, queue_num: u32) -> u32 {
        queue_num << 8 | (self as u32) << 5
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

    pub fn allocate(&'static self, kind: Kind) -> Result<(NewDbrec, Location)> {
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
        Ok((NewDbrec { dbrec: Dbrec(cell), kind }, Location { index, page }))
    }
}

/// A record whose queue has no number yet.
pub struct NewDbrec {
    dbrec: Dbrec,
    kind: Kind,
}

impl NewDbrec {
    pub fn assign(self, queue_num: u32) -> Dbrec {
        self.dbrec.set_second(Be32::new(self.kind.label(queue_num)));
        self.dbrec
    }
}
