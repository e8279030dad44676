//! What a CQE reports, in terms that do not depend on its format.

use serde::{Deserialize, Serialize};

use crate::{Format, Opcode, WqeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Completion {
    /// For a receive through XRC, the target QP's number, which has bit 23 set.
    pub qpn: u32,
    pub wqe: WqeId,
    pub outcome: Outcome,
    /// The SRQ's number, for a receive through XRC, whether it succeeded or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xrc_srq: Option<u32>,
    /// The device clock. Only a CQ that was created with timestamps reports it.
    pub timestamp: u64,
    /// An error's `vendor_err`, if it is not the usual one for the status.
    #[serde(skip)]
    pub vendor_syndrome: Option<u8>,
}

impl Completion {
    pub fn new(qpn: u32, wqe: WqeId, outcome: Outcome) -> Self {
        Self { qpn, wqe, outcome, xrc_srq: None, timestamp: 0, vendor_syndrome: None }
    }

    /// The codes are not documented. These are the ones that real cards' logs show.
    pub(crate) fn vendor_err(&self, format: Format) -> u8 {
        self.vendor_syndrome.unwrap_or(match self.outcome {
            Outcome::Failed(Syndrome::RemoteAccess) => 0x88,
            Outcome::Failed(Syndrome::RetryExceeded) => 0x81,
            Outcome::Failed(Syndrome::Flushed) if format != Format::Mlx4 => 0xf4,
            _ => 0,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Sent { opcode: Opcode, length: u32 },
    Received(ReceiveInfo),
    Failed(Syndrome),
}

impl Outcome {
    /// Whether this wakes a CQ that is armed for solicited completions only.
    pub(crate) fn is_solicited(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Received(ReceiveInfo { solicited: true, .. }))
    }
}

/// A message that consumed a receive WQE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ReceiveInfo {
    pub kind: ReceiveOpcode,
    /// On UD, this counts the 40 bytes kept for the GRH.
    pub length: u32,
    pub solicited: bool,
    pub source_qpn: u32,
    pub source_lid: u16,
    pub service_level: u8,
    pub path_bits: u8,
    pub has_grh: bool,
    pub pkey_index: u16,
    /// The frame's VLAN tag, on Ethernet.
    pub vlan: Option<u16>,
    pub checksums: Checksums,
    /// The hash by which an RSS QP chose this queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rss_hash: Option<u32>,
}

/// Immediate data is a number whose big-endian bytes were on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiveOpcode {
    #[default]
    Send,
    SendWithImmediate(u32),
    SendWithInvalidate(u32),
    WriteWithImmediate(u32),
}

/// What the card found when it looked at a payload as an IP packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Checksums {
    pub ipv4: bool,
    pub ipv6: bool,
    pub ip_ok: bool,
    pub payload: Option<IpPayload>,
    /// The TCP or UDP checksum is right.
    pub transport_ok: bool,
}

/// The payloads of an IP packet that the card tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IpPayload {
    Tcp,
    Udp,
    Fragment,
}

/// Why a request failed. All three formats use the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum Syndrome {
    LocalLength = 0x01,
    LocalQpOperation = 0x02,
    LocalProtection = 0x04,
    Flushed = 0x05,
    WindowBind = 0x06,
    BadResponse = 0x10,
    LocalAccess = 0x11,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetryExceeded = 0x15,
    RnrRetryExceeded = 0x16,
    RemoteAborted = 0x22,
}

impl Syndrome {
    /// The words are `ibv_wc_status_str`'s, so that users can match them with their own logs.
    const NAMES: [(Self, &str); 13] = [
        (Self::LocalLength, "local length error"),
        (Self::LocalQpOperation, "local QP operation error"),
        (Self::LocalProtection, "local protection error"),
        (Self::Flushed, "Work Request Flushed Error"),
        (Self::WindowBind, "memory management operation error"),
        (Self::BadResponse, "bad response error"),
        (Self::LocalAccess, "local access error"),
        (Self::RemoteInvalidRequest, "remote invalid request error"),
        (Self::RemoteAccess, "remote access error"),
        (Self::RemoteOperation, "remote operation error"),
        (Self::RetryExceeded, "transport retry counter exceeded"),
        (Self::RnrRetryExceeded, "RNR retry counter exceeded"),
        (Self::RemoteAborted, "aborted error"),
    ];

    /// Whether only a reliable QP can see this status, as it comes from an answer or the lack of one.
    pub fn needs_acknowledgements(self) -> bool {
        use Syndrome::{Flushed, LocalLength, LocalProtection, LocalQpOperation, WindowBind};
        !matches!(self, LocalLength | LocalQpOperation | LocalProtection | Flushed | WindowBind)
    }

    pub fn from_code(code: u32) -> Option<Self> {
        Self::NAMES.iter().map(|&(syndrome, _)| syndrome).find(|&syndrome| syndrome as u32 == code)
    }
}

impl std::fmt::Display for Syndrome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Self::NAMES
            .iter()
            .filter(|(syndrome, _)| syndrome == self)
            .try_for_each(|(_, name)| f.write_str(name))
    }
}
