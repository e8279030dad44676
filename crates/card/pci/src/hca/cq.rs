//! Completion queues.

use std::collections::HashMap;
use std::time::Duration;

use ferrule_rings::{CompletionGeometry, CompletionRing, Format};
use ferrule_transport::{CqId, CqSpec, Moderation};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::call::Call;
use super::capabilities::LOG_MAX_CQES;
use super::command::{Outcome, QueueBuffer, Status, check_vacancy, low24};

const TIMESTAMPS: u32 = 1 << 19;
/// MODIFY_CQ's variants.
const RESIZE: u32 = 0;
const MODERATE: u32 = 1;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct CqContext {
    flags: U32,
    _reserved_04: [u8; 8],
    log_size_and_uar: U32,
    period_us: U16,
    max_count: U16,
    _reserved_14: [u8; 3],
    eqn: u8,
    buffer: QueueBuffer,
    _indices: [u8; 24],
    /// The consumer index, and in the next word the last request to arm.
    dbrec: U64,
}

const _: () = assert!(size_of::<CqContext>() == 64);

impl CqContext {
    fn entries(&self) -> Outcome<u32> {
        match self.log_size_and_uar.get() >> 24 {
            log if log <= LOG_MAX_CQES.into() => Ok(1 << log),
            log => Err(Status::BadSize.because(format!("no CQ has 2^{log} entries"))),
        }
    }
}

struct Cq {
    eqn: u32,
    uar: u32,
}

#[derive(Default)]
pub(super) struct Cqs(HashMap<u32, Cq>);

impl Cqs {
    pub fn create(&mut self, call: &mut Call<'_>, entry_size: u32) -> Outcome {
        let (cqn, context) = (call.hcr.number(), call.inbox::<CqContext>()?);
        check_vacancy("CQ", self.0.contains_key(&cqn), self.0.len())?;
        let geometry = CompletionGeometry {
            format: Format::Mlx4,
            cqn,
            buffer: context.buffer.address()?,
            entries: context.entries()?,
            entry_size,
            consumer_record: Some(context.dbrec.get()),
            arm_record: Some(context.dbrec.get().wrapping_add(4)),
            timestamps: context.flags.get() & TIMESTAMPS != 0,
        };
        let mut ring = CompletionRing::new(call.memory, geometry)?;
        if call.ethernet {
            ring.use_every_entry();
        }
        let uar = low24(context.log_size_and_uar);
        let process = call.users.add_queue(call.fabric, uar);
        self.0.insert(cqn, Cq { eqn: context.eqn.into(), uar });
        let id = CqId { device: call.device, number: cqn };
        Ok(call.fabric.create_cq(CqSpec { id, process, user_handle: 0, ring })?)
    }

    pub fn modify(call: &mut Call<'_>) -> Outcome {
        let id = CqId { device: call.device, number: call.hcr.number() };
        let context = call.inbox::<CqContext>()?;
        match call.hcr.variant() {
            RESIZE => {
                Ok(call.fabric.resize_cq(id, context.buffer.address()?, context.entries()?)?)
            }
            MODERATE => {
                let period = Duration::from_micros(context.period_us.get().into());
                let moderation = Moderation { count: context.max_count.get(), period };
                Ok(call.fabric.moderate_cq(id, moderation)?)
            }
            variant => Err(Status::BadOpcode.because(format!("it has no variant {variant}"))),
        }
    }

    pub fn destroy(&mut self, call: &mut Call<'_>, cqn: u32) {
        if let Some(cq) = self.0.remove(&cqn) {
            call.fabric.destroy_cq(CqId { device: call.device, number: cqn });
            call.users.remove_queue(call.fabric, cq.uar);
        }
    }

    pub fn destroy_all(&mut self, call: &mut Call<'_>) {
        let numbers: Vec<u32> = self.0.keys().copied().collect();
        numbers.into_iter().for_each(|cqn| self.destroy(call, cqn));
    }

    /// The EQ that takes a CQ's completion events.
    pub fn eq_of(&self, cqn: u32) -> Option<u32> {
        self.0.get(&cqn).map(|cq| cq.eqn)
    }
}
