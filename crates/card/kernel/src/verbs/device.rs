//! What the kernel knows about the card across all contexts.

use std::collections::HashMap;
use std::time::Instant;

use ferrule_rings::Format;
use ferrule_transport::{CqId, DeviceId, DeviceSpec, Fabric, Gid, PortId, QpId, SrqId};

use super::Kind;
use super::qp::Qp;
use super::rss::Wq;
use super::xrc::Xrcd;
use crate::card::{Commands, Config, ConfigError};
use crate::driver::mlx4::CLOCK_KHZ;
use crate::events::Events;
use crate::file::Inode;
use crate::model::Model;
use crate::numbers::{Numbers, QpNumbers, Reuse};
use crate::port::{self, PORTS};
use crate::refusal::Refusal;

pub struct Device {
    pub model: &'static Model,
    pub cqe_size: u32,
    pub commands: Commands,
    pub fabric: Fabric,
    pub id: DeviceId,
    pub events: Events,

    pub(super) contexts: u32,
    /// Regions and windows, which share one table.
    pub(super) keys: u32,
    pub(super) pd_numbers: Numbers,
    pub(super) cq_numbers: Numbers,
    pub(super) srq_numbers: Numbers,
    pub(super) xrcd_numbers: Numbers,
    pub(super) qp_numbers: QpNumbers,
    pub(super) qps: HashMap<u32, Qp>,
    pub(super) wqs: HashMap<u32, Wq>,
    pub(super) xrcds: HashMap<u32, Xrcd>,
    pub(super) xrcd_of_inode: HashMap<Inode, u32>,
    /// How many QPs each multicast group has.
    pub(super) groups: HashMap<Gid, u32>,
}

/// The first numbers that are not the firmware's or the kernel's.
const FIRST_PD: u32 = 4;
const FIRST_MLX4_QP: u32 = 0x208;
const FIRST_CQ: u32 = 0x80;
const FIRST_SRQ: u32 = 0x40;
const FIRST_XRCD: u32 = 1;
const MAX_XRCD: u32 = 0xffff;

impl Device {
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let model = config.card.model();
        let limits = &model.limits;
        let mut fabric = Fabric::new(Instant::now());
        let id = fabric.add_device(DeviceSpec {
            name: config.card.device_name().to_owned(),
            ports: PORTS.map(|number| port::describe(model, number)).collect(),
            max_message: limits.max_message.into(),
            clock_khz: CLOCK_KHZ,
        });
        let (first_qp, reuse) = if model.format == Format::Mlx4 {
            (FIRST_MLX4_QP, Reuse::RoundRobin)
        } else {
            (limits.qp_table - limits.max_qp, Reuse::AtOnce)
        };
        Ok(Self {
            model,
            cqe_size: config.checked_cqe_size()?,
            commands: config.commands,
            fabric,
            id,
            events: Events::default(),
            contexts: 0,
            keys: 0,
            pd_numbers: Numbers::new(FIRST_PD, limits.max_pd),
            cq_numbers: Numbers::new(FIRST_CQ, limits.max_cq),
            srq_numbers: Numbers::new(FIRST_SRQ, limits.max_srq),
            xrcd_numbers: Numbers::new(FIRST_XRCD, MAX_XRCD),
            qp_numbers: QpNumbers::new(first_qp, limits.max_qp, limits.qp_table, reuse),
            qps: HashMap::new(),
            wqs: HashMap::new(),
            xrcds: HashMap::new(),
            xrcd_of_inode: HashMap::new(),
            groups: HashMap::new(),
        })
    }

    pub fn port(&self, number: u8) -> PortId {
        PortId { device: self.id, number }
    }

    pub fn qp(&self, number: u32) -> QpId {
        QpId { device: self.id, number }
    }

    pub(super) fn cq(&self, number: u32) -> CqId {
        CqId { device: self.id, number }
    }

    pub(super) fn srq(&self, number: u32) -> SrqId {
        SrqId { device: self.id, number }
    }

    /// Refuses `feature` unless the card is a ConnectX.
    pub(super) fn require_connectx(&self, feature: &'static str) -> Result<(), Refusal> {
        if self.model.format == Format::Mlx4 {
            Ok(())
        } else {
            Err(Refusal::NotOnInfiniHost(feature))
        }
    }

    /// Why there is no number for another object of this kind.
    pub(super) fn exhausted(&self, kind: Kind) -> Refusal {
        let limits = &self.model.limits;
        let (what, limit) = match kind {
            Kind::Pd => ("PDs (max_pd)", limits.max_pd),
            Kind::Cq => ("CQs (max_cq)", limits.max_cq),
            Kind::Srq => ("SRQs (max_srq)", limits.max_srq),
            Kind::Mr | Kind::Mw => ("memory regions and windows (max_mr)", limits.max_mr),
            Kind::Xrcd => ("XRC domains", MAX_XRCD),
            Kind::Qp | Kind::Wq | Kind::Table | Kind::Flow => ("QPs (max_qp)", limits.max_qp),
        };
        Refusal::Exhausted { what, limit: limit.into() }
    }
}
