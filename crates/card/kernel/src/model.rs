//! The cards that can be played, with the limits that real ones report.

use ferrule_rings::Format;

/// The kind and speed of a card's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Sdr,
    Ddr,
    Qdr,
    Fdr,
    Ethernet40,
}

#[derive(Debug)]
pub struct Model {
    pub format: Format,
    pub link: Link,
    pub part_id: u16,
    pub hardware_revision: u32,
    pub firmware: [u16; 3],
    pub board_id: &'static str,
    /// The version of the driver's own command formats.
    pub driver_abi: u32,
    /// The first is the default.
    pub cqe_sizes: &'static [u32],
    pub capabilities: u32,
    pub limits: Limits,
}

/// Fields that `ibv_query_device` reports have their names there.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// QP numbers in all, a power of two. The lowest are the firmware's and the kernel's.
    pub qp_table: u32,
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub max_sge: u32,
    pub max_sge_rd: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_pd: u32,
    pub max_qp_rd_atom: u8,
    pub max_qp_init_rd_atom: u8,
    pub max_srq: u32,
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    pub max_mcast_grp: u32,
    pub max_mcast_qp_attach: u32,
    /// Bytes in the largest send descriptor.
    pub descriptor: u32,
    /// Each context takes one doorbell page.
    pub contexts: u32,
    pub mtu: u32,
    pub max_message: u32,
    pub gids: u16,
    pub pkeys: u16,
}

/// The frequency of the clock that stamps completions.
pub const CLOCK_KHZ: u32 = 427_000;
pub const PCI_VENDOR: u16 = 0x15b3;
pub const IEEE_VENDOR: u32 = 0x02c9;

/// Bits of `device_cap_flags`.
const AUTO_PATH_MIG: u32 = 1 << 4;
const MANAGED_FLOW_STEERING: u32 = 1 << 29;

impl Model {
    pub fn is_ethernet(&self) -> bool {
        self.link == Link::Ethernet40
    }
}

pub const CONNECTX3: Model = Model {
    format: Format::Mlx4,
    link: Link::Fdr,
    part_id: 4099,
    hardware_revision: 1,
    firmware: [2, 42, 5000],
    board_id: "MT_1090120019",
    driver_abi: 4,
    cqe_sizes: &[64, 32, 128, 256],
    capabilities: 0x057e_9c76,
    limits: Limits {
        qp_table: 1 << 19,
        max_qp: 393_144,
        max_qp_wr: 16_351,
        max_sge: 32,
        max_sge_rd: 30,
        max_cq: 65_408,
        max_cqe: 4_194_303,
        max_mr: 524_032,
        max_pd: 32_764,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 128,
        max_srq: 65_472,
        max_srq_wr: 16_383,
        max_srq_sge: 31,
        max_mcast_grp: 8192,
        max_mcast_qp_attach: 248,
        descriptor: 1008,
        contexts: 1016,
        mtu: 4096,
        max_message: 1 << 30,
        gids: 128,
        pkeys: 128,
    },
};

pub const CONNECTX3_ROCE: Model = Model {
    link: Link::Ethernet40,
    capabilities: CONNECTX3.capabilities & !AUTO_PATH_MIG | MANAGED_FLOW_STEERING,
    limits: Limits { pkeys: 1, ..CONNECTX3.limits },
    ..CONNECTX3
};

pub const CONNECTX2: Model = Model {
    link: Link::Qdr,
    part_id: 26428,
    hardware_revision: 0xb0,
    firmware: [2, 9, 1000],
    board_id: "MT_0D81120009",
    driver_abi: 3,
    cqe_sizes: &[32],
    ..CONNECTX3
};

pub const ARBEL: Model = Model {
    format: Format::Arbel,
    link: Link::Ddr,
    part_id: 25218,
    hardware_revision: 0xa0,
    firmware: [5, 1, 400],
    board_id: "MT_0370110002",
    driver_abi: 1,
    cqe_sizes: &[32],
    capabilities: 0x1c76,
    limits: Limits {
        qp_table: 1 << 16,
        max_qp: 64_512,
        max_qp_wr: 16_384,
        max_sge: 27,
        max_sge_rd: 27,
        max_cq: 65_408,
        max_cqe: 131_071,
        max_mr: 131_056,
        max_pd: 32_764,
        max_qp_rd_atom: 4,
        max_qp_init_rd_atom: 128,
        max_srq: 960,
        max_srq_wr: 16_384,
        max_srq_sge: 27,
        max_mcast_grp: 8192,
        max_mcast_qp_attach: 56,
        descriptor: 496,
        contexts: 2046,
        mtu: 2048,
        max_message: 1 << 31,
        gids: 32,
        pkeys: 64,
    },
};

pub const TAVOR: Model = Model {
    format: Format::Tavor,
    link: Link::Sdr,
    part_id: 25208,
    firmware: [4, 8, 200],
    board_id: "MT_00A0000001",
    limits: Limits {
        max_qp_wr: 65_535,
        max_sge: 59,
        max_sge_rd: 59,
        max_pd: 32_768,
        max_srq_wr: 65_535,
        max_srq_sge: 31,
        descriptor: 1008,
        ..ARBEL.limits
    },
    ..ARBEL
};
