//! A map from queue numbers, with open addressing.

use std::mem::{replace, take};

use crate::error::{Result, unlikely};
use crate::heap::Cyclic;

pub struct Table<V> {
    /// Never more than half full, so every search meets an empty place.
    places: Cyclic<Place<V>>,
    /// The golden ratio times the number of places, with 32 bits after the point.
    factor: u64,
    used: u32,
}

/// Its size is a power of two, which saves a lookup a multiplication.
#[repr(align(16))]
struct Place<V> {
    number: u32,
    value: V,
}

/// No queue has this number, so one comparison tells that a place is in use, and for whom.
const EMPTY: u32 = u32::MAX;

impl<V: Default> Default for Place<V> {
    fn default() -> Self {
        Self { number: EMPTY, value: V::default() }
    }
}

impl<V: Default> Table<V> {
    pub fn new() -> Result<Self> {
        Ok(Self { places: Cyclic::with_at_least(2)?, factor: 2 * 0x9e37_79b9, used: 0 })
    }

    /// If `is_quick`, it finds only an entry that is where the search for it starts.
    #[inline(always)]
    pub fn get(&self, number: u32, is_quick: bool) -> Option<&V> {
        let mut place = self.places.at(self.home(number));
        if place.number != number {
            unlikely();
            place = (!is_quick)
                .then(|| self.places.at(self.search(number)))
                .filter(|place| place.number == number)?;
        }
        Some(&place.value)
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut V> {
        let place = self.places.at_mut(self.search(number));
        (place.number == number).then_some(&mut place.value)
    }

    /// Makes room for one [`Table::insert`], which must not fail once the kernel has made a queue.
    pub fn reserve(&mut self) -> Result<()> {
        if self.used >= self.places.len() / 2 {
            let larger = Cyclic::with_at_least(self.places.len() * 2)?;
            self.factor *= 2;
            let mut old = replace(&mut self.places, larger);
            (0..old.len()).for_each(|index| self.put(take(old.at_mut(index))));
        }
        Ok(())
    }

    pub fn insert(&mut self, number: u32, value: V) {
        debug_assert!(self.used < self.places.len() / 2, "no room was reserved");
        self.used += u32::from(self.get(number, false).is_none());
        self.put(Place { number, value });
    }

    pub fn remove(&mut self, number: u32) {
        let mut index = self.search(number);
        self.used -= u32::from(take(self.places.at_mut(index)).number != EMPTY);
        // Entries that had stepped over this place must find theirs again.
        while self.places.at(index + 1).number != EMPTY {
            index += 1;
            let moved = take(self.places.at_mut(index));
            self.put(moved);
        }
    }

    fn put(&mut self, place: Place<V>) {
        if place.number != EMPTY {
            let index = self.search(place.number);
            *self.places.at_mut(index) = place;
        }
    }

    /// Where the search for `number` starts. The kernel hands numbers out in sequence, and the golden
    /// ratio spreads a sequence most evenly, so a lookup is nearly always one comparison.
    #[inline(always)]
    fn home(&self, number: u32) -> u32 {
        (u64::from(number).wrapping_mul(self.factor) >> 32) as u32
    }

    /// Where `number` is, or else where it would go.
    #[inline(never)]
    fn search(&self, number: u32) -> u32 {
        let mut index = self.home(number) & self.places.mask();
        while ![number, EMPTY].contains(&self.places.at(index).number) {
            index += 1;
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Table;

    #[test]
    fn a_sequence_spreads_out_and_takes_no_more_room_as_it_moves_on() {
        let mut table = Table::new().unwrap();
        for number in 0..1000u32 {
            table.reserve().unwrap();
            table.insert(number, ());
            table.remove(number.wrapping_sub(50) & 0xff_ffff);
        }
        assert_eq!(table.places.len(), 128);
        assert!((950..1000).all(|number| table.get(number, true).is_some()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        /// A stride that is a Fibonacci number makes numbers collide.
        #[test]
        fn it_agrees_with_an_ordinary_map(
            base in prop_oneof![Just(0), Just(0xff_ffff - 40), 0..1u32 << 24],
            stride in prop_oneof![Just(1u32), Just(8), Just(144), Just(6765)],
            steps in prop::collection::vec((0u32..48, any::<bool>()), 0..200),
        ) {
            let number = |n: u32| (base + n * stride) & 0xff_ffff;
            let (mut table, mut map) = (Table::new().unwrap(), BTreeMap::new());
            for (step, (n, inserts)) in steps.into_iter().enumerate() {
                if inserts {
                    table.reserve().unwrap();
                    table.insert(number(n), step);
                    map.insert(number(n), step);
                } else {
                    table.remove(number(n));
                    map.remove(&number(n));
                }
                prop_assert_eq!(table.used as usize, map.len());
                for n in 0..48 {
                    prop_assert_eq!(table.get(number(n), false), map.get(&number(n)));
                }
            }
        }
    }
}
