//! Queries of the device, its ports and their GIDs.

use ferrule_rings::Format;
use ferrule_transport::Gid;

use crate::abi::qp::QpType;
use crate::abi::uverbs::{
    DeviceAttributes, ExtendedDeviceAttributes, Extension, GidEntry, PortAttributes,
};
use crate::driver::{self, mlx4::RSS_TABLE_SIZE};
use crate::model::{CLOCK_KHZ, IEEE_VENDOR, Model};
use crate::port::{NodeId, PORTS, SM_LID, mtu_code};
use crate::refusal::Refusal;
use crate::state::Call;

fn device_attributes(model: &Model, node: NodeId) -> DeviceAttributes {
    const ATOMIC_HCA: u32 = 1;
    const ACK_DELAY: u8 = 15;
    const PAGES_FROM_512_BYTES: u64 = 0xffff_fe00;
    const PAGES_FROM_4_KIB: u64 = 0xffff_f000;
    let limits = &model.limits;
    let is_mlx4 = model.format == Format::Mlx4;
    DeviceAttributes {
        fw_ver: model
            .firmware
            .iter()
            .fold(0, |version, &part| version << u16::BITS | u64::from(part)),
        node_guid: node.guid().to_be_bytes(),
        sys_image_guid: node.system_guid().to_be_bytes(),
        max_mr_size: u64::MAX,
        page_size_cap: if is_mlx4 { PAGES_FROM_512_BYTES } else { PAGES_FROM_4_KIB },
        vendor_id: IEEE_VENDOR,
        vendor_part_id: model.part_id.into(),
        hw_ver: model.hardware_revision,
        max_qp: limits.max_qp,
        max_qp_wr: limits.max_qp_wr,
        device_cap_flags: model.capabilities,
        max_sge: limits.max_sge,
        max_sge_rd: limits.max_sge_rd,
        max_cq: limits.max_cq,
        max_cqe: limits.max_cqe,
        max_mr: limits.max_mr,
        max_pd: limits.max_pd,
        max_qp_rd_atom: limits.max_qp_rd_atom.into(),
        max_res_rd_atom: u32::from(limits.max_qp_rd_atom) * limits.max_qp,
        max_qp_init_rd_atom: limits.max_qp_init_rd_atom.into(),
        atomic_cap: ATOMIC_HCA,
        max_mcast_grp: limits.max_mcast_grp,
        max_mcast_qp_attach: limits.max_mcast_qp_attach,
        max_total_mcast_qp_attach: limits.max_mcast_grp * limits.max_mcast_qp_attach,
        max_ah: if is_mlx4 { i32::MAX.unsigned_abs() } else { 0 },
        max_srq: limits.max_srq,
        max_srq_wr: limits.max_srq_wr,
        max_srq_sge: limits.max_srq_sge,
        max_pkeys: limits.pkeys,
        local_ca_ack_delay: ACK_DELAY,
        phys_port_cnt: *PORTS.end(),
        ..DeviceAttributes::default()
    }
}

impl Call<'_> {
    pub fn query_device(&mut self) -> Result<ExtendedDeviceAttributes, Refusal> {
        const TIMESTAMP_BITS: u32 = 48;
        const SCATTER_FCS: u32 = 1 << 1;
        let model = self.device.model;
        driver::of(model).describe_device(self)?;
        let mut attributes = ExtendedDeviceAttributes {
            base: device_attributes(model, self.device.node),
            extension: Extension::of::<ExtendedDeviceAttributes>(),
            device_cap_flags_ex: model.capabilities.into(),
            ..ExtendedDeviceAttributes::default()
        };
        if model.format == Format::Mlx4 {
            (attributes.timestamp_mask, attributes.hca_core_clock) =
                ((1 << TIMESTAMP_BITS) - 1, CLOCK_KHZ.into());
            (attributes.max_cq_moderation_count, attributes.max_cq_moderation_period) =
                (u16::MAX, u16::MAX);
        }
        if model.is_ethernet() {
            attributes.rss_qp_types = 1 << QpType::RawPacket as u32;
            attributes.max_rwq_indirection_tables = model.limits.max_qp;
            attributes.max_rwq_indirection_table_size = RSS_TABLE_SIZE;
            attributes.max_wq_type_rq = model.limits.max_qp;
            attributes.raw_packet_caps = SCATTER_FCS;
        }
        Ok(attributes)
    }

    pub fn query_port(&mut self, port: u8) -> Result<PortAttributes, Refusal> {
        const WIDTH_4X: u8 = 2;
        const INFINIBAND: u8 = 1;
        const ETHERNET: u8 = 2;
        const GRH_REQUIRED: u8 = 1;
        const SUBNET_TIMEOUT: u8 = 18;
        const TWO_LANES: u8 = 2;
        const EIGHT_LANES: u8 = 4;
        let (model, spec) = (self.device.model, self.port_spec("port_num", port)?);
        let [(state, _), (phys_state, _)] =
            model.link.states(self.fabric.port_is_up(self.device.port(port)));
        let common = PortAttributes {
            port_cap_flags: model.link.capabilities(),
            max_msg_sz: model.limits.max_message,
            gid_tbl_len: model.limits.gids.into(),
            pkey_tbl_len: model.limits.pkeys,
            lid: spec.lid,
            state,
            max_mtu: mtu_code(model.limits.mtu),
            active_mtu: mtu_code(spec.mtu),
            active_width: WIDTH_4X,
            active_speed: model.link.speed().active_speed,
            phys_state,
            ..PortAttributes::default()
        };
        Ok(if model.is_ethernet() {
            PortAttributes {
                link_layer: ETHERNET,
                flags: GRH_REQUIRED,
                max_vl_num: TWO_LANES,
                ..common
            }
        } else {
            PortAttributes {
                link_layer: INFINIBAND,
                sm_lid: SM_LID,
                subnet_timeout: SUBNET_TIMEOUT,
                max_vl_num: EIGHT_LANES,
                ..common
            }
        })
    }

    pub fn query_gid(&self, port: u32, index: u32) -> Result<GidEntry, Refusal> {
        const TYPE_IB: u32 = 0;
        const TYPE_ROCE_V1: u32 = 1;
        let (model, spec) = (self.device.model, self.port_spec("port_num", port)?);
        Refusal::unless_in("the GID index", index, 0..=u32::from(model.limits.gids) - 1)?;
        let gid = Some(spec.gids[index as usize])
            .filter(|&gid| gid != Gid::default())
            .ok_or(Refusal::NoGid)?;
        let gid_type = if model.is_ethernet() { TYPE_ROCE_V1 } else { TYPE_IB };
        Ok(GidEntry {
            gid: gid.0,
            index,
            port,
            gid_type,
            netdev_ifindex: self.device.netdev_of(gid).map_or(0, |(_, index)| index),
        })
    }

    pub fn query_gid_table(&self) -> Vec<GidEntry> {
        let places = PORTS
            .flat_map(|port| (0..self.device.model.limits.gids).map(move |index| (port, index)));
        places.filter_map(|(port, index)| self.query_gid(port.into(), index.into()).ok()).collect()
    }
}
