//! A verbs object: the C structure that the program holds, followed by our own state.

use std::mem::MaybeUninit;
use std::ops::Deref;

use super::{Raw, objects};
use crate::Result;
use crate::mem::{Runs, boxed_zeroes};

/// One of the structures in [`objects`].
///
/// # Safety
/// All zeroes is a valid value.
pub unsafe trait Header {}

macro_rules! headers {
    ($($structure:ident),*) => {$(
        // SAFETY: it holds only integers and raw pointers, and enums whose first value is 0.
        unsafe impl Header for objects::$structure {}
    )*};
}
headers!(Ah, Cq, Flow, IndirectionTable, Mr, Mw, Pd, Qp, Srq, Td, Wq, Xrcd);

#[repr(C)]
pub struct Object<H, T> {
    pub raw: Raw<H>,
    state: T,
}

impl<H, T> Deref for Object<H, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.state
    }
}

/// An object that has its address, which the kernel wants at creation, but not yet its state.
pub struct Blank<H, T>(Box<MaybeUninit<Object<H, T>>>);

impl<H: Header, T> Blank<H, T> {
    pub fn new() -> Result<Self> {
        boxed_zeroes().map(Self)
    }

    pub fn take_from(runs: &mut Runs<Object<H, T>>) -> Result<Self> {
        runs.take().map(Self)
    }

    pub fn raw(&self) -> &Raw<H> {
        // SAFETY: the header is zeroed, which is valid, or has been filled in since.
        unsafe { &(*self.0.as_ptr()).raw }
    }

    pub fn finish(mut self, state: T) -> Box<Object<H, T>> {
        // SAFETY: the state was the only part that was not initialised.
        unsafe {
            (&raw mut (*self.0.as_mut_ptr()).state).write(state);
            self.0.assume_init()
        }
    }
}
