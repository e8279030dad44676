//! Arbel's doorbell records: a counter, then a label with the queue's number and the record's type.

use crate::memory::read_array;
use crate::words::be32;
use crate::{Malformed, Memory};

/// The label's low bits carry an arm record's sequence number and command.
const LABEL_MASK: u32 = !0x1f;

#[derive(Clone, Copy)]
pub(crate) enum DbType {
    Consumer = 1,
    Arm = 2,
    Sq = 3,
    Rq = 4,
    Srq = 5,
}

/// Reads both words of the record at `address`, and checks its label.
pub(crate) fn read(
    memory: &dyn Memory,
    address: u64,
    kind: DbType,
    number: u32,
) -> Result<[u32; 2], Malformed> {
    let record: [u8; 8] = read_array(memory, address)?;
    let (found, expected) = (be32(&record, 4), number << 8 | (kind as u32) << 5);
    // The provider can label a record only once the create command has returned the number.
    if found & LABEL_MASK != expected && record != [0; 8] {
        return Err(Malformed::RecordLabel { found, expected });
    }
    Ok([be32(&record, 0), found])
}

pub(crate) fn counter(
    memory: &dyn Memory,
    address: u64,
    kind: DbType,
    number: u32,
) -> Result<u32, Malformed> {
    read(memory, address, kind, number).map(|[counter, _]| counter)
}
