//! Heap blocks that are allocated in runs, ahead of need.
//!
//! `malloc` spaces a run evenly, whatever else is allocated before its blocks are used. The CPU can
//! then prefetch for a program that goes through its objects in the order of their creation.

use std::mem::MaybeUninit;

use super::{boxed_zeroes, reserve};
use crate::{Error, Result};

const LONGEST_RUN: usize = 256;

pub struct Runs<T> {
    /// The next to be taken is last.
    unused: Vec<Box<MaybeUninit<T>>>,
    taken: usize,
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self { unused: Vec::new(), taken: 0 }
    }
}

impl<T> Runs<T> {
    /// A zeroed block. Fewer are left unused than have been taken.
    pub fn take(&mut self) -> Result<Box<MaybeUninit<T>>> {
        if self.unused.is_empty() {
            let count = self.taken.clamp(1, LONGEST_RUN);
            reserve(&mut self.unused, count)?;
            for _ in 0..count {
                self.unused.push(boxed_zeroes()?);
            }
            self.unused.reverse();
        }
        self.taken += 1;
        self.unused.pop().ok_or(Error::NoMemory { bytes: size_of::<T>() })
    }
}

#[cfg(test)]
mod tests {
    use super::{LONGEST_RUN, Runs};

    #[test]
    fn runs_grow_with_use_up_to_a_bound() {
        let mut runs = Runs::<u64>::default();
        let unused = (1..=1000).map(|taken| {
            runs.take().unwrap();
            assert!(runs.unused.len() < taken);
            runs.unused.len()
        });
        assert_eq!(unused.max(), Some(LONGEST_RUN - 1));
    }
}
