//! Hands out the numbers of QPs, CQs, SRQs and PDs.

use std::collections::BTreeSet;
use std::ops::Range;

/// A range of numbers, of which the lowest free one goes first.
pub struct Numbers {
    /// Free numbers below `fresh`.
    returned: BTreeSet<u32>,
    fresh: Range<u32>,
}

impl Numbers {
    pub fn new(first: u32, count: u32) -> Self {
        Self { returned: BTreeSet::new(), fresh: first..first + count }
    }

    pub fn take(&mut self) -> Option<u32> {
        self.returned.pop_first().or_else(|| self.fresh.next())
    }

    /// Takes `count` consecutive numbers whose first is `suitable` and at least `from`, and gives that one.
    fn take_run(&mut self, from: u32, count: u32, suitable: impl Fn(u32) -> bool) -> Option<u32> {
        let is_free = |number| self.returned.contains(&number) || self.fresh.contains(&number);
        let mut candidates = self.returned.range(from..).copied().chain(self.fresh.clone());
        let first =
            candidates.find(|&first| suitable(first) && (first..first + count).all(is_free))?;
        let end = first + count;
        self.returned.extend(self.fresh.start..first);
        self.fresh.start = self.fresh.start.max(end);
        for number in first..end {
            self.returned.remove(&number);
        }
        Some(first)
    }

    pub fn give_back(&mut self, number: u32) {
        self.returned.insert(number);
    }
}

/// When a driver uses a freed slot of the QP table again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    /// As mthca does.
    AtOnce,
    /// After all the others, as mlx4 does.
    RoundRobin,
}

/// The QP table. The bits of a QP number above its slot change before the slot is reused, so that late packets for a QP
/// do not reach its successor.
pub struct QpNumbers {
    slots: Numbers,
    table_size: u32,
    reuse: Reuse,
    /// Where the search for a free slot starts.
    next: u32,
    generation: u32,
}

/// Set in the number of an XRC target QP, and in no other.
pub const XRC_TARGET: u32 = 1 << 23;

impl QpNumbers {
    pub fn new(first: u32, count: u32, table_size: u32, reuse: Reuse) -> Self {
        Self { slots: Numbers::new(first, count), table_size, reuse, next: 0, generation: 0 }
    }

    pub fn in_generation(self, generation: u32) -> Self {
        Self { generation: generation * self.table_size % XRC_TARGET, ..self }
    }

    pub fn take_run(&mut self, count: u32, suitable: impl Fn(u32) -> bool) -> Option<u32> {
        let slot = self.slots.take_run(self.next, count, &suitable).or_else(|| {
            self.slots.take_run(0, count, &suitable).inspect(|_| self.start_generation())
        })?;
        if self.reuse == Reuse::RoundRobin {
            self.next = slot + count;
        }
        Some(slot | self.generation)
    }

    pub fn give_back(&mut self, number: u32) {
        self.slots.give_back(number % self.table_size);
        if self.reuse == Reuse::AtOnce {
            self.start_generation();
        }
    }

    fn start_generation(&mut self) {
        self.generation = (self.generation + self.table_size) % XRC_TARGET;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_skipped_for_alignment_are_handed_out_later() {
        let mut numbers = Numbers::new(6, 7);
        assert_eq!(numbers.take_run(0, 4, |first| first % 4 == 0), Some(8));
        assert_eq!(numbers.take_run(0, 4, |first| first % 4 == 0), None);
        assert_eq!([(); 4].map(|()| numbers.take()), [Some(6), Some(7), Some(12), None]);
        (8..12).for_each(|number| numbers.give_back(number));
        assert_eq!(numbers.take_run(0, 4, |first| first % 4 == 0), Some(8));
    }

    #[test]
    fn a_qp_slot_comes_back_under_another_number_until_the_generations_wrap() {
        let mut numbers = QpNumbers::new(0x208, 100, 1 << 22, Reuse::AtOnce);
        let taken = [(); 3].map(|()| {
            let number = numbers.take_run(1, |_| true).unwrap();
            numbers.give_back(number);
            number
        });
        assert_eq!(taken, [0x208, 0x40_0208, 0x208]);
    }

    #[test]
    fn round_robin_uses_every_free_slot_before_it_reuses_one() {
        let mut numbers = QpNumbers::new(0x208, 3, 1 << 22, Reuse::RoundRobin);
        assert_eq!(numbers.take_run(1, |_| true), Some(0x208));
        let taken = [(); 5].map(|()| {
            let number = numbers.take_run(1, |_| true).unwrap();
            numbers.give_back(number);
            number
        });
        assert_eq!(taken, [0x209, 0x20a, 0x40_0209, 0x40_020a, 0x209]);
    }
}
