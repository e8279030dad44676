//! The structures of `mlx4dv.h`, through which a program drives ConnectX rings itself.

use std::ffi::{c_int, c_void};

use super::Named;
use super::objects;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Buffer {
    pub buf: usize,
    pub length: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Queue {
    pub wqe_cnt: u32,
    pub wqe_shift: u32,
    pub offset: u32,
}

/// `struct mlx4dv_qp`. Addresses are integers here, since only the program follows them.
#[repr(C)]
pub struct Qp {
    pub rdb: usize,
    pub sdb: usize,
    pub doorbell_qpn: crate::endian::Be32,
    pub sq: Queue,
    pub rq: Queue,
    pub buf: Buffer,
    pub comp_mask: u64,
    /// Present only if the program sets bit 0 of the mask.
    pub uar_mmap_offset: libc::off_t,
}

/// `struct mlx4dv_cq`.
#[repr(C)]
pub struct Cq {
    pub buf: Buffer,
    pub cqe_cnt: u32,
    pub cqn: u32,
    pub set_ci_db: usize,
    pub arm_db: usize,
    pub arm_sn: u32,
    pub cqe_size: u32,
    pub comp_mask: u64,
    /// Present only if the program sets bit 0 of the mask.
    pub cq_uar: usize,
}

/// `struct mlx4dv_srq`.
#[repr(C)]
pub struct Srq {
    pub buf: Buffer,
    pub wqe_shift: u32,
    pub head: u32,
    pub tail: u32,
    pub db: usize,
    pub comp_mask: u64,
}

/// `struct mlx4dv_rwq`.
#[repr(C)]
pub struct Wq {
    pub rdb: usize,
    pub rq: Queue,
    pub buf: Buffer,
    pub comp_mask: u64,
}

#[repr(C)]
pub struct Exchange<In, Out> {
    pub r#in: Named<In>,
    pub out: *mut Out,
}

/// `struct mlx4dv_obj`.
#[repr(C)]
pub struct Objects {
    pub qp: Exchange<objects::Qp, Qp>,
    pub cq: Exchange<objects::Cq, Cq>,
    pub srq: Exchange<objects::Srq, Srq>,
    pub rwq: Exchange<objects::Wq, Wq>,
}

impl Objects {
    /// The context of the first object that `kinds` names, or null.
    ///
    /// # Safety
    /// The members that `kinds` names are filled in.
    pub unsafe fn context(&self, kinds: u64) -> *const objects::Context {
        let object: *mut *const objects::Context = match kinds.trailing_zeros() {
            0 => self.qp.r#in.get().cast(),
            1 => self.cq.r#in.get().cast(),
            2 => self.srq.r#in.get().cast(),
            3 => self.rwq.r#in.get().cast(),
            _ => std::ptr::null_mut(),
        };
        // SAFETY: every object starts with its context.
        unsafe { object.as_ref() }.map_or(std::ptr::null(), |&context| context)
    }
}

/// `struct mlx4dv_qp_init_attr`.
#[repr(C)]
pub struct QpInit {
    pub comp_mask: u64,
    pub inl_recv_sz: u32,
}

/// `struct mlx4dv_context`.
#[repr(C)]
pub struct Context {
    pub version: u8,
    pub max_inl_recv_sz: u32,
    pub comp_mask: u64,
}

pub const SET_LOG_WQ_RANGE: c_int = 0;
pub const SET_ALLOCATORS: c_int = 1;

type Allocate = unsafe extern "C" fn(usize, *mut c_void) -> *mut c_void;
type Release = unsafe extern "C" fn(*mut c_void, *mut c_void);

/// `struct mlx4dv_ctx_allocators`.
#[repr(C)]
pub struct Allocators {
    pub(super) alloc: Option<Allocate>,
    pub(super) free: Option<Release>,
    pub(super) data: *mut c_void,
}

impl Allocators {
    /// The allocator, if both of its functions are given.
    pub fn get(&self) -> Option<ContextAllocator> {
        Some(ContextAllocator { allocate: self.alloc?, release: self.free?, data: self.data })
    }
}

#[derive(Clone, Copy)]
pub struct ContextAllocator {
    allocate: Allocate,
    release: Release,
    data: *mut c_void,
}

// SAFETY: the program's functions must serve whichever thread it creates objects on.
unsafe impl Send for ContextAllocator {}
// SAFETY: as above.
unsafe impl Sync for ContextAllocator {}

impl ContextAllocator {
    pub fn allocate(self, size: usize) -> *mut c_void {
        // SAFETY: the program gave this function with this data.
        unsafe { (self.allocate)(size, self.data) }
    }

    /// # Safety
    /// `memory` came from [`Self::allocate`], and is no longer used.
    pub unsafe fn release(self, memory: *mut c_void) {
        // SAFETY: the caller's promise.
        unsafe { (self.release)(memory, self.data) };
    }
}
