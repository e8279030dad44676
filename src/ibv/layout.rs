//! Checks our declarations against the installed headers.

use std::mem::offset_of;

use super::check_layout::{Claims, constants, structures};
use super::ops::{PollOps, WrOps};
use super::verbs::*;
use super::wr::DataBuf;
use crate::completion::{Wc, WcOpcode, WcStatus};
use crate::request::{Access, AhAttr, GlobalRoute, Opcode, QpCap, QpType, SendFlags, Sge};

#[test]
fn a_wrong_claim_is_caught() {
    let mut claims = Claims::default();
    claims.add("sizeof(struct ibv_sge)", 17);
    assert!(claims.objections().contains("static assertion failed"));
}

#[test]
fn objects_match_the_headers() {
    let mut claims = Claims::default();
    structures! { claims:
        Context = ibv_context + size_of { device, ops, cmd_fd, num_comp_vectors }
        Pd = ibv_pd + size_of { context, handle }
        Td = ibv_td + size_of { context }
        Mr = ibv_mr { context, lkey, rkey }
        Mw = ibv_mw + size_of { rkey, r#type }
        Ah = ibv_ah + size_of { context }
        Flow = ibv_flow + size_of { handle }
        RwqIndTable = ibv_rwq_ind_table + size_of { context }
        Srq = ibv_srq { context, srq_context, pd, events_completed }
        Wq = ibv_wq + size_of { context, wq_num, post_recv }
        Qp = ibv_qp { context, qp_num, state, events_completed }
        Qp = ibv_qp_ex { wr_id, wr_flags }
        Cq = ibv_cq_ex { context, cqe, status, wr_id }
    }
    claims.add("sizeof(struct ibv_cq_ex)", size_of::<Cq>());
    claims.add("sizeof(struct ibv_mr)", offset_of!(Mr, private));
    claims.add("sizeof(struct ibv_srq)", offset_of!(Srq, private));
    claims.add("sizeof(struct ibv_device)", offset_of!(super::driver::Device, ops));
    assert_eq!(claims.objections(), "");
}

#[test]
fn each_function_has_its_slot() {
    let mut claims = Claims::default();
    macro_rules! slots {
        ($table:ty, in $object:ident.$field:ident, $name:literal: $($function:ident)*) => {$(
            let offset = offset_of!($object, $field) + offset_of!($table, $function);
            claims.add(format!("offsetof(struct {}, {})", $name, stringify!($function)), offset);
        )*};
    }
    slots! { WrOps<()>, in Qp.wr_ops, "ibv_qp_ex":
        wr_atomic_cmp_swp wr_atomic_fetch_add wr_bind_mw wr_local_inv wr_rdma_read wr_rdma_write
        wr_rdma_write_imm wr_send wr_send_imm wr_send_inv wr_send_tso wr_set_ud_addr wr_set_xrc_srqn
        wr_set_inline_data wr_set_inline_data_list wr_set_sge wr_set_sge_list wr_start wr_complete
        wr_abort
    }
    slots! { PollOps<()>, in Cq.poll_ops, "ibv_cq_ex":
        start_poll next_poll end_poll read_opcode read_vendor_err read_byte_len read_imm_data
        read_qp_num read_src_qp read_wc_flags read_slid read_sl read_dlid_path_bits read_completion_ts
    }
    assert_eq!(claims.objections(), "");
}

#[test]
fn requests_and_completions_match_the_headers() {
    let mut claims = Claims::default();
    structures! { claims:
        Sge = ibv_sge + size_of { address = addr, length, lkey }
        SendWr = ibv_send_wr + size_of {
            wr_id, next, sg_list, num_sge, opcode, send_flags, imm_data,
            remote_srqn = qp_type.xrc.remote_srqn,
            wr.rdma.address = wr.rdma.remote_addr, wr.rdma.rkey,
            wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey,
            wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey,
            bind_mw.mw, bind_mw.rkey, bind_mw.bind_info
        }
        MwBindInfo = ibv_mw_bind_info + size_of { mr, addr, length, mw_access_flags }
        MwBind = ibv_mw_bind + size_of { wr_id, send_flags, bind_info }
        DataBuf = ibv_data_buf + size_of { addr, length }
        RecvWr = ibv_recv_wr + size_of { wr_id, next, sg_list, num_sge }
        Wc = ibv_wc + size_of {
            wr_id, status, opcode, vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags,
            pkey_index, slid, sl, dlid_path_bits
        }
    }
    constants! { claims:
        IBV_WR_RDMA_WRITE = Opcode::Write as u32, IBV_WR_SEND = Opcode::Send as u32,
        IBV_WR_RDMA_READ = Opcode::Read as u32, IBV_WR_ATOMIC_FETCH_AND_ADD = Opcode::FetchAdd as u32,
        IBV_WR_BIND_MW = Opcode::BindWindow as u32, IBV_WR_SEND_WITH_INV = Opcode::SendInvalidate as u32,
        IBV_QP_EX_WITH_SEND_WITH_INV = 1 << Opcode::SendInvalidate as u32,
        IBV_SEND_FENCE = SendFlags::FENCE.0, IBV_SEND_SIGNALED = SendFlags::SIGNALED.0,
        IBV_SEND_SOLICITED = SendFlags::SOLICITED.0, IBV_SEND_INLINE = SEND_INLINE.0,
        IBV_SEND_IP_CSUM = SendFlags::IP_CSUM.0,
        IBV_WC_BIND_MW = WcOpcode::BindWindow as u32, IBV_WC_LOCAL_INV = WcOpcode::LocalInvalidate as u32,
        IBV_WC_RECV_RDMA_WITH_IMM = WcOpcode::ReceiveWriteImmediate as u32,
        IBV_WC_GRH = Wc::GRH, IBV_WC_WITH_IMM = Wc::WITH_IMM,
        IBV_WC_IP_CSUM_OK = Wc::IP_CSUM_OK, IBV_WC_WITH_INV = Wc::WITH_INV,
        IBV_WC_SUCCESS = WcStatus::default().0,
    }
    assert_eq!(claims.objections(), "");
}

#[test]
fn attributes_match_the_headers() {
    let mut claims = Claims::default();
    structures! { claims:
        DeviceAttr = ibv_device_attr + size_of {
            fw_ver, max_qp_wr, device_cap_flags, max_sge, max_sge_rd, max_cqe, max_qp_rd_atom,
            max_qp_init_rd_atom, max_srq_wr, max_srq_sge, max_pkeys, phys_port_cnt, vendor_id,
            vendor_part_id, atomic_cap, max_mcast_grp
        }
        DeviceAttrEx = ibv_device_attr_ex {
            tso_caps,
            rx_hash_fields_mask = rss_caps.rx_hash_fields_mask,
            rx_hash_function = rss_caps.rx_hash_function
        }
        PortAttr = ibv_port_attr {
            state, active_mtu, port_cap_flags, lid, active_width, active_speed, link_layer, flags
        }
        AhAttr = ibv_ah_attr + size_of { dlid, sl, src_path_bits, static_rate, is_global, port_num }
        GlobalRoute = ibv_global_route + size_of { flow_label, sgid_index, hop_limit, traffic_class }
        QpCap = ibv_qp_cap + size_of { max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
        CqInitAttrEx = ibv_cq_init_attr_ex + size_of { channel, comp_vector, wc_flags, comp_mask, flags, parent_domain }
        SrqInitAttr = ibv_srq_init_attr + size_of { attr.max_wr, attr.max_sge }
        SrqInitAttrEx = ibv_srq_init_attr_ex + size_of { attr, comp_mask, srq_type, pd, xrcd, cq }
        QpInitAttr = ibv_qp_init_attr + size_of { send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        QpInitAttrEx = ibv_qp_init_attr_ex + size_of {
            send_cq, recv_cq, srq, cap, qp_type, sq_sig_all, comp_mask, pd, xrcd, create_flags,
            max_tso_header, rwq_ind_tbl, rx_hash_conf.rx_hash_key_len, rx_hash_conf.rx_hash_key,
            rx_hash_conf.rx_hash_fields_mask, send_ops_flags
        }
        QpAttr = ibv_qp_attr + size_of {
            qp_state, cur_qp_state, path_mtu, cap, ah_attr, alt_ah_attr, pkey_index, max_rd_atomic,
            max_dest_rd_atomic, port_num, qkey, dest_qp_num, qp_access_flags, min_rnr_timer, timeout,
            retry_cnt, rnr_retry
        }
        WqInitAttr = ibv_wq_init_attr + size_of { wq_type, max_wr, max_sge, pd, cq, comp_mask, create_flags }
        WqAttr = ibv_wq_attr + size_of { attr_mask, wq_state }
        ValuesEx = ibv_values_ex + size_of { raw_clock }
        ParentDomainInitAttr = ibv_parent_domain_init_attr + size_of { td, comp_mask, alloc, free, pd_context }
    }
    constants! { claims:
        IBV_QPT_RC = QpType::Rc as u32, IBV_QPT_UD = QpType::Ud as u32,
        IBV_QPT_RAW_PACKET = QpType::RawPacket as u32, IBV_QPT_XRC_RECV = QpType::XrcReceive as u32,
        IBV_QP_INIT_ATTR_MAX_TSO_HEADER = QpInitAttrEx::HAS_TSO_HEADER,
        IBV_QP_INIT_ATTR_RX_HASH = QpInitAttrEx::HAS_RX_HASH,
        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = QpInitAttrEx::HAS_SEND_OPS,
        IBV_SRQ_INIT_ATTR_CQ = SrqInitAttrEx::HAS_CQ, IBV_SRQT_XRC = SrqInitAttrEx::XRC,
        IBV_WC_STANDARD_FLAGS = CqInitAttrEx::STANDARD_FIELDS,
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP = CqInitAttrEx::TIMESTAMP,
        IBV_WQ_FLAGS_SCATTER_FCS = WqInitAttr::SCATTER_FCS,
        IBV_QPF_GRH_REQUIRED = PortAttr::GRH_REQUIRED, IBV_PORT_IP_BASED_GIDS = PortAttr::IP_BASED_GIDS,
        IBV_DEVICE_UD_IP_CSUM = DeviceAttr::UD_IP_CSUM,
        IBV_DEVICE_RAW_IP_CSUM = DeviceAttr::RAW_IP_CSUM,
        IBV_ACCESS_REMOTE_ATOMIC = Access::REMOTE_ATOMIC.0, IBV_ACCESS_ZERO_BASED = Access::ZERO_BASED.0,
    }
    assert_eq!(claims.objections(), "");
}
