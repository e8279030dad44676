//! Protection domains, registered buffers and memory windows.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;

use super::abi;
use super::{Context, Error, Owned, Result};
use crate::request::Access;

pub struct Pd<'a> {
    pub(super) object: Owned<'a, abi::Pd>,
    pub context: &'a Context<'a>,
}

// SAFETY: libibverbs lets any thread use a PD.
unsafe impl Sync for Pd<'_> {}

/// A buffer and its memory region. The fields are in the order in which they must go.
pub struct Mr<'a> {
    pub(super) object: Owned<'a, abi::Mr>,
    buffer: Box<[Cell<u8>]>,
    pub pd: &'a Pd<'a>,
}

/// A memory window of type 2.
pub struct Mw<'a>(pub(super) Owned<'a, abi::Mw>);

impl<'a> Pd<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let library = context.library;
        // SAFETY: the context is open, and the PD is paired with its destructor.
        let object = unsafe {
            Owned::new("ibv_alloc_pd", (library.alloc_pd)(context.object.raw()), library.dealloc_pd)
        }?;
        Ok(Self { object, context })
    }

    pub fn register(&'a self, bytes: u32, access: Access) -> Result<Mr<'a>> {
        let library = self.context.library;
        let buffer: Box<[_]> = vec![Cell::new(0); bytes as usize].into();
        // SAFETY: the region is paired with its destructor, and the buffer outlives it.
        let object = unsafe {
            let mr =
                (library.reg_mr)(self.object.raw(), buffer.as_ptr() as _, buffer.len(), access);
            Owned::new("ibv_reg_mr", mr, library.dereg_mr)
        }?;
        Ok(Mr { object, buffer, pd: self })
    }

    pub fn create_mw(&self) -> Result<Mw<'_>> {
        const VERB: &str = "ibv_alloc_mw";
        let ops = self.context.ops();
        let (allocate, free) = ops.alloc_mw.zip(ops.dealloc_mw).ok_or(Error::unsupported(VERB))?;
        // SAFETY: the PD is alive, and the window is paired with its destructor.
        unsafe { Owned::new(VERB, allocate(self.object.raw(), abi::constants::MW_TYPE_2), free) }
            .map(Mw)
    }
}

impl Mr<'_> {
    /// Part of the buffer. The card may change it between a post and its completion.
    pub(super) fn bytes(&self, range: &Range<u32>) -> &[Cell<u8>] {
        &self.buffer[range.start as usize..range.end as usize]
    }

    pub fn read(&self, range: &Range<u32>) -> Vec<u8> {
        let source = self.bytes(range);
        let mut copy = vec![0; source.len()];
        // SAFETY: both are `copy.len()` bytes long.
        unsafe { ptr::copy_nonoverlapping(source.as_ptr().cast(), copy.as_mut_ptr(), copy.len()) };
        copy
    }

    pub fn write(&self, range: &Range<u32>, bytes: &[u8]) {
        let target = self.bytes(range);
        assert_eq!(target.len(), bytes.len());
        // SAFETY: the lengths are equal, and cells may be written through a shared reference.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr() as _, bytes.len()) };
    }

    pub fn addr(&self) -> u64 {
        self.buffer.as_ptr() as u64
    }

    pub fn rkey(&self) -> u32 {
        self.object.fields().rkey
    }
}

impl Mw<'_> {
    /// The key that the window was created with; a bind chooses a new low byte.
    pub fn rkey(&self) -> u32 {
        self.0.fields().rkey
    }
}
