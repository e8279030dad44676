//! Work completions as plain values, the same for any card.

use std::fmt;

/// `struct ibv_wc`. After an error only `wr_id`, `status`, `vendor_err` and `qp_num` mean anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Wc {
    /// The program's own name for the request. No CQE holds it.
    pub wr_id: u64,
    /// Success, or what went wrong.
    pub status: WcStatus,
    /// What completed.
    pub opcode: WcOpcode,
    /// The card's own syndrome for an error.
    pub vendor_err: u32,
    /// The bytes that a receive, a read or an atomic brought.
    pub byte_len: u32,
    /// Immediate data in network order, or the invalidated key in host order.
    pub imm_data: u32,
    /// The local QP.
    pub qp_num: u32,
    /// The QP that sent a datagram.
    pub src_qp: u32,
    /// [`Wc::GRH`] and the other flags.
    pub wc_flags: u32,
    /// The P_Key index of a management datagram.
    pub pkey_index: u16,
    /// The LID that a datagram came from.
    pub slid: u16,
    /// Its service level.
    pub sl: u8,
    /// The low bits of the LID that it went to.
    pub dlid_path_bits: u8,
}

impl Wc {
    /// `IBV_WC_GRH`: the buffer starts with a GRH.
    pub const GRH: u32 = 1 << 0;
    /// `IBV_WC_WITH_IMM`: `imm_data` is immediate data.
    pub const WITH_IMM: u32 = 1 << 1;
    /// `IBV_WC_IP_CSUM_OK`: the IP header's and the TCP or UDP checksums are right.
    pub const IP_CSUM_OK: u32 = 1 << 2;
    /// `IBV_WC_WITH_INV`: `imm_data` is an invalidated key.
    pub const WITH_INV: u32 = 1 << 3;
}

/// `enum ibv_wc_opcode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum WcOpcode {
    /// A send.
    #[default]
    Send,
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
    /// The binding of a memory window.
    BindWindow,
    /// A local invalidation.
    LocalInvalidate,
    /// A receive that took a send.
    Receive = 128,
    /// A receive that took an RDMA write's immediate data.
    ReceiveWriteImmediate,
}

/// `enum ibv_wc_status`. It prints as its meaning.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct WcStatus(pub u32);

macro_rules! statuses {
    ($($name:ident = $status:literal, $syndrome:literal, $meaning:literal;)*) => {
        const STATUSES: &[(u32, u8, &str)] = &[$(($status, $syndrome, $meaning)),*];

        impl WcStatus {$(
            #[doc = concat!("`IBV_WC_", stringify!($name), "`.")]
            pub const $name: Self = Self($status);
        )*}
    };
}

// Each status with its syndrome in a CQE of either family, and its meaning.
statuses! {
    SUCCESS = 0, 0x00, "success";
    LOC_LEN_ERR = 1, 0x01, "local length error";
    LOC_QP_OP_ERR = 2, 0x02, "local QP operation error";
    LOC_EEC_OP_ERR = 3, 0x03, "local EE context operation error";
    LOC_PROT_ERR = 4, 0x04, "local protection error";
    WR_FLUSH_ERR = 5, 0x05, "flushed";
    MW_BIND_ERR = 6, 0x06, "memory window bind error";
    BAD_RESP_ERR = 7, 0x10, "bad response";
    LOC_ACCESS_ERR = 8, 0x11, "local access error";
    REM_INV_REQ_ERR = 9, 0x12, "remote invalid request";
    REM_ACCESS_ERR = 10, 0x13, "remote access error";
    REM_OP_ERR = 11, 0x14, "remote operation error";
    RETRY_EXC_ERR = 12, 0x15, "transport retries exceeded";
    RNR_RETRY_EXC_ERR = 13, 0x16, "RNR retries exceeded";
    LOC_RDD_VIOL_ERR = 14, 0x20, "local RDD violation";
    REM_INV_RD_REQ_ERR = 15, 0x21, "remote invalid RD request";
    REM_ABORT_ERR = 16, 0x22, "remote abort";
    INV_EECN_ERR = 17, 0x23, "invalid EE context number";
    INV_EEC_STATE_ERR = 18, 0x24, "invalid EE context state";
}

impl WcStatus {
    /// `IBV_WC_GENERAL_ERR`: a syndrome that has no status of its own.
    pub const GENERAL_ERR: Self = Self(21);

    /// The status of an error CQE.
    pub(crate) fn from_syndrome(syndrome: u8) -> Self {
        let known = STATUSES.iter().skip(1).find(|status| status.1 == syndrome);
        known.map_or(Self::GENERAL_ERR, |status| Self(status.0))
    }
}

impl fmt::Display for WcStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let known = STATUSES.iter().find(|status| status.0 == self.0);
        write!(f, "{} (status {})", known.map_or("general error", |status| status.2), self.0)
    }
}

impl fmt::Debug for WcStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
