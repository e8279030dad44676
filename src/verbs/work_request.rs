//! The `ibv_wr_*` calls. They gather a [`Batch`], which `ibv_wr_complete` posts as a list.

use std::ffi::{c_int, c_void};
use std::slice;

use super::outcome::Reason;
use super::send::post_whole;
use crate::Error;
use crate::endian::Be32;
use crate::family::Family;
use crate::object::Qp;
use crate::request::{Remote, SendFlags, SendRequest, Sge};
use crate::sys::batch::Batch;
use crate::sys::objects::{self, QpFunctions};
use crate::sys::request::BindInfo;
use crate::sys::{Function, Raw};

pub fn functions<F: Family>() -> QpFunctions {
    QpFunctions {
        wr_atomic_cmp_swp: compare_swap::<F> as Function,
        wr_atomic_fetch_add: fetch_add::<F> as Function,
        wr_bind_mw: bind::<F> as Function,
        wr_local_inv: local_invalidate::<F> as Function,
        wr_rdma_read: read::<F> as Function,
        wr_rdma_write: write::<F> as Function,
        wr_rdma_write_imm: write_with_immediate::<F> as Function,
        wr_send: send::<F> as Function,
        wr_send_imm: send_with_immediate::<F> as Function,
        wr_send_inv: send_with_invalidate::<F> as Function,
        wr_send_tso: send_tso::<F> as Function,
        wr_set_ud_addr: set_destination::<F> as Function,
        wr_set_xrc_srqn: set_remote_srq::<F> as Function,
        wr_set_inline_data: set_inline::<F> as Function,
        wr_set_inline_data_list: set_inline_list::<F> as Function,
        wr_set_sge: set_entry::<F> as Function,
        wr_set_sge_list: set_entries::<F> as Function,
        wr_start: start::<F> as Function,
        wr_complete: complete::<F> as Function,
        wr_abort: abort::<F> as Function,
    }
}

extern "C" fn start<F: Family>(qp: &Qp<F>) {
    if let Some(batch) = &qp.batch {
        let mut batch = batch.lock();
        batch.clear();
        batch.keep();
    }
}

/// A QP between `ibv_wr_start` and `ibv_wr_complete` or `ibv_wr_abort`. Verbs allows the other
/// calls only then, and only on the thread that started.
#[repr(transparent)]
struct Started<'a, F: Family>(&'a Qp<F>);

impl<'a, F: Family> Started<'a, F> {
    #[inline(always)]
    fn resume(&self) -> Option<crate::sync::Guard<'a, Batch>> {
        // SAFETY: `start` kept the guard.
        self.0.batch.as_ref().map(|batch| unsafe { batch.resume() })
    }

    #[inline(always)]
    fn edit(&self, edit: impl FnOnce(&mut Batch)) {
        if let Some(batch) = &self.0.batch {
            // SAFETY: as above.
            unsafe { batch.with_kept(edit) };
        }
    }

    #[inline(always)]
    fn add(&self, request: SendRequest<'static>) {
        let (wr_id, flags) = (self.0.raw.wr_id(), SendFlags(self.0.raw.wr_flags()));
        self.edit(|batch| batch.push(request, wr_id, flags));
    }
}

extern "C" fn abort<F: Family>(qp: Started<F>) {
    drop(qp.resume());
}

extern "C" fn complete<F: Family>(started: Started<F>) -> c_int {
    let (qp, batch) = (started.0, started.resume());
    match batch.as_deref().map_or(Ok(None), Batch::list) {
        Ok(None) => 0,
        Ok(Some((list, count))) => post_whole(qp, list, count),
        Err((wr_id, error)) => {
            Reason { call: "ibv_wr_complete", request: Some(("QP", qp.raw.qp_num(), wr_id)), error }
                .report()
        }
    }
}

extern "C" fn send<F: Family>(qp: Started<F>) {
    qp.add(SendRequest::send());
}

extern "C" fn send_with_immediate<F: Family>(qp: Started<F>, immediate: Be32) {
    qp.add(SendRequest::send_with_immediate(immediate));
}

extern "C" fn send_with_invalidate<F: Family>(qp: Started<F>, rkey: u32) {
    qp.add(SendRequest::send_with_invalidate(rkey));
}

extern "C" fn send_tso<F: Family>(qp: Started<F>, _header: *const c_void, _length: u16, _mss: u16) {
    qp.edit(|batch| batch.fail(qp.0.raw.wr_id(), Error::Lacks { feature: "TSO through verbs" }));
}

extern "C" fn write<F: Family>(qp: Started<F>, rkey: u32, address: u64) {
    qp.add(SendRequest::write(Remote { address, rkey }));
}

extern "C" fn write_with_immediate<F: Family>(
    qp: Started<F>,
    rkey: u32,
    address: u64,
    immediate: Be32,
) {
    qp.add(SendRequest::write_with_immediate(Remote { address, rkey }, immediate));
}

extern "C" fn read<F: Family>(qp: Started<F>, rkey: u32, address: u64) {
    qp.add(SendRequest::read(Remote { address, rkey }));
}

extern "C" fn compare_swap<F: Family>(
    qp: Started<F>,
    rkey: u32,
    address: u64,
    compare: u64,
    swap: u64,
) {
    qp.add(SendRequest::compare_swap(Remote { address, rkey }, compare, swap));
}

extern "C" fn fetch_add<F: Family>(qp: Started<F>, rkey: u32, address: u64, addend: u64) {
    qp.add(SendRequest::fetch_add(Remote { address, rkey }, addend));
}

extern "C" fn local_invalidate<F: Family>(qp: Started<F>, rkey: u32) {
    qp.add(SendRequest::local_invalidate(rkey));
}

unsafe extern "C" fn bind<F: Family>(
    qp: Started<F>,
    window: *const objects::Mw,
    rkey: u32,
    info: &BindInfo,
) {
    // SAFETY: a window and its region must last until the request completes.
    qp.add(unsafe { SendRequest::bind_raw(window, rkey, *info) });
}

extern "C" fn set_destination<F: Family>(
    qp: Started<F>,
    ah: Option<&Raw<objects::Ah>>,
    qpn: u32,
    qkey: u32,
) {
    qp.edit(|batch| batch.set_destination(ah, qpn, qkey));
}

extern "C" fn set_remote_srq<F: Family>(qp: Started<F>, number: u32) {
    qp.edit(|batch| batch.set_remote_srq(number));
}

extern "C" fn set_entry<F: Family>(qp: Started<F>, lkey: u32, address: u64, length: u32) {
    qp.edit(|batch| batch.set_entries(&[Sge { address, length, lkey }]));
}

unsafe extern "C" fn set_entries<F: Family>(qp: Started<F>, count: usize, first: *const Sge) {
    // SAFETY: the program says that its list is this long.
    qp.edit(|batch| batch.set_entries(unsafe { array(first, count) }));
}

unsafe extern "C" fn set_inline<F: Family>(qp: Started<F>, start: *const u8, length: usize) {
    // SAFETY: the program says that its data is this long.
    qp.edit(|batch| batch.set_inline(std::iter::once(unsafe { array(start, length) })));
}

/// `struct ibv_data_buf`.
#[repr(C)]
struct Piece {
    start: *const u8,
    length: usize,
}

unsafe extern "C" fn set_inline_list<F: Family>(qp: Started<F>, count: usize, first: *const Piece) {
    // SAFETY: the program says that its list, and each piece of data, is this long.
    let pieces =
        unsafe { array(first, count).iter().map(|piece| array(piece.start, piece.length)) };
    qp.edit(|batch| batch.set_inline(pieces));
}

/// # Safety
/// `first` is the start of `count` values, unless that is 0.
#[inline(always)]
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}
