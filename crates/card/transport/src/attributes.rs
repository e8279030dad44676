//! What the driver tells the card about a QP.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::{Access, Gid};

/// The state of a QP, with the values of `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum QpState {
    #[default]
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    SendDrain = 4,
    SendError = 5,
    Error = 6,
}

impl QpState {
    pub(crate) fn receives(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }
}

impl fmt::Display for QpState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reset => "RESET",
            Self::Init => "INIT",
            Self::ReadyToReceive => "RTR",
            Self::ReadyToSend => "RTS",
            Self::SendDrain => "SQD",
            Self::SendError => "SQE",
            Self::Error => "ERR",
        })
    }
}

/// The part of a path that goes into a global route header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// Where a QP's packets go: `struct ibv_ah_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AhAttr {
    pub dlid: u16,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub port: u8,
    pub global: Option<GlobalRoute>,
}

/// A QP's context. To modify a QP, query these, change some and pass them all back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpAttributes {
    pub state: QpState,
    pub port: u8,
    pub pkey_index: u16,
    pub qkey: u32,
    /// What the peer may do.
    pub access: Access,
    pub path: AhAttr,
    /// In bytes.
    pub path_mtu: u32,
    pub dest_qpn: u32,
    /// The PSN of the next packet to send.
    pub sq_psn: u32,
    /// The PSN of the next packet expected.
    pub rq_psn: u32,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    /// Raise an event once the send queue has drained, on entering SQD.
    pub notify_drained: bool,
}

/// How many packets carry `length` bytes. An empty message takes one too.
pub(crate) fn packets(length: u64, mtu: u32) -> u64 {
    length.div_ceil(mtu.max(1).into()).max(1)
}

/// The PSN that follows a message of `length` bytes.
pub(crate) fn psn_after(psn: u32, length: u64, mtu: u32) -> u32 {
    const PSN_MODULUS: u64 = 1 << 24;
    ((u64::from(psn) + packets(length, mtu)) % PSN_MODULUS) as u32
}

/// The `rnr_retry` that never runs out.
pub(crate) const ENDLESS_RNR_RETRY: u8 = 7;

/// How long a requester waits for an acknowledgement; `None` is for ever.
pub(crate) fn ack_timeout(timeout: u8) -> Option<Duration> {
    const UNIT_NS: u64 = 4096;
    let exponent = timeout % 32;
    (exponent != 0).then(|| Duration::from_nanos(UNIT_NS << exponent))
}

/// How long a responder asks a requester to wait when it has no receive. The scale alternates
/// between powers of two and their midpoints, and 0 stands for its 32nd step.
pub(crate) fn rnr_delay(min_rnr_timer: u8) -> Duration {
    const UNIT_US: u64 = 10;
    let units = match min_rnr_timer % 32 {
        0 => 1 << 16,
        1 => 1,
        even if even % 2 == 0 => 1 << (even / 2),
        odd => 3 << (odd / 2 - 1),
    };
    Duration::from_micros(UNIT_US * units)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_delays_follow_the_manual_page() {
        let expected = [(0, 655_360), (1, 10), (2, 20), (3, 30), (5, 60), (12, 640), (31, 491_520)];
        for (timer, micros) in expected {
            assert_eq!(rnr_delay(timer), Duration::from_micros(micros), "timer {timer}");
        }
    }

    #[test]
    fn a_timeout_of_zero_never_expires() {
        assert_eq!(ack_timeout(0), None);
        assert_eq!(ack_timeout(14), Some(Duration::from_nanos(67_108_864)));
    }
}
