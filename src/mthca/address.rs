//! Address handles. Arbel takes the address vector in each WQE; Tavor reads it from registered
//! memory, some time after the post.

use super::context::{Key, Use};
use super::{Generation, InfiniHost};
use crate::endian::Be64;
use crate::mem::{Allocator, Buffer, Lease, Pool, PoolRules, Purpose, page_size};
use crate::object::Pd;
use crate::request::Path;
use crate::wqe::{self, Address, Sink, Unit, VectorFields};
use crate::{Error, Result};

const VECTOR: u32 = 32;
const GIDS_PER_PORT: u8 = 32;
/// Above the rate: messages of up to 2 KiB.
const MESSAGE_SIZE: u8 = 3 << 4;

/// The address vector of `path` for the PD numbered `domain`. `rate` is from [`rate_code`].
pub fn vector(domain: u32, path: &Path, rate: u8) -> [Unit; 2] {
    let first_gid = path.port_num.wrapping_sub(1).wrapping_mul(GIDS_PER_PORT);
    let fields = VectorFields {
        domain,
        source_bits: path.src_path_bits,
        dlid: path.dlid,
        gid_index: first_gid.wrapping_add(path.grh.sgid_index),
        rate: MESSAGE_SIZE | rate,
        service_level: u32::from(path.sl) << 28,
    };
    let [route, gid] = wqe::address_vector(path, &fields);
    // Arbel needs the unused GID to end in 2.
    [route, if path.is_global != 0 { gid } else { Unit { head: Be64::ZERO, tail: Be64::new(2) } }]
}

/// What an Arbel WQE carries: the vector itself.
pub fn arbel(vector: [Unit; 2]) -> Address {
    Address { vector, ethernet: Be64::ZERO }
}

/// What a Tavor WQE carries: where the vector is.
pub fn tavor(lkey: u32, address: u64) -> Address {
    let pointer = Unit { head: wqe::join(0, lkey), tail: Be64::new(address) };
    Address { vector: [pointer, Unit::default()], ethernet: Be64::ZERO }
}

/// The card's code for `enum ibv_rate`, on a port that runs at `port_rate` times 2.5 Gb/s.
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

/// A PD's pages of address vectors.
pub(super) type VectorPool = Pool<Key>;

pub(super) fn new_pool() -> Result<VectorPool> {
    Pool::new(PoolRules {
        cell: VECTOR as usize,
        page: page_size(),
        is_descending: false,
        keeps_pages: false,
    })
}

pub(super) fn create(pd: &Pd<InfiniHost>, path: &Path) -> Result<(Address, Option<Lease<Key>>)> {
    let (context, generation) = (pd.context, pd.context.family.generation());
    let port_rate = context.port(path.port_num)?.rate();
    let vector = vector(pd.number, path, rate_code(generation, path.static_rate, port_rate));
    if generation == Generation::Arbel {
        return Ok((arbel(vector), None));
    }
    let add_page = || {
        let buffer = Buffer::new(page_size(), Allocator::System, Purpose::Records)?;
        let key = Key::new(context.kernel, &pd.raw, &buffer, buffer.address(), Use::Read)?;
        Ok((buffer, key))
    };
    let (cell, lkey) = pd.family.lease(add_page, Key::lkey)?;
    cell.slot::<VECTOR>().ok_or(Error::NoMemory { bytes: VECTOR as usize })?.put_all(0, vector);
    Ok((tavor(lkey, cell.address()), Some(cell)))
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
