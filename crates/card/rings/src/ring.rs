//! What send and receive rings have in common: where WQEs lie, and which ones the card holds.

use serde::Serialize;

use crate::memory::read_vec;
use crate::words::low16;
use crate::{Fault, Format, Malformed, Memory};

/// Where a queue's WQEs lie in the program's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct WqBuffer {
    /// The virtual address of the buffer, which a QP's two queues share.
    pub buffer: u64,
    /// Where this queue starts in the buffer.
    pub offset: u32,
    /// A power of two, except on Tavor. InfiniHost allows 0.
    pub entries: u32,
    /// A power of two: at least 16 for an mlx4 RQ, 32 for an mlx4 SRQ, and 64 otherwise.
    pub stride: u32,
}

impl WqBuffer {
    pub(crate) fn offset_of(&self, index: u32) -> u32 {
        self.offset.wrapping_add(index.wrapping_mul(self.stride))
    }

    fn address_of(&self, index: u32) -> u64 {
        self.buffer.wrapping_add(self.offset_of(index).into())
    }

    pub(crate) fn after(&self, index: u32) -> u32 {
        if index + 1 < self.entries { index + 1 } else { 0 }
    }

    pub(crate) fn before(&self, index: u32) -> u32 {
        index.checked_sub(1).unwrap_or(self.entries.saturating_sub(1))
    }
}

/// One use of one place in a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Slot {
    /// How many WQEs the queue took before this one, since it was created or reset.
    pub sequence: u32,
    pub index: u32,
    /// From the start of the buffer.
    pub offset: u32,
    pub address: u64,
    /// How many of the links up to this WQE had the DBD bit.
    #[serde(skip)]
    dbd_links: u32,
}

/// A WQE that a doorbell or record has handed to the card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Posted<T> {
    pub slot: Slot,
    /// The WQE, with zeros for what the card ignores: padding, unused fields, the BlueFlame index
    /// and InfiniHost's link to the next WQE. A malformed WQE is left as it was found.
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
    pub request: Result<T, Malformed>,
}

impl<T> Posted<T> {
    /// `decoded` holds the request and the bytes that were acted on; `found` is the whole slot.
    pub(crate) fn new(slot: Slot, found: &[u8], decoded: Result<(T, Vec<u8>), Malformed>) -> Self {
        match decoded {
            Ok((request, bytes)) => Self { slot, bytes, request: Ok(request) },
            Err(malformed) => Self { slot, bytes: found.to_vec(), request: Err(malformed) },
        }
    }
}

/// How a CQE names a WQE that the card has finished with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct WqeId {
    pub is_send: bool,
    /// The name on mlx4: the low bits of the sequence number, or an SRQ's index.
    pub(crate) counter: u16,
    /// The name on InfiniHost.
    pub(crate) offset: u32,
    /// On Tavor, how many DBD links software is to follow as it flushes the WQEs behind this one.
    pub(crate) doorbell_count: u16,
}

/// The card's place in a queue.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// The next WQE's sequence number.
    pub(crate) head: u32,
    /// The next WQE's index.
    pub(crate) index: u32,
    /// WQEs whose slots no CQE has given back yet.
    pub(crate) outstanding: u32,
    dbd_links: u32,
}

impl Cursor {
    /// Refuses `count` more WQEs unless `reserved` slots would still be unposted.
    pub(crate) fn check_room(
        &self,
        extent: &WqBuffer,
        count: u32,
        reserved: u32,
    ) -> Result<(), Malformed> {
        let posted = self.outstanding + count;
        if posted + reserved > extent.entries {
            return Err(Malformed::Overfull { posted, entries: extent.entries, reserved });
        }
        Ok(())
    }

    /// Refuses a doorbell that names any WQE but the next.
    pub(crate) fn expect_offset(&self, extent: &WqBuffer, found: u32) -> Result<(), Malformed> {
        let expected = extent.offset_of(self.index);
        if found == expected { Ok(()) } else { Err(Malformed::DoorbellOffset { found, expected }) }
    }

    /// Takes the next WQE, which a link with or without `dbd` led to.
    pub(crate) fn take(&mut self, extent: &WqBuffer, dbd: bool) -> Slot {
        self.dbd_links = self.dbd_links.wrapping_add(dbd.into());
        let slot = Slot {
            sequence: self.head,
            index: self.index,
            offset: extent.offset_of(self.index),
            address: extent.address_of(self.index),
            dbd_links: self.dbd_links,
        };
        self.head = self.head.wrapping_add(1);
        self.index = extent.after(self.index);
        self.outstanding += 1;
        slot
    }

    /// Gives back `slot` and all before it, in a queue that completes in order.
    pub(crate) fn retire(
        &mut self,
        format: Format,
        slot: Slot,
        is_send: bool,
        failed: bool,
    ) -> Option<WqeId> {
        let behind = self.head.wrapping_sub(slot.sequence).wrapping_sub(1);
        if behind >= self.outstanding {
            return None;
        }
        let mut retired = WqeId {
            is_send,
            counter: low16(slot.sequence),
            offset: slot.offset,
            doorbell_count: 0,
        };
        self.outstanding = behind;
        if failed && format == Format::Tavor {
            retired.doorbell_count = low16(self.dbd_links.wrapping_sub(slot.dbd_links));
            self.outstanding = 0;
        }
        Some(retired)
    }
}

/// Reads a ring's slots several at a time, since each read is a system call.
pub(crate) struct SlotReader<'a> {
    memory: &'a dyn Memory,
    extent: WqBuffer,
    slots_per_read: u32,
    first: u32,
    bytes: Vec<u8>,
}

impl<'a> SlotReader<'a> {
    /// Beyond this, a longer read saves little and may well be wasted.
    const LONGEST_READ: u32 = 4096;

    /// `expected` is how many neighbouring slots the caller is likely to ask for.
    pub(crate) fn new(memory: &'a dyn Memory, extent: WqBuffer, expected: u32) -> Self {
        let slots_per_read = expected.min(Self::LONGEST_READ / extent.stride).max(1);
        Self { memory, extent, slots_per_read, first: 0, bytes: Vec::new() }
    }

    /// The `count` slots from `index` on, which may go round the ring's end.
    pub(crate) fn joined(&mut self, mut index: u32, count: u32) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        for _ in 0..count {
            bytes.extend_from_slice(self.slot(index)?);
            index = self.extent.after(index);
        }
        Ok(bytes)
    }

    /// The whole slot at `index`, which is inside the ring.
    pub(crate) fn slot(&mut self, index: u32) -> Result<&[u8], Fault> {
        let stride = self.extent.stride as usize;
        if index.wrapping_sub(self.first) as usize >= self.bytes.len() / stride {
            let slots = self.slots_per_read.min(self.extent.entries - index);
            self.bytes =
                read_vec(self.memory, self.extent.address_of(index), slots * self.extent.stride)?;
            self.first = index;
        }
        Ok(&self.bytes[(index - self.first) as usize * stride..][..stride])
    }
}
