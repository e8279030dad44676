//! The ring of a CQ: the consumer index, arming and resizing.

use crate::dma::{Dbrec, DevicePage, Register};
use crate::endian::{Be32, Be64};
use crate::mem::{Ring, barrier};
use crate::mlx4::cqe::Mlx4Cqe;
use crate::queue::CqFormat;
use crate::wqe::cqe::{CQE_BYTES, CqeFormat};

const DOORBELL: usize = 0x20;
const ARM_FOR_SOLICITED: u32 = 1 << 24;
const ARM_FOR_ANY: u32 = 2 << 24;
const INDEX: u32 = 0xff_ffff;

pub struct Cq {
    /// The consumer index, then the last request for an event.
    pub dbrec: Dbrec,
    pub cqn: u32,
    doorbell: Register<Be64>,
}

impl Cq {
    pub fn new(uar: &'static DevicePage, dbrec: Dbrec, cqn: u32) -> Self {
        Self { dbrec, cqn, doorbell: uar.register(DOORBELL) }
    }

    /// After a resize, moves the CQEs before the card's end marker. The marker has used up one
    /// position, so each goes one further, to close up to what the card writes next. Returns the
    /// new consumer index.
    pub fn carry_over(&self, old: &Ring<CQE_BYTES>, new: &Ring<CQE_BYTES>, index: u32) -> u32 {
        // The old ring is complete only once the resize command has returned.
        barrier::from_device();
        for position in (0..old.count()).map(|ahead| index.wrapping_add(ahead)) {
            let cqe =
                Mlx4Cqe::pending(old, position).filter(|&cqe| !Mlx4Cqe::is_resize_marker(cqe));
            let (Some(cqe), moved) = (cqe, position.wrapping_add(1)) else { break };
            Mlx4Cqe::copy(new.wrapping(moved), cqe.slot, moved & new.count() != 0);
        }
        // The moved CQEs must be in place before the card learns where the consumer is.
        barrier::to_device();
        self.publish(index.wrapping_add(1), 1);
        index.wrapping_add(1)
    }
}

impl CqFormat for Cq {
    type Cqe = Mlx4Cqe;

    #[inline(always)]
    fn publish(&self, index: u32, _consumed: u32) {
        // The card may overwrite the CQEs from here on, so they must have been read.
        barrier::from_device();
        self.dbrec.set_first(Be32::new(index & INDEX));
    }

    fn arm(&self, solicited_only: bool, arm_sn: u32) {
        let command = if solicited_only { ARM_FOR_SOLICITED } else { ARM_FOR_ANY };
        let request = arm_sn << 28 | command;
        let index = self.dbrec.first().get() & INDEX;
        self.dbrec.set_second(Be32::new(request | index));
        // The card reads the record if it drops the doorbell.
        barrier::to_device();
        self.doorbell.write(Be64::join(request | self.cqn, index));
    }
}
