//! The function tables that the inline functions of `verbs.h` call through. libibverbs fills them
//! in, so only the `ferrule` tool looks inside.

use std::ffi::c_int;

use super::{
    Context, Cq, Mw, Pd, Qp, QpInitAttrEx, RecvWr, SendWr, Srq, SrqInitAttrEx, Xrcd, XrcdInitAttr,
};
use crate::completion::Wc;

type Post<Queue, Wr> = Option<unsafe extern "C" fn(*mut Queue, *mut Wr, *mut *mut Wr) -> c_int>;
type Create<Attr, Object> = Option<unsafe extern "C" fn(*mut Context, *mut Attr) -> *mut Object>;
type Destroy<Object> = Option<unsafe extern "C" fn(*mut Object) -> c_int>;

/// `struct ibv_context_ops`.
#[repr(C)]
pub struct InlineOps {
    query_and_memory_ops: [usize; 7],
    pub alloc_mw: Option<unsafe extern "C" fn(*mut Pd, u32) -> *mut Mw>,
    bind_mw: usize,
    pub dealloc_mw: Destroy<Mw>,
    create_cq: usize,
    pub poll_cq: Option<unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int>,
    cq_and_srq_ops: [usize; 8],
    pub post_srq_recv: Post<Srq, RecvWr>,
    qp_ops: [usize; 4],
    pub post_send: Post<Qp, SendWr>,
    pub post_recv: Post<Qp, RecvWr>,
    other_ops: [usize; 5],
}

/// The end of `struct verbs_context`, which the `ibv_context` follows.
#[repr(C)]
#[allow(dead_code, reason = "only the tool uses it")]
pub struct ExtendedOps {
    pub create_qp_ex: Create<QpInitAttrEx, Qp>,
    pub get_srq_num: Option<unsafe extern "C" fn(*mut Srq, *mut u32) -> c_int>,
    pub create_srq_ex: Create<SrqInitAttrEx, Srq>,
    pub open_xrcd: Create<XrcdInitAttr, Xrcd>,
    pub close_xrcd: Destroy<Xrcd>,
    placeholder_and_size: [u64; 2],
}
