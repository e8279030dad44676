//! The structures that head each verbs object. All zeroes is a valid value of each.

use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use crate::completion::WcStatus;

/// `struct ibv_context`.
#[repr(C)]
pub struct Context {
    pub device: *mut c_void,
    /// `struct ibv_context_ops`, which libibverbs fills in.
    pub ops: [usize; 32],
    pub cmd_fd: c_int,
    pub async_fd: c_int,
    pub num_comp_vectors: u32,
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
pub struct RwqIndTable {
    pub context: *mut Context,
    pub ind_tbl_handle: c_int,
    pub ind_tbl_num: c_int,
    pub comp_mask: u32,
}

/// `struct ibv_cq_ex`, which starts like `struct ibv_cq`.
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
    pub status: WcStatus,
    pub wr_id: u64,
    pub poll_ops: [usize; 14],
    /// CVLAN, flow tag, tag matching and wall clock, which these cards lack.
    pub other_readers: [usize; 4],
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
    pub post_recv: usize,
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
    pub wr_ops: [usize; 20],
    /// Later releases' functions, then `verbs_qp`'s mask and XRC domain, wherever they fall.
    pub tail: [u64; QP_TAIL_WORDS],
}

pub const QP_TAIL_WORDS: usize = 6;
