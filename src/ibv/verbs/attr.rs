//! The attribute structures, and the constants for their fields.

use std::ffi::{c_int, c_void};

use super::{Cq, Pd, Ptr, RwqIndTable, Srq, Td, Xrcd};
use crate::request::{AhAttr, QpCap};

/// `struct ibv_device_attr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DeviceAttr {
    pub fw_ver: [u8; 64],
    guids_and_sizes: [u64; 4],
    pub vendor_id: u32,
    pub vendor_part_id: u32,
    hw_ver: u32,
    max_qp: u32,
    pub max_qp_wr: u32,
    pub device_cap_flags: u32,
    pub max_sge: u32,
    pub max_sge_rd: u32,
    max_cq: u32,
    pub max_cqe: u32,
    max_mr_and_pd: [u32; 2],
    pub max_qp_rd_atom: u32,
    responder_totals: [u32; 2],
    pub max_qp_init_rd_atom: u32,
    max_ee_init_rd_atom: u32,
    pub atomic_cap: u32,
    other_limits: [u32; 5],
    pub max_mcast_grp: u32,
    further_limits: [u32; 6],
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    pub max_pkeys: u16,
    local_ca_ack_delay: u8,
    pub phys_port_cnt: u8,
}

impl DeviceAttr {
    pub const UD_IP_CSUM: u32 = 1 << 18;
    pub const RAW_IP_CSUM: u32 = 1 << 26;
}

/// `struct ibv_device_attr_ex`, as far as the last field that a provider fills in.
#[repr(C)]
pub struct DeviceAttrEx {
    pub orig_attr: DeviceAttr,
    other_capabilities: [u64; 7],
    pub tso_caps: [u32; 2],
    rss_limits: [u32; 3],
    pub rx_hash_fields_mask: u64,
    pub rx_hash_function: u8,
}

/// `struct ibv_port_attr`, with room for the fields of later releases.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PortAttr {
    pub state: u32,
    max_mtu: u32,
    pub active_mtu: u32,
    gid_tbl_len: u32,
    pub port_cap_flags: u32,
    limits_and_counters: [u8; 14],
    pub lid: u16,
    subnet_settings: [u8; 7],
    pub active_width: u8,
    pub active_speed: u8,
    phys_state: u8,
    pub link_layer: u8,
    pub flags: u8,
    later_fields: [u32; 8],
}

impl PortAttr {
    pub const GRH_REQUIRED: u8 = 1 << 0;
    pub const IP_BASED_GIDS: u32 = 1 << 26;

    pub fn is_ethernet(&self) -> bool {
        self.link_layer == 2
    }

    pub fn lanes(&self) -> u32 {
        match self.active_width {
            2 => 4,
            4 => 8,
            8 => 12,
            _ => 1,
        }
    }
}

/// `struct ibv_cq_init_attr_ex`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CqInitAttrEx {
    pub cqe: u32,
    pub cq_context: Ptr,
    pub channel: Ptr,
    pub comp_vector: u32,
    pub wc_flags: u64,
    pub comp_mask: u32,
    pub flags: u32,
    pub parent_domain: Ptr<Pd>,
}

impl CqInitAttrEx {
    pub const HAS_FLAGS: u32 = 1 << 0;
    pub const HAS_PARENT_DOMAIN: u32 = 1 << 1;
    pub const SINGLE_THREADED: u32 = 1 << 0;
    pub const STANDARD_FIELDS: u64 = 0x7f;
    pub const SLID_AND_SL: u64 = 0x30;
    pub const TIMESTAMP: u64 = 1 << 7;
}

/// `struct ibv_srq_attr`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SrqAttr {
    pub max_wr: u32,
    pub max_sge: u32,
    pub srq_limit: u32,
}

/// `struct ibv_srq_init_attr`.
#[repr(C)]
pub struct SrqInitAttr {
    pub srq_context: Ptr,
    pub attr: SrqAttr,
}

/// `struct ibv_srq_init_attr_ex`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SrqInitAttrEx {
    pub srq_context: Ptr,
    pub attr: SrqAttr,
    pub comp_mask: u32,
    pub srq_type: u32,
    pub pd: Ptr<Pd>,
    pub xrcd: Ptr<Xrcd>,
    pub cq: Ptr<Cq>,
    pub tm_cap: [u32; 2],
}

impl SrqInitAttrEx {
    pub const HAS_TYPE: u32 = 1 << 0;
    pub const HAS_PD: u32 = 1 << 1;
    pub const HAS_XRCD: u32 = 1 << 2;
    pub const HAS_CQ: u32 = 1 << 3;
    pub const XRC: u32 = 1;
}

/// `struct ibv_qp_init_attr`.
#[repr(C)]
pub struct QpInitAttr {
    pub qp_context: Ptr,
    pub send_cq: Ptr<Cq>,
    pub recv_cq: Ptr<Cq>,
    pub srq: Ptr<Srq>,
    pub cap: QpCap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

/// `struct ibv_qp_init_attr_ex`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpInitAttrEx {
    pub qp_context: Ptr,
    pub send_cq: Ptr<Cq>,
    pub recv_cq: Ptr<Cq>,
    pub srq: Ptr<Srq>,
    pub cap: QpCap,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
    pub comp_mask: u32,
    pub pd: Ptr<Pd>,
    pub xrcd: Ptr<Xrcd>,
    pub create_flags: u32,
    pub max_tso_header: u16,
    pub rwq_ind_tbl: Ptr<RwqIndTable>,
    pub rx_hash_conf: RxHashConf,
    pub source_qpn: u32,
    pub send_ops_flags: u64,
}

impl QpInitAttrEx {
    pub const HAS_PD: u32 = 1 << 0;
    pub const HAS_XRCD: u32 = 1 << 1;
    pub const HAS_CREATE_FLAGS: u32 = 1 << 2;
    pub const HAS_TSO_HEADER: u32 = 1 << 3;
    pub const HAS_IND_TABLE: u32 = 1 << 4;
    pub const HAS_RX_HASH: u32 = 1 << 5;
    pub const HAS_SEND_OPS: u32 = 1 << 6;

    pub fn has(&self, fields: u32) -> bool {
        self.comp_mask & fields != 0
    }
}

/// `struct ibv_rx_hash_conf`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RxHashConf {
    pub rx_hash_function: u8,
    pub(in super::super) rx_hash_key_len: u8,
    pub(in super::super) rx_hash_key: Ptr<u8>,
    pub rx_hash_fields_mask: u64,
}

impl RxHashConf {
    pub fn key(&self) -> &[u8] {
        match self.rx_hash_key.get() {
            key if key.is_null() => &[],
            // SAFETY: the program says that its key is this long.
            key => unsafe { std::slice::from_raw_parts(key, self.rx_hash_key_len.into()) },
        }
    }
}

/// `struct ibv_qp_attr`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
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

/// `enum ibv_qp_state`.
pub mod qp_state {
    pub const RESET: u32 = 0;
    pub const INIT: u32 = 1;
    pub const RTR: u32 = 2;
    pub const RTS: u32 = 3;
    pub const SQD: u32 = 4;
    pub const SQE: u32 = 5;
    pub const ERR: u32 = 6;
    pub const NAMES: [&str; 7] = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];
}

/// `enum ibv_qp_attr_mask`.
pub mod qp_mask {
    macro_rules! bits {
        ($($name:ident $bit:literal),* $(,)?) => {
            $(pub const $name: u32 = 1 << $bit;)*
            pub const NAMES: &[(u32, &str)] = &[$(($name, stringify!($name))),*];
        };
    }
    bits! {
        STATE 0, CUR_STATE 1, EN_SQD_ASYNC_NOTIFY 2, ACCESS_FLAGS 3, PKEY_INDEX 4, PORT 5, QKEY 6,
        AV 7, PATH_MTU 8, TIMEOUT 9, RETRY_CNT 10, RNR_RETRY 11, RQ_PSN 12, MAX_QP_RD_ATOMIC 13,
        ALT_PATH 14, MIN_RNR_TIMER 15, SQ_PSN 16, MAX_DEST_RD_ATOMIC 17, PATH_MIG_STATE 18, CAP 19,
        DEST_QPN 20,
    }
}

/// `struct ibv_wq_init_attr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WqInitAttr {
    pub wq_context: Ptr,
    pub wq_type: u32,
    pub max_wr: u32,
    pub max_sge: u32,
    pub pd: Ptr<Pd>,
    pub cq: Ptr<Cq>,
    pub comp_mask: u32,
    pub create_flags: u32,
}

impl WqInitAttr {
    pub const HAS_FLAGS: u32 = 1 << 0;
    pub const SCATTER_FCS: u32 = 1 << 1;
}

/// `struct ibv_wq_attr`.
#[repr(C)]
pub struct WqAttr {
    pub attr_mask: u32,
    pub wq_state: u32,
    other_fields: [u32; 3],
}

impl WqAttr {
    pub fn is_reset(&self) -> bool {
        self.attr_mask & 1 != 0 && self.wq_state == 0
    }
}

/// `struct ibv_values_ex`.
#[repr(C)]
pub struct ValuesEx {
    pub comp_mask: u32,
    pub raw_clock: libc::timespec,
}

impl ValuesEx {
    pub const RAW_CLOCK: u32 = 1 << 0;
}

pub type DomainAlloc = unsafe extern "C" fn(*mut Pd, *mut c_void, usize, usize, u64) -> *mut c_void;
pub type DomainFree = unsafe extern "C" fn(*mut Pd, *mut c_void, *mut c_void, u64);

/// `struct ibv_parent_domain_init_attr`.
#[repr(C)]
pub struct ParentDomainInitAttr {
    pub pd: Ptr<Pd>,
    pub td: Ptr<Td>,
    pub comp_mask: u32,
    pub alloc: Option<DomainAlloc>,
    pub free: Option<DomainFree>,
    pub pd_context: Ptr,
}

impl ParentDomainInitAttr {
    pub const HAS_ALLOCATORS: u32 = 1 << 0;
    pub const HAS_PD_CONTEXT: u32 = 1 << 1;
}
