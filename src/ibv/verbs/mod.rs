//! The structures and constants of `<infiniband/verbs.h>`, for the provider and for the `ferrule`
//! tool. The few that the builders offer too are in `request` and `completion`.

mod attr;
mod objects;
mod wr;

pub use attr::*;
pub use objects::*;
pub use wr::*;

/// A pointer in one of the program's structures. Safe code can make only a null one.
#[repr(transparent)]
pub struct Ptr<T = std::ffi::c_void>(*mut T);

impl<T> Ptr<T> {
    /// # Safety
    /// It is null, or points at what its field stands for, for as long as the structure is used.
    pub unsafe fn new(pointer: *const T) -> Self {
        Self(pointer.cast_mut())
    }

    pub fn get(self) -> *mut T {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Null unless `is_set`, for a field that means something only if a mask says so.
    pub fn only_if(self, is_set: bool) -> Self {
        if is_set { self } else { Self::default() }
    }

    pub fn non_null(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }
}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self(std::ptr::null_mut())
    }
}

/// A structure that is passed between the program and libibverbs without a look inside.
#[repr(C)]
pub struct Opaque(std::cell::UnsafeCell<[u8; 0]>);
