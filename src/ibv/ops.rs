//! The tables of functions that programs call through a CQ, a QP or a work queue, with their
//! signatures. They take references to our objects where C passes pointers, since each is found
//! through the object itself, and every object starts with its C structure.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use super::verbs::{self, Ptr};
use super::wr::{AnyAh, DataBuf, PostedRecv};
use super::{Kernel, Object};
use crate::completion::WcOpcode;
use crate::endian::Be32;
use crate::request::Sge;

/// Where the program wants to hear which request was refused.
pub type BadWr<'a, Wr> = Option<&'a mut MaybeUninit<*const Wr>>;

/// The signature of each verb that posts a list.
pub type Post<Queue, Wr> = extern "C" fn(&Queue, Option<&Wr>, BadWr<Wr>) -> c_int;

/// The functions of `struct ibv_cq_ex`. `Polling` is the CQ between `ibv_start_poll` and `ibv_end_poll`.
#[repr(C)]
pub struct PollOps<C: 'static> {
    pub start_poll: extern "C" fn(&C, &u32) -> c_int,
    pub next_poll: extern "C" fn(Started<C>) -> c_int,
    pub end_poll: extern "C" fn(Started<C>),
    pub read_opcode: extern "C" fn(Started<C>) -> WcOpcode,
    pub read_vendor_err: extern "C" fn(Started<C>) -> u32,
    pub read_byte_len: extern "C" fn(Started<C>) -> u32,
    pub read_imm_data: extern "C" fn(Started<C>) -> u32,
    pub read_qp_num: extern "C" fn(Started<C>) -> u32,
    pub read_src_qp: extern "C" fn(Started<C>) -> u32,
    pub read_wc_flags: extern "C" fn(Started<C>) -> u32,
    pub read_slid: extern "C" fn(Started<C>) -> u32,
    pub read_sl: extern "C" fn(Started<C>) -> u8,
    pub read_dlid_path_bits: extern "C" fn(Started<C>) -> u8,
    pub read_completion_ts: extern "C" fn(Started<C>) -> u64,
}

/// The functions of `struct ibv_qp_ex`.
#[repr(C)]
pub struct WrOps<Q: 'static> {
    pub wr_atomic_cmp_swp: extern "C" fn(Started<Q>, u32, u64, u64, u64),
    pub wr_atomic_fetch_add: extern "C" fn(Started<Q>, u32, u64, u64),
    pub wr_bind_mw: extern "C" fn(Started<Q>, Ptr<verbs::Mw>, u32, &verbs::MwBindInfo),
    pub wr_local_inv: extern "C" fn(Started<Q>, u32),
    pub wr_rdma_read: extern "C" fn(Started<Q>, u32, u64),
    pub wr_rdma_write: extern "C" fn(Started<Q>, u32, u64),
    pub wr_rdma_write_imm: extern "C" fn(Started<Q>, u32, u64, Be32),
    pub wr_send: extern "C" fn(Started<Q>),
    pub wr_send_imm: extern "C" fn(Started<Q>, Be32),
    pub wr_send_inv: extern "C" fn(Started<Q>, u32),
    pub wr_send_tso: extern "C" fn(Started<Q>, Ptr, u16, u16),
    pub wr_set_ud_addr: extern "C" fn(Started<Q>, Option<&AnyAh>, u32, u32),
    pub wr_set_xrc_srqn: extern "C" fn(Started<Q>, u32),
    pub wr_set_inline_data: unsafe extern "C" fn(Started<Q>, *const u8, usize),
    pub wr_set_inline_data_list: unsafe extern "C" fn(Started<Q>, usize, *const DataBuf),
    pub wr_set_sge: unsafe extern "C" fn(Started<Q>, u32, u64, u32),
    pub wr_set_sge_list: unsafe extern "C" fn(Started<Q>, usize, *const Sge),
    pub wr_start: extern "C" fn(&Q),
    pub wr_complete: extern "C" fn(Started<Q>) -> c_int,
    pub wr_abort: extern "C" fn(Started<Q>),
}

/// A CQ or a QP in a call that verbs allows only between its start function and its end function,
/// and only on one thread at a time. Only C makes one.
#[repr(transparent)]
pub struct Started<'a, T>(&'a T);

impl<'a, T> Started<'a, T> {
    pub fn get(&self) -> &'a T {
        self.0
    }
}

impl<T> Object<verbs::Cq, T> {
    pub fn set_poll_ops(&mut self, ops: PollOps<Self>) {
        const { assert!(size_of::<PollOps<Self>>() == size_of::<[usize; 14]>()) };
        // SAFETY: the table has the size of its place, and the CQ is borrowed exclusively.
        unsafe { (&raw mut (*self.raw.get()).poll_ops).cast::<PollOps<Self>>().write(ops) };
    }
}

impl<T> Object<verbs::Qp, T> {
    /// Also makes `ibv_qp_to_qp_ex` accept the QP.
    pub fn set_wr_ops(&mut self, kernel: &Kernel, ops: WrOps<Self>) {
        const { assert!(size_of::<WrOps<Self>>() == size_of::<[usize; 20]>()) };
        // SAFETY: the table has the size of its place, and the QP is borrowed exclusively.
        let qp = unsafe {
            (&raw mut (*self.raw.get()).wr_ops).cast::<WrOps<Self>>().write(ops);
            &mut *self.raw.get()
        };
        kernel.library().mark_extended(qp);
    }
}

impl<T> Object<verbs::Wq, T> {
    pub fn set_post_recv(&mut self, post_recv: Post<Self, PostedRecv>) {
        // SAFETY: the work queue is borrowed exclusively.
        unsafe { (*self.raw.get()).post_recv = post_recv as usize };
    }
}
