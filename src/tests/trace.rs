//! Questions about the journal of one call.

use std::ops::Range;

use crate::dma::page_size;
use crate::mem::journal::{self, Barrier, Event, Store};

/// Writes to memory, before a validity word, a record or a doorbell.
const W: Barrier = Barrier { x86_64: "", aarch64: "dmb oshst" };
/// Reads of what the card wrote, before whatever follows.
const R: Barrier = Barrier { x86_64: "", aarch64: "dmb oshld" };
/// Flushes all writes.
const F: Barrier = Barrier { x86_64: "sfence", aarch64: "dsb st" };
/// Before a BlueFlame copy. On x86 the lock does it.
const B: Barrier = Barrier { x86_64: "", aarch64: "dsb st" };

/// What each piece of ordinary memory is called. Every other store goes to the device.
pub type Names = Vec<(&'static str, Range<usize>)>;

pub struct Trace {
    events: Vec<Event>,
    names: Names,
}

impl Trace {
    pub fn of<T>(names: &Names, work: impl FnOnce() -> T) -> (T, Self) {
        let (result, events) = journal::record(work);
        (result, Self { events, names: names.clone() })
    }

    pub fn name(&mut self, name: &'static str, range: Range<usize>) {
        self.names.push((name, range));
    }

    pub fn stores(&self) -> impl DoubleEndedIterator<Item = (usize, Store)> {
        self.events.iter().enumerate().filter_map(|(step, event)| match event {
            Event::Store(store) => Some((step, *store)),
            _ => None,
        })
    }

    pub fn stores_to(
        &self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, Store)> {
        self.stores().filter(move |(_, store)| {
            store.address < range.end && range.start < store.address + store.length
        })
    }

    pub fn loads(&self) -> usize {
        self.events.iter().filter(|event| matches!(event, Event::Load { .. })).count()
    }

    /// The name of the memory at `address`, and the offset in it.
    pub fn place(&self, address: usize) -> Option<(&'static str, usize)> {
        let (name, range) = self.names.iter().rfind(|(_, range)| range.contains(&address))?;
        Some((name, address - range.start))
    }

    /// The offset in its page, the width and the value of each store to the device.
    pub fn device_stores(&self) -> Vec<(usize, usize, u64)> {
        let stores = self.stores().filter(|(_, store)| self.place(store.address).is_none());
        stores.map(|(_, store)| (store.address % page_size(), store.length, store.value)).collect()
    }

    /// The bytes of `range` that this call wrote, with zeroes for the others.
    pub fn written(&self, range: Range<usize>) -> Vec<u8> {
        let (memory, mut image) = (super::card::bytes(range.clone()), vec![0; range.len()]);
        for (_, Store { address, length, .. }) in self.stores_to(range.clone()) {
            let part = address.max(range.start) - range.start
                ..(address + length).min(range.end) - range.start;
            image[part.clone()].copy_from_slice(&memory[part]);
        }
        image
    }

    /// Asserts that a card which sees the word at `validity` sees all the rest of `body` too.
    #[track_caller]
    pub fn assert_publishes(&self, validity: usize, body: Range<usize>) {
        let (last, _) = self.stores_to(validity..validity + 4).next_back().expect("no such store");
        if let Some((step, _)) = self.stores_to(body).rfind(|&(step, _)| step != last) {
            let is_ordered = step < last && self.events[step..last].contains(&Event::Barrier(W));
            assert!(is_ordered, "{:?} may come early: {}", self.place(validity), self.outline());
        }
    }

    /// The call in short, such as `sq[8..32] W sq[0..8] W device[0x14]:4`.
    ///
    /// Nothing orders the accesses to memory between two barriers, so they are sorted and merged:
    /// first `?name[offset]` for loads, with `+` if there are more, then the stores. Stores to the
    /// device keep their order and show their width; an ascending run also shows its count.
    pub fn outline(&self) -> String {
        let mut words = Vec::new();
        for events in self.events.split_inclusive(|event| matches!(event, Event::Barrier(_))) {
            let (mut loads, mut memory, mut device) = (Vec::new(), Vec::new(), Vec::new());
            for event in events {
                match *event {
                    Event::Load { address } => loads.extend(self.place(address)),
                    Event::Store(Store { address, length, .. }) => match self.place(address) {
                        Some((name, offset)) => memory.push((name, offset..offset + length)),
                        None => device.push((address % page_size(), length)),
                    },
                    Event::Barrier(_) => {}
                }
            }
            words.extend(outline_loads(loads));
            words.extend(outline_stores(memory));
            words.extend(outline_device_stores(&device));
            if let Some(&Event::Barrier(barrier)) = events.last() {
                let known = [(W, "W"), (R, "R"), (F, "F"), (B, "B")];
                let name = known.iter().find(|(known, _)| *known == barrier);
                words.push(name.expect("a barrier has the wrong instructions").1.into());
            }
        }
        words.join(" ")
    }
}

fn outline_loads(mut loads: Vec<(&str, usize)>) -> Option<String> {
    // Only a CQ is written by the card.
    loads.retain(|(name, _)| *name == "cq");
    loads.sort_unstable();
    loads.dedup();
    let (name, offset) = loads.first()?;
    Some(format!("?{name}[{offset}{}]", if loads.len() > 1 { "+" } else { "" }))
}

fn outline_stores(mut stores: Vec<(&str, Range<usize>)>) -> Vec<String> {
    stores.sort_by_key(|(name, range)| (*name, range.start));
    stores.dedup_by(|(name, range), (earlier_name, earlier)| {
        let is_joined = name == earlier_name && range.start <= earlier.end;
        if is_joined {
            earlier.end = earlier.end.max(range.end);
        }
        is_joined
    });
    stores.iter().map(|(name, range)| format!("{name}[{range:?}]")).collect()
}

fn outline_device_stores(stores: &[(usize, usize)]) -> Vec<String> {
    let runs = stores.chunk_by(|&(offset, width), &next| next == (offset + width, width));
    runs.map(|run| match (run[0], run.len()) {
        ((offset, width), 1) => format!("device[{offset:#x}]:{width}"),
        ((offset, width), count) => format!("device[{offset:#x}]:{width}x{count}"),
    })
    .collect()
}
