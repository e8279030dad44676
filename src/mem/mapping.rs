//! Anonymous pages from the kernel, and a place to keep some for their next use.

use std::ptr::{self, NonNull};
use std::sync::Mutex;

use crate::sync::lock_mutex;
use crate::{Error, Result};

pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the memory belongs to no thread, and a mapping hands out only its address.
unsafe impl Send for Mapping {}

impl Mapping {
    /// `length` zeroed bytes, which is whole pages.
    pub fn new(length: usize) -> Result<Self> {
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // Pinning would fault the pages in one by one anyway.
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) };
        match NonNull::new(start.cast()) {
            Some(first) if start != libc::MAP_FAILED => Ok(Self { start: first, length }),
            _ => Err(Error::NoMemory { bytes: length }),
        }
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.length) };
    }
}

/// The mapping that was given back last. Zeroing it is quicker than unmapping and mapping again.
#[derive(Default)]
pub struct SpareMapping(Mutex<Option<Mapping>>);

impl SpareMapping {
    const LARGEST: usize = 256 << 10;

    /// Like [`Mapping::new`].
    pub fn take_or_map(&self, length: usize) -> Result<Mapping> {
        let spare = lock_mutex(&self.0).take_if(|spare| spare.length == length);
        let Some(mapping) = spare else { return Mapping::new(length) };
        // SAFETY: the mapping is that long, and its last user has gone.
        unsafe { mapping.start.write_bytes(0, length) };
        Ok(mapping)
    }

    pub fn keep(&self, mapping: Mapping) {
        if mapping.length <= Self::LARGEST {
            *lock_mutex(&self.0) = Some(mapping);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Mapping, SpareMapping};
    use crate::mem::page_size;

    fn bytes(mapping: &mut Mapping) -> &mut [u8] {
        // SAFETY: the mapping is that long, and borrowed.
        unsafe { std::slice::from_raw_parts_mut(mapping.start.as_ptr(), mapping.length) }
    }

    #[test]
    fn a_spare_comes_back_zeroed_once_and_only_for_its_own_length() {
        let (spare, length) = (SpareMapping::default(), 2 * page_size());
        let mut used = Mapping::new(length).unwrap();
        bytes(&mut used).fill(0xff);
        let start = used.start();
        spare.keep(used);

        assert_ne!(spare.take_or_map(length / 2).unwrap().start(), start);
        assert_ne!(spare.take_or_map(length * 2).unwrap().start(), start);
        let mut again = spare.take_or_map(length).unwrap();
        assert_eq!(again.start(), start);
        assert!(bytes(&mut again).iter().all(|&byte| byte == 0));
        assert_ne!(spare.take_or_map(length).unwrap().start(), start);
    }

    #[test]
    fn a_large_mapping_is_not_kept() {
        let spare = SpareMapping::default();
        spare.keep(Mapping::new(SpareMapping::LARGEST + page_size()).unwrap());
        assert!(spare.0.into_inner().unwrap().is_none());
    }
}
