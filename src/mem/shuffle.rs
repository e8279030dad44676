//! Reorders 16 bytes with one instruction, which makes a data segment from an SGE in a single step.

use std::arch::asm;
use std::mem::transmute;

use crate::endian::Be64;
use crate::request::Sge;

#[cfg(target_arch = "x86_64")]
type Register = std::arch::x86_64::__m128i;
#[cfg(target_arch = "aarch64")]
type Register = std::arch::aarch64::uint8x16_t;

/// Sixteen bytes that are loaded and stored as one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector(pub(super) Register);

impl From<[Be64; 2]> for Vector {
    fn from(halves: [Be64; 2]) -> Self {
        // SAFETY: any 16 bytes make a vector.
        unsafe { transmute(halves) }
    }
}

/// Proof that the CPU has the instruction. x86-64's baseline lacks it, as do AMD's CPUs before 2011.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shuffle(());

impl Shuffle {
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return std::arch::is_x86_feature_detected!("ssse3").then_some(Self(()));
        #[cfg(target_arch = "aarch64")]
        return Some(Self(()));
    }

    /// The fields of `sge` in big-endian order, with its address last.
    ///
    /// It loads the SGE whole. If the program has only just written its fields, that waits until
    /// they reach the cache, which costs more than it saves on a single SGE.
    #[inline(always)]
    pub fn data_segment(self, sge: &Sge) -> [Be64; 2] {
        static ORDER: u128 =
            u128::from_le_bytes([11, 10, 9, 8, 15, 14, 13, 12, 7, 6, 5, 4, 3, 2, 1, 0]);
        // SAFETY: an SGE is 16 bytes without padding, `self` shows that the instruction exists,
        // and it reads only an aligned constant.
        unsafe {
            let mut bytes = transmute::<Sge, Register>(*sge);
            #[cfg(target_arch = "x86_64")]
            asm!(
                "pshufb {}, [rip + {}]", inout(xmm_reg) bytes, sym ORDER,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "tbl {0:v}.16b, {{{0:v}.16b}}, {1:v}.16b",
                inout(vreg) bytes, in(vreg) transmute::<u128, Register>(ORDER),
                options(pure, nomem, nostack, preserves_flags),
            );
            transmute(bytes)
        }
    }
}
