//! The structures of `mlx4dv.h`.

use std::ffi::{c_int, c_void};

use crate::dma::{ContextAlloc, ContextFree};
use crate::endian::Be32;
use crate::ibv::verbs::{self, Ptr};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Buffer {
    pub buf: u64,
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
#[derive(Default)]
#[repr(C)]
pub struct Qp {
    pub rdb: u64,
    pub sdb: u64,
    pub doorbell_qpn: Be32,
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
    pub set_ci_db: u64,
    pub arm_db: u64,
    pub arm_sn: u32,
    pub cqe_size: u32,
    pub comp_mask: u64,
    /// Present only if the program sets bit 0 of the mask.
    pub cq_uar: u64,
}

/// `struct mlx4dv_srq`.
#[repr(C)]
pub struct Srq {
    pub buf: Buffer,
    pub wqe_shift: u32,
    pub head: u32,
    pub tail: u32,
    pub db: u64,
    pub comp_mask: u64,
}

/// `struct mlx4dv_rwq`.
#[repr(C)]
pub struct Wq {
    pub rdb: u64,
    pub rq: Queue,
    pub buf: Buffer,
    pub comp_mask: u64,
}

#[repr(C)]
pub struct Exchange<In, Out> {
    pub r#in: Ptr<In>,
    pub out: *mut Out,
}

/// `struct mlx4dv_obj`.
#[repr(C)]
pub struct Objects {
    pub qp: Exchange<verbs::Qp, Qp>,
    pub cq: Exchange<verbs::Cq, Cq>,
    pub srq: Exchange<verbs::Srq, Srq>,
    pub rwq: Exchange<verbs::Wq, Wq>,
}

impl Objects {
    /// The context of the first object that `kinds` names. The program has filled in only those.
    pub fn context(&self, kinds: u64) -> Ptr<verbs::Context> {
        match kinds.trailing_zeros() {
            0 => self.qp.r#in.context(),
            1 => self.cq.r#in.context(),
            2 => self.srq.r#in.context(),
            3 => self.rwq.r#in.context(),
            _ => Ptr::default(),
        }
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

/// `struct mlx4dv_ctx_allocators`.
#[repr(C)]
pub struct Allocators {
    pub alloc: Option<ContextAlloc>,
    pub free: Option<ContextFree>,
    pub data: *mut c_void,
}

#[test]
fn they_match_the_headers() {
    use crate::ibv::layout::{Claims, constants, structures};

    let mut claims = Claims::default();
    structures! { claims:
        Qp = mlx4dv_qp + size_of {
            sdb, doorbell_qpn, sq.wqe_cnt, sq.wqe_shift, sq.offset, rq, buf.buf, buf.length, comp_mask, uar_mmap_offset
        }
        Cq = mlx4dv_cq + size_of { cqe_cnt, cqn, set_ci_db, arm_db, arm_sn, cqe_size, comp_mask, cq_uar }
        Srq = mlx4dv_srq + size_of { wqe_shift, head, tail, db }
        Wq = mlx4dv_rwq + size_of { rq, buf }
        Objects = mlx4dv_obj + size_of { qp.out, cq, srq, rwq }
        QpInit = mlx4dv_qp_init_attr + size_of { inl_recv_sz }
        Context = mlx4dv_context + size_of { max_inl_recv_sz, comp_mask }
        Allocators = mlx4dv_ctx_allocators + size_of { alloc, free, data }
    }
    constants! { claims:
        MLX4DV_SET_CTX_ATTR_LOG_WQS_RANGE_SZ = SET_LOG_WQ_RANGE,
        MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS = SET_ALLOCATORS,
    }
    assert_eq!(claims.objections(), "");
}
