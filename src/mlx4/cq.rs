//! The ring of a CQ: ownership, the consumer index, arming and resizing.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering};

use super::cqe::{self, KIND, ODD_LAP};
use super::{ConnectX, abi};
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
const ARM_FOR_SOLICITED: u32 = 1 << 24;
const ARM_FOR_ANY: u32 = 2 << 24;
const INDEX: u32 = 0xff_ffff;

pub struct CqControl {
    pub(super) number: u32,
    /// The consumer index, then the last request for an event.
    pub(super) record: Record,
    /// Counts events, so that the card can tell a new request from one that it has served.
    pub(super) sequence: AtomicU32,
    doorbell: Register<Be64>,
}

/// The owner bit that marks `position` as written.
#[inline(always)]
fn lap(ring: &Ring<32>, position: u32) -> u8 {
    if position & ring.count() != 0 { ODD_LAP } else { 0 }
}

/// Copies an entry, with the owner bit `lap`.
fn copy(target: Cqe, source: Cqe, lap: u8) {
    target.copy_from(source);
    target.store8(KIND, source.load8(KIND) & !ODD_LAP | lap);
}

impl CqFormat<ConnectX> for CqControl {
    type RingKey = ();

    const FIELDS: u64 = CqInit::STANDARD_FIELDS | CqInit::TIMESTAMP;

    /// The ring is handed over zeroed. The kernel or the card sets the owner bits.
    fn new_ring(
        context: &Context<ConnectX>,
        placement: &Placement,
        count: u32,
    ) -> Result<(Ring<32>, ())> {
        let stride = context.family.cqe_bytes;
        let buffer = placement.allocate(count as usize * stride as usize, Purpose::Cq)?;
        let ring = Ring::new(buffer, 0, stride, count)?;
        // Only a 64-byte entry has its data in the second half.
        Ok((if stride == 64 { ring.skip() } else { ring }, ()))
    }

    fn create(
        context: &'static Context<ConnectX>,
        raw: &Raw<objects::Cq>,
        attributes: &CqInit,
        ring: &Ring<32>,
        (): &(),
    ) -> Result<Self> {
        let record = context.new_record()?;
        let command =
            abi::CreateRing { buffer: ring.buffer().address(), record: record.cell().address() };
        let number = context.kernel.create_cq(raw, attributes, command)?;
        let doorbell = context.family.uar.register(DOORBELL);
        Ok(Self { number, record, sequence: AtomicU32::new(1), doorbell })
    }

    fn resize(
        &self,
        kernel: Kernel,
        raw: &Raw<objects::Cq>,
        (old, index): (&Ring<32>, u32),
        (new, ()): (&Ring<32>, &()),
    ) -> Result<u32> {
        kernel.resize_cq(raw, new.count() - 1, abi::ResizeCq { buffer: new.buffer().address() })?;
        let index = carry_over(old, new, index);
        // The moved entries must be in place before the card learns where the consumer is.
        barrier::to_device();
        self.publish(index, 1);
        Ok(index)
    }

    #[inline(always)]
    fn pending(ring: &Ring<32>, position: u32) -> Option<Cqe<'_>> {
        let entry = ring.wrapping(position);
        // The owner bit is the sign, so this spreads it over the word.
        let owner = (i32::from(entry.load8(KIND).cast_signed()) >> 7).cast_unsigned();
        if (owner ^ position) & ring.count() != 0 {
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
        cqe::read(entry, routes, out).map(|()| Reading::Consumed)
    }

    #[inline(always)]
    fn timestamp(entry: Cqe) -> u64 {
        cqe::timestamp(entry)
    }

    fn retire_shared(entry: Cqe, srq: &SharedQueue) -> Option<u64> {
        cqe::retire_shared(entry, srq)
    }

    fn overwrite(target: Cqe, source: Cqe) {
        copy(target, source, target.load8(KIND) & ODD_LAP);
    }

    /// The next lap's owner bit is the opposite one, so an entry goes stale by itself.
    #[inline(always)]
    fn hand_back(_: Cqe) {}

    #[inline(always)]
    fn publish(&self, index: u32, _consumed: u32) {
        // The card may overwrite the entries from here on, so they must have been read.
        barrier::from_device();
        self.record.set_first(Be32::new(index & INDEX));
    }

    fn arm(&self, solicited_only: bool) {
        let command = if solicited_only { ARM_FOR_SOLICITED } else { ARM_FOR_ANY };
        let request = (self.sequence.load(Ordering::Relaxed) & 3) << 28 | command;
        let index = self.record.first().get() & INDEX;
        self.record.set_second(Be32::new(request | index));
        // The card reads the record if it drops the doorbell.
        barrier::to_device();
        self.doorbell.write(join(request | self.number, index));
    }

    fn count_event(&self) {
        self.sequence.fetch_add(1, Ordering::Relaxed);
    }
}

/// Moves the entries before the card's end marker. The marker has used up one position, so each
/// goes one further, to close up to what the card writes next. Returns the new consumer index.
fn carry_over(old: &Ring<32>, new: &Ring<32>, index: u32) -> u32 {
    // The old ring is complete only once the resize command has returned.
    barrier::from_device();
    for position in (0..old.count()).map(|ahead| index.wrapping_add(ahead)) {
        match CqControl::pending(old, position) {
            Some(entry) if !cqe::is_resize_marker(entry) => {
                let moved = position.wrapping_add(1);
                copy(new.wrapping(moved), entry, lap(new, moved));
            }
            _ => break,
        }
    }
    index.wrapping_add(1)
}
