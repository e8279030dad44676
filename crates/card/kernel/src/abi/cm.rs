//! `rdma_user_cm.h`, in the forms that carry IP addresses.

use super::uverbs::QpCaps;

/// Room for a `sockaddr_in6`, which may hold a `sockaddr_in`.
pub type RawAddress = [u8; 28];
pub const PRIVATE_DATA: usize = 256;

layouts! {
    Header[8] { command: u32, request_len: u16, response_len: u16 }
    CreateId[24] { uid: u64, response: u64, port_space: u16, qp_type: u8, reserved: [u8; 5] }
    /// A request with a response, on an id or a group. `argument` is a QP state or a descriptor, where one is needed.
    IdQuery[16] { response: u64, id: u32, argument: u32 }
    /// A request without a response. `argument` is a timeout, a backlog or an event, where one is needed.
    IdRequest[8] { id: u32, argument: u32 }
    Bind[40] { response: u64, address: RawAddress, id: u32 }
    ResolveAddress[64] { source: RawAddress, destination: RawAddress, id: u32, timeout_ms: u32 }
    SetOption[24] { value: u64, id: u32, level: u32, name: u32, len: u32 }
    Join[48] { response: u64, uid: u64, address: RawAddress, id: u32 }

    ConnectionParameters[272] {
        qp_num: u32, qkey: u32, private_data: [u8; PRIVATE_DATA], private_data_len: u8, srq: u8,
        responder_resources: u8, initiator_depth: u8, flow_control: u8, retry_count: u8, rnr_retry_count: u8,
        valid: u8,
    }
    Connect[280] { parameters: ConnectionParameters, id: u32, reserved: u32 }
    Accept[288] { uid: u64, connect: Connect }
    Reject[264] { id: u32, private_data_len: u8, reason: u8, reserved: u16, private_data: [u8; PRIVATE_DATA] }

    AddressHandle[32] {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8, reserved1: u8,
        dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8, reserved2: u8,
    }
    DatagramParameters[304] {
        qp_num: u32, qkey: u32, address: AddressHandle,
        private_data: [u8; PRIVATE_DATA], private_data_len: u8, reserved: [u8; 7],
    }
    /// `parameters` holds either kind.
    Event[336] { uid: u64, id: u32, event: u32, status: i32, parameters: [u8; 304], reserved: u32, ece: [u32; 2] }

    PathRecord[64] {
        dgid: [u8; 16], sgid: [u8; 16], dlid: [u8; 2], slid: [u8; 2],
        raw_traffic: u32, flow_label: u32, reversible: u32, mtu: u32, pkey: [u8; 2],
        hop_limit: u8, traffic_class: u8, numb_path: u8, sl: u8, mtu_selector: u8, rate_selector: u8, rate: u8,
        packet_life_time_selector: u8, packet_life_time: u8, preference: u8,
    }
    /// The device's index would follow, but it means something only to users of netlink.
    Route[200] {
        node_guid: [u8; 8], paths: [PathRecord; 2], source: RawAddress, destination: RawAddress,
        num_paths: u32, port_num: u8, reserved: [u8; 3],
    }
    QpAttributes[144] {
        mask: u32, qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32,
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        address: AddressHandle, alt_address: AddressHandle, caps: QpCaps, pkey_index: u16, alt_pkey_index: u16,
        en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8,
        port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8,
        reserved: [u8; 5],
    }
}
