//! Big-endian integers, which is how these cards store everything.

use std::fmt;
use std::ops::{BitAnd, BitOr};

macro_rules! big_endian {
    ($($name:ident: $integer:ty, $bytes:literal;)*) => {$(
        #[doc = concat!("A `", stringify!($integer), "` in big-endian order.")]
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub(crate) $integer);

        impl $name {
            /// All bits clear.
            pub const ZERO: Self = Self(0);

            /// Converts from the CPU's order.
            pub const fn new(value: $integer) -> Self {
                Self(value.to_be())
            }

            /// Converts to the CPU's order.
            pub const fn get(self) -> $integer {
                <$integer>::from_be(self.0)
            }

            /// Takes the bytes as they lie in memory.
            pub const fn from_bytes(bytes: [u8; $bytes]) -> Self {
                Self(<$integer>::from_ne_bytes(bytes))
            }

            /// The bytes as they lie in memory.
            pub const fn to_bytes(self) -> [u8; $bytes] {
                self.0.to_ne_bytes()
            }
        }

        impl BitOr for $name {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl BitAnd for $name {
            type Output = Self;

            fn bitand(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{:#0width$x}", self.get(), width = 2 + 2 * $bytes)
            }
        }
    )*};
}

big_endian! {
    Be16: u16, 2;
    Be32: u32, 4;
    Be64: u64, 8;
}

impl Be64 {
    /// Two words, `first` at the lower address.
    pub const fn pair(first: Be32, second: Be32) -> Self {
        Self(u64::from_le(first.0.to_le() as u64 | (second.0.to_le() as u64) << 32))
    }

    /// Like [`Be64::pair`] for two numbers in the CPU's order, with one byte swap for both.
    pub const fn join(first: u32, second: u32) -> Self {
        Self::new((first as u64) << 32 | second as u64)
    }

    /// The reverse of [`Be64::pair`].
    #[expect(clippy::cast_possible_truncation, reason = "each cast takes one word")]
    pub const fn words(self) -> [Be32; 2] {
        let both = self.0.to_le();
        [Be32(u32::from_le(both as u32)), Be32(u32::from_le((both >> 32) as u32))]
    }
}
