//! The choice of a card, by name, and of its settings.

use std::fmt;
use std::str::FromStr;

use ferrule_rings::Format;

use crate::model::{ARBEL, CONNECTX2, CONNECTX3, CONNECTX3_ROCE, Model, TAVOR};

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

    pub fn model(self) -> &'static Model {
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
