//! A map from queue numbers, with open addressing.

use crate::error::{Result, unlikely};
use crate::heap::Cyclic;

pub struct Table<V> {
    /// Never more than half full, so every search meets an empty place.
    places: Cyclic<Place<V>>,
    used: u32,
}

/// The size is a power of two, which saves a lookup a multiplication.
#[repr(align(16))]
struct Place<V> {
    number: u32,
    value: Option<V>,
}

impl<V> Default for Place<V> {
    fn default() -> Self {
        Self { number: 0, value: None }
    }
}

impl<V> Table<V> {
    pub fn new() -> Result<Self> {
        Ok(Self { places: Cyclic::with_at_least(2)?, used: 0 })
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<&V> {
        self.place_of(number).1.value.as_ref()
    }

    /// If `is_quick`, it finds only an entry that is where the search for it starts.
    #[inline(always)]
    pub fn find(&self, number: u32, is_quick: bool) -> Option<&V> {
        match self.home(number).1 {
            place if place.number == number => place.value.as_ref(),
            _ if is_quick => None,
            _ => self.get(number),
        }
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut V> {
        self.places.at_mut(self.place_of(number).0).value.as_mut()
    }

    /// Makes room for one [`Table::insert`], which must not fail once the kernel has made a queue.
    pub fn reserve(&mut self) -> Result<()> {
        if self.used >= self.places.len() / 2 {
            let larger = Cyclic::with_at_least(self.places.len() * 2)?;
            let mut old = std::mem::replace(&mut self.places, larger);
            for index in 0..old.len() {
                self.put(std::mem::take(old.at_mut(index)));
            }
        }
        Ok(())
    }

    pub fn insert(&mut self, number: u32, value: V) {
        debug_assert!(self.used < self.places.len() / 2, "no room was reserved");
        self.used += u32::from(self.get(number).is_none());
        self.put(Place { number, value: Some(value) });
    }

    pub fn remove(&mut self, number: u32) -> Option<V> {
        let mut index = self.place_of(number).0;
        let removed = std::mem::take(self.places.at_mut(index)).value?;
        self.used -= 1;
        // Entries that had stepped over this place must find theirs again.
        while self.places.at(index + 1).value.is_some() {
            index += 1;
            let moved = std::mem::take(self.places.at_mut(index));
            self.put(moved);
        }
        Some(removed)
    }

    fn put(&mut self, place: Place<V>) {
        if place.value.is_some() {
            let index = self.place_of(place.number).0;
            *self.places.at_mut(index) = place;
        }
    }

    /// Where the search for `number` starts. The kernel hands numbers out in sequence, and the golden
    /// ratio spreads a sequence most evenly, so a lookup is nearly always one comparison.
    #[inline(always)]
    fn home(&self, number: u32) -> (u32, &Place<V>) {
        self.places.at_fraction(number.wrapping_mul(0x9e37_79b9))
    }

    /// Where `number` is, or else where it would go.
    #[inline(always)]
    fn place_of(&self, number: u32) -> (u32, &Place<V>) {
        let (mut index, mut place) = self.home(number);
        while place.number != number {
            unlikely();
            if place.value.is_none() {
                break;
            }
            index += 1;
            place = self.places.at(index);
        }
        (index, place)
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
            table.remove(number.wrapping_sub(50));
        }
        assert_eq!(table.places.len(), 128);
        assert!((950..1000).all(|number| table.place_of(number).0 == table.home(number).0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// A stride that is a Fibonacci number makes numbers collide.
        #[test]
        fn it_agrees_with_an_ordinary_map(
            base in prop_oneof![Just(0), Just(u32::MAX - 40), any::<u32>()],
            stride in prop_oneof![Just(1u32), Just(8), Just(144), Just(6765)],
            steps in prop::collection::vec((0u32..48, any::<bool>()), 0..200),
        ) {
            let number = |n: u32| base.wrapping_add(n * stride);
            let (mut table, mut map) = (Table::new().unwrap(), BTreeMap::new());
            for (step, (n, inserts)) in steps.into_iter().enumerate() {
                if inserts {
                    table.reserve().unwrap();
                    table.insert(number(n), step);
                    map.insert(number(n), step);
                } else {
                    prop_assert_eq!(table.remove(number(n)), map.remove(&number(n)));
                }
                for n in 0..48 {
                    prop_assert_eq!(table.get(number(n)), map.get(&number(n)));
                }
            }
        }
    }
}
