//! The attribute structures of `verbs.h`, and the constants for their fields.

use std::ffi::{c_int, c_void};

use super::Named;
use super::objects::{Cq, IndirectionTable, Pd, Srq, Xrcd};
use crate::request::{Capabilities, Path};

/// A pointer that is the program's own business.
pub type Cookie = Named<c_void>;

/// `struct ibv_device_attr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Device {
    pub fw_ver: [u8; 64],
    identity: [u32; 12],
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
    other_limits: [u32; 14],
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    pub max_pkeys: u16,
    local_ca_ack_delay: u8,
    pub phys_port_cnt: u8,
    alignment: [u64; 0],
}

impl Device {
    pub const UD_IP_CSUM: u32 = 1 << 18;
    pub const RAW_IP_CSUM: u32 = 1 << 26;
}

/// `struct ibv_device_attr_ex`, as far as the last field that a provider fills in.
#[repr(C)]
pub struct ExtendedDevice {
    pub orig_attr: Device,
    other_capabilities: [u64; 7],
    pub tso_caps: [u32; 2],
    rss_limits: [u32; 3],
    pub rx_hash_fields_mask: u64,
    pub rx_hash_function: u8,
}

/// `struct ibv_port_attr`, with room for the fields of later releases.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Port {
    state_and_tables: [u32; 4],
    pub port_cap_flags: u32,
    counters_and_addresses: [u8; 23],
    pub active_width: u8,
    pub active_speed: u8,
    phys_state: u8,
    pub link_layer: u8,
    pub flags: u8,
    later_fields: [u32; 8],
}

impl Port {
    pub fn is_ethernet(&self) -> bool {
        self.link_layer == 2
    }

    pub fn requires_grh(&self) -> bool {
        self.is_ethernet() || self.flags & 1 != 0
    }

    /// In units of 2.5 Gb/s, up to QDR.
    pub fn rate(&self) -> u32 {
        let lanes = match self.active_width {
            2 => 4,
            4 => 8,
            8 => 12,
            _ => 1,
        };
        lanes * u32::from(self.active_speed)
    }

    pub fn has_ip_based_gids(&self) -> bool {
        self.port_cap_flags & 1 << 26 != 0
    }
}

/// `struct ibv_cq_init_attr_ex`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CqInit {
    pub cqe: u32,
    pub cq_context: Cookie,
    pub channel: Cookie,
    pub comp_vector: u32,
    pub wc_flags: u64,
    pub comp_mask: u32,
    pub flags: u32,
    pub parent_domain: Named<Pd>,
}

impl CqInit {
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
pub struct SrqSizes {
    pub max_wr: u32,
    pub max_sge: u32,
    pub srq_limit: u32,
}

/// `struct ibv_srq_init_attr`.
#[repr(C)]
pub struct BasicSrqInit {
    pub srq_context: Cookie,
    pub attr: SrqSizes,
}

/// `struct ibv_srq_init_attr_ex`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SrqInit {
    pub srq_context: Cookie,
    pub attr: SrqSizes,
    pub comp_mask: u32,
    pub srq_type: u32,
    pub pd: Named<Pd>,
    pub xrcd: Named<Xrcd>,
    pub cq: Named<Cq>,
    pub tm_cap: [u32; 2],
}

impl SrqInit {
    pub const HAS_TYPE: u32 = 1 << 0;
    pub const HAS_PD: u32 = 1 << 1;
    pub const HAS_XRCD: u32 = 1 << 2;
    pub const HAS_CQ: u32 = 1 << 3;
    pub const XRC: u32 = 1;
}

/// `struct ibv_qp_init_attr`.
#[repr(C)]
pub struct BasicQpInit {
    pub qp_context: Cookie,
    pub send_cq: Named<Cq>,
    pub recv_cq: Named<Cq>,
    pub srq: Named<Srq>,
    pub cap: Capabilities,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

/// `struct ibv_qp_init_attr_ex`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpInit {
    pub qp_context: Cookie,
    pub send_cq: Named<Cq>,
    pub recv_cq: Named<Cq>,
    pub srq: Named<Srq>,
    pub cap: Capabilities,
    pub qp_type: u32,
    pub sq_sig_all: c_int,
    pub comp_mask: u32,
    pub pd: Named<Pd>,
    pub xrcd: Named<Xrcd>,
    pub create_flags: u32,
    pub max_tso_header: u16,
    pub rwq_ind_tbl: Named<IndirectionTable>,
    pub rx_hash_conf: ReceiveHash,
    pub source_qpn: u32,
    pub send_ops_flags: u64,
}

impl QpInit {
    pub const HAS_PD: u32 = 1 << 0;
    pub const HAS_XRCD: u32 = 1 << 1;
    pub const HAS_CREATE_FLAGS: u32 = 1 << 2;
    pub const HAS_TSO_HEADER: u32 = 1 << 3;
    pub const HAS_INDIRECTION_TABLE: u32 = 1 << 4;
    pub const HAS_RECEIVE_HASH: u32 = 1 << 5;
    pub const HAS_SEND_OPS: u32 = 1 << 6;

    pub fn has(&self, fields: u32) -> bool {
        self.comp_mask & fields != 0
    }
}

/// `struct ibv_rx_hash_conf`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ReceiveHash {
    pub rx_hash_function: u8,
    pub(super) rx_hash_key_len: u8,
    pub(super) rx_hash_key: Named<u8>,
    pub rx_hash_fields_mask: u64,
}

impl ReceiveHash {
    pub fn key(&self) -> &[u8] {
        match self.rx_hash_key.get() {
            key if key.is_null() => &[],
            // SAFETY: the program says that its key is this long.
            key => unsafe { std::slice::from_raw_parts(key, self.rx_hash_key_len.into()) },
        }
    }
}

/// `struct ibv_qp_attr`.
#[repr(C)]
pub struct Qp {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    keys_and_sequence_numbers: [u32; 6],
    pub cap: Capabilities,
    pub ah_attr: Path,
    pub alt_ah_attr: Path,
    pub pkey_index: u16,
    alt_pkey_index: u16,
    draining: [u8; 2],
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    min_rnr_timer: u8,
    pub port_num: u8,
    timers: [u8; 5],
    rate_limit: u32,
}

/// `struct ibv_wq_init_attr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WqInit {
    pub wq_context: Cookie,
    pub wq_type: u32,
    pub max_wr: u32,
    pub max_sge: u32,
    pub pd: Named<Pd>,
    pub cq: Named<Cq>,
    pub comp_mask: u32,
    pub create_flags: u32,
}

impl WqInit {
    pub const HAS_FLAGS: u32 = 1 << 0;
    pub const SCATTER_FCS: u32 = 1 << 1;
}

/// `struct ibv_wq_attr`.
#[repr(C)]
pub struct Wq {
    pub attr_mask: u32,
    pub wq_state: u32,
    other_fields: [u32; 3],
}

impl Wq {
    pub fn is_reset(&self) -> bool {
        self.attr_mask & 1 != 0 && self.wq_state == 0
    }
}

/// `struct ibv_values_ex`.
#[repr(C)]
pub struct Values {
    pub comp_mask: u32,
    pub raw_clock: libc::timespec,
}

impl Values {
    pub const RAW_CLOCK: u32 = 1 << 0;
}

/// A structure that we pass from the program to libibverbs without looking inside.
#[repr(C)]
pub struct Opaque(std::cell::UnsafeCell<[u8; 0]>);

/// `enum ibv_access_flags`.
pub mod access {
    pub const LOCAL_WRITE: u32 = 1 << 0;
    pub const REMOTE_WRITE: u32 = 1 << 1;
    pub const REMOTE_READ: u32 = 1 << 2;
    pub const REMOTE_ATOMIC: u32 = 1 << 3;
    pub const ZERO_BASED: u32 = 1 << 5;
    pub const ON_DEMAND: u32 = 1 << 6;
}
