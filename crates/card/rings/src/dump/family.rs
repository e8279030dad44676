//! Tells from the log around a dump which family of cards it comes from.

use std::fmt;

use super::hex::starts_a_dump;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Mlx4,
    Mthca,
    /// The driver of cards whose formats are not ours.
    Other(&'static str),
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mlx4 => "mlx4",
            Self::Mthca => "mthca",
            Self::Other(name) => name,
        })
    }
}

const OTHER_DRIVERS: &[&str] = &[
    "mlx5", "bnxt_re", "cxgb4", "efa", "erdma", "hfi1", "hns", "i40iw", "ionic", "irdma", "mana",
    "ocrdma", "pvrdma", "qedr", "qib", "rxe", "siw",
];

/// Headings that give a family away, even where its name was not pasted.
const HEADINGS: &[(&str, Family)] = &[
    ("got completion with error", Family::Other("mlx5")),
    ("dump error cqe", Family::Other("mlx5")),
    ("cqe_dump:", Family::Other("mlx5")),
    ("wqe dump: wq size", Family::Other("mlx5")),
    ("vendor syndrom", Family::Mlx4),
    ("wqe @", Family::Mthca),
];

/// The family that the text names last before its dump. A log may hold other cards' lines too.
pub fn family_of(text: &str) -> Option<Family> {
    let mut family = None;
    for line in text.to_lowercase().split(['\n', '\r']) {
        family = named_in(line).or(family);
        if starts_a_dump(line) {
            break;
        }
    }
    family
}

/// A driver's name counts for more than a heading, and the last name for most: a host's comes first.
fn named_in(line: &str) -> Option<Family> {
    let others = OTHER_DRIVERS.iter().map(|&name| (name, Family::Other(name)));
    let drivers = [("mlx4", Family::Mlx4), ("mthca", Family::Mthca)].into_iter().chain(others);
    let named = drivers.filter_map(|(name, family)| Some((find_name(line, name)?, family)));
    let opcode_and_size =
        HEADINGS.iter().find(|(opcode_and_size, _)| line.contains(opcode_and_size));
    let last = named.max_by_key(|&(at, _)| at).map(|(_, family)| family);
    last.or(opcode_and_size.map(|&(_, family)| family))
}

/// Finds a name as in `mlx5_0`, `libmlx5` or `ib_mthca`, but not inside a word or a hex number.
fn find_name(line: &str, name: &str) -> Option<usize> {
    let is_number = name.chars().all(|c| c.is_ascii_hexdigit());
    line.rmatch_indices(name).map(|(at, _)| at).find(|&at| {
        let (before, after) = (&line[..at], &line[at + name.len()..]);
        !before.trim_end_matches("lib").ends_with(char::is_alphanumeric)
            && if is_number {
                after.starts_with('_')
            } else {
                !after.starts_with(char::is_alphabetic)
            }
    })
}
