//! The structures that head each verbs object. All zeroes is a valid value of each.

use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use super::driver::Device;
use super::{Function, Raw};
use crate::completion::{Completion, Status};

/// `struct ibv_context`.
#[repr(C)]
pub struct Context {
    pub device: *mut Device,
    pub ops: [Function; 32],
    pub cmd_fd: c_int,
    pub async_fd: c_int,
    pub num_comp_vectors: c_int,
    pub mutex: pthread_mutex_t,
    pub abi_compat: *mut c_void,
}

/// `struct ibv_pd`.
#[repr(C)]
pub struct Pd {
    pub context: *mut Context,
    pub handle: u32,
}

/// `struct ibv_td`.
#[repr(C)]
pub struct Td {
    pub context: *mut Context,
}

/// `struct ibv_mr`, then the rest of `struct verbs_mr`.
#[repr(C)]
pub struct Mr {
    pub context: *mut Context,
    pub pd: *mut Pd,
    pub addr: *mut c_void,
    pub length: usize,
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,
    pub private: [u64; 1],
}

/// `struct ibv_mw`.
#[repr(C)]
pub struct Mw {
    pub context: *mut Context,
    pub pd: *mut Pd,
    pub rkey: u32,
    pub handle: u32,
    pub r#type: u32,
}

/// `struct ibv_ah`.
#[repr(C)]
pub struct Ah {
    pub context: *mut Context,
    pub pd: *mut Pd,
    pub handle: u32,
}

/// `struct ibv_xrcd`, then the rest of `struct verbs_xrcd`.
#[repr(C)]
pub struct Xrcd {
    pub context: *mut Context,
    pub private: [u32; 2],
}

/// `struct ibv_flow`.
#[repr(C)]
pub struct Flow {
    pub comp_mask: u32,
    pub context: *mut Context,
    pub handle: u32,
}

/// `struct ibv_rwq_ind_table`.
#[repr(C)]
pub struct IndirectionTable {
    pub context: *mut Context,
    pub ind_tbl_handle: c_int,
    pub ind_tbl_num: c_int,
    pub comp_mask: u32,
}

/// `struct ibv_cq_ex`, which starts like `struct ibv_cq`, then our state of an extended poll.
#[repr(C)]
pub struct Cq {
    pub context: *mut Context,
    pub channel: *mut c_void,
    pub cq_context: *mut c_void,
    pub handle: u32,
    pub cqe: u32,
    pub mutex: pthread_mutex_t,
    pub cond: pthread_cond_t,
    pub comp_events_completed: u32,
    pub async_events_completed: u32,
    pub comp_mask: u32,
    pub status: Status,
    pub wr_id: u64,
    pub functions: CqFunctions,
    /// CVLAN, flow tag, tag matching and wall clock, which these cards lack.
    pub other_readers: [Function; 4],
    pub current: Completion,
    pub timestamp: u64,
}

#[repr(C)]
pub struct CqFunctions {
    pub start_poll: Function,
    pub next_poll: Function,
    pub end_poll: Function,
    pub read_opcode: Function,
    pub read_vendor_err: Function,
    pub read_byte_len: Function,
    pub read_imm_data: Function,
    pub read_qp_num: Function,
    pub read_src_qp: Function,
    pub read_wc_flags: Function,
    pub read_slid: Function,
    pub read_sl: Function,
    pub read_dlid_path_bits: Function,
    pub read_completion_ts: Function,
}

/// `struct ibv_srq`, then the rest of `struct verbs_srq`.
#[repr(C)]
pub struct Srq {
    pub context: *mut Context,
    pub srq_context: *mut c_void,
    pub pd: *mut Pd,
    pub handle: u32,
    pub mutex: pthread_mutex_t,
    pub cond: pthread_cond_t,
    pub events_completed: u32,
    pub private: [u64; 4],
}

/// `struct ibv_wq`.
#[repr(C)]
pub struct Wq {
    pub context: *mut Context,
    pub wq_context: *mut c_void,
    pub pd: *mut Pd,
    pub cq: *mut Cq,
    pub wq_num: u32,
    pub handle: u32,
    pub state: u32,
    pub wq_type: u32,
    pub post_recv: Function,
    pub mutex: pthread_mutex_t,
    pub cond: pthread_cond_t,
    pub events_completed: u32,
    pub comp_mask: u32,
}

/// `struct ibv_qp`, then the rest of `struct ibv_qp_ex` and of `struct verbs_qp`.
#[repr(C)]
pub struct Qp {
    pub context: *mut Context,
    pub qp_context: *mut c_void,
    pub pd: *mut Pd,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub handle: u32,
    pub qp_num: u32,
    pub state: u32,
    pub qp_type: u32,
    pub mutex: pthread_mutex_t,
    pub cond: pthread_cond_t,
    pub events_completed: u32,
    pub comp_mask: u64,
    pub wr_id: u64,
    pub wr_flags: u32,
    pub functions: QpFunctions,
    /// Later releases' functions, then `verbs_qp`'s mask and XRC domain, wherever they fall.
    pub tail: [u64; QP_TAIL_WORDS],
}

pub const QP_TAIL_WORDS: usize = 6;

#[repr(C)]
pub struct QpFunctions {
    pub wr_atomic_cmp_swp: Function,
    pub wr_atomic_fetch_add: Function,
    pub wr_bind_mw: Function,
    pub wr_local_inv: Function,
    pub wr_rdma_read: Function,
    pub wr_rdma_write: Function,
    pub wr_rdma_write_imm: Function,
    pub wr_send: Function,
    pub wr_send_imm: Function,
    pub wr_send_inv: Function,
    pub wr_send_tso: Function,
    pub wr_set_ud_addr: Function,
    pub wr_set_xrc_srqn: Function,
    pub wr_set_inline_data: Function,
    pub wr_set_inline_data_list: Function,
    pub wr_set_sge: Function,
    pub wr_set_sge_list: Function,
    pub wr_start: Function,
    pub wr_complete: Function,
    pub wr_abort: Function,
}

/// A getter for each listed field.
macro_rules! getters {
    ($($structure:ident { $($field:ident: $type:ty),* })*) => {$(
        impl Raw<$structure> {$(
            #[inline(always)]
            pub fn $field(&self) -> $type {
                // SAFETY: an initialised integer, which changes only in calls that verbs does not
                // allow beside this one.
                unsafe { (*self.get()).$field }
            }
        )*}
    )*};
}

getters! {
    Mr { lkey: u32 }
    Mw { rkey: u32 }
    Wq { wq_num: u32 }
    Qp { qp_num: u32, state: u32, wr_id: u64, wr_flags: u32 }
}
