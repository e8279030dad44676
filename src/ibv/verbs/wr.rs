//! Work requests, as programs post them.

use super::{Ah, Mr, Mw, Ptr};
use crate::request::{Access, Remote, SendFlags, Sge};

/// `IBV_SEND_INLINE`: the addresses of the request's entries are pointers.
pub const SEND_INLINE: SendFlags = SendFlags(1 << 3);

/// `struct ibv_send_wr`.
#[repr(C)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: Ptr<SendWr>,
    pub sg_list: Ptr<Sge>,
    pub num_sge: i32,
    pub opcode: u32,
    pub send_flags: SendFlags,
    /// Immediate data in network order, or the key to invalidate in host order.
    pub imm_data: u32,
    pub wr: SendTarget,
    pub remote_srqn: u32,
    pub bind_mw: BindMw,
}

#[repr(C)]
pub union SendTarget {
    pub rdma: Remote,
    pub atomic: Atomic,
    pub ud: Ud,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Atomic {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ud {
    pub ah: Ptr<Ah>,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct BindMw {
    pub mw: Ptr<Mw>,
    pub rkey: u32,
    pub bind_info: MwBindInfo,
}

impl Default for SendWr {
    fn default() -> Self {
        // SAFETY: it holds only integers and pointers, which may be null.
        unsafe { std::mem::zeroed() }
    }
}

/// `struct ibv_mw_bind_info`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MwBindInfo {
    pub mr: Ptr<Mr>,
    pub addr: u64,
    pub length: u64,
    pub mw_access_flags: Access,
}

/// `struct ibv_mw_bind`.
#[repr(C)]
pub struct MwBind {
    pub wr_id: u64,
    pub send_flags: SendFlags,
    pub bind_info: MwBindInfo,
}

/// `struct ibv_recv_wr`.
#[repr(C)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: Ptr<RecvWr>,
    pub sg_list: Ptr<Sge>,
    pub num_sge: i32,
}
