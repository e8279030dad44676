//! Parent domains: their attributes, and the allocator that a program may give them.

use std::ffi::c_void;

use super::objects::{Pd, Td};
use super::{Named, Raw};

type Allocate = unsafe extern "C" fn(*mut Pd, *mut c_void, usize, usize, u64) -> *mut c_void;
type Release = unsafe extern "C" fn(*mut Pd, *mut c_void, *mut c_void, u64);

/// `struct ibv_parent_domain_init_attr`.
#[repr(C)]
pub struct ParentDomainInit {
    pub pd: Named<Pd>,
    pub td: Named<Td>,
    pub comp_mask: u32,
    pub(super) alloc: Option<Allocate>,
    pub(super) free: Option<Release>,
    pub(super) pd_context: *mut c_void,
}

impl ParentDomainInit {
    pub const HAS_ALLOCATORS: u32 = 1 << 0;
    pub const HAS_PD_CONTEXT: u32 = 1 << 1;

    /// The allocator for `domain`, if both of its functions are given.
    pub fn allocator(&self, domain: &Raw<Pd>, driver_id: u32) -> Option<DomainAllocator> {
        let has_context = self.comp_mask & Self::HAS_PD_CONTEXT != 0;
        Some(DomainAllocator {
            allocate: self.alloc?,
            release: self.free?,
            domain: domain.get(),
            context: if has_context { self.pd_context } else { std::ptr::null_mut() },
            driver_id,
        })
    }
}

#[derive(Clone, Copy)]
pub struct DomainAllocator {
    allocate: Allocate,
    release: Release,
    domain: *mut Pd,
    context: *mut c_void,
    driver_id: u32,
}

// SAFETY: the program's functions must serve whichever thread it creates objects on.
unsafe impl Send for DomainAllocator {}
// SAFETY: as above.
unsafe impl Sync for DomainAllocator {}

impl DomainAllocator {
    /// `None` is `IBV_ALLOCATOR_USE_DEFAULT`; null is a failure.
    pub fn allocate(self, size: usize, alignment: usize, purpose: u32) -> Option<*mut c_void> {
        let kind = self.resource_type(purpose);
        // SAFETY: the program gave this function for this domain, which outlives its queues.
        let memory = unsafe { (self.allocate)(self.domain, self.context, size, alignment, kind) };
        (memory.addr() != usize::MAX).then_some(memory)
    }

    /// # Safety
    /// `memory` came from [`Self::allocate`], and is no longer used.
    pub unsafe fn release(self, memory: *mut c_void, purpose: u32) {
        // SAFETY: the caller's promise.
        unsafe { (self.release)(self.domain, self.context, memory, self.resource_type(purpose)) };
    }

    fn resource_type(self, purpose: u32) -> u64 {
        u64::from(self.driver_id) << 32 | u64::from(purpose)
    }
}
