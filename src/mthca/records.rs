//! Arbel's doorbell records. They live in one table per context, which the kernel maps for the card
//! page by page and never unmaps.

use std::ops::Range;
use std::sync::Mutex;

use crate::endian::Be32;
use crate::mem::{Allocator, Buffer, Pool, PoolRules, Purpose, Record};
use crate::sync::lock_mutex;
use crate::{Error, Result};

/// Whatever the system's page size is.
const PAGE: u32 = 4096;
const RECORD: u32 = 8;

#[derive(Clone, Copy)]
pub enum Kind {
    ConsumerIndex = 1,
    Arm = 2,
    Send = 3,
    Receive = 4,
    Srq = 5,
}

impl Kind {
    /// The second word of a record: whose it is.
    pub fn label(self, queue: u32) -> u32 {
        queue << 8 | (self as u32) << 5
    }
}

/// The kinds that go with a doorbell grow up from the start of the table, and the others down from
/// its end.
pub struct Table {
    rising: Pool<u32>,
    falling: Pool<u32>,
    unused_pages: Mutex<Range<u32>>,
}

/// A record, and what the kernel needs to find it. Tavor has none, and passes zeroes.
#[derive(Default)]
pub struct Entry {
    record: Option<(Record, Kind)>,
    pub index: u32,
    pub page: u64,
}

impl Table {
    pub fn new(table_bytes: u32) -> Result<Self> {
        let pool = |is_descending| {
            let (cell, page) = (RECORD as usize, PAGE as usize);
            Pool::new(PoolRules { cell, page, is_descending, keeps_pages: true })
        };
        let unused_pages = Mutex::new(0..table_bytes / PAGE);
        Ok(Self { rising: pool(false)?, falling: pool(true)?, unused_pages })
    }

    pub fn allocate(&self, kind: Kind) -> Result<Entry> {
        let rises = matches!(kind, Kind::Arm | Kind::Send);
        let add_page = || {
            let buffer = Buffer::new(PAGE as usize, Allocator::System, Purpose::Records)?;
            let mut unused = lock_mutex(&self.unused_pages);
            // Like the kernel, keep the two groups two pages apart.
            let page = match (unused.len() > 2, rises) {
                (false, _) => None,
                (true, true) => unused.next(),
                (true, false) => unused.next_back(),
            };
            let hint = "the context's table of records is full";
            let full =
                Error::Kernel { command: "finding a doorbell record", errno: libc::ENOMEM, hint };
            Ok((buffer, page.ok_or(full)?))
        };
        let pool = if rises { &self.rising } else { &self.falling };
        let (cell, page_number) = pool.lease(add_page, |&number| number)?;
        let offset = u32::try_from(cell.offset_in_page()).unwrap_or_default();
        let (index, page) =
            ((page_number * PAGE + offset) / RECORD, cell.address() - u64::from(offset));
        Ok(Entry { record: Some((Record::new(cell), kind)), index, page })
    }
}

impl Entry {
    /// Labels the record, now that its queue has a number.
    pub fn assign(self, queue: u32) -> Option<Record> {
        let (record, kind) = self.record?;
        record.set_second(Be32::new(kind.label(queue)));
        Some(record)
    }
}
