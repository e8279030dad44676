//! Big-endian integers, which is how these cards store everything.

use std::fmt;
use std::ops::BitOr;

/// A 32-bit value in big-endian order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Be32(u32);

impl Be32 {
    pub const ZERO: Self = Self(0);

    pub const fn new(value: u32) -> Self {
        Self(value.to_be())
    }

    /// Like `new`, for a value below 256. It compiles to a shift, which merges with its neighbours.
    #[inline(always)]
    pub(crate) const fn low_byte(value: u32) -> Self {
        Self(u32::from_le(value << 24))
    }

    pub const fn get(self) -> u32 {
        u32::from_be(self.0)
    }

    /// The bytes as they lie in memory, read as a native integer.
    pub(crate) const fn raw(self) -> u32 {
        self.0
    }

    pub(crate) const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }
}

/// A 64-bit value in big-endian order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Be64(u64);

impl Be64 {
    pub const ZERO: Self = Self(0);

    pub const fn new(value: u64) -> Self {
        Self(value.to_be())
    }

    /// Two words, `first` at the lower address.
    pub const fn pair(first: Be32, second: Be32) -> Self {
        Self(u64::from_le(first.0.to_le() as u64 | (second.0.to_le() as u64) << 32))
    }

    pub const fn get(self) -> u64 {
        u64::from_be(self.0)
    }

    pub const fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(u64::from_ne_bytes(bytes))
    }

    pub const fn to_bytes(self) -> [u8; 8] {
        self.0.to_ne_bytes()
    }
}

impl BitOr for Be64 {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for Be32 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#010x}", self.get())
    }
}

impl fmt::Debug for Be64 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#018x}", self.get())
    }
}
