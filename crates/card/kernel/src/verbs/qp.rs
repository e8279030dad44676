//! Creating queue pairs.

use std::collections::BTreeMap;

use ferrule_rings::{Format, SendGeometry, SendRing};
use ferrule_transport::{QpSpec, ReceiveSide, SendSide};

use crate::abi::object::ObjectType;
use crate::abi::qp::{QP_BLOCKS_LOOPBACK, QpType, WITH_INDIRECTION_TABLE};
use crate::abi::uverbs::{CreateQp, CreateQpResponse, Extension};
use crate::driver::{self, QpLayout, Queue};
use crate::events::EventSource;
use crate::refusal::Refusal;
use crate::state::{Call, ObjectData, Qp, QpPlan, XRC_TARGET};

/// A BlueFlame send has the QP number where a raw-packet WQE says whether to insert a VLAN tag.
const VLAN_BITS: u32 = 0xc0;

impl Call<'_> {
    pub fn create_qp(&mut self, request: CreateQp) -> Result<CreateQpResponse, Refusal> {
        let qp_type = QpType::from_code(request.qp_type).ok_or(Refusal::QpType)?;
        if !matches!(qp_type, QpType::Rc | QpType::Uc | QpType::Ud) {
            self.device.require_connectx("XRC or raw-packet QPs")?;
        }
        Refusal::unless_in("comp_mask", request.comp_mask, 0..=WITH_INDIRECTION_TABLE)?;

        let suitable = |number| qp_type != QpType::RawPacket || number & VLAN_BITS == 0;
        let slot = self
            .device
            .qp_numbers
            .take_run(1, suitable)
            .ok_or_else(|| self.device.exhausted(ObjectType::Qp))?;
        let qpn = if qp_type == QpType::XrcReceive { slot | XRC_TARGET } else { slot };
        let plan = match qp_type {
            _ if request.comp_mask == WITH_INDIRECTION_TABLE => self.plan_rss_qp(qp_type, &request),
            QpType::XrcReceive => self.plan_xrc_target(&request),
            _ => self.plan_qp(qpn, qp_type, &request),
        };
        let QpPlan { qp, pd, send, receive, granted, uses } =
            plan.inspect_err(|_| self.device.qp_numbers.give_back(qpn))?;

        let (id, user_handle) = (self.device.qp(qpn), request.user_handle);
        self.device.qps.insert(qpn, qp);
        let handle =
            self.create(ObjectType::Qp, qpn, ObjectData::Groups(BTreeMap::new()), uses, |call| {
                Ok(call.fabric.create_qp(QpSpec {
                    id,
                    process: call.process,
                    user_handle,
                    pd,
                    service: qp_type.service(),
                    send,
                    receive,
                    block_loopback: request.create_flags & QP_BLOCKS_LOOPBACK != 0,
                    scatter_fcs: false,
                })?)
            })?;
        self.subscribe(handle, EventSource::Qp(id), None, user_handle);
        Ok(CreateQpResponse {
            handle,
            qpn,
            caps: granted,
            reserved: 0,
            extension: Extension::of::<CreateQpResponse>(),
        })
    }

    fn plan_qp(
        &mut self,
        qpn: u32,
        qp_type: QpType,
        request: &CreateQp,
    ) -> Result<QpPlan, Refusal> {
        let pd = self.context.objects.number(ObjectType::Pd, request.pd)?;
        let send_cq =
            self.device.cq(self.context.objects.number(ObjectType::Cq, request.send_cq)?);
        if request.create_flags == QP_BLOCKS_LOOPBACK
            && !matches!(qp_type, QpType::Ud | QpType::RawPacket)
        {
            return Err(Refusal::Invalid("only a UD or raw-packet QP can block its own multicast"));
        }
        let model = self.device.model;
        let QpLayout { send, receive, prefetch, granted, queried } =
            driver::of(model).qp_layout(self, qp_type, request)?;
        let signal_all = request.sq_sig_all != 0;
        let geometry = SendGeometry {
            format: model.format,
            service: qp_type.service(),
            qpn,
            extent: send.extent,
            record: send.dbrec,
            signal_all: signal_all && model.format != Format::Mlx4,
            prefetch,
            ethernet: model.is_ethernet(),
        };
        // The stock mlx4 provider passes on the depth that was asked for, and then grants more.
        let depth = send.extent.entries.saturating_sub(geometry.headroom());

        let mut plan = QpPlan::bare(qp_type, ReceiveSide::None, vec![request.pd, request.send_cq]);
        if qp_type != QpType::XrcSend {
            plan.receive = self.receive_side(qpn, receive, request, &mut plan.uses)?;
        }
        let send = Some(SendSide { ring: SendRing::new(geometry), cq: send_cq, depth });
        Ok(QpPlan { qp: Qp { caps: queried, signal_all, ..plan.qp }, pd, send, granted, ..plan })
    }

    fn receive_side(
        &mut self,
        qpn: u32,
        own: Queue,
        request: &CreateQp,
        uses: &mut Vec<u32>,
    ) -> Result<ReceiveSide, Refusal> {
        let objects = &mut self.context.objects;
        let cq = self.device.cq(objects.number(ObjectType::Cq, request.recv_cq)?);
        uses.push(request.recv_cq);
        if request.is_srq == 0 {
            return Ok(ReceiveSide::Own {
                ring: Box::new(self.device.receive_ring(qpn, own, false)),
                cq,
            });
        }
        let srq = self.device.srq(objects.number(ObjectType::Srq, request.srq)?);
        if objects.uses_any(request.srq, ObjectType::Xrcd) {
            return Err(Refusal::Invalid(
                "srq is an XRC SRQ, which senders name in each request; no QP can own it",
            ));
        }
        uses.push(request.srq);
        Ok(ReceiveSide::Shared { srq, cq })
    }
}
