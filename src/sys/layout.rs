//! Checks our declarations against the installed headers, by having the C compiler assert them.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::attributes::{self, BasicQpInit, BasicSrqInit, CqInit, QpInit, SrqInit, WqInit, access};
use super::domain::ParentDomainInit;
use super::request::{BindInfo, PostedReceive, TypeOneBind};
use super::{mlx4dv, objects};
use crate::completion::{Completion, Operation, Status, flags};
use crate::request::{
    Capabilities, GlobalRoute, Opcode, Path, QpType, SendFlags, SendRequest, Sge,
};

/// C expressions, and the values that we take them to have.
#[derive(Default)]
struct Claims(Vec<(String, u64)>);

impl Claims {
    fn add(&mut self, expression: impl Into<String>, value: impl TryInto<u64>) {
        self.0.push((expression.into(), value.try_into().ok().unwrap()));
    }

    /// What the compiler says against them.
    fn objections(&self) -> String {
        let mut source = "#include <stddef.h>\n#include <infiniband/mlx4dv.h>\n".to_owned();
        for (expression, value) in &self.0 {
            writeln!(source, "_Static_assert(({expression}) == {value}, \"\");").unwrap();
        }
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("a C compiler");
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        assert_eq!(output.status.success(), output.stderr.is_empty());
        String::from_utf8(output.stderr).unwrap()
    }
}

/// `Type = c_struct { field, our.field = their.field }`; a `+` after the name claims its size too.
macro_rules! structures {
    ($claims:ident: $($type:ty = $name:ident $(+ $size:tt)? { $($($ours:ident).+ $(= $($theirs:ident).+)?),* })*) => {$(
        $($claims.add(concat!("sizeof(struct ", stringify!($name), ")"), $size::<$type>());)?
        $(
            let field = [$(stringify!($($theirs).+),)? stringify!($($ours).+)][0].replace("r#", "");
            $claims.add(format!("offsetof(struct {}, {field})", stringify!($name)), offset_of!($type, $($ours).+));
        )*
    )*};
}

macro_rules! constants {
    ($claims:ident: $($name:ident = $value:expr),* $(,)?) => {
        $($claims.add(stringify!($name), $value);)*
    };
}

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
        objects::Context = ibv_context + size_of { device, cmd_fd, num_comp_vectors }
        objects::Pd = ibv_pd + size_of { context, handle }
        objects::Td = ibv_td + size_of { context }
        objects::Mr = ibv_mr { context, lkey, rkey }
        objects::Mw = ibv_mw + size_of { rkey, r#type }
        objects::Ah = ibv_ah + size_of { context }
        objects::Flow = ibv_flow + size_of { handle }
        objects::IndirectionTable = ibv_rwq_ind_table + size_of { context }
        objects::Srq = ibv_srq { context, srq_context, pd, events_completed }
        objects::Wq = ibv_wq + size_of { context, wq_num, post_recv }
        objects::Qp = ibv_qp { context, qp_num, state, events_completed }
        objects::Qp = ibv_qp_ex {
            wr_id, wr_flags,
            functions.wr_atomic_cmp_swp = wr_atomic_cmp_swp,
            functions.wr_send = wr_send,
            functions.wr_set_ud_addr = wr_set_ud_addr,
            functions.wr_set_sge = wr_set_sge,
            functions.wr_abort = wr_abort
        }
        objects::Cq = ibv_cq_ex {
            context, cqe, status, wr_id,
            functions.start_poll = start_poll,
            functions.read_wc_flags = read_wc_flags,
            functions.read_completion_ts = read_completion_ts
        }
    }
    claims.add("sizeof(struct ibv_cq_ex)", offset_of!(objects::Cq, current));
    claims.add("sizeof(struct ibv_mr)", offset_of!(objects::Mr, private));
    claims.add("sizeof(struct ibv_srq)", offset_of!(objects::Srq, private));
    claims.add("sizeof(struct ibv_device)", offset_of!(super::driver::Device, ops));
    assert_eq!(claims.objections(), "");
}

#[test]
fn requests_and_completions_match_the_headers() {
    let mut claims = Claims::default();
    structures! { claims:
        Sge = ibv_sge + size_of { address = addr, length, lkey }
        SendRequest = ibv_send_wr + size_of {
            wr_id, next, sg_list, num_sge, opcode, send_flags, imm_data, qp_type,
            wr.rdma.address = wr.rdma.remote_addr, wr.rdma.rkey,
            wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.atomic.rkey,
            wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey,
            bind_mw.mw, bind_mw.rkey, bind_mw.bind_info
        }
        BindInfo = ibv_mw_bind_info + size_of { mr, addr, length, mw_access_flags }
        TypeOneBind = ibv_mw_bind + size_of { wr_id, send_flags, bind_info }
        PostedReceive = ibv_recv_wr + size_of { wr_id, next, sg_list, num_sge }
        Completion = ibv_wc + size_of {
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
        IBV_SEND_SOLICITED = SendFlags::SOLICITED.0, IBV_SEND_INLINE = SendFlags::INLINE.0,
        IBV_SEND_IP_CSUM = SendFlags::IP_CHECKSUM.0,
        IBV_WC_BIND_MW = Operation::BindWindow as u32, IBV_WC_LOCAL_INV = Operation::LocalInvalidate as u32,
        IBV_WC_RECV_RDMA_WITH_IMM = Operation::ReceiveWriteImmediate as u32,
        IBV_WC_GRH = flags::GRH, IBV_WC_WITH_IMM = flags::WITH_IMMEDIATE,
        IBV_WC_IP_CSUM_OK = flags::IP_CHECKSUM_OK, IBV_WC_WITH_INV = flags::WITH_INVALIDATE,
        IBV_WC_SUCCESS = Status::default().0,
    }
    assert_eq!(claims.objections(), "");
}

#[test]
fn attributes_match_the_headers() {
    let mut claims = Claims::default();
    structures! { claims:
        attributes::Device = ibv_device_attr + size_of {
            fw_ver, max_qp_wr, device_cap_flags, max_sge, max_sge_rd, max_cqe, max_qp_rd_atom,
            max_qp_init_rd_atom, max_srq_wr, max_srq_sge, max_pkeys, phys_port_cnt
        }
        attributes::ExtendedDevice = ibv_device_attr_ex {
            tso_caps,
            rx_hash_fields_mask = rss_caps.rx_hash_fields_mask,
            rx_hash_function = rss_caps.rx_hash_function
        }
        attributes::Port = ibv_port_attr { port_cap_flags, active_width, active_speed, link_layer, flags }
        Path = ibv_ah_attr + size_of { dlid, sl, src_path_bits, static_rate, is_global, port_num }
        GlobalRoute = ibv_global_route + size_of { flow_label, sgid_index, hop_limit, traffic_class }
        Capabilities = ibv_qp_cap + size_of { max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
        CqInit = ibv_cq_init_attr_ex + size_of { channel, comp_vector, wc_flags, comp_mask, flags, parent_domain }
        BasicSrqInit = ibv_srq_init_attr + size_of { attr.max_wr, attr.max_sge }
        SrqInit = ibv_srq_init_attr_ex + size_of { attr, comp_mask, srq_type, pd, xrcd, cq }
        BasicQpInit = ibv_qp_init_attr + size_of { send_cq, recv_cq, srq, cap, qp_type, sq_sig_all }
        QpInit = ibv_qp_init_attr_ex + size_of {
            send_cq, recv_cq, srq, cap, qp_type, sq_sig_all, comp_mask, pd, xrcd, create_flags,
            max_tso_header, rwq_ind_tbl, rx_hash_conf.rx_hash_key_len, rx_hash_conf.rx_hash_key,
            rx_hash_conf.rx_hash_fields_mask, send_ops_flags
        }
        attributes::Qp = ibv_qp_attr + size_of {
            qp_state, cur_qp_state, path_mtu, cap, ah_attr, alt_ah_attr, pkey_index, max_rd_atomic,
            max_dest_rd_atomic, port_num
        }
        WqInit = ibv_wq_init_attr + size_of { wq_type, max_wr, max_sge, pd, cq, comp_mask, create_flags }
        attributes::Wq = ibv_wq_attr + size_of { attr_mask, wq_state }
        attributes::Values = ibv_values_ex + size_of { raw_clock }
        ParentDomainInit = ibv_parent_domain_init_attr + size_of { td, comp_mask, alloc, free, pd_context }
    }
    constants! { claims:
        IBV_QPT_RC = QpType::Rc as u32, IBV_QPT_UD = QpType::Ud as u32,
        IBV_QPT_RAW_PACKET = QpType::RawPacket as u32, IBV_QPT_XRC_RECV = QpType::XrcReceive as u32,
        IBV_QP_INIT_ATTR_MAX_TSO_HEADER = QpInit::HAS_TSO_HEADER,
        IBV_QP_INIT_ATTR_RX_HASH = QpInit::HAS_RECEIVE_HASH,
        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = QpInit::HAS_SEND_OPS,
        IBV_SRQ_INIT_ATTR_CQ = SrqInit::HAS_CQ, IBV_SRQT_XRC = SrqInit::XRC,
        IBV_WC_STANDARD_FLAGS = CqInit::STANDARD_FIELDS,
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP = CqInit::TIMESTAMP,
        IBV_WQ_FLAGS_SCATTER_FCS = WqInit::SCATTER_FCS,
        IBV_DEVICE_UD_IP_CSUM = attributes::Device::UD_IP_CSUM,
        IBV_DEVICE_RAW_IP_CSUM = attributes::Device::RAW_IP_CSUM,
        IBV_ACCESS_REMOTE_ATOMIC = access::REMOTE_ATOMIC, IBV_ACCESS_ZERO_BASED = access::ZERO_BASED,
    }
    assert_eq!(claims.objections(), "");
}

#[test]
fn direct_verbs_match_the_headers() {
    let mut claims = Claims::default();
    structures! { claims:
        mlx4dv::Qp = mlx4dv_qp + size_of {
            sdb, doorbell_qpn, sq.wqe_cnt, sq.wqe_shift, sq.offset, rq, buf.buf, buf.length, comp_mask, uar_mmap_offset
        }
        mlx4dv::Cq = mlx4dv_cq + size_of { cqe_cnt, cqn, set_ci_db, arm_db, arm_sn, cqe_size, comp_mask, cq_uar }
        mlx4dv::Srq = mlx4dv_srq + size_of { wqe_shift, head, tail, db }
        mlx4dv::Wq = mlx4dv_rwq + size_of { rq, buf }
        mlx4dv::Objects = mlx4dv_obj + size_of { qp.out, cq, srq, rwq }
        mlx4dv::QpInit = mlx4dv_qp_init_attr + size_of { inl_recv_sz }
        mlx4dv::Context = mlx4dv_context + size_of { max_inl_recv_sz, comp_mask }
        mlx4dv::Allocators = mlx4dv_ctx_allocators + size_of { alloc, free, data }
    }
    constants! { claims:
        MLX4DV_SET_CTX_ATTR_LOG_WQS_RANGE_SZ = mlx4dv::SET_LOG_WQ_RANGE,
        MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS = mlx4dv::SET_ALLOCATORS,
    }
    assert_eq!(claims.objections(), "");
}
