//! Address vectors. Arbel takes the vector in each WQE; Tavor reads it from registered memory, some
//! time after the post.

use super::Generation;
use crate::endian::Be64;
use crate::request::{AddressVector, AhAttr};
use crate::wqe::{AvFields, address_vector};

pub const GIDS_PER_PORT: u8 = 32;
/// Above the rate: messages of up to 2 KiB.
const MESSAGE_SIZE: u8 = 3 << 4;

/// The vector for `attr` in the PD numbered `pdn`. `rate` is from [`rate_code`].
#[inline(always)]
pub fn vector(pdn: u32, attr: &AhAttr, rate: u8) -> AddressVector {
    let first_gid = attr.port_num.wrapping_sub(1).wrapping_mul(GIDS_PER_PORT);
    let fields = AvFields {
        pdn,
        src_path_bits: attr.src_path_bits,
        dlid: attr.dlid,
        gid_index: first_gid.wrapping_add(attr.grh.sgid_index),
        rate: MESSAGE_SIZE | rate,
        sl: u32::from(attr.sl) << 28,
    };
    let mut av = address_vector(attr, &fields);
    if attr.is_global == 0 {
        // Arbel needs the unused GID to end in 2.
        av.words[1][1] = Be64::new(2);
    }
    av
}

/// What a Tavor WQE carries in place of the vector: the key and the address of its 32 bytes.
pub fn stored_at(lkey: u32, address: u64) -> AddressVector {
    AddressVector {
        words: [[Be64::join(0, lkey), Be64::new(address)], [Be64::ZERO; 2]],
        ethernet: Be64::ZERO,
    }
}

/// The card's code for `enum ibv_rate`, on a port that runs at `port_rate` times 2.5 Gb/s.
#[inline]
pub fn rate_code(generation: Generation, static_rate: u8, port_rate: u32) -> u8 {
    const FULL: u8 = 0;
    const GBPS_2_5: u8 = 2;
    const GBPS_5: u8 = 5;
    const GBPS_10: u8 = 3;
    const GBPS_14: u8 = 11;
    let rate = match static_rate {
        GBPS_2_5 => 1,
        GBPS_5 => 2,
        GBPS_10 => 4,
        GBPS_14 => 6,
        // No limit, or 20 Gb/s and more, which no such port exceeds.
        _ => return FULL,
    };
    match (generation, rate) {
        _ if rate >= port_rate => FULL,
        // Tavor names a link: 1X, 1X DDR or 4X.
        (Generation::Tavor, 1) => 1,
        (Generation::Tavor, 2) => 3,
        (Generation::Tavor, _) => 2,
        // Arbel names a fraction of the port's rate: a half, a quarter or an eighth.
        (Generation::Arbel, _) => match port_rate.div_ceil(rate) {
            2 => 3,
            3 | 4 => 1,
            _ => 2,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_becomes_the_cards_code_for_a_rate_that_is_no_higher() {
        // No limit, then 2.5, 5, 10, 20 and 100 Gb/s.
        let codes =
            |generation, port| [0, 2, 5, 3, 6, 16].map(|rate| rate_code(generation, rate, port));
        assert_eq!(codes(Generation::Tavor, 8), [0, 1, 3, 2, 0, 0]);
        assert_eq!(codes(Generation::Tavor, 4), [0, 1, 3, 0, 0, 0]);
        assert_eq!(codes(Generation::Arbel, 8), [0, 2, 1, 3, 0, 0]);
        assert_eq!(codes(Generation::Arbel, 4), [0, 1, 3, 0, 0, 0]);
    }
}
