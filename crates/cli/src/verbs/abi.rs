//! The declarations of `<infiniband/verbs.h>`: the provider's, and those that only the tool needs.

#[allow(dead_code, reason = "the provider uses the rest")]
#[path = "../../../../src/ibv/verbs/mod.rs"]
mod shared;

#[cfg(test)]
#[path = "../../../../src/ibv/check_layout.rs"]
mod check_layout;

use std::ffi::c_int;

pub use self::shared::*;
use crate::completion::Wc;

type Post<Queue, Wr> = Option<unsafe extern "C" fn(*mut Queue, *mut Wr, *mut *mut Wr) -> c_int>;
type Create<Attr, Object> = Option<unsafe extern "C" fn(*mut Context, *mut Attr) -> *mut Object>;
type Destroy<Object> = Option<unsafe extern "C" fn(*mut Object) -> c_int>;

/// `struct ibv_context_ops`, which the inline functions of `verbs.h` call through.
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
pub struct ExtendedOps {
    pub create_qp_ex: Create<QpInitAttrEx, Qp>,
    pub get_srq_num: Option<unsafe extern "C" fn(*mut Srq, *mut u32) -> c_int>,
    pub create_srq_ex: Create<SrqInitAttrEx, Srq>,
    pub open_xrcd: Create<XrcdInitAttr, Xrcd>,
    pub close_xrcd: Destroy<Xrcd>,
    placeholder_and_size: [u64; 2],
}

/// `struct ibv_xrcd_init_attr`.
#[repr(C)]
pub struct XrcdInitAttr {
    pub comp_mask: u32,
    pub fd: c_int,
    pub oflags: c_int,
}

pub mod constants {
    pub const ATOMIC_NONE: u32 = 0;
    pub const DEVICE_MEM_WINDOW_TYPE_2A: u32 = 1 << 23;
    pub const DEVICE_MEM_WINDOW_TYPE_2B: u32 = 1 << 24;
    pub const DEVICE_XRC: u32 = 1 << 20;
    pub const MW_TYPE_2: u32 = 2;
    pub const PORT_ACTIVE: u32 = 4;
    pub const XRCD_INIT_ATTR_FD: u32 = 1 << 0;
    pub const XRCD_INIT_ATTR_OFLAGS: u32 = 1 << 1;
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::check_layout::{Claims, constants, structures};
    use super::*;

    #[test]
    fn they_match_the_headers() {
        let mut claims = Claims::default();
        structures! { claims:
            InlineOps = ibv_context_ops + size_of {
                alloc_mw, dealloc_mw, poll_cq, post_srq_recv, post_send, post_recv
            }
            XrcdInitAttr = ibv_xrcd_init_attr + size_of { fd, oflags }
        }
        for (function, offset) in [
            ("create_qp_ex", offset_of!(ExtendedOps, create_qp_ex)),
            ("get_srq_num", offset_of!(ExtendedOps, get_srq_num)),
            ("create_srq_ex", offset_of!(ExtendedOps, create_srq_ex)),
            ("open_xrcd", offset_of!(ExtendedOps, open_xrcd)),
            ("close_xrcd", offset_of!(ExtendedOps, close_xrcd)),
        ] {
            let [from, to] =
                [function, "context"].map(|it| format!("offsetof(struct verbs_context, {it})"));
            claims.add(format!("{to} - {from}"), size_of::<ExtendedOps>() - offset);
        }
        constants! { claims:
            IBV_ATOMIC_NONE = constants::ATOMIC_NONE, IBV_DEVICE_XRC = constants::DEVICE_XRC,
            IBV_DEVICE_MEM_WINDOW_TYPE_2A = constants::DEVICE_MEM_WINDOW_TYPE_2A,
            IBV_DEVICE_MEM_WINDOW_TYPE_2B = constants::DEVICE_MEM_WINDOW_TYPE_2B,
            IBV_MW_TYPE_2 = constants::MW_TYPE_2, IBV_PORT_ACTIVE = constants::PORT_ACTIVE,
            IBV_XRCD_INIT_ATTR_FD = constants::XRCD_INIT_ATTR_FD,
            IBV_XRCD_INIT_ATTR_OFLAGS = constants::XRCD_INIT_ATTR_OFLAGS,
        }
        assert_eq!(claims.objections(), "");
    }
}
