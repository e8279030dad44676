//! Modifying and querying a QP.

use std::time::Instant;

use ferrule_transport::{Access, AhAttr, Gid, GlobalRoute, QpAttributes, QpState};

use crate::abi::object::ObjectType;
use crate::abi::qp::{QpType, TWENTY_FOUR_BITS};
use crate::abi::uverbs::{HandleRequest, ModifyQp, QpDest, QueryQpResponse};
use crate::neighbour;
use crate::port::{mtu_bytes, mtu_code};
use crate::refusal::Refusal;
use crate::state::{AltPath, Call, Qp};
use crate::transitions::{self, QpAttrMask, STATES};

/// `enum ibv_mig_state`.
const MIGRATED: u8 = 0;
const ARMED: u8 = 2;
/// The card's fields for timers have five bits, and those for retry counts three.
const TIMER_BITS: u8 = 0x1f;
const RETRY_BITS: u8 = 7;

fn state(field: &'static str, code: u8) -> Result<QpState, Refusal> {
    Refusal::unless_in(field, code, 0..=QpState::Error as u8)?;
    Ok(STATES[usize::from(code)])
}

fn destination(path: AhAttr) -> QpDest {
    let GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class } =
        path.global.unwrap_or_default();
    QpDest {
        dgid: dgid.0,
        flow_label,
        dlid: path.dlid,
        reserved: 0,
        sgid_index,
        hop_limit,
        traffic_class,
        sl: path.service_level,
        src_path_bits: path.source_path_bits,
        static_rate: path.static_rate,
        is_global: path.global.is_some().into(),
        port_num: path.port,
    }
}

/// Takes over the attributes that can have any value.
fn copy_plain_values(attributes: &mut QpAttributes, request: &ModifyQp, mask: QpAttrMask) {
    for attribute in mask {
        match attribute {
            QpAttrMask::EN_SQD_ASYNC_NOTIFY => {
                attributes.notify_drained = request.en_sqd_async_notify != 0
            }
            QpAttrMask::ACCESS_FLAGS => {
                let remote = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
                attributes.access = Access::from_bits_truncate(request.qp_access_flags) & remote;
            }
            QpAttrMask::QKEY => attributes.qkey = request.qkey,
            QpAttrMask::TIMEOUT => attributes.timeout = request.timeout & TIMER_BITS,
            QpAttrMask::MIN_RNR_TIMER => {
                attributes.min_rnr_timer = request.min_rnr_timer & TIMER_BITS
            }
            QpAttrMask::RETRY_CNT => attributes.retry_count = request.retry_cnt & RETRY_BITS,
            QpAttrMask::RNR_RETRY => attributes.rnr_retry = request.rnr_retry & RETRY_BITS,
            QpAttrMask::RQ_PSN => attributes.rq_psn = request.rq_psn & TWENTY_FOUR_BITS,
            QpAttrMask::SQ_PSN => attributes.sq_psn = request.sq_psn & TWENTY_FOUR_BITS,
            QpAttrMask::DEST_QPN => attributes.dest_qpn = request.dest_qp_num & TWENTY_FOUR_BITS,
            _ => {}
        }
    }
}

impl Call<'_> {
    /// Checks a path that must leave through `port`.
    fn checked_path(
        &self,
        field: &'static str,
        given: &QpDest,
        port: u8,
    ) -> Result<AhAttr, Refusal> {
        let &QpDest { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = given;
        let gids = &self.port_spec(field, given.port_num)?.gids;
        if given.port_num != port {
            return Err(Refusal::OtherPort { field, value: given.port_num, port });
        }
        if given.is_global != 0 {
            Refusal::unless_in(
                "grh.sgid_index",
                sgid_index.into(),
                0..=self.device.model.limits.gids - 1,
            )?;
            if gids[usize::from(sgid_index)] == Gid::default() {
                return Err(Refusal::EmptyGid { port, index: sgid_index });
            }
            if self.device.model.is_ethernet() {
                neighbour::source_gid(self.fabric, self.device.port(port), sgid_index, Gid(dgid))?;
            }
        } else if self.device.model.is_ethernet() {
            return Err(Refusal::NoGrh(port));
        }
        let route =
            GlobalRoute { dgid: Gid(dgid), flow_label, sgid_index, hop_limit, traffic_class };
        Ok(AhAttr {
            dlid: given.dlid,
            service_level: given.sl,
            source_path_bits: given.src_path_bits,
            static_rate: given.static_rate,
            port,
            global: (given.is_global != 0).then_some(route),
        })
    }

    fn checked_pkey_index(&self, field: &'static str, index: u16) -> Result<u16, Refusal> {
        Refusal::unless_in(field, index, 0..=self.device.model.limits.pkeys - 1).map(|()| index)
    }

    /// Takes over the attributes that the card has limits for.
    fn copy_limited_values(
        &self,
        attributes: &mut QpAttributes,
        request: &ModifyQp,
        mask: QpAttrMask,
    ) -> Result<(), Refusal> {
        let limits = &self.device.model.limits;
        // The port's bit is below the path's, so the path is checked against the new port.
        for attribute in mask {
            match attribute {
                QpAttrMask::PKEY_INDEX => {
                    attributes.pkey_index =
                        self.checked_pkey_index("pkey_index", request.pkey_index)?
                }
                QpAttrMask::PORT => {
                    attributes.port =
                        self.port_spec("port_num", request.port_num).map(|_| request.port_num)?
                }
                QpAttrMask::AV => {
                    attributes.path =
                        self.checked_path("ah_attr.port_num", &request.dest, attributes.port)?
                }
                QpAttrMask::PATH_MTU => {
                    let bytes = mtu_bytes(request.path_mtu).filter(|&bytes| bytes <= limits.mtu);
                    attributes.path_mtu = bytes
                        .ok_or(Refusal::PathMtu { code: request.path_mtu, most: limits.mtu })?;
                }
                QpAttrMask::MAX_QP_RD_ATOMIC => {
                    let (depth, limit) = (request.max_rd_atomic, limits.max_qp_init_rd_atom);
                    Refusal::unless_within(
                        "max_rd_atomic",
                        depth,
                        "the device's max_qp_init_rd_atom",
                        limit,
                    )?;
                    attributes.max_rd_atomic = depth;
                }
                QpAttrMask::MAX_DEST_RD_ATOMIC => {
                    let (depth, limit) = (request.max_dest_rd_atomic, limits.max_qp_rd_atom);
                    Refusal::unless_within(
                        "max_dest_rd_atomic",
                        depth,
                        "the device's max_qp_rd_atom",
                        limit,
                    )?;
                    attributes.max_dest_rd_atomic = depth;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn checked_alt_path(&self, request: &ModifyQp) -> Result<AltPath, Refusal> {
        if self.device.model.is_ethernet() {
            return Err(Refusal::Invalid("RoCE has no alternate paths\nremove IBV_QP_ALT_PATH"));
        }
        Ok(AltPath {
            path: self.checked_path(
                "alt_ah_attr.port_num",
                &request.alt_dest,
                request.alt_port_num,
            )?,
            pkey_index: self.checked_pkey_index("alt_pkey_index", request.alt_pkey_index)?,
            timeout: request.alt_timeout & TIMER_BITS,
            armed: false,
        })
    }
}

impl AltPath {
    fn set_migration_state(&mut self, state: u8, attributes: &mut QpAttributes) {
        if state == MIGRATED && self.armed {
            let Self { path, pkey_index, timeout, .. } = *self;
            *attributes =
                QpAttributes { port: path.port, path, pkey_index, timeout, ..*attributes };
        }
        self.armed = state != MIGRATED && self.path.port != 0;
    }
}

impl Call<'_> {
    pub fn modify_qp(&mut self, request: ModifyQp) -> Result<(), Refusal> {
        let qpn = self.context.objects.number(ObjectType::Qp, request.handle)?;
        self.qp = Some(self.device.qp(qpn));
        let (&mut Qp { qp_type, mut alt_path, wq_table, .. }, mut attributes) =
            self.find_qp(qpn)?;
        Refusal::unless_among("attr_mask", request.attr_mask, QpAttrMask::all().bits())?;
        let mask = QpAttrMask::from_bits_retain(request.attr_mask) - qp_type.ignored_attributes();

        let from = attributes.state;
        if mask.contains(QpAttrMask::STATE) {
            attributes.state = state("qp_state", request.qp_state)?;
        }
        transitions::check(qp_type, from, attributes.state, mask)?;
        if mask.contains(QpAttrMask::CUR_STATE) {
            let claimed = state("cur_qp_state", request.cur_qp_state)?;
            (claimed == from)
                .then_some(())
                .ok_or(Refusal::CurrentState { claimed, actual: from })?;
        }
        if mask.contains(QpAttrMask::PORT)
            && qp_type == QpType::RawPacket
            && !self.device.model.is_ethernet()
        {
            return Err(Refusal::Invalid(
                "a raw-packet QP needs an Ethernet port\nuse --card connectx3-roce",
            ));
        }

        copy_plain_values(&mut attributes, &request, mask);
        self.copy_limited_values(&mut attributes, &request, mask)?;
        if mask.contains(QpAttrMask::ALT_PATH) {
            alt_path = self.checked_alt_path(&request)?;
        }
        if mask.contains(QpAttrMask::PATH_MIG_STATE) {
            alt_path.set_migration_state(request.path_mig_state, &mut attributes);
        }
        if let Some(wq_table) = wq_table {
            self.modify_rss_qp(wq_table, from, &attributes)?;
            self.find_qp(qpn)?.0.holds_wqs = true;
        }

        let is_reset = attributes.state == QpState::Reset;
        self.find_qp(qpn)?.0.alt_path = if is_reset { AltPath::default() } else { alt_path };
        Ok(self.fabric.modify_qp(Instant::now(), self.device.qp(qpn), attributes)?)
    }

    pub fn query_qp(
        &mut self,
        HandleRequest { handle }: HandleRequest,
    ) -> Result<QueryQpResponse, Refusal> {
        let qpn = self.context.objects.number(ObjectType::Qp, handle)?;
        let sq_draining = self.fabric.qp_is_draining(self.device.qp(qpn)).into();
        let (&mut Qp { caps, signal_all, alt_path, wq_table, .. }, attributes) =
            self.find_qp(qpn)?;
        if wq_table.is_some() {
            return Err(Refusal::Unsupported("an RSS QP cannot be queried"));
        }
        // The card keeps a read depth as a logarithm, so the driver says "none" through the rights.
        let depth = |asked: u8| match attributes.state {
            QpState::Reset => 0,
            _ => asked.checked_next_power_of_two().unwrap_or(asked),
        };
        let access = match attributes.max_dest_rd_atomic {
            0 => attributes.access & Access::REMOTE_WRITE,
            _ => attributes.access,
        };
        Ok(QueryQpResponse {
            dest: destination(attributes.path),
            alt_dest: destination(alt_path.path),
            caps,
            qkey: attributes.qkey,
            rq_psn: attributes.rq_psn,
            sq_psn: attributes.sq_psn,
            dest_qp_num: attributes.dest_qpn,
            qp_access_flags: access.bits(),
            pkey_index: attributes.pkey_index,
            alt_pkey_index: alt_path.pkey_index,
            qp_state: attributes.state as u8,
            cur_qp_state: attributes.state as u8,
            path_mtu: mtu_code(attributes.path_mtu),
            path_mig_state: if alt_path.armed { ARMED } else { MIGRATED },
            sq_draining,
            max_rd_atomic: depth(attributes.max_rd_atomic),
            max_dest_rd_atomic: depth(attributes.max_dest_rd_atomic),
            min_rnr_timer: attributes.min_rnr_timer,
            port_num: attributes.port,
            timeout: attributes.timeout,
            retry_cnt: attributes.retry_count,
            rnr_retry: attributes.rnr_retry,
            alt_port_num: alt_path.path.port,
            alt_timeout: alt_path.timeout,
            sq_sig_all: signal_all.into(),
            reserved: [0; _],
        })
    }
}
