//! Creating queue pairs.

use std::collections::BTreeMap;
use std::fmt;

use ferrule_rings::{Format, SendGeometry, SendRing, Service};
use ferrule_transport::{EventSource, QpSpec, ReceiveSide, SendSide};

use super::modify::Alternate;
use super::objects::Detail;
use super::rss::Spread;
use super::{Call, Kind};
use crate::abi::uverbs::{CreateQp, CreateQpResponse, Extension, QpCaps};
use crate::driver::{QpLayout, Queue};
use crate::numbers::XRC_TARGET;
use crate::refusal::Refusal;

/// The width of QP numbers and PSNs.
pub const TWENTY_FOUR_BITS: u32 = 0xff_ffff;
/// In `comp_mask`.
pub const WITH_INDIRECTION_TABLE: u32 = 1;
/// In `create_flags`.
pub const QP_BLOCKS_LOOPBACK: u32 = 1 << 1;
/// A BlueFlame send has the QP number where a raw-packet WQE says whether to insert a VLAN tag.
const VLAN_BITS: u32 = 0xc0;

/// With the values of `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpType {
    Rc = 2,
    Uc = 3,
    Ud = 4,
    RawPacket = 8,
    XrcSend = 9,
    XrcReceive = 10,
}

impl TryFrom<u8> for QpType {
    type Error = Refusal;

    fn try_from(code: u8) -> Result<Self, Refusal> {
        let all = [Self::Rc, Self::Uc, Self::Ud, Self::RawPacket, Self::XrcSend, Self::XrcReceive];
        let known = all.into_iter().find(|&qp_type| qp_type as u8 == code);
        known.ok_or(Refusal::Unsupported(
            "qp_type is none of RC, UC, UD, RAW_PACKET, XRC_SEND and XRC_RECV",
        ))
    }
}

impl QpType {
    fn service(self) -> Service {
        match self {
            Self::Rc => Service::Rc,
            Self::Uc => Service::Uc,
            Self::Ud => Service::Ud,
            Self::RawPacket => Service::RawPacket,
            Self::XrcSend | Self::XrcReceive => Service::Xrc,
        }
    }
}

impl fmt::Display for QpType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::XrcSend => f.write_str("XRC send"),
            Self::XrcReceive => f.write_str("XRC receive"),
            _ => self.service().fmt(f),
        }
    }
}

/// What the kernel keeps about a QP beside the card's own context.
pub struct Qp {
    pub qp_type: QpType,
    pub caps: QpCaps,
    pub signal_all: bool,
    pub alternate: Alternate,
    /// An XRC target has one for each time that it was opened, and lives until the last goes.
    pub handles: u32,
    pub xrcd: Option<u32>,
    pub spread: Option<Spread>,
    /// Whether an RSS QP has brought up its WQs. Its state does not tell, since a fault can take it from RESET to ERR.
    pub holds_wqs: bool,
}

/// A QP whose request has passed every check.
pub struct Plan {
    pub qp: Qp,
    pub pd: u32,
    pub send: Option<SendSide>,
    pub receive: ReceiveSide,
    pub granted: QpCaps,
    pub uses: Vec<u32>,
}

impl Plan {
    /// For a QP that has no queues of its own.
    pub fn bare(qp_type: QpType, receive: ReceiveSide, uses: Vec<u32>) -> Self {
        let (caps, alternate) = (QpCaps::default(), Alternate::default());
        let qp = Qp {
            qp_type,
            caps,
            signal_all: false,
            alternate,
            handles: 1,
            xrcd: None,
            spread: None,
            holds_wqs: false,
        };
        Self { qp, pd: 0, send: None, receive, granted: caps, uses }
    }
}

impl Call<'_> {
    pub fn create_qp(&mut self, request: CreateQp) -> Result<CreateQpResponse, Refusal> {
        let qp_type = QpType::try_from(request.qp_type)?;
        if !matches!(qp_type, QpType::Rc | QpType::Uc | QpType::Ud) {
            self.device.require_connectx("XRC or raw-packet QPs")?;
        }
        Refusal::unless_in("comp_mask", request.comp_mask, 0..=WITH_INDIRECTION_TABLE)?;

        let suitable = |number| qp_type != QpType::RawPacket || number & VLAN_BITS == 0;
        let slot = self
            .device
            .qp_numbers
            .take_run(1, suitable)
            .ok_or_else(|| self.device.exhausted(Kind::Qp))?;
        let qpn = if qp_type == QpType::XrcReceive { slot | XRC_TARGET } else { slot };
        let plan = match qp_type {
            _ if request.comp_mask == WITH_INDIRECTION_TABLE => self.plan_rss_qp(qp_type, &request),
            QpType::XrcReceive => self.plan_xrc_target(&request),
            _ => self.plan_qp(qpn, qp_type, &request),
        };
        let Plan { qp, pd, send, receive, granted, uses } =
            plan.inspect_err(|_| self.device.qp_numbers.give_back(qpn))?;

        let (id, user_handle) = (self.device.qp(qpn), request.user_handle);
        self.device.qps.insert(qpn, qp);
        let handle = self.create(Kind::Qp, qpn, Detail::Groups(BTreeMap::new()), uses, |call| {
            Ok(call.device.fabric.create_qp(QpSpec {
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

    fn plan_qp(&mut self, qpn: u32, qp_type: QpType, request: &CreateQp) -> Result<Plan, Refusal> {
        let pd = self.context.objects.number(Kind::Pd, request.pd)?;
        let send_cq = self.device.cq(self.context.objects.number(Kind::Cq, request.send_cq)?);
        if request.create_flags == QP_BLOCKS_LOOPBACK
            && !matches!(qp_type, QpType::Ud | QpType::RawPacket)
        {
            return Err(Refusal::Invalid("only a UD or raw-packet QP can block its own multicast"));
        }
        let model = self.device.model;
        let QpLayout { send, receive, prefetch, granted, queried } =
            model.driver().qp_layout(self, qp_type, request)?;
        let signal_all = request.sq_sig_all != 0;
        let geometry = SendGeometry {
            format: model.format,
            service: qp_type.service(),
            qpn,
            extent: send.extent,
            record: send.record,
            signal_all: signal_all && model.format != Format::Mlx4,
            prefetch,
            ethernet: model.is_ethernet(),
        };
        // The stock mlx4 provider passes on the depth that was asked for, and then grants more.
        let depth = send.extent.entries.saturating_sub(geometry.headroom());

        let mut plan = Plan::bare(qp_type, ReceiveSide::None, vec![request.pd, request.send_cq]);
        if qp_type != QpType::XrcSend {
            plan.receive = self.receive_side(qpn, receive, request, &mut plan.uses)?;
        }
        let send = Some(SendSide { ring: SendRing::new(geometry), cq: send_cq, depth });
        Ok(Plan { qp: Qp { caps: queried, signal_all, ..plan.qp }, pd, send, granted, ..plan })
    }

    fn receive_side(
        &mut self,
        qpn: u32,
        own: Queue,
        request: &CreateQp,
        uses: &mut Vec<u32>,
    ) -> Result<ReceiveSide, Refusal> {
        let objects = &mut self.context.objects;
        let cq = self.device.cq(objects.number(Kind::Cq, request.recv_cq)?);
        uses.push(request.recv_cq);
        if request.is_srq == 0 {
            return Ok(ReceiveSide::Own {
                ring: Box::new(self.device.receive_ring(qpn, own, false)),
                cq,
            });
        }
        let srq = self.device.srq(objects.number(Kind::Srq, request.srq)?);
        if objects.uses_any(request.srq, Kind::Xrcd) {
            return Err(Refusal::Invalid(
                "srq is an XRC SRQ, which senders name in each request; no QP can own it",
            ));
        }
        uses.push(request.srq);
        Ok(ReceiveSide::Shared { srq, cq })
    }
}
