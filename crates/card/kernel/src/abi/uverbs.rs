//! `ib_user_verbs.h` and `rdma_user_ioctl_cmds.h`. Requests leave out the response address that leads their first forms.

/// In the flags of a new CQ.
pub const CQ_TIMESTAMPS: u32 = 1;
pub const COMPLETION_VECTORS: u32 = 8;

layouts! {
    WriteHeader[8] { command: u32, in_words: u16, out_words: u16 }
    ExtendedHeader[16] { response: u64, driver_in_words: u16, driver_out_words: u16, reserved: u32 }
    IoctlHeader[24] {
        length: u16, object: u16, method: u16, attributes: u16,
        reserved1: u64, driver_id: u32, reserved2: u32,
    }
    IoctlAttribute[16] { id: u16, len: u16, flags: u16, reserved: u16, data: u64 }

    AsyncEvent[16] { element: u64, event_type: u32, reserved: u32 }

    /// How many events of a destroyed object the program has read.
    EventsReported[8] { completions: u32, asynchronous: u32 }

    /// A request that names one object.
    HandleRequest[4] { handle: u32 }
    /// The same, in the extended commands.
    ExtendedHandleRequest[8] { comp_mask: u32, handle: u32 }
    /// What leads most extended responses.
    Extension[8] { comp_mask: u32, response_length: u32 }

    ContextResponse[8] { async_fd: u32, num_comp_vectors: u32 }
    DeviceAttributes[176] {
        fw_ver: u64, node_guid: [u8; 8], sys_image_guid: [u8; 8], max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32,
        max_qp: u32, max_qp_wr: u32, device_cap_flags: u32, max_sge: u32, max_sge_rd: u32,
        max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32,
        max_qp_rd_atom: u32, max_ee_rd_atom: u32, max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32, atomic_cap: u32,
        max_ee: u32, max_rdd: u32, max_mw: u32, max_raw_ipv6_qp: u32, max_raw_ethy_qp: u32,
        max_mcast_grp: u32, max_mcast_qp_attach: u32, max_total_mcast_qp_attach: u32,
        max_ah: u32, max_fmr: u32, max_map_per_fmr: u32, max_srq: u32, max_srq_wr: u32, max_srq_sge: u32,
        max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8, reserved: u32,
    }
    ExtendedDeviceAttributes[304] {
        base: DeviceAttributes, extension: Extension, odp_caps: [u64; 3],
        timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64,
        rss_qp_types: u32, max_rwq_indirection_tables: u32, max_rwq_indirection_table_size: u32, reserved1: u32,
        max_wq_type_rq: u32, raw_packet_caps: u32, tm_caps: [u32; 6],
        max_cq_moderation_count: u16, max_cq_moderation_period: u16, reserved2: u32,
        max_dm_size: u64, xrc_odp_caps: u32, reserved3: u32,
    }
    PortAttributes[40] {
        port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, gid_tbl_len: u32,
        pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8, active_mtu: u8, lmc: u8,
        max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8,
        active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }
    GidEntry[32] { gid: [u8; 16], index: u32, port: u32, gid_type: u32, netdev_ifindex: u32 }

    RegMr[32] { start: u64, length: u64, iova: u64, pd: u32, access: u32 }
    RegMrResponse[12] { handle: u32, lkey: u32, rkey: u32 }
    ReregMr[40] { handle: u32, flags: u32, region: RegMr }
    AllocMw[8] { pd: u32, mw_type: u8, reserved: [u8; 3] }
    OpenXrcd[8] { fd: i32, oflags: u32 }

    CreateCq[32] {
        user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32,
        comp_mask: u32, flags: u32, reserved: u32,
    }
    CreateCqResponse[16] { handle: u32, cqe: u32, extension: Extension }
    ResizeCq[8] { handle: u32, cqe: u32 }
    ModifyCq[16] { handle: u32, attr_mask: u32, count: u16, period: u16, reserved: u32 }

    QpCaps[20] { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }
    CreateQp[64] {
        user_handle: u64, pd: u32, send_cq: u32, recv_cq: u32, srq: u32, caps: QpCaps,
        sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8,
        comp_mask: u32, create_flags: u32, indirection_table: u32, source_qpn: u32,
    }
    CreateQpResponse[40] { handle: u32, qpn: u32, caps: QpCaps, reserved: u32, extension: Extension }
    OpenQp[24] { user_handle: u64, xrcd: u32, qpn: u32, qp_type: u8, reserved: [u8; 7] }
    QpDest[32] {
        dgid: [u8; 16], flow_label: u32, dlid: u16, reserved: u16,
        sgid_index: u8, hop_limit: u8, traffic_class: u8, sl: u8,
        src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    ModifyQp[112] {
        dest: QpDest, alt_dest: QpDest, handle: u32, attr_mask: u32,
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        pkey_index: u16, alt_pkey_index: u16,
        qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8,
        en_sqd_async_notify: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8,
        port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, reserved: u16,
    }
    QueryQpResponse[128] {
        dest: QpDest, alt_dest: QpDest, caps: QpCaps,
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        pkey_index: u16, alt_pkey_index: u16,
        qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8,
        sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8,
        port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8,
        sq_sig_all: u8, reserved: [u8; 5],
    }
    Multicast[24] { gid: [u8; 16], qp: u32, mlid: u16, reserved: u16 }

    SrqAttributes[12] { max_wr: u32, max_sge: u32, srq_limit: u32 }
    CreateSrq[24] { user_handle: u64, pd: u32, attributes: SrqAttributes }
    CreateXsrq[40] {
        user_handle: u64, srq_type: u32, pd: u32, attributes: SrqAttributes,
        max_num_tags: u32, xrcd: u32, cq: u32,
    }
    CreateSrqResponse[16] { handle: u32, max_wr: u32, max_sge: u32, srqn: u32 }
    ModifySrq[16] { handle: u32, attr_mask: u32, max_wr: u32, srq_limit: u32 }

    CreateWq[40] {
        comp_mask: u32, wq_type: u32, user_handle: u64, pd: u32, cq: u32,
        max_wr: u32, max_sge: u32, create_flags: u32, reserved: u32,
    }
    CreateWqResponse[24] { extension: Extension, handle: u32, max_wr: u32, max_sge: u32, wqn: u32 }
    ModifyWq[24] { attr_mask: u32, handle: u32, wq_state: u32, curr_wq_state: u32, flags: u32, flags_mask: u32 }
    DestroyWqResponse[16] { extension: Extension, events_reported: u32, reserved: u32 }
    /// The WQs' handles follow.
    CreateTable[8] { comp_mask: u32, log_size: u32 }
    CreateTableResponse[16] { extension: Extension, handle: u32, number: u32 }

    /// `size` bytes of specifications follow.
    CreateFlow[24] {
        comp_mask: u32, qp: u32, flow_type: u32, size: u16, priority: u16,
        num_of_specs: u8, reserved: [u8; 2], port: u8, flags: u32,
    }
    /// A value and then a mask follow, each half of what `size` leaves.
    FlowSpecHeader[8] { spec_type: u32, size: u16, reserved: u16 }
    EthernetFilter[16] { dst_mac: [u8; 6], src_mac: [u8; 6], ether_type: [u8; 2], vlan_tag: [u8; 2] }
    Ipv4Filter[12] { src_ip: [u8; 4], dst_ip: [u8; 4], proto_tos_ttl_flags: [u8; 4] }
    PortFilter[4] { dst_port: [u8; 2], src_port: [u8; 2] }
}

impl Extension {
    /// Says that all of a `Response` is filled in.
    pub fn of<Response>() -> Self {
        Self {
            comp_mask: 0,
            response_length: u32::try_from(size_of::<Response>()).unwrap_or(u32::MAX),
        }
    }
}
