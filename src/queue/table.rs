//! A map from queue numbers, with open addressing.

use crate::Result;
use crate::mem::Cyclic;

pub struct Table<V> {
    /// Never more than half full, so every search meets an empty place.
    places: Cyclic<Option<(u32, V)>>,
    used: u32,
    /// Cuts a 32-bit hash down to a place.
    shift: u32,
}

impl<V> Table<V> {
    pub fn new() -> Result<Self> {
        Ok(Self { places: Cyclic::with_at_least(2)?, used: 0, shift: 31 })
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<&V> {
        let mut place = self.home(number);
        loop {
            match self.places.at(place) {
                Some((key, value)) if *key == number => return Some(value),
                Some(_) => place = place.wrapping_add(1),
                None => return None,
            }
            crate::error::unlikely();
        }
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut V> {
        let place = self.place_of(number);
        self.places.at_mut(place).as_mut().map(|(_, value)| value)
    }

    /// Makes room for one [`Table::insert`], which must not fail once the kernel has made a queue.
    pub fn reserve(&mut self) -> Result<()> {
        if self.used >= self.places.len() / 2 {
            let larger = Cyclic::with_at_least(self.places.len() * 2)?;
            let mut old = std::mem::replace(&mut self.places, larger);
            self.shift -= 1;
            for place in 0..old.len() {
                if let Some(entry) = old.at_mut(place).take() {
                    self.put(entry);
                }
            }
        }
        Ok(())
    }

    pub fn insert(&mut self, number: u32, value: V) {
        debug_assert!(self.used < self.places.len() / 2, "no room was reserved");
        self.used += u32::from(self.put((number, value)).is_none());
    }

    pub fn remove(&mut self, number: u32) -> Option<V> {
        let mut place = self.place_of(number);
        let (_, value) = self.places.at_mut(place).take()?;
        self.used -= 1;
        // Entries that had stepped over this place must find theirs again.
        loop {
            place = place.wrapping_add(1);
            let Some(entry) = self.places.at_mut(place).take() else { return Some(value) };
            self.put(entry);
        }
    }

    fn put(&mut self, entry: (u32, V)) -> Option<(u32, V)> {
        let place = self.place_of(entry.0);
        self.places.at_mut(place).replace(entry)
    }

    /// Where the search for `number` starts. The kernel hands numbers out in sequence, and the golden
    /// ratio spreads a sequence most evenly, so a lookup is nearly always one comparison.
    #[inline(always)]
    fn home(&self, number: u32) -> u32 {
        number.wrapping_mul(0x9e37_79b9) >> self.shift
    }

    /// Where `number` is, or else where it would go.
    fn place_of(&self, number: u32) -> u32 {
        let mut place = self.home(number);
        while self.places.at(place).as_ref().is_some_and(|(key, _)| *key != number) {
            place = place.wrapping_add(1);
        }
        place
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
        assert!((950..1000).all(|number| table.place_of(number) == table.home(number)));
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
