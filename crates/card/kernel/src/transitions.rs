//! The QP state machine: which transitions exist, and which attributes each needs and allows.

use std::fmt;

use ferrule_transport::QpState::{
    self, Error, Init, ReadyToReceive, ReadyToSend, Reset, SendDrain, SendError,
};

use crate::abi::qp::QpType;
use crate::refusal::Refusal;

bitflags::bitflags! {
    /// `enum ibv_qp_attr_mask`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct QpAttrMask: u32 {
        const STATE = 1 << 0;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
    }
}

impl fmt::Display for QpAttrMask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter_names().map(|(name, _)| format!("IBV_QP_{name}")).collect();
        f.write_str(&names.join(" | "))
    }
}

/// What only the side that sends reliable requests has.
const REQUESTER: QpAttrMask =
    QpAttrMask::MAX_QP_RD_ATOMIC.union(QpAttrMask::RETRY_CNT).union(QpAttrMask::RNR_RETRY);
/// What only the side that answers them has.
const RESPONDER: QpAttrMask = QpAttrMask::MAX_DEST_RD_ATOMIC.union(QpAttrMask::MIN_RNR_TIMER);

impl QpType {
    /// The attributes that the kernel drops without complaint, so that XRC QPs can be set up like RC ones.
    pub fn ignored_attributes(self) -> QpAttrMask {
        match self {
            QpType::XrcSend => RESPONDER,
            QpType::XrcReceive => REQUESTER,
            _ => QpAttrMask::empty(),
        }
    }

    /// The attributes that take a QP of this type to `state` from the state before it.
    pub fn needs_to_reach(self, state: QpState) -> QpAttrMask {
        let before = STATES[(state as usize).saturating_sub(1)];
        rule(self, before, state)
            .map_or(QpAttrMask::empty(), |(required, _)| required & self.attributes())
    }

    /// The attributes that a QP of this type has at all.
    fn attributes(self) -> QpAttrMask {
        let unconnected = QpAttrMask::CUR_STATE
            | QpAttrMask::EN_SQD_ASYNC_NOTIFY
            | QpAttrMask::PKEY_INDEX
            | QpAttrMask::PORT
            | QpAttrMask::SQ_PSN;
        let reliable = QpAttrMask::all() - QpAttrMask::QKEY - QpAttrMask::CAP;
        match self {
            QpType::Rc | QpType::XrcSend | QpType::XrcReceive => {
                reliable - self.ignored_attributes()
            }
            QpType::Uc => reliable - REQUESTER - RESPONDER - QpAttrMask::TIMEOUT,
            QpType::Ud => unconnected | QpAttrMask::QKEY,
            QpType::RawPacket => QpAttrMask::PORT,
        }
    }
}

/// The required and the optional attributes of a transition, before those that the QP's type lacks are taken out.
fn rule(qp_type: QpType, from: QpState, to: QpState) -> Option<(QpAttrMask, QpAttrMask)> {
    let none = QpAttrMask::empty();
    let keys = QpAttrMask::QKEY | QpAttrMask::ACCESS_FLAGS;
    let placement = keys | QpAttrMask::PKEY_INDEX | QpAttrMask::PORT;
    let running = keys
        | QpAttrMask::CUR_STATE
        | QpAttrMask::ALT_PATH
        | QpAttrMask::PATH_MIG_STATE
        | QpAttrMask::MIN_RNR_TIMER;
    let unreliable = matches!(qp_type, QpType::Uc | QpType::Ud | QpType::RawPacket);
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (none, none),
        (Reset, Init) => (placement, none),
        (Init, Init) if qp_type == QpType::RawPacket => (none, none),
        (Init, Init) => (none, placement),
        (Init, ReadyToReceive) => (
            QpAttrMask::AV
                | QpAttrMask::PATH_MTU
                | QpAttrMask::DEST_QPN
                | QpAttrMask::RQ_PSN
                | RESPONDER,
            keys | QpAttrMask::PKEY_INDEX | QpAttrMask::ALT_PATH,
        ),
        (ReadyToReceive, ReadyToSend) => {
            (QpAttrMask::SQ_PSN | QpAttrMask::TIMEOUT | REQUESTER, running)
        }
        (ReadyToSend | SendDrain, ReadyToSend) => (none, running),
        (ReadyToSend, SendDrain) => (none, QpAttrMask::EN_SQD_ASYNC_NOTIFY),
        (SendDrain, SendDrain) => {
            let path = keys
                | QpAttrMask::PKEY_INDEX
                | QpAttrMask::AV
                | QpAttrMask::ALT_PATH
                | QpAttrMask::PATH_MIG_STATE;
            (
                none,
                if unreliable {
                    path
                } else {
                    path | QpAttrMask::PORT | QpAttrMask::TIMEOUT | REQUESTER | RESPONDER
                },
            )
        }
        (SendError, ReadyToSend) => {
            (none, if unreliable { keys | QpAttrMask::CUR_STATE } else { none })
        }
        _ => return None,
    })
}

pub const STATES: [QpState; 7] =
    [Reset, Init, ReadyToReceive, ReadyToSend, SendDrain, SendError, Error];

pub fn check(qp_type: QpType, from: QpState, to: QpState, mask: QpAttrMask) -> Result<(), Refusal> {
    let Some((required, optional)) = rule(qp_type, from, to) else {
        let reachable = STATES.into_iter().filter(|&state| rule(qp_type, from, state).is_some());
        let reachable = reachable.map(|state| state.to_string()).collect::<Vec<_>>().join(", ");
        return Err(Refusal::Transition { from, to, reachable });
    };
    let missing = (required & qp_type.attributes()) - mask;
    let forbidden = mask - QpAttrMask::STATE - ((required | optional) & qp_type.attributes());
    if missing.is_empty() && forbidden.is_empty() {
        return Ok(());
    }
    let changes = [(missing, "add the missing"), (forbidden, "remove the forbidden")];
    let changes = changes
        .iter()
        .filter(|(mask, _)| !mask.is_empty())
        .map(|(mask, verb)| format!("{verb} {mask}"));
    Err(Refusal::Attributes {
        qp_type,
        from,
        to,
        changes: changes.collect::<Vec<_>>().join(", and "),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The required masks of the tables in `ibv_modify_qp(3)`, for RESET to INIT, INIT to RTR and RTR to RTS.
    const MANUAL: [(QpType, [u32; 3]); 4] = [
        (QpType::Rc, [0x39, 0x12_9181, 0x1_2e01]),
        (QpType::Uc, [0x39, 0x10_1181, 0x1_0001]),
        (QpType::Ud, [0x71, 0x1, 0x1_0001]),
        (QpType::RawPacket, [0x21, 0x1, 0x1]),
    ];

    #[test]
    fn the_masks_of_the_manual_page_pass_and_need_every_bit() {
        for (qp_type, masks) in MANUAL {
            for (step, mask) in STATES.windows(2).zip(masks.map(QpAttrMask::from_bits_retain)) {
                assert!(check(qp_type, step[0], step[1], mask).is_ok(), "{qp_type} to {}", step[1]);
                for bit in mask - QpAttrMask::STATE {
                    let refusal =
                        check(qp_type, step[0], step[1], mask - bit).unwrap_err().to_string();
                    assert!(refusal.ends_with(&format!("add the missing {bit}")), "{refusal}");
                }
            }
        }
    }

    #[test]
    fn attributes_of_another_type_are_named() {
        let mask = QpAttrMask::STATE | QpAttrMask::TIMEOUT | QpAttrMask::RETRY_CNT;
        let refusal = check(QpType::Uc, ReadyToReceive, ReadyToSend, mask).unwrap_err().to_string();
        assert!(refusal.contains(
            "missing IBV_QP_SQ_PSN, and remove the forbidden IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT"
        ));
    }

    #[test]
    fn a_skipped_state_lists_the_reachable_ones() {
        let refusal =
            check(QpType::Rc, Init, ReadyToSend, QpAttrMask::STATE).unwrap_err().to_string();
        assert!(
            refusal.contains("from INIT to RTS") && refusal.contains("RESET, INIT, RTR, ERR"),
            "{refusal}"
        );
    }
}
