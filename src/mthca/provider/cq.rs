//! The ring of a CQ: the consumer index, arming and resizing.

use super::dbrec::Kind;
use crate::dma::{Dbrec, Register};
use crate::endian::{Be32, Be64};
use crate::mem::{Ring, Slot, barrier};
use crate::mthca::Generation;
use crate::mthca::cqe::MthcaCqe;
use crate::mthca::wqe::tavor_consume_doorbell;
use crate::queue::{Consumer, CqFormat};
use crate::wqe::cqe::{CQE_BYTES, CqeFormat};

/// Moves the pending CQEs to a ring that the card has just taken over, and returns the consumer index.
pub fn carry_over(generation: Generation, consumer: &Consumer, new: &Ring<CQE_BYTES>) -> u32 {
    let (old, mut index) = (&consumer.ring, consumer.index);
    // Tavor keeps its indices modulo the old size. If its producer index has wrapped, the pending
    // CQEs must end there, and so start before 0.
    if generation == Generation::Tavor && new.count() > old.count() {
        let has_wrapped = MthcaCqe::pending(old, old.count() - 1).is_some();
        index = (index % old.count()).wrapping_sub(if has_wrapped { old.count() } else { 0 });
    }
    for position in (0..old.count()).map(|ahead| index.wrapping_add(ahead)) {
        let Some(cqe) = MthcaCqe::pending(old, position) else { break };
        new.wrapping(position).copy_words(cqe.slot, CQE_BYTES);
    }
    index
}

/// Once it has the new consumer index the card may overwrite the CQEs, so they must have been read,
/// and a late store of an owner byte would wipe out a completion.
#[inline(always)]
fn finish_with_cqes() {
    barrier::from_device();
    barrier::to_device();
}

pub struct TavorCq {
    pub doorbell: Register<Be64>,
    pub cqn: u32,
}

impl CqFormat for TavorCq {
    type Cqe = MthcaCqe;

    fn continue_chain(cqe: Slot, wqe: Slot) -> bool {
        MthcaCqe::continue_chain(cqe, wqe)
    }

    #[inline(always)]
    fn publish(&self, _index: u32, consumed: u32) {
        finish_with_cqes();
        self.doorbell.write(tavor_consume_doorbell(self.cqn, consumed));
    }

    fn arm(&self, solicited_only: bool, _arm_sn: u32) {
        let command = if solicited_only { 3 } else { 2 };
        self.doorbell.write(Be64::join(command << 24 | self.cqn, u32::MAX));
    }
}

pub struct ArbelCq {
    pub set_ci: Dbrec,
    pub arm: Dbrec,
    pub doorbell: Register<Be64>,
    pub cqn: u32,
}

impl CqFormat for ArbelCq {
    type Cqe = MthcaCqe;

    #[inline(always)]
    fn publish(&self, index: u32, _consumed: u32) {
        finish_with_cqes();
        self.set_ci.set_first(Be32::new(index));
        // A doorbell that leads to more completions must not overtake it.
        barrier::flush();
    }

    fn arm(&self, solicited_only: bool, arm_sn: u32) {
        let command = if solicited_only { 1 } else { 2 };
        let index = self.set_ci.first().get();
        self.arm.set_both(Be64::join(index, Kind::Arm.label(self.cqn) | arm_sn << 3 | command));
        // The card reads the record if it drops the doorbell.
        barrier::to_device();
        self.doorbell.write(Be64::join(arm_sn << 28 | command << 24 | self.cqn, index));
    }
}
