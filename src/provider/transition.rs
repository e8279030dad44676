//! The rules of `ibv_modify_qp`. The kernel enforces them and answers only EINVAL, so they are here
//! to name the one that a refused call broke.

use super::ah::port_for;
use super::{Context, Family};
use crate::error::{Error, Result};
use crate::ibv::verbs::QpAttr;
use crate::ibv::verbs::qp_mask::{self, *};
use crate::ibv::verbs::qp_state::{self, *};
use crate::request::QpType;

/// The attributes that mean anything to a type of QP.
fn attributes_of(qp_type: QpType) -> u32 {
    const ANY: u32 = CUR_STATE | EN_SQD_ASYNC_NOTIFY | PORT | PKEY_INDEX | SQ_PSN;
    const CONNECTED: u32 =
        ANY | ACCESS_FLAGS | AV | PATH_MTU | DEST_QPN | RQ_PSN | ALT_PATH | PATH_MIG_STATE;
    const REQUESTER: u32 = TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC;
    const RESPONDER: u32 = MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER;
    match qp_type {
        QpType::RawPacket => PORT,
        QpType::Ud => ANY | QKEY,
        QpType::Uc => CONNECTED,
        QpType::Rc => CONNECTED | REQUESTER | RESPONDER,
        QpType::XrcSend => CONNECTED | REQUESTER,
        QpType::XrcReceive => CONNECTED | TIMEOUT | RESPONDER,
    }
}

/// The attributes that an edge requires and allows, of those that the QP's type has.
fn edge(qp_type: QpType, from: u32, to: u32) -> Option<(u32, u32)> {
    const IDENTITY: u32 = PKEY_INDEX | PORT | QKEY | ACCESS_FLAGS;
    const RELIABILITY: u32 = TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC;
    const RUNNING: u32 =
        CUR_STATE | QKEY | ACCESS_FLAGS | ALT_PATH | PATH_MIG_STATE | MIN_RNR_TIMER;
    let is_reliable = attributes_of(qp_type) & TIMEOUT != 0;
    let (required, optional) = match (from, to) {
        (RESET, INIT) => (IDENTITY, 0),
        (INIT, INIT) if qp_type == QpType::RawPacket => (0, 0),
        (INIT, INIT) => (0, IDENTITY),
        (INIT, RTR) => (
            AV | PATH_MTU | DEST_QPN | RQ_PSN | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER,
            IDENTITY & !PORT | ALT_PATH,
        ),
        (RTR, RTS) => (SQ_PSN | RELIABILITY, RUNNING),
        (RTS | SQD, RTS) => (0, RUNNING),
        (RTS, SQD) => (0, EN_SQD_ASYNC_NOTIFY),
        (SQD, SQD) => {
            let port = if is_reliable { PORT } else { 0 };
            (0, RUNNING & !CUR_STATE | PKEY_INDEX | port | AV | RELIABILITY | MAX_DEST_RD_ATOMIC)
        }
        (SQE, RTS) if is_reliable => (0, 0),
        (SQE, RTS) => (0, CUR_STATE | QKEY | ACCESS_FLAGS),
        (_, RESET) | (INIT..=ERR, ERR) => (0, 0),
        _ => return None,
    };
    Some((required & attributes_of(qp_type), optional & attributes_of(qp_type)))
}

fn check_edge(qp_type: QpType, from: u32, to: u32, mask: u32) -> Result<()> {
    let name = |state: u32| {
        let rule = "no QP state has that number";
        qp_state::NAMES.get(state as usize).copied().ok_or(Error::invalid("qp_state", state, rule))
    };
    let edge = edge(qp_type, from, to);
    let (from, to) = (name(from)?, name(to)?);
    let (required, optional) = edge.ok_or(Error::BadTransition { from, to })?;
    let wrong = [(required & !mask, true), (mask & !(STATE | required | optional), false)];
    for (bits, required) in wrong {
        if let Some(&(_, attribute)) = qp_mask::NAMES.iter().find(|(bit, _)| bits & bit != 0) {
            return Err(Error::BadAttribute { from, to, attribute, required });
        }
    }
    Ok(())
}

/// The first rule that modifying a QP in state `from` would break.
pub fn check<F: Family>(
    context: &Context<F>,
    qp_type: QpType,
    from: u32,
    attr: &QpAttr,
    mask: u32,
) -> Result<()> {
    let has = |bit| mask & bit != 0;
    let from = if has(CUR_STATE) { attr.cur_qp_state } else { from };
    check_edge(qp_type, from, if has(STATE) { attr.qp_state } else { from }, mask)?;
    if has(AV) {
        port_for(context, &attr.ah_attr)?;
    }
    if has(ALT_PATH) {
        port_for(context, &attr.alt_ah_attr)?;
    }
    if has(PATH_MTU) && !(1..=5).contains(&attr.path_mtu) {
        let rule = "it must be one of IBV_MTU_256 (1) to IBV_MTU_4096 (5)";
        return Err(Error::invalid("path_mtu", attr.path_mtu, rule));
    }
    let limits = &context.limits;
    if has(MAX_QP_RD_ATOMIC) {
        let (asked, limit) = (attr.max_rd_atomic.into(), limits.max_qp_init_rd_atom);
        Error::at_most("max_rd_atomic", asked, "max_qp_init_rd_atom", limit)?;
    }
    if has(MAX_DEST_RD_ATOMIC) {
        let asked = attr.max_dest_rd_atomic.into();
        Error::at_most("max_dest_rd_atomic", asked, "max_qp_rd_atom", limits.max_qp_rd_atom)?;
    }
    if has(PKEY_INDEX) {
        let last = u32::from(limits.max_pkeys).saturating_sub(1);
        Error::at_most("pkey_index", attr.pkey_index.into(), "the last P_Key index", last)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(qp_type: QpType, from: u32, to: u32, mask: u32) -> String {
        check_edge(qp_type, from, to, STATE | mask).err().map(|e| e.to_string()).unwrap_or_default()
    }

    #[test]
    fn the_usual_way_to_rts_breaks_no_rule() {
        let to_rtr = AV | PATH_MTU | DEST_QPN | RQ_PSN;
        let to_rts = SQ_PSN | TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC;
        let connected = PKEY_INDEX | PORT | ACCESS_FLAGS;
        for (qp_type, masks) in [
            (QpType::Rc, [connected, to_rtr | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER, to_rts]),
            (QpType::Uc, [connected, to_rtr, SQ_PSN]),
            (QpType::XrcSend, [connected, to_rtr, to_rts]),
            (QpType::Ud, [PKEY_INDEX | PORT | QKEY, 0, SQ_PSN]),
            (QpType::RawPacket, [PORT, 0, 0]),
        ] {
            for (from, mask) in (RESET..).zip(masks) {
                assert_eq!(reason(qp_type, from, from + 1, mask), "", "{qp_type} from {from}");
            }
        }
    }

    #[test]
    fn the_broken_rule_is_named() {
        assert_eq!(reason(QpType::Rc, RESET, RTS, 0), "a QP cannot go from RESET to RTS");
        assert_eq!(
            reason(QpType::Ud, RESET, INIT, PKEY_INDEX | PORT),
            "going from RESET to INIT requires IBV_QP_QKEY in attr_mask"
        );
        assert_eq!(
            reason(QpType::Uc, RTR, RTS, SQ_PSN | TIMEOUT),
            "going from RTR to RTS does not allow IBV_QP_TIMEOUT in attr_mask"
        );
    }
}
