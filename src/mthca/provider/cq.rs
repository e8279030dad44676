//! The ring of a CQ: the consumer index, arming and resizing.

use super::doorbell::Doorbell;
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

pub struct Cq<const IS_ARBEL: bool> {
    pub set_ci: Doorbell,
    pub arm: Doorbell,
}

impl<const IS_ARBEL: bool> CqFormat for Cq<IS_ARBEL> {
    type Cqe = MthcaCqe;

    fn continue_chain(cqe: Slot, wqe: Slot) -> bool {
        !IS_ARBEL && MthcaCqe::continue_chain(cqe, wqe)
    }

    #[inline(always)]
    fn publish(&self, index: u32, consumed: u32) {
        // Once it has the new consumer index the card may overwrite the CQEs, so they must have been
        // read, and a late store of an owner byte would wipe out a completion.
        barrier::from_device();
        barrier::to_device();
        if !IS_ARBEL {
            self.set_ci.register.write(tavor_consume_doorbell(self.set_ci.queue_num, consumed));
        } else if let Some(dbrec) = &self.set_ci.dbrec {
            dbrec.set_first(Be32::new(index));
            // A doorbell that leads to more completions must not overtake it.
            barrier::flush();
        }
    }

    fn arm(&self, solicited_only: bool, arm_sn: u32) {
        let Doorbell { register, queue_num: cqn, .. } = self.arm;
        let (true, Some(set_ci), Some(arm)) = (IS_ARBEL, &self.set_ci.dbrec, &self.arm.dbrec)
        else {
            let command = if solicited_only { 3 } else { 2 };
            return register.write(Be64::join(command << 24 | cqn, u32::MAX));
        };
        let (command, index) = (if solicited_only { 1 } else { 2 }, set_ci.first().get());
        arm.set_both(Be64::join(index, self.arm.label() | arm_sn << 3 | command));
        // The card reads the record if it drops the doorbell.
        barrier::to_device();
        register.write(Be64::join(arm_sn << 28 | command << 24 | cqn, index));
    }
}
