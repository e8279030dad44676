//! The unread events of open files. They wait in the kernel, and not in the program's pipe, because
//! those of a destroyed object must vanish.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use crate::file::FileId;

struct Mailbox<K, T> {
    /// By serial number, so oldest first.
    events: BTreeMap<u64, (K, T)>,
    /// Finds one object's events without a look at the others.
    by_key: BTreeSet<(K, u64)>,
}

/// A queue for each file. Each event has a key, which names the object that it is about.
pub struct Mailboxes<K, T> {
    boxes: HashMap<FileId, Mailbox<K, T>>,
    serial: u64,
    /// Files that have got an event or lost their last.
    pub changed: Vec<FileId>,
}

impl<K, T> Default for Mailboxes<K, T> {
    fn default() -> Self {
        Self { boxes: HashMap::new(), serial: 0, changed: Vec::new() }
    }
}

impl<K: Copy + Ord, T> Mailboxes<K, T> {
    pub fn open(&mut self, file: FileId) {
        self.boxes.insert(file, Mailbox { events: BTreeMap::new(), by_key: BTreeSet::new() });
    }

    pub fn close(&mut self, file: FileId) {
        self.boxes.remove(&file);
    }

    pub fn is_empty(&self, file: FileId) -> bool {
        self.boxes.get(&file).is_none_or(|mailbox| mailbox.events.is_empty())
    }

    pub fn oldest(&mut self, file: FileId) -> Option<&mut (K, T)> {
        self.boxes.get_mut(&file)?.events.values_mut().next()
    }

    pub fn newest(&mut self, file: FileId) -> Option<&mut (K, T)> {
        self.boxes.get_mut(&file)?.events.values_mut().next_back()
    }

    /// An event for a file that has been closed is dropped.
    pub fn push(&mut self, file: FileId, key: K, event: T) {
        let Some(mailbox) = self.boxes.get_mut(&file) else { return };
        self.serial += 1;
        mailbox.events.insert(self.serial, (key, event));
        mailbox.by_key.insert((key, self.serial));
        self.changed.push(file);
    }

    pub fn pop(&mut self, file: FileId) {
        let oldest = self.boxes.get(&file).and_then(|mailbox| mailbox.events.keys().next());
        if let Some(&serial) = oldest {
            self.take(file, serial);
        }
    }

    /// Takes out the events with these keys, oldest first.
    pub fn remove(&mut self, file: FileId, keys: RangeInclusive<K>) -> Vec<(K, T)> {
        let Some(mailbox) = self.boxes.get(&file) else { return Vec::new() };
        let found = mailbox.by_key.range((*keys.start(), 0)..=(*keys.end(), u64::MAX));
        let serials: BTreeSet<u64> = found.map(|&(_, serial)| serial).collect();
        serials.into_iter().filter_map(|serial| self.take(file, serial)).collect()
    }

    fn take(&mut self, file: FileId, serial: u64) -> Option<(K, T)> {
        let mailbox = self.boxes.get_mut(&file)?;
        let (key, event) = mailbox.events.remove(&serial)?;
        mailbox.by_key.remove(&(key, serial));
        if mailbox.events.is_empty() {
            self.changed.push(file);
        }
        Some((key, event))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::cmp::Ordering;

    use super::*;

    const FILE: FileId = FileId(1);

    #[test]
    fn removal_keeps_the_order_of_both_parts() {
        let mut mailboxes = Mailboxes::default();
        mailboxes.open(FILE);
        for (key, event) in [(3, 'a'), (1, 'b'), (2, 'c'), (4, 'd'), (3, 'e')] {
            mailboxes.push(FILE, key, event);
        }
        assert_eq!(mailboxes.remove(FILE, 2..=3), [(3, 'a'), (2, 'c'), (3, 'e')]);
        for expected in [(1, 'b'), (4, 'd')] {
            assert_eq!(mailboxes.oldest(FILE).copied(), Some(expected));
            mailboxes.pop(FILE);
        }
        assert!(mailboxes.is_empty(FILE));
    }

    thread_local!(static COMPARISONS: Cell<u64> = const { Cell::new(0) });

    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Counted(u32);

    impl Ord for Counted {
        fn cmp(&self, other: &Self) -> Ordering {
            COMPARISONS.set(COMPARISONS.get() + 1);
            self.0.cmp(&other.0)
        }
    }

    impl PartialOrd for Counted {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }

    #[test]
    fn ten_times_the_unread_events_cost_about_ten_times_as_much_to_remove() {
        let [few, many] = [1_000, 10_000].map(|count| {
            let mut mailboxes = Mailboxes::default();
            mailboxes.open(FILE);
            (0..count).for_each(|key| mailboxes.push(FILE, Counted(key), ()));
            COMPARISONS.set(0);
            for key in (0..count).map(Counted) {
                assert_eq!(mailboxes.remove(FILE, key..=key).len(), 1);
            }
            COMPARISONS.get()
        });
        assert!(many < 15 * few, "{few} comparisons, and then {many}");
    }
}
