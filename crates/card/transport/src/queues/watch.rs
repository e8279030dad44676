//! Notices changes to doorbell records, since posting a receive tells the card nothing.
//!
//! Providers pack hundreds of records into a page. One read of each page, compared with the last,
//! covers them all, so a look at a thousand queues costs what a look at one does.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::RqId;
use crate::ProcessId;
use crate::process::Process;
use crate::timers::{Timer, Timers};

const PAGE: usize = 4096;
/// A page is compared in pieces of this size, and only the records in those that differ.
const PIECE: usize = 64;
const COUNTER: usize = size_of::<u32>();

/// The pause between looks is a fraction of the time for which nothing has happened.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
const IDLE_TIME_PER_PAUSE: u32 = 8;
/// Several times what a page costs, so that the card has time left between looks at many.
const PAUSE_PER_PAGE: Duration = Duration::from_micros(16);

struct Watched {
    process: Rc<Process>,
    records: BTreeMap<u64, RqId>,
    /// As they were at the last look.
    pages: FxHashMap<u64, Box<[u8; PAGE]>>,
    /// Added since the last look, so that their bytes in `pages` mean nothing.
    added: Vec<RqId>,
    last_change: Instant,
}

impl Watched {
    fn next_look(&self, now: Instant) -> Instant {
        let pause = now.duration_since(self.last_change) / IDLE_TIME_PER_PAUSE;
        let pages = u32::try_from(self.pages.len()).unwrap_or(u32::MAX);
        now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(PAUSE_PER_PAGE * pages)
    }
}

#[derive(Default)]
pub(super) struct Watch(FxHashMap<ProcessId, Watched>);

fn page_of(address: u64) -> u64 {
    address & !(PAGE as u64 - 1)
}

fn records_in(
    records: &BTreeMap<u64, RqId>,
    start: u64,
    length: usize,
) -> impl Iterator<Item = (u64, RqId)> {
    records.range(start..=start + (length as u64 - 1)).map(move |(at, &rq)| (at - start, rq))
}

impl Watch {
    pub fn add(&mut self, process: &Rc<Process>, record: u64, rq: RqId, timers: &mut Timers) {
        let watched = self.0.entry(process.id).or_insert_with(|| Watched {
            process: Rc::clone(process),
            records: BTreeMap::new(),
            pages: FxHashMap::default(),
            added: Vec::new(),
            last_change: timers.now,
        });
        if watched.records.insert(record, rq) != Some(rq) {
            watched.pages.entry(page_of(record)).or_insert_with(|| Box::new([0; PAGE]));
            watched.added.push(rq);
            watched.last_change = timers.now;
            timers.set_no_later(Timer::Watch(process.id), watched.next_look(timers.now));
        }
    }

    pub fn remove(&mut self, process: ProcessId, record: u64, timers: &mut Timers) {
        let Some(watched) = self.0.get_mut(&process) else { return };
        watched.records.remove(&record);
        if records_in(&watched.records, page_of(record), PAGE).next().is_none() {
            watched.pages.remove(&page_of(record));
        }
        if watched.records.is_empty() {
            self.0.remove(&process);
            timers.cancel(Timer::Watch(process));
        }
    }

    /// The queues whose records may have changed since the last look.
    pub fn look(&mut self, process: ProcessId, timers: &mut Timers) -> Vec<RqId> {
        let Some(watched) = self.0.get_mut(&process) else { return Vec::new() };
        let mut changed = std::mem::take(&mut watched.added);
        let mut page = [0; PAGE];
        for (&address, seen) in &mut watched.pages {
            if watched.process.memory.read(address, &mut page).is_err() {
                changed.extend(records_in(&watched.records, address, PAGE).map(|(_, rq)| rq));
                continue;
            }
            if page == **seen {
                continue;
            }
            let pieces = page.chunks(PIECE).zip(seen.chunks(PIECE)).zip((address..).step_by(PIECE));
            for ((new, old), start) in pieces.filter(|((new, old), _)| new != old) {
                for (offset, rq) in records_in(&watched.records, start, PIECE) {
                    let counter = usize::try_from(offset).unwrap_or_default() / COUNTER;
                    if new.chunks(COUNTER).nth(counter) != old.chunks(COUNTER).nth(counter) {
                        changed.push(rq);
                        watched.last_change = timers.now;
                    }
                }
            }
            **seen = page;
        }
        timers.set(Timer::Watch(process), watched.next_look(timers.now));
        changed
    }
}
