//! Shared receive queues, basic and XRC.

use ferrule_rings::{ReceiveGeometry, ReceiveRing};
use ferrule_transport::{SrqId, SrqSpec, XrcSrq};

use crate::abi::object::ObjectType;
use crate::abi::uverbs::{CreateSrqResponse, CreateXsrq, HandleRequest, ModifySrq, SrqAttributes};
use crate::driver::{self, Queue};
use crate::events::EventSource;
use crate::refusal::Refusal;
use crate::state::{Call, Device, ObjectData};

const BASIC: u32 = 0;
const XRC: u32 = 1;

impl Device {
    pub fn receive_ring(
        &self,
        number: u32,
        Queue { extent, dbrec }: Queue,
        shared: bool,
    ) -> ReceiveRing {
        ReceiveRing::new(ReceiveGeometry {
            format: self.model.format,
            number,
            extent,
            record: dbrec,
            shared,
        })
    }
}

impl Call<'_> {
    pub fn create_srq(&mut self, request: CreateXsrq) -> Result<CreateSrqResponse, Refusal> {
        let (objects, limits) = (&mut self.context.objects, &self.device.model.limits);
        let pd = objects.number(ObjectType::Pd, request.pd)?;
        let (xrc, uses) = match request.srq_type {
            BASIC => (None, vec![request.pd]),
            XRC => {
                let domain = objects.number(ObjectType::Xrcd, request.xrcd)?;
                let cq = self.device.cq(objects.number(ObjectType::Cq, request.cq)?);
                (Some(XrcSrq { domain, cq }), vec![request.pd, request.xrcd, request.cq])
            }
            _ => {
                return Err(Refusal::Unsupported(
                    "srq_type is neither IBV_SRQT_BASIC nor IBV_SRQT_XRC",
                ));
            }
        };
        let SrqAttributes { max_wr, max_sge, .. } = request.attributes;
        Refusal::unless_within("max_wr", max_wr, "the device's max_srq_wr", limits.max_srq_wr)?;
        Refusal::unless_within("max_sge", max_sge, "the device's max_srq_sge", limits.max_srq_sge)?;
        let queue = driver::of(self.device.model).srq_layout(self, request.attributes)?;
        // One WQE always stays back, as the end of the list.
        let granted = SrqAttributes { max_wr: queue.extent.entries - 1, max_sge, srq_limit: 0 };

        let srqn =
            self.device.srq_numbers.take().ok_or_else(|| self.device.exhausted(ObjectType::Srq))?;
        let (id, user_handle) = (self.device.srq(srqn), request.user_handle);
        let handle =
            self.create(ObjectType::Srq, srqn, ObjectData::Srq(granted), uses, |call| {
                let ring = call.device.receive_ring(srqn, queue, true);
                call.fabric.create_srq(SrqSpec {
                    id,
                    process: call.process,
                    user_handle,
                    pd,
                    ring,
                    xrc,
                })?;
                call.respond_exactly(&srqn)
            })?;
        self.subscribe(handle, EventSource::Srq(id), None, user_handle);
        Ok(CreateSrqResponse { handle, max_wr: granted.max_wr, max_sge, srqn })
    }

    fn srq(&mut self, handle: u32) -> Result<(SrqId, SrqAttributes), Refusal> {
        let object = self.context.objects.get(ObjectType::Srq, handle)?;
        let ObjectData::Srq(granted) = object.detail else {
            return Err(Refusal::UnknownHandle { kind: ObjectType::Srq, handle });
        };
        Ok((self.device.srq(object.number), granted))
    }

    pub fn modify_srq(&mut self, request: ModifySrq) -> Result<(), Refusal> {
        const MAX_WR: u32 = 1 << 0;
        const LIMIT: u32 = 1 << 1;
        let (id, granted) = self.srq(request.handle)?;
        if request.attr_mask & MAX_WR != 0 {
            return Err(Refusal::Invalid("this card cannot resize an SRQ\nremove IBV_SRQ_MAX_WR"));
        }
        if request.attr_mask & LIMIT != 0 {
            Refusal::unless_within(
                "srq_limit",
                request.srq_limit,
                "the SRQ's max_wr",
                granted.max_wr,
            )?;
            self.fabric.arm_srq(id, request.srq_limit)?;
        }
        Ok(())
    }

    pub fn query_srq(
        &mut self,
        HandleRequest { handle }: HandleRequest,
    ) -> Result<SrqAttributes, Refusal> {
        let (id, granted) = self.srq(handle)?;
        Ok(SrqAttributes { srq_limit: self.fabric.srq_limit(id).unwrap_or(0), ..granted })
    }
}
