//! The ways in which a number gets spoilt on its way from one program to its peer.

use std::fmt;

use crate::Gid;

/// Displays as the end of "the wrong value is the right one ...", and a line of advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mangling {
    /// With the width of the swap.
    Swapped(u32),
    HalvesExchanged,
    HalvesSwapped,
    Truncated(u32),
    SignExtended,
    HexReadAsDecimal,
    DecimalReadAsHex,
    NoSubnetPrefix,
}

fn low(value: u64, bits: u32) -> u64 {
    value & u64::MAX >> (u64::BITS - bits)
}

impl Mangling {
    const OF_NUMBERS: [Self; 11] = [
        Self::Swapped(16),
        Self::Swapped(32),
        Self::Swapped(64),
        Self::Truncated(32),
        Self::Truncated(16),
        Self::Truncated(8),
        Self::SignExtended,
        Self::HalvesExchanged,
        Self::HalvesSwapped,
        Self::HexReadAsDecimal,
        Self::DecimalReadAsHex,
    ];

    fn apply(self, right: u64) -> Option<u64> {
        match self {
            Self::Swapped(bits) => Some(right.swap_bytes() >> (u64::BITS - bits)),
            Self::HalvesExchanged => Some(right.rotate_left(32)),
            Self::HalvesSwapped => Some(right.swap_bytes().rotate_left(32)),
            Self::Truncated(bits) => Some(low(right, bits)),
            Self::SignExtended => Some(((right << 32).cast_signed() >> 32).cast_unsigned()),
            Self::HexReadAsDecimal => format!("{right:x}").parse().ok(),
            Self::DecimalReadAsHex => u64::from_str_radix(&right.to_string(), 16).ok(),
            Self::NoSubnetPrefix => None,
        }
    }

    /// What turns `right` into `wrong` in a field of `bits`. A 0 was more likely never set.
    pub fn between(wrong: u64, right: u64, bits: u32) -> Option<Self> {
        let gives_it = |how: &Self| how.apply(right).is_some_and(|value| low(value, bits) == wrong);
        Self::OF_NUMBERS.into_iter().find(gives_it).filter(|_| wrong != 0 && wrong != right)
    }

    pub fn between_gids(wrong: Gid, right: Gid) -> Option<Self> {
        let swapped_in = |bytes: usize| {
            let mut gid = right;
            gid.0.chunks_mut(bytes).for_each(<[u8]>::reverse);
            gid
        };
        let [wrong_bits, right_bits] = [wrong, right].map(|gid| u128::from_be_bytes(gid.0));
        if wrong == right || wrong == Gid::default() {
            None
        } else if wrong_bits == right_bits.rotate_left(64) {
            Some(Self::HalvesExchanged)
        } else if wrong_bits == right_bits & u128::from(u64::MAX) {
            Some(Self::NoSubnetPrefix)
        } else {
            let widths = [16, 32, 64, 128].into_iter();
            widths
                .map(|bits| (bits, swapped_in(bits as usize / 8)))
                .find(|&(_, gid)| gid == wrong)
                .map(|(bits, _)| Self::Swapped(bits))
        }
    }

    /// The addresses near `start` that `wrong` may have come from.
    pub fn addresses_behind(wrong: u64, start: u64) -> impl Iterator<Item = u64> {
        let (high, swapped) = (start - low(start, 32), wrong.swap_bytes());
        let whole = [swapped, wrong.rotate_left(32), swapped.rotate_left(32)];
        whole.into_iter().chain([high | low(wrong, 32), high | swapped >> 32, start])
    }
}

impl fmt::Display for Mangling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNDO: &str = "where it is exchanged, convert its byte order on both sides or on neither, and at its full width";
        const RADIX: &str = "where it is exchanged, print it and parse it in the same base";
        match self {
            Self::Swapped(bits) => {
                write!(f, "with its bytes swapped, {bits} bits at a time\n{UNDO}")
            }
            Self::HalvesSwapped => write!(f, "with the bytes of each half swapped\n{UNDO}"),
            Self::HalvesExchanged => write!(f, "with its two halves exchanged\n{UNDO}"),
            Self::Truncated(bits) => {
                write!(f, "cut to its low {bits} bits\nkeep it in a wider type")
            }
            Self::SignExtended => {
                write!(f, "cut to 32 bits and sign-extended\nkeep it in a uint64_t, not an int")
            }
            Self::HexReadAsDecimal => write!(f, "written in hex and read as decimal\n{RADIX}"),
            Self::DecimalReadAsHex => write!(f, "written in decimal and read as hex\n{RADIX}"),
            Self::NoSubnetPrefix => {
                write!(f, "without its subnet prefix\nexchange all 16 bytes of a GID")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mangling_of_an_address_is_recognised_from_its_region() {
        const START: u64 = 0x7f12_b456_7000;
        let inside = START + 0x89;
        for how in [
            Mangling::Swapped(64),
            Mangling::Swapped(32),
            Mangling::Truncated(32),
            Mangling::SignExtended,
            Mangling::HalvesExchanged,
            Mangling::HalvesSwapped,
        ] {
            let wrong = how.apply(inside).unwrap();
            assert!(
                Mangling::addresses_behind(wrong, START).any(|right| right == inside),
                "{how:?}"
            );
            assert_eq!(Mangling::between(wrong, inside, 64), Some(how));
        }
    }

    #[test]
    fn a_field_keeps_only_its_own_bits_and_other_numbers_are_no_mangling() {
        assert_eq!(Mangling::between(0x02_0000, 0x208, 24), Some(Mangling::Swapped(32)));
        assert_eq!(Mangling::between(208, 0x208, 24), Some(Mangling::HexReadAsDecimal));
        for (wrong, right) in [(0, 0x200), (7, 7), (0x209, 0x208), (0x7777, 0x208)] {
            assert_eq!(Mangling::between(wrong, right, 24), None);
        }
    }
}
