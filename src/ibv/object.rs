//! A verbs object: the C structure that the program holds, followed by our own state.
//!
//! Objects refer to their context, PD and CQs as `&'static`. We never make such a reference: C
//! passes it in, and it stands for the rules of verbs. Nothing is used after its context is closed,
//! and an object cannot be destroyed while another uses it.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::ptr::NonNull;

use super::Kernel;
use super::verbs::{self, Ptr};
use crate::error::{Error, Result};
use crate::heap::Box;

/// A structure that libibverbs and the program also read and write.
#[repr(transparent)]
pub struct Raw<T>(UnsafeCell<T>);

// SAFETY: verbs lets any thread use any object, and only `unsafe` code reaches the structure.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: verbs says which calls on one object may run together.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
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
            pub fn $field(&self) -> $type {
                // SAFETY: it changes only in calls that verbs does not allow beside this one.
                unsafe { (*self.get()).$field }
            }
        )*}
    )*};
}

getters! {
    Context { cmd_fd: i32, num_comp_vectors: u32 }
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

/// Any thread may use any object.
impl<H: Header, T: Send + Sync> Object<H, T> {
    /// `build` makes the state. It gets the C structure at its final address, which the kernel
    /// wants at creation, with nothing set in it but the context.
    #[inline(always)]
    pub fn create(kernel: &Kernel, build: impl FnOnce(&Raw<H>) -> Result<T>) -> Result<Box<Self>> {
        // SAFETY: zeroes make the header valid before it is lent, and the state is the only other part.
        unsafe {
            Box::new_with(
                #[inline(always)]
                |this: *mut Self| {
                    (&raw mut (*this).raw).write_bytes(0, 1);
                    this.byte_add(H::CONTEXT)
                        .cast::<*mut verbs::Context>()
                        .write(kernel.context().get());
                    (&raw mut (*this).state).write(build(&(*this).raw)?);
                    Ok(())
                },
            )
        }
    }

    /// The object that the program named in `field` of its attributes. An object of another
    /// context is refused, since it may not even be ours.
    ///
    /// # Safety
    /// Every `H` that the program has from this context is such an object.
    pub unsafe fn named(
        kernel: &Kernel,
        pointer: Ptr<H>,
        field: &'static str,
    ) -> Result<&'static Self> {
        if !pointer.is_null() && pointer.context().get() != kernel.context().get() {
            return Err(Error::ForeignObject { field });
        }
        // SAFETY: it is live for as long as verbs lets us use it, and the caller vouches for its type.
        unsafe { pointer.get().cast::<Self>().as_ref() }.ok_or(Error::Missing { field })
    }
}

impl<H, T> Deref for Object<H, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

/// An object that the program gives back. Only C makes one.
#[repr(transparent)]
pub struct Owned<T>(NonNull<T>);

impl<T> Owned<T> {
    /// Frees the object if `undo` succeeds. Otherwise it stays the program's.
    pub fn free_after(self, undo: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        // SAFETY: it was a box that we gave the program, which does not use it after this succeeds.
        unsafe { undo(self.0.as_ref()).map(|()| drop(Box::from_raw(self.0))) }
    }
}

/// An object of which we keep nothing but the way to the kernel.
pub type KernelObject<H> = Object<H, &'static Kernel>;

impl<H: Header> KernelObject<H> {
    pub fn new(
        kernel: &'static Kernel,
        command: impl FnOnce(&Kernel, &Raw<H>) -> Result<()>,
    ) -> Result<Box<Self>> {
        Self::create(kernel, |raw| command(kernel, raw).map(|()| kernel))
    }
}

impl<H> Owned<KernelObject<H>> {
    pub fn destroy(self, command: fn(&Kernel, &Raw<H>) -> Result<()>) -> Result<()> {
        self.free_after(|object| command(object, &object.raw))
    }
}
