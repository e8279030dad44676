//! The card's side of memory: reading rings and records, and writing CQEs.

use std::ops::Range;
use std::{ptr, slice};

use super::rig::Card;
use crate::dma::DmaRing;
use crate::ibv::stand_in::STATE;
use crate::mem::Geometry;

pub fn bytes(range: Range<usize>) -> Vec<u8> {
    // SAFETY: the tests name only memory that the provider has handed to the card.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(range.start), range.len()) }
        .to_vec()
}

pub fn word(address: usize) -> u32 {
    // SAFETY: the tests name only words of rings and records that are still allocated.
    u32::from_be(unsafe { ptr::with_exposed_provenance::<u32>(address).read() })
}

pub fn write(address: usize, bytes: &[u8]) {
    // SAFETY: the tests write only to rings and records, at which no reference points.
    unsafe {
        ptr::with_exposed_provenance_mut::<u8>(address).copy_from(bytes.as_ptr(), bytes.len())
    }
}

/// The address at `offset` in the driver's part of the last command.
pub fn told_address(offset: usize) -> usize {
    STATE.with_borrow(|state| usize::from_ne_bytes(*state.command[offset..].first_chunk().unwrap()))
}

/// The Arbel record whose page and index are at these offsets in the last command.
pub fn told_record(page: usize, index: usize) -> usize {
    let index = STATE.with_borrow(|state| *state.command[index..].first_chunk().unwrap());
    told_address(page) + u32::from_ne_bytes(index) as usize % 512 * 8
}

/// The ring of the last command. InfiniHost registers its rings.
pub fn told_ring(card: Card) -> usize {
    if card == Card::ConnectX { told_address(0) } else { STATE.with_borrow(|state| state.region) }
}

/// Where a ring lies.
#[derive(Clone, Copy, Default)]
pub struct Area {
    pub buffer: usize,
    pub offset: u32,
    pub stride: u32,
    pub count: u32,
}

impl Area {
    pub fn of<const MIN: u32>(ring: &DmaRing<MIN>) -> Self {
        let Geometry { offset, stride, count } = ring.geometry();
        Self { buffer: ring.buffer().address().try_into().unwrap(), offset, stride, count }
    }

    /// The offset in the buffer of the `nth` WQE or CQE, counting on past the end.
    pub fn offset_of(self, nth: u32) -> u32 {
        self.offset + nth % self.count * self.stride
    }

    pub fn range(self) -> Range<usize> {
        let start = self.buffer + self.offset as usize;
        start..start + (self.stride * self.count) as usize
    }

    pub fn slot(self, nth: u32) -> Range<usize> {
        let start = self.buffer + self.offset_of(nth) as usize;
        start..start + self.stride as usize
    }
}

/// A CQE of either family. What is not named is 0.
#[derive(Clone, Copy, Default)]
pub struct Cqe {
    pub qpn: u32,
    pub is_send: bool,
    pub opcode: u8,
    /// On ConnectX an index, and on InfiniHost an offset.
    pub wqe: u32,
    pub byte_count: u32,
    pub immediate: u32,
    /// On ConnectX, also the XRC SRQ.
    pub remote_qpn: u32,
    /// The GRH flag and the path bits.
    pub path: u8,
    /// In the top bits.
    pub service_level: u8,
    pub remote_lid: u16,
    pub packet_status: u32,
    pub timestamp: Option<u64>,
    /// The syndrome and the vendor's.
    pub error: Option<[u8; 2]>,
    /// In Tavor's errors: how many more doorbells the entry stands for.
    pub doorbells: u16,
}

impl Cqe {
    /// With a zero owner bit.
    fn encode(self, card: Card) -> [u8; 32] {
        let mut entry = [0; 32];
        let mut put = |offset: usize, bytes: &[u8]| {
            entry[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        put(0, &self.qpn.to_be_bytes());
        put(8, &self.remote_qpn.to_be_bytes());
        put(12, &[self.service_level]);
        put(14, &self.remote_lid.to_be_bytes());
        put(20, &self.byte_count.to_be_bytes());
        if card == Card::ConnectX {
            put(4, &self.immediate.to_be_bytes());
            put(8, &[self.path]);
            put(16, &self.packet_status.to_be_bytes());
            put(24, &self.wqe.to_be_bytes()[2..]);
            if let Some(time) = self.timestamp.map(u64::to_be_bytes) {
                put(12, &time[2..6]);
                put(29, &time[6..]);
            }
            self.error.inspect(|&[syndrome, vendor]| put(26, &[vendor, syndrome]));
            put(31, &[u8::from(self.is_send) << 6 | self.error.map_or(self.opcode, |_| 0x1e)]);
        } else {
            put(13, &[self.path]);
            put(16, &self.immediate.to_be_bytes());
            put(24, &self.wqe.to_be_bytes());
            match self.error {
                None => put(28, &[self.opcode, u8::from(self.is_send) << 7]),
                Some(syndromes) => {
                    put(16, &syndromes);
                    put(18, &self.doorbells.to_be_bytes());
                    // The usual direction bit means nothing here.
                    put(28, &[0xfe | u8::from(self.is_send), u8::from(!self.is_send) << 7]);
                }
            }
        }
        entry
    }
}

/// The card's end of a CQ.
#[derive(Clone, Copy)]
pub struct Producer {
    pub card: Card,
    pub ring: Area,
    pub index: u32,
}

impl Producer {
    /// Takes over the ring of the last command.
    pub fn new(card: Card, stride: u32, index: u32) -> Self {
        let count = STATE.with_borrow(|state| state.cq_entries) + 1;
        let offset = if stride == 64 { 32 } else { 0 };
        Self::start(card, Area { buffer: told_ring(card), offset, stride, count }, index)
    }

    /// Starts at `index`, and marks the ring empty if that is the card's job.
    pub fn start(card: Card, ring: Area, index: u32) -> Self {
        let mut producer = Self { card, ring, index };
        if card == Card::ConnectX {
            producer.index = index.wrapping_sub(ring.count);
            (0..ring.count).for_each(|_| producer.write(Cqe::default()));
        }
        producer
    }

    pub fn write(&mut self, cqe: Cqe) {
        let (mut entry, address) = (cqe.encode(self.card), self.ring.slot(self.index).start);
        match self.card {
            Card::ConnectX => entry[31] |= u8::from(self.index & self.ring.count != 0) << 7,
            _ => assert_eq!(word(address + 28) & 0xff, 0x80, "the entry was not handed back"),
        }
        write(address, &entry);
        self.index = self.index.wrapping_add(1);
    }
}
