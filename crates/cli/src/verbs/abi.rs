//! Public structures and constants of `infiniband/verbs.h`. Objects that libibverbs allocates are
//! declared only as far as the last field that is read.

use std::ffi::{c_int, c_void};

use zerocopy::FromZeros;

pub const QPT_RC: u32 = 2;
pub const QPT_UC: u32 = 3;
pub const QPT_UD: u32 = 4;
pub const QPT_XRC_SEND: u32 = 9;
pub const QPT_XRC_RECV: u32 = 10;
pub const QP_INIT_ATTR_XRCD: u32 = 1 << 1;
pub const XRCD_INIT_ATTR_FD: u32 = 1 << 0;
pub const XRCD_INIT_ATTR_OFLAGS: u32 = 1 << 1;
pub const SRQ_INIT_ATTR_TYPE_PD_XRCD_CQ: u32 = 0xf;
pub const SRQT_XRC: u32 = 1;
pub const DEVICE_XRC: u32 = 1 << 20;

pub const QPS_INIT: u32 = 1;
pub const QPS_RTR: u32 = 2;
pub const QPS_RTS: u32 = 3;

pub const QP_STATE: c_int = 1 << 0;
pub const QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const QP_PKEY_INDEX: c_int = 1 << 4;
pub const QP_PORT: c_int = 1 << 5;
pub const QP_QKEY: c_int = 1 << 6;
pub const QP_AV: c_int = 1 << 7;
pub const QP_PATH_MTU: c_int = 1 << 8;
pub const QP_TIMEOUT: c_int = 1 << 9;
pub const QP_RETRY_CNT: c_int = 1 << 10;
pub const QP_RNR_RETRY: c_int = 1 << 11;
pub const QP_RQ_PSN: c_int = 1 << 12;
pub const QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const QP_SQ_PSN: c_int = 1 << 16;
pub const QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const QP_DEST_QPN: c_int = 1 << 20;

pub const ACCESS_LOCAL_WRITE: u32 = 1 << 0;
pub const ACCESS_REMOTE_WRITE: u32 = 1 << 1;
pub const ACCESS_REMOTE_READ: u32 = 1 << 2;
pub const ACCESS_REMOTE_ATOMIC: u32 = 1 << 3;
pub const ACCESS_MW_BIND: u32 = 1 << 4;

pub const WR_RDMA_WRITE: u32 = 0;
pub const WR_RDMA_WRITE_WITH_IMM: u32 = 1;
pub const WR_SEND: u32 = 2;
pub const WR_SEND_WITH_IMM: u32 = 3;
pub const WR_RDMA_READ: u32 = 4;
pub const WR_ATOMIC_CMP_AND_SWP: u32 = 5;
pub const WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
pub const WR_LOCAL_INV: u32 = 7;
pub const WR_BIND_MW: u32 = 8;
pub const WR_SEND_WITH_INV: u32 = 9;

pub const SEND_SIGNALED: u32 = 1 << 1;
pub const SEND_INLINE: u32 = 1 << 3;

pub const WC_SUCCESS: u32 = 0;
pub const WC_WITH_IMM: u32 = 1 << 1;
pub const WC_WITH_INV: u32 = 1 << 3;

pub const PORT_ACTIVE: u32 = 4;
pub const LINK_LAYER_ETHERNET: u8 = 2;
pub const ATOMIC_NONE: u32 = 0;
pub const DEVICE_MEM_WINDOW_TYPE_2: u32 = 1 << 23 | 1 << 24;
pub const MW_TYPE_2: u32 = 2;

/// An object that is only ever passed back to libibverbs.
pub type Opaque = c_void;
type Post<Queue, Wr> = unsafe extern "C" fn(*mut Queue, *mut Wr, *mut *mut Wr) -> c_int;

/// `ibv_context`, with its table of the calls that `verbs.h` makes inline.
#[repr(C)]
pub struct Context {
    _device_and_old_ops: [usize; 8],
    pub alloc_mw: Option<unsafe extern "C" fn(*mut Opaque, u32) -> *mut Mw>,
    _bind_mw: usize,
    pub dealloc_mw: Option<unsafe extern "C" fn(*mut Mw) -> c_int>,
    _create_cq: usize,
    pub poll_cq: unsafe extern "C" fn(*mut Opaque, c_int, *mut Wc) -> c_int,
    _cq_and_srq_ops: [usize; 8],
    pub post_srq_recv: Post<Opaque, RecvWr>,
    _qp_ops: [usize; 4],
    pub post_send: Post<Qp, SendWr>,
    pub post_recv: Post<Qp, RecvWr>,
}

#[repr(C)]
pub struct Mr {
    _context_pd_addr_length: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
pub struct Mw {
    _context_pd: [usize; 2],
    pub rkey: u32,
}

#[repr(C)]
pub struct Qp {
    _context_to_srq: [usize; 6],
    _handle: u32,
    pub qp_num: u32,
}

#[repr(C)]
#[derive(FromZeros)]
pub struct DeviceAttr {
    pub fw_ver: [u8; 64],
    _guids_and_sizes: [u64; 4],
    pub vendor_id: u32,
    pub vendor_part_id: u32,
    _hw_ver_to_max_qp_wr: [u32; 3],
    pub device_cap_flags: u32,
    _max_sge_to_max_ee_init_rd_atom: [u32; 11],
    pub atomic_cap: u32,
    _max_ee_to_max_raw_ethy_qp: [u32; 5],
    pub max_mcast_grp: c_int,
    _max_mcast_qp_attach_to_max_srq_sge: [u32; 8],
    _max_pkeys_and_ack_delay: [u8; 3],
    pub phys_port_cnt: u8,
}

#[repr(C)]
#[derive(FromZeros)]
pub struct PortAttr {
    pub state: u32,
    _max_mtu: u32,
    pub active_mtu: u32,
    _gid_tbl_len_to_qkey_viol_cntr: [u32; 5],
    _pkey_tbl_len: u16,
    pub lid: u16,
    _sm_lid_to_phys_state: [u8; 10],
    pub link_layer: u8,
    _flags: [u8; 5],
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct Gid(pub [u8; 16]);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct AhAttr {
    pub grh: GlobalRoute,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromZeros)]
pub struct QpCap {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

#[repr(C)]
#[derive(FromZeros)]
pub struct QpInitAttrEx {
    pub qp_context: usize,
    pub send_cq: *mut Opaque,
    pub recv_cq: *mut Opaque,
    pub srq: *mut Opaque,
    pub cap: QpCap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
    pub comp_mask: u32,
    _pd: usize,
    pub xrcd: *mut Opaque,
    _create_flags_to_send_ops_flags: [u64; 7],
}

#[repr(C)]
pub struct XrcdInitAttr {
    pub comp_mask: u32,
    pub fd: c_int,
    pub oflags: c_int,
}

#[repr(C)]
pub struct SrqInitAttrEx {
    pub srq_context: usize,
    pub max_wr: u32,
    pub max_sge: u32,
    pub srq_limit: u32,
    pub comp_mask: u32,
    pub srq_type: u32,
    pub pd: *mut Opaque,
    pub xrcd: *mut Opaque,
    pub cq: *mut Opaque,
    pub tm_cap: [u32; 2],
}

/// The end of `verbs_context`, which an `ibv_context` follows.
#[repr(C)]
pub struct ExtendedOps {
    pub create_qp_ex: Option<unsafe extern "C" fn(*mut Context, *mut QpInitAttrEx) -> *mut Qp>,
    pub get_srq_num: Option<unsafe extern "C" fn(*mut Opaque, *mut u32) -> c_int>,
    pub create_srq_ex:
        Option<unsafe extern "C" fn(*mut Context, *mut SrqInitAttrEx) -> *mut Opaque>,
    pub open_xrcd: Option<unsafe extern "C" fn(*mut Context, *mut XrcdInitAttr) -> *mut Opaque>,
    pub close_xrcd: Option<unsafe extern "C" fn(*mut Opaque) -> c_int>,
    _placeholder_and_size: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct QpAttr {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: u32,
    pub cap: QpCap,
    pub ah_attr: AhAttr,
    pub alt_ah_attr: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: u8,
    pub sq_draining: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    pub rate_limit: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct SrqInitAttr {
    pub srq_context: usize,
    pub max_wr: u32,
    pub max_sge: u32,
    pub srq_limit: u32,
}

#[repr(C)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: *mut RecvWr,
    pub sg_list: *const Sge,
    pub num_sge: c_int,
}

#[repr(C)]
#[derive(FromZeros)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: *mut SendWr,
    pub sg_list: *const Sge,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: u32,
    pub imm_data_or_invalidate_rkey: u32,
    pub wr: Target,
    pub remote_srqn: u32,
    pub bind_mw: BindMw,
}

#[repr(C)]
#[derive(FromZeros)]
pub union Target {
    pub rdma: Rdma,
    pub atomic: Atomic,
    pub ud: Datagram,
}

#[repr(C)]
#[derive(Clone, Copy, FromZeros)]
pub struct Rdma {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromZeros)]
pub struct Atomic {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy, FromZeros)]
pub struct Datagram {
    pub ah: *mut Opaque,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[repr(C)]
#[derive(FromZeros)]
pub struct BindMw {
    pub mw: *mut Mw,
    pub rkey: u32,
    pub mr: *mut Mr,
    pub addr: u64,
    pub length: u64,
    pub mw_access_flags: u32,
}

#[repr(C)]
#[derive(FromZeros)]
pub struct Wc {
    pub wr_id: u64,
    pub status: u32,
    _opcode: u32,
    pub vendor_err: u32,
    pub byte_len: u32,
    pub imm_data_or_invalidated_rkey: u32,
    pub qp_num: u32,
    _src_qp: u32,
    pub wc_flags: u32,
    _pkey_index_to_dlid_path_bits: [u8; 6],
}

const _: () = {
    assert!(size_of::<DeviceAttr>() == 232);
    assert!(size_of::<PortAttr>() == 52);
    assert!(size_of::<QpAttr>() == 144);
    assert!(size_of::<QpInitAttrEx>() == 136);
    assert!(size_of::<SendWr>() == 128);
    assert!(size_of::<Wc>() == 48);
};
