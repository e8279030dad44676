//! The ring of a CQ: ownership, the consumer index, arming and resizing.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};

use super::context::{Key, Use};
use super::records::Kind;
use super::{Generation, InfiniHost, abi, cqe};
use crate::Result;
use crate::completion::Completion;
use crate::endian::{Be32, Be64};
use crate::family::{CqFormat, Cqe, Reading};
use crate::mem::{Purpose, Record, Register, Ring, barrier};
use crate::object::{Context, Placement};
use crate::queue::{Routes, SharedQueue, Subject};
use crate::sys::attributes::CqInit;
use crate::sys::{Kernel, Raw, objects};
use crate::wqe::join;

const DOORBELL: usize = 0x20;
const CQE_BYTES: u32 = 32;

/// The last byte of an entry, and its value while the card owns it.
const OWNER: u32 = 31;
const CARD: u8 = 0x80;

// Commands.
const TAVOR_CONSUME: u32 = 1;
const TAVOR_ARM_FOR_ANY: u32 = 2;
const TAVOR_ARM_FOR_SOLICITED: u32 = 3;
const ARBEL_ARM_FOR_SOLICITED: u32 = 1;
const ARBEL_ARM_FOR_ANY: u32 = 2;

pub struct CqControl {
    number: u32,
    doorbell: Register<Be64>,
    arbel: Option<ArbelRecords>,
}

struct ArbelRecords {
    index: Record,
    arm: Record,
    /// Counts events, so that the card can tell a new request from one that it has served.
    sequence: AtomicU32,
}

impl CqControl {
    fn generation(&self) -> Generation {
        if self.arbel.is_some() { Generation::Arbel } else { Generation::Tavor }
    }
}

impl CqFormat<InfiniHost> for CqControl {
    type RingKey = Key;

    const FIELDS: u64 = CqInit::STANDARD_FIELDS;

    fn new_ring(
        context: &Context<InfiniHost>,
        placement: &Placement,
        count: u32,
    ) -> Result<(Ring<32>, Key)> {
        let buffer = placement.allocate(count as usize * CQE_BYTES as usize, Purpose::Cq)?;
        let ring = Ring::new(buffer, 0, CQE_BYTES, count)?;
        ring.slots().for_each(|(_, entry)| Self::hand_back(entry));
        let key = Key::new(
            context.kernel,
            &context.family.cq_domain.pd.raw,
            ring.buffer(),
            0,
            Use::Completions,
        )?;
        Ok((ring, key))
    }

    fn create(
        context: &'static Context<InfiniHost>,
        raw: &Raw<objects::Cq>,
        attributes: &CqInit,
        _: &Ring<32>,
        key: &Key,
    ) -> Result<Self> {
        let card = &context.family;
        let (index, arm) = (card.new_record(Kind::ConsumerIndex)?, card.new_record(Kind::Arm)?);
        let command = abi::CreateCq {
            lkey: key.lkey(),
            domain: card.cq_domain.number,
            arm_page: arm.page,
            index_page: index.page,
            arm_record: arm.index,
            index_record: index.index,
        };
        let number = context.kernel.create_cq(raw, attributes, command)?;
        let records = index.assign(number).zip(arm.assign(number));
        let arbel =
            records.map(|(index, arm)| ArbelRecords { index, arm, sequence: AtomicU32::new(1) });
        Ok(Self { number, doorbell: card.uar.register(DOORBELL), arbel })
    }

    fn resize(
        &self,
        kernel: Kernel,
        raw: &Raw<objects::Cq>,
        (old, mut index): (&Ring<32>, u32),
        (new, key): (&Ring<32>, &Key),
    ) -> Result<u32> {
        kernel.resize_cq(raw, new.count() - 1, abi::ResizeCq { lkey: key.lkey(), zero: 0 })?;
        // Tavor keeps its indices modulo the old size. If its producer index has wrapped, the
        // pending entries must end there, and so start before 0.
        if self.generation() == Generation::Tavor && new.count() > old.count() {
            let has_wrapped = Self::pending(old, old.count() - 1).is_some();
            index = (index % old.count()).wrapping_sub(if has_wrapped { old.count() } else { 0 });
        }
        for position in (0..old.count()).map(|ahead| index.wrapping_add(ahead)) {
            let Some(entry) = Self::pending(old, position) else { break };
            new.wrapping(position).copy_from(entry);
        }
        Ok(index)
    }

    #[inline(always)]
    fn pending(ring: &Ring<32>, position: u32) -> Option<Cqe<'_>> {
        let entry = ring.wrapping(position);
        if entry.load8(OWNER) & CARD != 0 {
            return None;
        }
        // Otherwise the other fields could be read from before the card wrote them.
        barrier::from_device();
        Some(entry)
    }

    fn subject(entry: Cqe) -> Subject {
        cqe::subject(entry)
    }

    #[inline(always)]
    fn read(
        &self,
        entry: Cqe,
        routes: &Routes,
        out: &mut MaybeUninit<Completion>,
    ) -> Option<Reading> {
        cqe::read(entry, || self.generation(), routes, out)
    }

    /// These cards have no clock, and [`Self::FIELDS`] says so.
    fn timestamp(_: Cqe) -> u64 {
        0
    }

    fn retire_shared(entry: Cqe, srq: &SharedQueue) -> Option<u64> {
        cqe::retire_shared(entry, srq)
    }

    fn overwrite(target: Cqe, source: Cqe) {
        target.copy_from(source);
    }

    #[inline(always)]
    fn hand_back(entry: Cqe) {
        entry.store8(OWNER, CARD);
    }

    #[inline(always)]
    fn publish(&self, index: u32, consumed: u32) {
        // The card may overwrite the entries from here on, so they must have been read, and
        // a late store of an owner byte would wipe out a completion.
        barrier::from_device();
        barrier::to_device();
        match &self.arbel {
            Some(records) => {
                records.index.set_first(Be32::new(index));
                // A doorbell that leads to more completions must not overtake it.
                barrier::flush();
            }
            None => self.doorbell.write(join(TAVOR_CONSUME << 24 | self.number, consumed - 1)),
        }
    }

    fn arm(&self, solicited_only: bool) {
        let Some(records) = &self.arbel else {
            let command = if solicited_only { TAVOR_ARM_FOR_SOLICITED } else { TAVOR_ARM_FOR_ANY };
            return self.doorbell.write(join(command << 24 | self.number, u32::MAX));
        };
        let command = if solicited_only { ARBEL_ARM_FOR_SOLICITED } else { ARBEL_ARM_FOR_ANY };
        let (sequence, index) =
            (records.sequence.load(Ordering::Relaxed) & 3, records.index.first().get());
        records.arm.set_both(join(index, Kind::Arm.label(self.number) | sequence << 3 | command));
        // The card reads the record if it drops the doorbell.
        barrier::to_device();
        self.doorbell.write(join(sequence << 28 | command << 24 | self.number, index));
    }

    fn count_event(&self) {
        if let Some(records) = &self.arbel {
            records.sequence.fetch_add(1, Ordering::Relaxed);
        }
    }
}
