//! Describes the rings to a program that drives them itself, through `mlx4dv_init_obj`.
//!
//! The optional last member of each structure is left to the caller.

use std::sync::atomic::Ordering;

use super::send::DOORBELL;
use super::{ConnectX, Wq};
use crate::endian::Be32;
use crate::family::SendFormat;
use crate::mem::{Record, Ring};
use crate::object::{Cq, Qp, Srq};
use crate::sys::mlx4dv;

fn buffer<const MIN: u32>(ring: &Ring<MIN>) -> mlx4dv::Buffer {
    mlx4dv::Buffer { buf: ring.buffer().start().addr().get(), length: ring.buffer().len() }
}

fn queue<const MIN: u32>(ring: &Ring<MIN>) -> mlx4dv::Queue {
    let wqe_shift = ring.stride().trailing_zeros();
    mlx4dv::Queue { wqe_cnt: ring.count(), wqe_shift, offset: ring.offset_of(0) }
}

fn address(record: &Record) -> usize {
    record.cell().start().addr().get()
}

impl Qp<ConnectX> {
    pub fn describe(&self) -> mlx4dv::Qp {
        let (send, receive) = (self.format.send.as_ref(), self.format.receive.as_ref());
        mlx4dv::Qp {
            rdb: receive.map_or(0, |receive| address(&receive.record)),
            sdb: self.context.family.uar.register::<Be32>(DOORBELL).address().addr().get(),
            doorbell_qpn: send.map_or(Be32::ZERO, |send| send.doorbell_word),
            sq: send.map(|send| queue(&send.queue().ring)).unwrap_or_default(),
            rq: receive.map(|receive| queue(&receive.queue().ring)).unwrap_or_default(),
            buf: send.map(|send| buffer(&send.queue().ring)).unwrap_or_default(),
            comp_mask: 0,
            uar_mmap_offset: 0,
        }
    }
}

impl Cq<ConnectX> {
    /// From here on the consumer index is the program's.
    pub fn hand_over(&self) -> mlx4dv::Cq {
        self.is_direct.store(true, Ordering::Relaxed);
        let (ring, record) = (&self.consumer.lock().ring, address(&self.format.record));
        mlx4dv::Cq {
            buf: buffer(ring),
            cqe_cnt: ring.count(),
            cqn: self.format.number,
            set_ci_db: record,
            arm_db: record + size_of::<Be32>(),
            arm_sn: self.format.sequence.load(Ordering::Relaxed),
            cqe_size: ring.stride(),
            comp_mask: 0,
            cq_uar: self.context.family.uar.start().addr().get(),
        }
    }
}

impl Srq<ConnectX> {
    pub fn describe(&self) -> mlx4dv::Srq {
        let (ring, list) = (&self.format.queue.ring, self.format.queue.list.lock());
        mlx4dv::Srq {
            buf: buffer(ring),
            wqe_shift: queue(ring).wqe_shift,
            head: list.first,
            tail: self.format.queue.last_free(),
            db: address(&self.format.record),
            comp_mask: 0,
        }
    }
}

impl Wq {
    pub fn describe(&self) -> mlx4dv::Wq {
        let ring = &self.receive.queue().ring;
        mlx4dv::Wq {
            rdb: address(&self.receive.record),
            rq: queue(ring),
            buf: buffer(ring),
            comp_mask: 0,
        }
    }
}
