//! A verbs object: the C structure that the program holds, followed by our own state.
//!
//! Objects refer to their context, PD and CQs as `&'static`. We never make such a reference: C
//! passes it in, and it stands for the rules of verbs. Nothing is used after its context is closed,
//! and an object cannot be destroyed while another uses it.

use std::any::TypeId;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ops::Deref;
use std::ptr::NonNull;

use super::verbs::{self, Ptr};
use super::{Kernel, driver, refusal};
use crate::error::{Error, Result};
use crate::heap::boxed_uninit;

/// A structure that libibverbs and the program also read and write.
#[repr(transparent)]
pub struct Raw<T>(UnsafeCell<T>);

// SAFETY: verbs lets any thread use any object, and only `unsafe` code reaches the structure.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: verbs says which calls on one object may run together.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.0.get()
    }
}

impl<T> From<&'static Raw<T>> for Ptr<T> {
    fn from(object: &'static Raw<T>) -> Self {
        // SAFETY: the object outlives any use of the pointer.
        unsafe { Self::new(object.get()) }
    }
}

/// A getter for each listed field.
macro_rules! getters {
    ($($structure:ident { $($field:ident: $type:ty),* })*) => {$(
        impl Raw<verbs::$structure> {$(
            #[inline(always)]
            pub fn $field(&self) -> $type {
                // SAFETY: it changes only in calls that verbs does not allow beside this one.
                unsafe { (*self.get()).$field }
            }
        )*}
    )*};
}

getters! {
    Mr { lkey: u32 }
    Mw { rkey: u32 }
    Wq { wq_num: u32 }
    Qp { qp_num: u32, state: u32, wr_id: u64, wr_flags: u32 }
}

/// One of the structures in `verbs` that head an object.
///
/// # Safety
/// All zeroes is a valid value, and `CONTEXT` is the offset of its `context`.
pub unsafe trait Header {
    const CONTEXT: usize;
}

macro_rules! headers {
    ($($structure:ident),*) => {$(
        // SAFETY: it holds only integers and raw pointers.
        unsafe impl Header for verbs::$structure {
            const CONTEXT: usize = memoffset::offset_of!(verbs::$structure, context);
        }
    )*};
}
headers!(Ah, Cq, Flow, Mr, Mw, Pd, Qp, RwqIndTable, Srq, Td, Wq, Xrcd);

impl<H: Header> Ptr<H> {
    /// The context of the object that the program named, with any provider. Null if it named none.
    pub fn context(self) -> Ptr<verbs::Context> {
        // SAFETY: the program names only live objects, whose context is open.
        let context = || unsafe { *self.get().byte_add(H::CONTEXT).cast() };
        if self.is_null() { Ptr::default() } else { context() }
    }
}

#[repr(C)]
pub struct Object<H, T> {
    pub raw: Raw<H>,
    state: T,
}

impl<H: Header, T> Object<H, T> {
    /// `build` makes the state. It gets the C structure at its final address, which the kernel
    /// wants at creation, with nothing set in it but the context.
    #[inline(always)]
    pub fn create(kernel: &Kernel, build: impl FnOnce(&Raw<H>) -> Result<T>) -> Result<Box<Self>> {
        let mut object = boxed_uninit::<Self>()?;
        let this = object.as_mut_ptr();
        // SAFETY: zeroes make the header valid before it is lent, and the state is the only other part.
        unsafe {
            (&raw mut (*this).raw).write_bytes(0, 1);
            this.byte_add(H::CONTEXT).cast::<*mut verbs::Context>().write(kernel.context().get());
            (&raw mut (*this).state).write(build(&(*this).raw)?);
            Ok(object.assume_init())
        }
    }

    /// The object that the program named in `field` of its attributes, if it named one. An object
    /// of another context is refused, since it may not even be ours.
    ///
    /// # Safety
    /// Every `H` that the program has from this context is such an object.
    pub unsafe fn named(
        kernel: &Kernel,
        pointer: Ptr<H>,
        field: &'static str,
    ) -> Result<Option<&'static Self>> {
        if !pointer.is_null() && pointer.context().get() != kernel.context().get() {
            return Err(Error::ForeignObject { field });
        }
        // SAFETY: it is live for as long as verbs lets us use it, and the caller vouches for its type.
        Ok(unsafe { pointer.get().cast::<Self>().as_ref() })
    }
}

impl<H, T> Deref for Object<H, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.state
    }
}

/// An object that the program gives back. Only C makes one.
#[repr(transparent)]
pub struct Owned<T>(NonNull<T>);

impl<T> Owned<T> {
    /// Frees the object if `undo` succeeds. Otherwise it stays the program's.
    #[inline(always)]
    pub fn destroy(self, call: &'static str, undo: impl FnOnce(&T) -> Result<()>) -> c_int {
        // SAFETY: it was a box that we gave the program, which does not use it after this succeeds.
        unsafe {
            let result = undo(self.0.as_ref());
            refusal::status(call, result.map(|()| drop(Box::from_raw(self.0.as_ptr()))))
        }
    }
}

/// An `ibv_context` of ours. libibverbs allocates it, and its part grows at the front, so ours is
/// found from the end. The state is only a pointer, because `calloc` would not align it.
#[repr(C)]
pub struct Opened<T> {
    raw: Raw<verbs::Context>,
    pub(super) state: NonNull<T>,
    pub(super) state_type: TypeId,
}

impl<T: 'static> Opened<T> {
    /// The context that the program named, if we serve it with a state of this type.
    pub fn named(context: Ptr<verbs::Context>) -> Option<&'static Self> {
        // SAFETY: a context of one of our drivers is an `Opened`, whose layout is the same for any `T`.
        let opened = driver::serves(context).then(|| unsafe { &*context.get().cast::<Self>() })?;
        (opened.state_type == TypeId::of::<T>()).then_some(opened)
    }
}

impl<T> Deref for Opened<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `ops::install` set it before the program got the context, and closing frees both.
        unsafe { self.state.as_ref() }
    }
}
