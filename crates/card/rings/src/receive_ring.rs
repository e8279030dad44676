//! A receive queue, work queue or shared receive queue, as the card sees it.

use crate::memory::read_array;
use crate::mthca::record::{self, DbType};
use crate::mthca::{Link, receive as infinihost};
use crate::ring::{Cursor, SlotReader};
use crate::segments::{self, UNIT};
use crate::words::{be16, low16};
use crate::{
    Format, Malformed, Memory, Posted, ReceiveDoorbell, ReceiveRequest, Slot, WqBuffer, WqeId,
};

/// Where an mlx4 SRQ's WQE holds the index of the next.
const MLX4_NEXT_INDEX: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveGeometry {
    pub format: Format,
    /// The QP's, work queue's or SRQ's number.
    pub number: u32,
    pub extent: WqBuffer,
    /// The address of the doorbell record. Tavor has none.
    pub record: Option<u64>,
    /// An SRQ is a linked list, whose WQEs complete in any order.
    pub shared: bool,
}

#[derive(Debug)]
pub struct ReceiveRing {
    geometry: ReceiveGeometry,
    cursor: Cursor,
    /// For an SRQ, which WQEs are outstanding.
    held: Vec<bool>,
    /// For an SRQ, the offset that the last link gave. It is checked when a WQE is posted there.
    next_offset: u32,
}

impl ReceiveRing {
    pub fn new(geometry: ReceiveGeometry) -> Self {
        let held = if geometry.shared {
            vec![false; geometry.extent.entries as usize]
        } else {
            Vec::new()
        };
        Self { geometry, cursor: Cursor::default(), held, next_offset: 0 }
    }

    pub fn geometry(&self) -> &ReceiveGeometry {
        &self.geometry
    }

    /// How many of the WQEs that were handed over no CQE has given back yet.
    pub fn outstanding(&self) -> u32 {
        self.cursor.outstanding
    }

    /// Goes back to the first WQE, as a QP's move to RESET does. The provider zeroes the record
    /// only afterwards, so do not [`fetch`](Self::fetch) while the QP is in RESET.
    pub fn reset(&mut self) {
        *self = Self::new(self.geometry);
    }

    /// Adds to `out` the WQEs that the doorbell record has come to count. Tavor has no record, and
    /// adds none. After an error, what was added still counts.
    pub fn fetch(
        &mut self,
        memory: &dyn Memory,
        out: &mut impl Extend<Posted<ReceiveRequest>>,
    ) -> Result<(), Malformed> {
        let ReceiveGeometry { format, number, record: Some(address), shared, .. } = self.geometry
        else {
            return Ok(());
        };
        let counter = match format {
            Format::Arbel => record::counter(
                memory,
                address,
                if shared { DbType::Srq } else { DbType::Rq },
                number,
            )?,
            _ => u32::from_be_bytes(read_array(memory, address)?),
        };
        match low16(counter.wrapping_sub(self.cursor.head)) {
            0 => Ok(()),
            count => self.take(memory, count.into(), None, out),
        }
    }

    /// Adds to `out` the WQEs that a Tavor doorbell announces. After an error, what was added still
    /// counts.
    pub fn ring(
        &mut self,
        memory: &dyn Memory,
        doorbell: &ReceiveDoorbell,
        out: &mut impl Extend<Posted<ReceiveRequest>>,
    ) -> Result<(), Malformed> {
        if self.geometry.format != Format::Tavor || self.geometry.shared != (doorbell.units == 0) {
            return Err(Malformed::ForeignDoorbell);
        }
        if self.geometry.shared {
            self.follow_list()?;
        }
        self.cursor.expect_offset(&self.geometry.extent, doorbell.offset)?;
        self.take(memory, doorbell.count, Some(infinihost::link_from(doorbell)), out)
    }

    /// Gives back `slot`, for a CQE that is about to be written.
    ///
    /// `failed` says that this WQE and all behind it end in error; pass `false` for an error that
    /// the queue survives. A Tavor RQ reports them all in one CQE, so the later ones then give
    /// `None`, and get no CQE of their own.
    pub fn retire(&mut self, slot: Slot, failed: bool) -> Option<WqeId> {
        if !self.geometry.shared {
            return self.cursor.retire(self.geometry.format, slot, false, failed);
        }
        let held = self.held.get_mut(slot.index as usize).filter(|held| **held)?;
        *held = false;
        self.cursor.outstanding -= 1;
        Some(WqeId {
            is_send: false,
            counter: low16(slot.index),
            offset: slot.offset,
            doorbell_count: 0,
        })
    }

    /// Takes `count` WQEs. On Tavor, the doorbell stands in for the `link` to the first.
    fn take(
        &mut self,
        memory: &dyn Memory,
        count: u32,
        mut link: Option<Link>,
        out: &mut impl Extend<Posted<ReceiveRequest>>,
    ) -> Result<(), Malformed> {
        let ReceiveGeometry { format, extent, shared, .. } = self.geometry;
        // An SRQ always keeps one WQE back, for the last link to point at.
        self.cursor.check_room(&extent, count, shared.into())?;
        let mut slots = SlotReader::new(memory, extent, count + 1);
        if format == Format::Arbel && !shared {
            link = Some(Link::of(slots.slot(extent.before(self.cursor.index))?));
        }
        for _ in 0..count {
            if shared {
                self.follow_list()?;
            }
            let wqe = slots.slot(self.cursor.index)?;
            let slot = self.cursor.take(&extent, true);
            let decoded = match link {
                Some(link) => infinihost::decode(&self.geometry, link, slot.offset, wqe),
                None => segments::receive(wqe, if shared { UNIT } else { 0 }),
            };
            out.extend([Posted::new(slot, wqe, decoded)]);
            link = link.map(|_| Link::of(wqe));
            if shared {
                self.hold(slot, wqe);
            }
        }
        Ok(())
    }

    fn hold(&mut self, slot: Slot, wqe: &[u8]) {
        self.held[slot.index as usize] = true;
        self.next_offset = match self.geometry.format {
            Format::Mlx4 => self.geometry.extent.offset_of(be16(wqe, MLX4_NEXT_INDEX).into()),
            Format::Tavor | Format::Arbel => Link::of(wqe).offset(),
        };
    }

    /// Moves the cursor to where the SRQ's last link leads.
    fn follow_list(&mut self) -> Result<(), Malformed> {
        let (offset, WqBuffer { entries, stride, .. }) = (self.next_offset, self.geometry.extent);
        let index = offset / stride;
        match self.held.get(index as usize).filter(|_| offset.is_multiple_of(stride)) {
            None => Err(Malformed::ListLeavesRing { offset, entries }),
            Some(true) => Err(Malformed::ListRevisits { index }),
            Some(false) => {
                self.cursor.index = index;
                Ok(())
            }
        }
    }
}
