//! The structures of `mlx4dv.h`, which describe the rings to a program that drives them itself.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering;

use crate::dma::{ContextAlloc, ContextFree, DmaRing};
use crate::endian::Be32;
use crate::ibv::verbs::{self, Ptr};
use crate::mem::Geometry;
use crate::mlx4::provider::{ConnectX, wq};
use crate::mlx4::sizing::place_rings;
use crate::mlx4::wqe::SEND_DOORBELL;
use crate::provider;

#[derive(Default)]
#[repr(C)]
pub struct Buffer {
    pub buf: u64,
    pub length: usize,
}

fn buffer<const MIN: u32>(ring: &DmaRing<MIN>) -> Buffer {
    Buffer { buf: ring.buffer().address(), length: ring.buffer().len() }
}

#[derive(Default)]
#[repr(C)]
pub struct Queue {
    pub wqe_cnt: u32,
    pub wqe_shift: u32,
    pub offset: u32,
}

fn queue(ring: Geometry) -> Queue {
    Queue { wqe_cnt: ring.count, wqe_shift: ring.stride.trailing_zeros(), offset: ring.offset }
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

pub fn describe_qp(qp: &provider::Qp<ConnectX>) -> Qp {
    let sdb = qp.context.family.uar.address() + SEND_DOORBELL as u64;
    let mut out = Qp { sdb, ..Qp::default() };
    if let Some(sq) = qp.sq.as_ref().map(|sq| sq.queue.lock()) {
        let (ring, geometry) = (sq.producer.ring(), sq.producer.ring().geometry());
        // A QP without a receive queue has an empty one after its send queue.
        let [_, empty] = place_rings(geometry.stride, geometry.count, None);
        (out.sq, out.rq) = (queue(geometry), queue(empty));
        (out.buf, out.doorbell_qpn) = (buffer(ring), sq.format.doorbell_qpn);
    }
    if let Some(rq) = qp.rq.as_ref().map(|rq| rq.lock()) {
        (out.rq, out.rdb) = (queue(rq.producer.ring().geometry()), rq.format.0.0.address());
    }
    out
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

/// From here on the consumer index is the program's.
pub fn describe_cq(cq: &provider::Cq<ConnectX>) -> Cq {
    cq.queue.is_direct.store(true, Ordering::Relaxed);
    let (ring, format) = (&cq.queue.consumer.lock().ring, &cq.queue.format);
    Cq {
        buf: buffer(ring),
        cqe_cnt: ring.count(),
        cqn: format.cqn,
        set_ci_db: format.dbrec.0.address(),
        arm_db: format.dbrec.0.address() + size_of::<Be32>() as u64,
        arm_sn: cq.arm_sn.load(Ordering::Relaxed),
        cqe_size: ring.geometry().stride,
        comp_mask: 0,
        cq_uar: cq.context.family.uar.address(),
    }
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

pub fn describe_srq(srq: &provider::Srq<ConnectX>) -> Srq {
    let (ring, posting) = (&srq.list.wqes.ring, srq.queue.lock());
    let (head, tail, db) = (
        srq.list.at(posting.producer.position.get()),
        srq.list.last(),
        posting.format.0.0.address(),
    );
    let wqe_shift = queue(ring.geometry()).wqe_shift;
    Srq { buf: buffer(ring), wqe_shift, head, tail, db, comp_mask: 0 }
}

/// `struct mlx4dv_rwq`.
#[derive(Default)]
#[repr(C)]
pub struct Wq {
    pub rdb: u64,
    pub rq: Queue,
    pub buf: Buffer,
    pub comp_mask: u64,
}

pub fn describe_wq(wq: &wq::Wq) -> Wq {
    let Some(rq) = wq.rq.as_ref().map(|rq| rq.lock()) else { return Wq::default() };
    let (ring, rdb) = (rq.producer.ring(), rq.format.0.0.address());
    Wq { rdb, rq: queue(ring.geometry()), buf: buffer(ring), comp_mask: 0 }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ibv::check_layout::{Claims, constants, structures};

    #[test]
    fn they_match_the_headers() {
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
}
