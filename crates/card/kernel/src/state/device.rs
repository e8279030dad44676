//! What the kernel knows about one card across all contexts.

use std::collections::HashMap;

use ferrule_rings::Format;
use ferrule_transport::{CqId, DeviceId, Gid, PortId, QpId, SrqId};

use super::numbers::{Numbers, QpNumbers, Reuse};
use super::qp::{Qp, Wq, Xrcd};
use crate::abi::object::ObjectType;
use crate::card::{Commands, Config};
use crate::file::Inode;
use crate::model::Model;
use crate::port::{LOOPBACK_NETDEV, NodeId};
use crate::refusal::Refusal;

pub struct Device {
    pub model: &'static Model,
    pub cqe_size: u32,
    pub commands: Commands,
    pub node: NodeId,
    pub id: DeviceId,

    pub contexts: u32,
    /// Regions and windows, which share one table.
    pub keys: u32,
    pub pd_numbers: Numbers,
    pub cq_numbers: Numbers,
    pub srq_numbers: Numbers,
    pub xrcd_numbers: Numbers,
    pub qp_numbers: QpNumbers,
    pub qps: HashMap<u32, Qp>,
    pub wqs: HashMap<u32, Wq>,
    pub xrcds: HashMap<u32, Xrcd>,
    pub xrcd_of_inode: HashMap<Inode, u32>,
    /// The name and the index of the interface behind each GID that is an IP address.
    pub netdevs: HashMap<Gid, (String, u32)>,
    /// How many QPs each multicast group has.
    pub groups: HashMap<Gid, u32>,
}

/// The first numbers that are not the firmware's or the kernel's.
const FIRST_PD: u32 = 4;
const FIRST_MLX4_QP: u32 = 0x208;
const FIRST_CQ: u32 = 0x80;
const FIRST_SRQ: u32 = 0x40;
const FIRST_XRCD: u32 = 1;
const MAX_XRCD: u32 = 0xffff;

impl Device {
    pub fn new(config: Config, cqe_size: u32, node: NodeId, id: DeviceId) -> Self {
        let model = config.card.model();
        let limits = &model.limits;
        // Each node starts at another QP number, so that a program that mixes up its own and its peer's fails.
        let qp_numbers = if model.format == Format::Mlx4 {
            let first = FIRST_MLX4_QP + u32::from(node.0) % 0x100 * 0x100;
            QpNumbers::new(first, limits.max_qp, limits.qp_table, Reuse::RoundRobin)
        } else {
            let first = limits.qp_table - limits.max_qp;
            QpNumbers::new(first, limits.max_qp, limits.qp_table, Reuse::AtOnce)
                .in_generation(node.0.into())
        };
        Self {
            model,
            cqe_size,
            commands: config.commands,
            node,
            id,
            contexts: 0,
            keys: 0,
            pd_numbers: Numbers::new(FIRST_PD, limits.max_pd),
            cq_numbers: Numbers::new(FIRST_CQ, limits.max_cq),
            srq_numbers: Numbers::new(FIRST_SRQ, limits.max_srq),
            xrcd_numbers: Numbers::new(FIRST_XRCD, MAX_XRCD),
            qp_numbers,
            qps: HashMap::new(),
            wqs: HashMap::new(),
            xrcds: HashMap::new(),
            xrcd_of_inode: HashMap::new(),
            netdevs: HashMap::new(),
            groups: HashMap::new(),
        }
    }

    pub fn port(&self, number: u8) -> PortId {
        PortId { device: self.id, number }
    }

    pub fn qp(&self, number: u32) -> QpId {
        QpId { device: self.id, number }
    }

    pub fn cq(&self, number: u32) -> CqId {
        CqId { device: self.id, number }
    }

    pub fn srq(&self, number: u32) -> SrqId {
        SrqId { device: self.id, number }
    }

    /// InfiniBand GIDs belong to no network interface.
    pub fn netdev_of(&self, gid: Gid) -> Option<(&str, u32)> {
        let known = self.netdevs.get(&gid).map(|(name, index)| (name.as_str(), *index));
        (self.model.is_ethernet() && gid != Gid::default())
            .then(|| known.unwrap_or(LOOPBACK_NETDEV))
    }

    /// Refuses `feature` unless the card is a ConnectX.
    pub fn require_connectx(&self, feature: &'static str) -> Result<(), Refusal> {
        if self.model.format == Format::Mlx4 {
            Ok(())
        } else {
            Err(Refusal::NotOnInfiniHost(feature))
        }
    }

    /// Why there is no number for another object of this kind.
    pub fn exhausted(&self, kind: ObjectType) -> Refusal {
        let limits = &self.model.limits;
        let (what, limit) = match kind {
            ObjectType::Pd => ("PDs (max_pd)", limits.max_pd),
            ObjectType::Cq => ("CQs (max_cq)", limits.max_cq),
            ObjectType::Srq => ("SRQs (max_srq)", limits.max_srq),
            ObjectType::Mr | ObjectType::Mw => {
                ("memory regions and windows (max_mr)", limits.max_mr)
            }
            ObjectType::Xrcd => ("XRC domains", MAX_XRCD),
            ObjectType::Qp | ObjectType::Wq | ObjectType::RwqIndTable | ObjectType::Flow => {
                ("QPs (max_qp)", limits.max_qp)
            }
        };
        Refusal::Exhausted { what, limit: limit.into() }
    }
}
