//! Which registered pages a program has since given up.
//!
//! A real card pins a region's pages, and keeps them whatever is mapped at their address later.
//! This one reaches memory by address, so it must refuse an address whose pages have changed.

use std::ops::Range;

use rangemap::RangeMap;

/// One process's registrations, numbered from 1 in their order.
#[derive(Default)]
pub struct Pins {
    count: u64,
    newest: Option<Range<u64>>,
    /// Where pages were unmapped, and the last registration that came before.
    unmapped: RangeMap<u64, u64>,
}

impl Pins {
    /// Notes a registration, and returns its number.
    pub fn pin(&mut self, range: Range<u64>) -> u64 {
        self.count += 1;
        self.newest = Some(range);
        self.count
    }

    /// The number and range of a registration made since the last call.
    pub fn take_newest(&mut self) -> Option<(u64, Range<u64>)> {
        self.newest.take().map(|range| (self.count, range))
    }

    /// Notes that registrations up to number `last_pin` have lost their pages in `range`.
    pub fn unmap(&mut self, range: Range<u64>, last_pin: u64) {
        if !range.is_empty() {
            // A forked child knows its parent's numbers until it has registered something itself.
            self.unmapped.insert(range, last_pin.min(self.count));
        }
    }

    /// The first address in `range` whose page is no longer the one that registration `pin` took.
    pub(crate) fn first_lost(&self, pin: u64, range: Range<u64>) -> Option<u64> {
        let (lost, _) = self.unmapped.overlapping(&range).find(|&(_, &last)| last >= pin)?;
        Some(lost.start.max(range.start))
    }
}
