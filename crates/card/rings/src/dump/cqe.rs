//! The fields of CQEs.

use super::field::Show::{self, Decimal, Hex, Named, SendOpcode, Units, Unshifted};
use super::field::{Spec, bits, bytes, flag, name_of, section};
use super::{Problem, Report};
use crate::completion_ring::{CQE_LENGTH, OWNER_BIT, OWNER_BYTE, data_offset};
use crate::mlx4::cqe as connectx;
use crate::mthca::cqe as infinihost;
use crate::segments::{self, OPCODE_MASK};
use crate::words::low8;
use crate::{Format, Service, Syndrome};

const MLX4_RECEIVE_OPCODES: &[(u8, &str)] = &[
    (connectx::RECEIVED_WRITE_WITH_IMMEDIATE, "RDMA write with immediate"),
    (connectx::RECEIVED_SEND, "send"),
    (connectx::RECEIVED_SEND_WITH_IMMEDIATE, "send with immediate"),
    (connectx::RECEIVED_SEND_WITH_INVALIDATE, "send with invalidate"),
];
const MLX4_OWNER: &[Spec] = &[bits("owner bit", 28, OWNER_BIT as u32, Decimal)];
const MLX4_WQE: &[Spec] = &[bytes("QPN", 1, 3, Hex), bytes("WQE index", 24, 2, Decimal)];
const MLX4_SEND: &[Spec] =
    &[bytes("byte count", 20, 4, Decimal), bits("opcode", 28, OPCODE_MASK, SendOpcode)];
const MLX4_RECEIVE: &[Spec] = &[
    flag("VLAN present", 0, connectx::HAS_VLAN),
    bytes("immediate, rkey or P_Key", 4, 4, Hex),
    flag("GRH", 8, connectx::HAS_GRH),
    bits("path bits", 8, 0x7f00_0000, Decimal),
    bytes("source QPN or XRC SRQ", 9, 3, Hex),
    bits("service level", 12, 0xf000_0000, Decimal),
    bits("VLAN id", 12, 0x0fff_0000, Decimal),
    bytes("source LID", 14, 2, Hex),
    flag("IP checksum right", 16, connectx::STATUS_IP_OK),
    flag("IPv4", 16, connectx::STATUS_IPV4),
    flag("TCP/UDP checksum right", 16, connectx::STATUS_TRANSPORT_OK),
    bytes("byte count", 20, 4, Decimal),
    bytes("checksum", 26, 2, Hex),
    bits("opcode", 28, OPCODE_MASK, Named(MLX4_RECEIVE_OPCODES)),
];
const MLX4_ERROR: &[Spec] = &[
    bytes("vendor syndrome", 26, 1, Hex),
    bytes("syndrome", connectx::SYNDROME, 1, Show::Syndrome),
];

/// An InfiniHost CQE names its WQE as a link does, with the size in the low bits of the offset.
pub(super) const LINK_SIZE: u32 = 0x3f;

/// The opcodes of a message's last packet.
const INFINIHOST_RECEIVE_OPCODES: &[(u8, &str)] = &[
    (0x02, "send, last packet"),
    (0x03, "send with immediate, last packet"),
    (0x04, "send, only packet"),
    (0x05, "send with immediate, only packet"),
    (0x09, "RDMA write with immediate, last packet"),
    (0x0b, "RDMA write with immediate, only packet"),
];
const INFINIHOST_WQE: &[Spec] = &[
    bytes("QPN", 1, 3, Hex),
    bits("WQE offset", 24, !LINK_SIZE, Unshifted),
    bits("WQE size", 24, LINK_SIZE, Units),
    flag("owned by the card", 28, OWNER_BIT as u32),
];
const INFINIHOST_SEND: &[Spec] =
    &[bytes("byte count", 20, 4, Decimal), bytes("opcode", 28, 1, SendOpcode)];
const INFINIHOST_RECEIVE: &[Spec] = &[
    bytes("source QPN", 9, 3, Hex),
    bits("service level", 12, 0xf000_0000, Decimal),
    flag("GRH", 12, 0x80_0000),
    bits("path bits", 12, 0x7f_0000, Decimal),
    bytes("source LID", 14, 2, Hex),
    bytes("immediate or P_Key", 16, 4, Hex),
    bytes("byte count", 20, 4, Decimal),
    bits("opcode", 28, OPCODE_MASK << 24, Named(INFINIHOST_RECEIVE_OPCODES)),
];
const INFINIHOST_ERROR: &[Spec] = &[
    bytes("syndrome", infinihost::SYNDROME, 1, Show::Syndrome),
    bytes("vendor syndrome", 17, 1, Hex),
    bytes("doorbell count", 18, 2, Decimal),
];

/// Shows a CQE. Its length says where in it the data lies.
pub fn completion(format: Format, dump: &[u8]) -> Report {
    let wrong_length = |allowed| Report {
        sections: Vec::new(),
        problem: Some(Problem::CqeLength { length: dump.len(), allowed }),
    };
    match (format, dump.len()) {
        (Format::Mlx4, length @ (32 | 64 | 128 | 256)) => mlx4(dump, data_offset(length)),
        (Format::Mlx4, _) => wrong_length("32, 64, 128 or 256"),
        (_, CQE_LENGTH) => mthca(format, dump),
        _ => wrong_length("32"),
    }
}

/// The syndrome of a CQE that reports an error.
pub fn syndrome_of(format: Format, dump: &[u8]) -> Option<Syndrome> {
    let report = completion(format, dump);
    let field = report.sections.first()?.fields.iter().find(|field| field.name == "syndrome")?;
    Syndrome::from_code(dump[field.offset].into())
}

fn mlx4(dump: &[u8], start: usize) -> Report {
    let cqe = &dump[start..];
    let (code, is_send) =
        (cqe[OWNER_BYTE] & low8(OPCODE_MASK), cqe[OWNER_BYTE] & connectx::IS_SEND != 0);
    let (title, tables, problem): (_, &[&[Spec]], _) = match code {
        connectx::RESIZE => ("resize marker", &[MLX4_OWNER], None),
        connectx::ERROR => (
            error_title(is_send),
            &[MLX4_WQE, MLX4_OWNER, MLX4_ERROR],
            check_syndrome(cqe[connectx::SYNDROME]),
        ),
        _ if is_send => {
            ("send completion", &[MLX4_WQE, MLX4_OWNER, MLX4_SEND], check_send(Format::Mlx4, code))
        }
        _ => (
            "receive completion",
            &[MLX4_WQE, MLX4_OWNER, MLX4_RECEIVE],
            check_receive(MLX4_RECEIVE_OPCODES, code),
        ),
    };
    Report { sections: vec![section(title, tables, dump, start)], problem }
}

fn mthca(format: Format, cqe: &[u8]) -> Report {
    let code = cqe[infinihost::OPCODE];
    let (title, table, problem) = if code & infinihost::ERROR == infinihost::ERROR {
        (
            error_title(code != infinihost::ERROR),
            INFINIHOST_ERROR,
            check_syndrome(cqe[infinihost::SYNDROME]),
        )
    } else if cqe[infinihost::DIRECTION] & infinihost::IS_SEND != 0 {
        ("send completion", INFINIHOST_SEND, check_send(format, code))
    } else {
        (
            "receive completion",
            INFINIHOST_RECEIVE,
            check_receive(INFINIHOST_RECEIVE_OPCODES, code & low8(OPCODE_MASK)),
        )
    };
    // A polled CQE goes back to the card with its fields intact, and is still worth reading.
    let unwritten = cqe[OWNER_BYTE] & OWNER_BIT != 0 && problem.is_some();
    let problem = if unwritten { Some(Problem::CqeNotWritten) } else { problem };
    Report { sections: vec![section(title, &[INFINIHOST_WQE, table], cqe, 0)], problem }
}

fn error_title(is_send: bool) -> &'static str {
    if is_send { "send completion with error" } else { "receive completion with error" }
}

fn check_syndrome(code: u8) -> Option<Problem> {
    Syndrome::from_code(code.into()).is_none().then_some(Problem::CqeSyndrome { code })
}

fn check_send(format: Format, code: u8) -> Option<Problem> {
    segments::opcode(format, Service::Rc, code.into())
        .is_err()
        .then_some(Problem::CqeOpcode { code, direction: "send" })
}

fn check_receive(opcodes: &[(u8, &'static str)], code: u8) -> Option<Problem> {
    name_of(opcodes, code.into())
        .is_none()
        .then_some(Problem::CqeOpcode { code, direction: "receive" })
}
