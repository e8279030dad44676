//! Completions, as verbs reports them for any card.

use std::fmt;

use crate::queue::Subject;
use crate::request::Opcode;
use crate::wqe::opcode_from_hardware;

/// `struct ibv_wc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Completion {
    pub wr_id: u64,
    pub status: Status,
    pub opcode: Operation,
    pub vendor_err: u32,
    pub byte_len: u32,
    /// Immediate data in network order, or the invalidated key in host order.
    pub imm_data: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub wc_flags: u32,
    pub pkey_index: u16,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
}

impl Completion {
    /// A successful send. `code` is its hardware opcode, and `byte_count` matters only for a read.
    #[inline(always)]
    pub fn sent(wr_id: u64, qp_num: u32, code: u8, byte_count: u32) -> Self {
        let kind = SEND_KINDS.get(usize::from(code) % SEND_KINDS.len()).unwrap_or(&SendKind::SEND);
        let byte_len = byte_count & kind.counted_bytes | kind.fixed_bytes;
        Self {
            wr_id,
            qp_num,
            opcode: kind.operation,
            wc_flags: kind.flags,
            byte_len,
            ..Self::default()
        }
    }

    pub fn failed(wr_id: u64, subject: Subject, qp_num: u32, syndrome: u8, vendor_err: u8) -> Self {
        let opcode = match subject {
            Subject::Send(_) => Operation::Send,
            Subject::Receive(_) | Subject::XrcSrq(_) => Operation::Receive,
        };
        let (status, vendor_err) = (Status::from_syndrome(syndrome), vendor_err.into());
        Self { wr_id, qp_num, opcode, status, vendor_err, ..Self::default() }
    }
}

/// How a send's opcode shows in its completion. A table, so that mixed traffic mispredicts nothing.
#[derive(Clone, Copy)]
struct SendKind {
    operation: Operation,
    flags: u32,
    /// A mask for the CQE's byte count.
    counted_bytes: u32,
    fixed_bytes: u32,
}

impl SendKind {
    const SEND: Self =
        Self { operation: Operation::Send, flags: 0, counted_bytes: 0, fixed_bytes: 0 };

    const fn of(opcode: Opcode) -> Self {
        let (operation, flags, counted_bytes, fixed_bytes) = match opcode {
            Opcode::Send | Opcode::SendInvalidate => (Operation::Send, 0, 0, 0),
            Opcode::SendImmediate => (Operation::Send, flags::WITH_IMMEDIATE, 0, 0),
            Opcode::Write => (Operation::Write, 0, 0, 0),
            Opcode::WriteImmediate => (Operation::Write, flags::WITH_IMMEDIATE, 0, 0),
            Opcode::Read => (Operation::Read, 0, u32::MAX, 0),
            Opcode::CompareSwap => (Operation::CompareSwap, 0, 0, 8),
            Opcode::FetchAdd => (Operation::FetchAdd, 0, 0, 8),
            Opcode::BindWindow => (Operation::BindWindow, 0, 0, 0),
            Opcode::LocalInvalidate => (Operation::LocalInvalidate, 0, 0, 0),
        };
        Self { operation, flags, counted_bytes, fixed_bytes }
    }
}

#[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
static SEND_KINDS: [SendKind; 32] = {
    let (mut kinds, mut code) = ([SendKind::SEND; 32], 0);
    while code < 32 {
        if let Some(opcode) = opcode_from_hardware(code) {
            kinds[code as usize] = SendKind::of(opcode);
        }
        code += 1;
    }
    kinds
};

/// `enum ibv_wc_flags`.
pub mod flags {
    pub const GRH: u32 = 1 << 0;
    pub const WITH_IMMEDIATE: u32 = 1 << 1;
    pub const IP_CHECKSUM_OK: u32 = 1 << 2;
    pub const WITH_INVALIDATE: u32 = 1 << 3;
}

/// `enum ibv_wc_opcode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Operation {
    #[default]
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    BindWindow,
    LocalInvalidate,
    Receive = 128,
    ReceiveWriteImmediate,
}

/// `enum ibv_wc_status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(pub u32);

/// Each error's syndrome in a CQE of either family, its status and its name.
const ERRORS: [(u8, u32, &str); 18] = [
    (0x01, 1, "local length error"),
    (0x02, 2, "local QP operation error"),
    (0x03, 3, "local EE context operation error"),
    (0x04, 4, "local protection error"),
    (0x05, 5, "flushed"),
    (0x06, 6, "memory window bind error"),
    (0x10, 7, "bad response"),
    (0x11, 8, "local access error"),
    (0x12, 9, "remote invalid request"),
    (0x13, 10, "remote access error"),
    (0x14, 11, "remote operation error"),
    (0x15, 12, "transport retries exceeded"),
    (0x16, 13, "RNR retries exceeded"),
    (0x20, 14, "local RDD violation"),
    (0x21, 15, "remote invalid RD request"),
    (0x22, 16, "remote abort"),
    (0x23, 17, "invalid EE context number"),
    (0x24, 18, "invalid EE context state"),
];

impl Status {
    const GENERAL_ERROR: Self = Self(21);

    fn from_syndrome(syndrome: u8) -> Self {
        let known = ERRORS.iter().find(|error| error.0 == syndrome);
        known.map_or(Self::GENERAL_ERROR, |error| Self(error.1))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let known = ERRORS.iter().find(|error| error.1 == self.0);
        write!(f, "{} (status {})", known.map_or("general error", |error| error.2), self.0)
    }
}
