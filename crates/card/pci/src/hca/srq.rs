//! Shared receive queues.

use std::collections::HashSet;

use ferrule_rings::{Format, ReceiveGeometry, ReceiveRing, WqBuffer};
use ferrule_transport::{CqId, Error, SrqId, SrqSpec, XrcSrq};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::call::Call;
use super::command::{Outcome, QueueBuffer, Reply, Status, check_vacancy, low24};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SrqContext {
    state_and_log_size: u8,
    _srqn: [u8; 3],
    /// Counts from 16 bytes.
    log_stride: u8,
    _reserved_05: u8,
    xrcd: U16,
    cqn: U32,
    _reserved_0c: [u8; 4],
    buffer: QueueBuffer,
    pd: U32,
    limit: U16,
    _counters: [u8; 10],
    dbrec: U64,
}

const _: () = assert!(size_of::<SrqContext>() == 48);

#[derive(Default)]
pub(super) struct Srqs(HashSet<u32>);

fn id_of(call: &Call<'_>) -> SrqId {
    SrqId { device: call.device, number: call.hcr.number() }
}

impl Srqs {
    pub fn create(&mut self, call: &mut Call<'_>) -> Outcome {
        let (id, context) = (id_of(call), call.inbox::<SrqContext>()?);
        check_vacancy("SRQ", self.0.contains(&id.number), self.0.len())?;
        let extent = WqBuffer {
            buffer: context.buffer.address()?,
            offset: 0,
            entries: 1 << (context.state_and_log_size & 0xf),
            stride: 16 << (context.log_stride & 0x7),
        };
        if extent.stride < 32 {
            return Err(Status::BadParameter.because("an SRQ's WQEs have at least 32 bytes"));
        }
        let ring = ReceiveRing::new(ReceiveGeometry {
            format: Format::Mlx4,
            number: id.number,
            extent,
            record: Some(context.dbrec.get()),
            shared: true,
        });
        let cq = CqId { device: call.device, number: low24(context.cqn) };
        let xrc = (context.xrcd != 0).then_some(XrcSrq { domain: context.xrcd.get().into(), cq });
        let (process, pd) = (call.users.driver, low24(context.pd));
        call.fabric.create_srq(SrqSpec { id, process, user_handle: 0, pd, ring, xrc })?;
        self.0.insert(id.number);
        Ok(())
    }

    pub fn arm(call: &mut Call<'_>) -> Outcome {
        let limit = (call.hcr.input.get() & 0xffff) as u32;
        Ok(call.fabric.arm_srq(id_of(call), limit)?)
    }

    pub fn query(call: &Call<'_>) -> Outcome<Reply> {
        let limit = call.fabric.srq_limit(id_of(call)).ok_or(Error::Unknown("SRQ"))?;
        let limit = u16::try_from(limit).unwrap_or(u16::MAX).into();
        Ok(Reply::mailbox(&SrqContext { limit, ..SrqContext::new_zeroed() }))
    }

    pub fn destroy(&mut self, call: &mut Call<'_>) {
        self.0.remove(&call.hcr.number());
        call.fabric.destroy_srq(id_of(call));
    }

    pub fn destroy_all(&mut self, call: &mut Call<'_>) {
        for number in self.0.drain() {
            call.fabric.destroy_srq(SrqId { device: call.device, number });
        }
    }
}
