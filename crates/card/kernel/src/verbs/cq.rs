//! Completion queues.

use std::time::Duration;

use ferrule_rings::{CompletionGeometry, CompletionRing};
use ferrule_transport::{CqSpec, Moderation};

use crate::abi::object::ObjectType;
use crate::abi::uverbs::{
    COMPLETION_VECTORS, CQ_TIMESTAMPS, CreateCq, CreateCqResponse, Extension, ModifyCq, ResizeCq,
};
use crate::driver::{self, CqLayout};
use crate::events::EventSource;
use crate::file::FileKind;
use crate::refusal::Refusal;
use crate::state::{Call, ObjectData};

impl Call<'_> {
    /// The entries and the bytes of a ring for `cqe` completions. One entry always stays empty.
    fn cq_ring_size(&self, cqe: u32) -> Result<(u32, u64), Refusal> {
        let max_cqe = self.device.model.limits.max_cqe;
        Refusal::unless_within("cqe", cqe, "the device's max_cqe", max_cqe)?;
        Refusal::unless_in("cqe", cqe, 1..=max_cqe)?;
        let entries = (cqe + 1).next_power_of_two();
        Ok((entries, u64::from(entries) * u64::from(self.device.cqe_size)))
    }

    pub fn create_cq(&mut self, request: CreateCq) -> Result<CreateCqResponse, Refusal> {
        let CreateCq { user_handle, comp_channel, flags, .. } = request;
        Refusal::unless_in("comp_mask", request.comp_mask, 0..=0)?;
        Refusal::unless_in("comp_vector", request.comp_vector, 0..=COMPLETION_VECTORS - 1)?;
        let channel =
            (comp_channel >= 0).then(|| self.event_file(FileKind::CompletionChannel, comp_channel));
        let channel = channel.transpose()?;
        let (entries, bytes) = self.cq_ring_size(request.cqe)?;
        let CqLayout { buffer, consumer_dbrec, arm_dbrec } =
            driver::of(self.device.model).cq_layout(self, bytes, flags)?;

        let cqn =
            self.device.cq_numbers.take().ok_or_else(|| self.device.exhausted(ObjectType::Cq))?;
        let id = self.device.cq(cqn);
        let handle =
            self.create(ObjectType::Cq, cqn, ObjectData::CqEntries(entries), Vec::new(), |call| {
                let (format, entry_size) = (call.device.model.format, call.device.cqe_size);
                let timestamps = flags & CQ_TIMESTAMPS != 0;
                let geometry = CompletionGeometry {
                    format,
                    cqn,
                    buffer,
                    entries,
                    entry_size,
                    consumer_record: consumer_dbrec,
                    arm_record: arm_dbrec,
                    timestamps,
                };
                let ring = CompletionRing::new(&*call.program.memory, geometry)?;
                call.fabric.create_cq(CqSpec { id, process: call.process, user_handle, ring })?;
                call.respond_exactly(&cqn)
            })?;
        self.subscribe(handle, EventSource::Cq(id), None, user_handle);
        if channel.is_some() {
            self.subscribe(handle, EventSource::Completions(id), channel, user_handle);
        }
        Ok(CreateCqResponse {
            handle,
            cqe: entries - 1,
            extension: Extension::of::<CreateCqResponse>(),
        })
    }

    /// Gives the number of completions that the CQ now holds.
    pub fn resize_cq(&mut self, ResizeCq { handle, cqe }: ResizeCq) -> Result<u32, Refusal> {
        let (entries, bytes) = self.cq_ring_size(cqe)?;
        let object = self.context.objects.get(ObjectType::Cq, handle)?;
        if !matches!(object.detail, ObjectData::CqEntries(before) if before == entries) {
            let id = self.device.cq(object.number);
            let buffer = driver::of(self.device.model).resized_cq_buffer(self, bytes)?;
            self.fabric.resize_cq(id, buffer, entries)?;
            let cq = self.context.objects.get(ObjectType::Cq, handle)?;
            cq.detail = ObjectData::CqEntries(entries);
            if let Some((old_ring, new_ring)) = cq.charges.first_mut().zip(self.charges.pop()) {
                *old_ring = new_ring;
            }
        }
        Ok(entries - 1)
    }

    pub fn modify_cq(&mut self, request: ModifyCq) -> Result<(), Refusal> {
        const MODERATE: u32 = 1;
        self.device.require_connectx("CQ moderation")?;
        Refusal::unless_among("attr_mask", request.attr_mask, MODERATE)?;
        Refusal::unless_in("attr_mask", request.attr_mask, MODERATE..=MODERATE)?;
        let id = self.device.cq(self.context.objects.number(ObjectType::Cq, request.handle)?);
        let moderation = Moderation {
            count: request.count,
            period: Duration::from_micros(request.period.into()),
        };
        Ok(self.fabric.moderate_cq(id, moderation)?)
    }
}
