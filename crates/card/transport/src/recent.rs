//! A map that forgets its oldest entries, for remembering what was released.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;

const CAPACITY: usize = 4096;

pub(crate) struct Recent<K, V> {
    entries: FxHashMap<K, (u64, V)>,
    /// Each insertion and its serial number, oldest first.
    order: VecDeque<(K, u64)>,
    inserted: u64,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), order: VecDeque::new(), inserted: 0 }
    }
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.order.len() == CAPACITY
            && let Some((oldest, serial)) = self.order.pop_front()
            && self.entries.get(&oldest).is_some_and(|entry| entry.0 == serial)
        {
            self.entries.remove(&oldest);
        }
        self.inserted += 1;
        self.order.push_back((key, self.inserted));
        self.entries.insert(key, (self.inserted, value));
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_oldest_but_not_a_key_that_came_again() {
        let mut recent = Recent::default();
        (0..CAPACITY).for_each(|key| recent.insert(key, "first"));
        recent.insert(1, "again");
        recent.insert(CAPACITY, "new");
        assert_eq!(recent.get(&0), None);
        assert_eq!(recent.get(&1), Some(&"again"));
        assert_eq!(recent.entries.len(), CAPACITY);
    }
}
