//! From a key and an address in a work request to an address in a program.

use ferrule_rings::{RemoteAddress, Sge};

use super::{Access, Entry, KeyFault, Keys, Place, RegionSpec, Target, Violation, slot};
use crate::dma::Span;
use crate::{DeviceId, QpId};

/// On whose behalf memory is accessed.
#[derive(Clone, Copy)]
pub(crate) struct Accessor {
    pub qp: QpId,
    /// The QP's PD, or that of the SRQ that serves it.
    pub pd: u32,
}

/// A scatter entry that runs past its region, though the bytes written to it do not.
pub(crate) struct Overhang {
    pub index: usize,
    pub entry: Sge,
    pub region: RegionSpec,
    pub excess: u64,
}

impl RegionSpec {
    /// Where `length` bytes at `address` are in the program, if these rights cover them.
    pub(super) fn translate(
        &self,
        pd: u32,
        address: u64,
        length: u64,
        needed: Access,
    ) -> Result<u64, KeyFault> {
        if self.pd != pd {
            return Err(KeyFault::OtherDomain { key_pd: self.pd, queue_pd: pd });
        }
        if !self.access.contains(needed) {
            return Err(KeyFault::Rights { needed, granted: self.access });
        }
        let offset = address.checked_sub(self.iova);
        let offset = offset
            .filter(|offset| offset.checked_add(length).is_some_and(|end| end <= self.length));
        let offset = offset.ok_or(KeyFault::Bounds { start: self.iova, length: self.length })?;
        Ok(self.address.wrapping_add(offset))
    }
}

impl Keys {
    pub(super) fn lookup(&self, by: Accessor, key: u32) -> Result<&Entry, KeyFault> {
        let at_index = |key: u32| self.entries.get(&slot(by.qp.device, key));
        let entry = at_index(key);
        if let Some(entry) = entry.filter(|entry| entry.key == key) {
            return Ok(entry);
        }
        let swapped = key.swap_bytes();
        Err(if let Some(Entry { key: current, target: Target::Window(_), .. }) = entry {
            KeyFault::StaleTag { current: *current }
        } else if at_index(swapped).is_some_and(|entry| entry.key == swapped) {
            KeyFault::Swapped
        } else {
            self.released
                .get(&(by.qp.device, key))
                .map_or(KeyFault::Unknown, |&how| KeyFault::Released(how))
        })
    }

    pub(super) fn local_region(&self, by: Accessor, lkey: u32) -> Result<&RegionSpec, KeyFault> {
        match &self.lookup(by, lkey)?.target {
            Target::Region { spec, .. } => Ok(spec),
            Target::Window(_) => Err(KeyFault::WindowAsLocalKey),
        }
    }

    /// Gives back `start`, unless the program has given up some of these pages of the region.
    fn still_pinned(
        &self,
        by: Accessor,
        key: u32,
        start: u64,
        length: u64,
    ) -> Result<u64, KeyFault> {
        let Entry { process, target: Target::Region { pin, .. }, .. } = self.lookup(by, key)?
        else {
            return Ok(start);
        };
        let lost = process.pins.borrow().first_lost(*pin, start..start.saturating_add(length));
        lost.map_or(Ok(start), |address| Err(KeyFault::Unmapped { address }))
    }

    /// Checks the first `used` bytes of one entry.
    pub fn local(
        &self,
        by: Accessor,
        place: Place,
        entry: Sge,
        used: u64,
        needed: Access,
    ) -> Result<Span, Violation> {
        let Sge { address, lkey: key, .. } = entry;
        match self
            .local_region(by, key)
            .and_then(|region| region.translate(by.pd, address, used, needed))
            .and_then(|start| self.still_pinned(by, key, start, used))
        {
            Ok(address) => Ok(Span { address, length: used }),
            Err(fault) => Err(Violation { place, key, address, length: used, fault }),
        }
    }

    /// Checks the first `length` bytes of a gather or scatter list. Like the real cards, it looks
    /// no further than the bytes that it moves.
    pub fn list(
        &self,
        by: Accessor,
        list: &[Sge],
        length: u64,
        needed: Access,
    ) -> Result<Vec<Span>, Violation> {
        used_parts(list, length)
            .map(|(index, entry, used)| {
                self.local(by, Place::Entry { index, length: entry.length }, entry, used, needed)
            })
            .collect()
    }

    /// The entry in which a message of `length` bytes ends, if it overhangs its region.
    pub fn overhang(&self, device: DeviceId, list: &[Sge], length: u64) -> Option<Overhang> {
        let (index, entry, _) = used_parts(list, length).last()?;
        let (_, &region) = self.region(device, entry.lkey)?;
        let end = entry.address.checked_sub(region.iova)?.saturating_add(entry.length.into());
        (end > region.length).then(|| Overhang {
            index,
            entry,
            region,
            excess: end - region.length,
        })
    }

    /// Checks the target of an RDMA or atomic request. An empty one passes with any key.
    pub fn remote(
        &self,
        by: Accessor,
        remote: RemoteAddress,
        length: u64,
        needed: Access,
    ) -> Result<Span, Violation> {
        let RemoteAddress { address, rkey: key } = remote;
        if length == 0 {
            return Ok(Span { address, length });
        }
        let granted = self.lookup(by, key).and_then(|entry| match &entry.target {
            Target::Region { spec, .. } => Ok((spec, key)),
            Target::Window(window) => window.view(by.qp),
        });
        match granted.and_then(|(view, region_key)| {
            self.still_pinned(
                by,
                region_key,
                view.translate(by.pd, address, length, needed)?,
                length,
            )
        }) {
            Ok(address) => Ok(Span { address, length }),
            Err(fault) => Err(Violation { place: Place::Remote, key, address, length, fault }),
        }
    }
}

/// The entries that `length` bytes reach: each with its index, and how much of it they fill.
fn used_parts(list: &[Sge], mut length: u64) -> impl Iterator<Item = (usize, Sge, u64)> {
    list.iter().enumerate().filter_map(move |(index, &entry)| {
        let used = length.min(entry.length.into());
        length -= used;
        (used > 0).then_some((index, entry, used))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Numbers near both ends of the range, where sums wrap.
    fn edge() -> impl Strategy<Value = u64> {
        (-8..8i64).prop_map(i64::cast_unsigned)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4096, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_region_admits_exactly_its_own_bytes(iova in edge(), size in 0..8u64, address in edge(), length in edge()) {
            const START: u64 = 0x1000;
            let region = RegionSpec { pd: 1, address: START, iova, length: size, access: Access::empty() };
            let inside = address >= iova && u128::from(address) + u128::from(length) <= u128::from(iova) + u128::from(size);
            match region.translate(1, address, length, Access::empty()) {
                Ok(found) => prop_assert!(inside && found == START + (address - iova)),
                Err(fault) => {
                    let explanation = Violation { place: Place::Remote, key: 1, address, length, fault }.to_string();
                    prop_assert!(!inside && explanation.contains(" too "));
                }
            }
        }
    }
}
