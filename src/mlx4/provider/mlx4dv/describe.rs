//! Describes the rings to a program that drives them itself. The optional last member of each
//! structure is left to the caller.

use std::sync::atomic::Ordering;

use super::structs as dv;
use crate::dma::DmaRing;
use crate::endian::Be32;
use crate::mem::Geometry;
use crate::mlx4::provider::ConnectX;
use crate::mlx4::provider::wq::Wq;
use crate::mlx4::sizing::place_rings;
use crate::mlx4::wqe::SEND_DOORBELL;
use crate::provider::{Cq, Qp, Srq};

fn buffer<const MIN: u32>(ring: &DmaRing<MIN>) -> dv::Buffer {
    dv::Buffer { buf: ring.buffer().address(), length: ring.buffer().len() }
}

fn queue(ring: Geometry) -> dv::Queue {
    dv::Queue { wqe_cnt: ring.count, wqe_shift: ring.stride.trailing_zeros(), offset: ring.offset }
}

pub fn qp(qp: &Qp<ConnectX>) -> dv::Qp {
    let mut out = dv::Qp {
        sdb: qp.context.family.uar.address() + SEND_DOORBELL as u64,
        ..Default::default()
    };
    if let Some(sq) = qp.sq.as_ref().map(|sq| sq.queue.lock()) {
        let (ring, geometry) = (sq.producer.ring(), sq.producer.ring().geometry());
        // A QP without a receive queue has an empty one after its send queue.
        let [_, empty] = place_rings(geometry.stride, geometry.count, None);
        (out.sq, out.rq) = (queue(geometry), queue(empty));
        (out.buf, out.doorbell_qpn) = (buffer(ring), sq.format.doorbell_qpn);
    }
    if let Some(rq) = qp.rq.as_ref().map(|rq| rq.lock()) {
        (out.rq, out.rdb) = (queue(rq.producer.ring().geometry()), rq.format().0.0.address());
    }
    out
}

/// From here on the consumer index is the program's.
pub fn cq(cq: &Cq<ConnectX>) -> dv::Cq {
    cq.queue.is_direct.store(true, Ordering::Relaxed);
    let (ring, format) = (&cq.queue.consumer.lock().ring, &cq.queue.format);
    dv::Cq {
        buf: buffer(ring),
        cqe_cnt: ring.count(),
        cqn: format.cqn,
        set_ci_db: format.dbrec.0.address(),
        arm_db: format.dbrec.0.address() + size_of::<Be32>() as u64,
        arm_sn: format.arm_sn.load(Ordering::Relaxed),
        cqe_size: ring.geometry().stride,
        comp_mask: 0,
        cq_uar: cq.context.family.uar.address(),
    }
}

pub fn srq(srq: &Srq<ConnectX>) -> dv::Srq {
    let (ring, posting) = (&srq.list.wqes.ring, srq.queue.lock());
    dv::Srq {
        buf: buffer(ring),
        wqe_shift: queue(ring.geometry()).wqe_shift,
        head: posting.front.first,
        tail: srq.list.last(),
        db: posting.format().0.0.address(),
        comp_mask: 0,
    }
}

pub fn wq(wq: &Wq) -> dv::Wq {
    let rq = wq.rq.lock();
    let ring = rq.producer.ring();
    dv::Wq {
        rdb: rq.format().0.0.address(),
        rq: queue(ring.geometry()),
        buf: buffer(ring),
        comp_mask: 0,
    }
}
