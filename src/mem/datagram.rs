//! The last fields of a completion, which describe a datagram. They are a few bits each, from all
//! over the CQE, so one shuffle does the work of twenty instructions.

use super::{Shuffle, Slot};
use crate::completion::Wc;
use crate::error::unlikely;

/// An offset below 16, and a mask. It stands for those bits of that byte, moved down to bit 0.
#[derive(Clone, Copy)]
pub struct Bits(pub u32, pub u8);

/// Where a family's CQE has the fields. Low bytes come first.
pub struct DatagramFields {
    pub src_qp: [Bits; 3],
    pub has_grh: Bits,
    pub pkey_index: Bits,
    pub slid: [Bits; 2],
    pub sl: Bits,
    pub dlid_path_bits: Bits,
}

#[repr(C, align(16))]
pub struct DatagramReader {
    order: [u8; 16],
    /// After the shuffle, the bits that are in their place, and those that have yet to move down.
    kept: [u8; 16],
    moved: [u8; 16],
    /// The upper half of a product is a shift that can differ from word to word.
    factors: [u16; 8],
    fields: DatagramFields,
}

impl DatagramReader {
    #[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
    pub const fn new(fields: DatagramFields) -> Self {
        let DatagramFields { src_qp: qp, has_grh, pkey_index, slid, sl, dlid_path_bits } = fields;
        let zero = Bits(0, 0);
        #[rustfmt::skip]
        let bytes = [
            qp[0], qp[1], qp[2], zero, has_grh, zero, zero, zero,
            pkey_index, zero, slid[0], slid[1], sl, dlid_path_bits, zero, zero,
        ];
        let (mut order, mut kept, mut moved, mut factors) = ([0; 16], [0; 16], [0; 16], [0; 8]);
        let mut index = 0;
        while index < 16 {
            let Bits(offset, mask) = bytes[index];
            order[index] = offset.to_le_bytes()[0];
            if mask & 1 != 0 {
                kept[index] = mask;
            } else if mask != 0 {
                assert!(index % 2 == 0, "a word has one shift, which is for its low byte");
                (moved[index], factors[index / 2]) = (mask, 1 << (16 - mask.trailing_zeros()));
            }
            index += 1;
        }
        Self { order, kept, moved, factors, fields }
    }

    /// Sets all of `wc` from `src_qp` on.
    #[inline(always)]
    pub fn read(&self, cqe: Slot, shuffle: Option<Shuffle>, wc: &mut Wc) {
        if shuffle.is_some() && cfg!(target_arch = "x86_64") {
            const {
                assert!(
                    std::mem::offset_of!(Wc, src_qp) == 32 && size_of::<Wc>() == 48 && Wc::GRH == 1
                )
            };
            // SAFETY: the CPU has `pshufb`. It reads the four aligned vectors that start `self`, and
            // writes the end of `wc`, which holds only integers and padding.
            #[cfg(target_arch = "x86_64")]
            return unsafe {
                std::arch::asm!(
                    "pshufb {kept}, [{vectors}]",
                    "movdqa {moved}, [{vectors} + 32]",
                    "pand {moved}, {kept}",
                    "pand {kept}, [{vectors} + 16]",
                    "pmulhuw {moved}, [{vectors} + 48]",
                    "por {kept}, {moved}",
                    "movups [{wc} + 32], {kept}",
                    kept = inout(xmm_reg) cqe.load::<super::Vector>(0).0 => _,
                    moved = out(xmm_reg) _,
                    vectors = in(reg) self,
                    wc = in(reg) wc,
                    options(nostack, preserves_flags),
                )
            };
        }
        unlikely();
        let DatagramFields { src_qp: qp, has_grh, pkey_index, slid, sl, dlid_path_bits } =
            self.fields;
        let get = |Bits(offset, mask)| {
            (cqe.load::<u8>(offset) & mask).unbounded_shr(mask.trailing_zeros())
        };
        wc.src_qp = u32::from_le_bytes([get(qp[0]), get(qp[1]), get(qp[2]), 0]);
        wc.wc_flags = u32::from(get(has_grh)) * Wc::GRH;
        wc.pkey_index = get(pkey_index).into();
        wc.slid = u16::from_le_bytes([get(slid[0]), get(slid[1])]);
        wc.sl = get(sl);
        wc.dlid_path_bits = get(dlid_path_bits);
    }
}
