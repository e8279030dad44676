//! The cards that can be played, with the limits that real ones report.

use std::fmt;
use std::str::FromStr;

use ferrule_rings::Format;

/// A card model, as `--card` names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Card {
    #[default]
    ConnectX3,
    ConnectX3Roce,
    ConnectX2,
    Arbel,
    Tavor,
}

/// How the kernel takes commands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Commands {
    /// By ioctl as well as by `write`, like every current kernel. libibverbs then uses ioctl.
    #[default]
    Ioctl,
    /// By `write` alone, like an old kernel.
    Write,
}

/// What a fabric is started with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Config {
    pub card: Card,
    /// Bytes in a CQE, if not the card's usual size.
    pub cqe_size: Option<u32>,
    pub commands: Commands,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("there is no card {0:?}; the cards are {names}", names = Card::ALL.map(Card::name).join(", "))]
    UnknownCard(String),
    #[error("{card} has no {size}-byte CQEs; its sizes are {:?}", card.model().cqe_sizes)]
    CqeSize { card: Card, size: u32 },
}

impl Config {
    /// The size of a CQE on this fabric, if the card has the size that was asked for.
    pub fn checked_cqe_size(&self) -> Result<u32, ConfigError> {
        let sizes = self.card.model().cqe_sizes;
        match self.cqe_size {
            None => Ok(sizes[0]),
            Some(size) if sizes.contains(&size) => Ok(size),
            Some(size) => Err(ConfigError::CqeSize { card: self.card, size }),
        }
    }
}

impl Card {
    pub const ALL: [Card; 5] =
        [Card::ConnectX3, Card::ConnectX3Roce, Card::ConnectX2, Card::Arbel, Card::Tavor];

    pub fn name(self) -> &'static str {
        match self {
            Card::ConnectX3 => "connectx3",
            Card::ConnectX3Roce => "connectx3-roce",
            Card::ConnectX2 => "connectx2",
            Card::Arbel => "arbel",
            Card::Tavor => "tavor",
        }
    }

    /// The name that `ibv_get_device_name` gives.
    pub fn device_name(self) -> &'static str {
        match self.model().format {
            Format::Mlx4 => "mlx4_0",
            Format::Arbel | Format::Tavor => "mthca0",
        }
    }

    pub(crate) fn model(self) -> &'static Model {
        match self {
            Card::ConnectX3 => &CONNECTX3,
            Card::ConnectX3Roce => &CONNECTX3_ROCE,
            Card::ConnectX2 => &CONNECTX2,
            Card::Arbel => &ARBEL,
            Card::Tavor => &TAVOR,
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Card {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let named = |card: &Card| card.name().eq_ignore_ascii_case(text.trim());
        Card::ALL.into_iter().find(named).ok_or_else(|| ConfigError::UnknownCard(text.to_owned()))
    }
}

/// The kind and speed of a card's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Sdr,
    Ddr,
    Qdr,
    Fdr,
    Ethernet40,
}

#[derive(Debug)]
pub(crate) struct Model {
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
pub(crate) struct Limits {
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

pub(crate) const PCI_VENDOR: u16 = 0x15b3;
pub(crate) const IEEE_VENDOR: u32 = 0x02c9;

/// Bits of `device_cap_flags`.
const AUTO_PATH_MIG: u32 = 1 << 4;
const MANAGED_FLOW_STEERING: u32 = 1 << 29;

impl Model {
    pub fn is_ethernet(&self) -> bool {
        self.link == Link::Ethernet40
    }
}

const CONNECTX3: Model = Model {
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

const CONNECTX3_ROCE: Model = Model {
    link: Link::Ethernet40,
    capabilities: CONNECTX3.capabilities & !AUTO_PATH_MIG | MANAGED_FLOW_STEERING,
    limits: Limits { pkeys: 1, ..CONNECTX3.limits },
    ..CONNECTX3
};

const CONNECTX2: Model = Model {
    link: Link::Qdr,
    part_id: 26428,
    hardware_revision: 0xb0,
    firmware: [2, 9, 1000],
    board_id: "MT_0D81120009",
    driver_abi: 3,
    cqe_sizes: &[32],
    ..CONNECTX3
};

const ARBEL: Model = Model {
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

const TAVOR: Model = Model {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_any_case_and_unknown_ones_list_the_cards() {
        assert_eq!(" ConnectX3-RoCE\n".parse(), Ok(Card::ConnectX3Roce));
        let error = "mlx5".parse::<Card>().unwrap_err().to_string();
        assert!(error.contains("\"mlx5\"") && error.contains("connectx2, arbel, tavor"), "{error}");
    }

    #[test]
    fn only_connectx3_has_a_choice_of_cqe_size() {
        let size =
            |card, cqe_size| Config { card, cqe_size, ..Config::default() }.checked_cqe_size();
        assert_eq!(size(Card::ConnectX3, None), Ok(64));
        assert_eq!(size(Card::ConnectX3, Some(256)), Ok(256));
        assert_eq!(size(Card::ConnectX2, None), Ok(32));
        assert_eq!(
            size(Card::Tavor, Some(64)),
            Err(ConfigError::CqeSize { card: Card::Tavor, size: 64 })
        );
    }
}
