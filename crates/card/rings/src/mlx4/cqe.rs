//! Encodes mlx4 CQEs. The last byte, which holds the owner bit, is left for the ring to finish.

use crate::completion_ring::{CQE_LENGTH, Cqe, OWNER_BYTE};
use crate::words::{low24, put16, put32, when};
use crate::{Completion, Format, IpPayload, Outcome, ReceiveInfo, ReceiveOpcode};

const QPN: usize = 0;
const IMMEDIATE: usize = 4;
const SOURCE: usize = 8;
const SL_OR_VLAN: usize = 12;
const SOURCE_LID: usize = 14;
const STATUS: usize = 16;
const BYTE_COUNT: usize = 20;
const WQE_COUNTER: usize = 24;
const CHECKSUM: usize = 26;
const VENDOR_SYNDROME: usize = 26;
pub(crate) const SYNDROME: usize = 27;
/// Bits 47 to 16 of a timestamp take the place of the service level and the LID.
const TIMESTAMP_HIGH: usize = 12;
const TIMESTAMP_LOW: usize = 29;

pub(crate) const HAS_VLAN: u32 = 1 << 29;
pub(crate) const HAS_GRH: u32 = 1 << 31;
pub(crate) const STATUS_TRANSPORT_OK: u32 = 1 << 2;
pub(crate) const STATUS_IPV4: u32 = 1 << 22;
pub(crate) const STATUS_FRAGMENT: u32 = 1 << 23;
pub(crate) const STATUS_IPV6: u32 = 1 << 24;
pub(crate) const STATUS_TCP: u32 = 1 << 26;
pub(crate) const STATUS_UDP: u32 = 1 << 27;
pub(crate) const STATUS_IP_OK: u32 = 1 << 28;

pub(crate) const IS_SEND: u8 = 0x40;
pub(crate) const RECEIVED_WRITE_WITH_IMMEDIATE: u8 = 0x00;
pub(crate) const RECEIVED_SEND: u8 = 0x01;
pub(crate) const RECEIVED_SEND_WITH_IMMEDIATE: u8 = 0x02;
pub(crate) const RECEIVED_SEND_WITH_INVALIDATE: u8 = 0x03;
pub(crate) const RESIZE: u8 = 0x16;
pub(crate) const ERROR: u8 = 0x1e;

pub(crate) fn encode(completion: &Completion, timestamps: bool) -> Cqe {
    let mut cqe = [0; CQE_LENGTH];
    put32(&mut cqe, QPN, low24(completion.qpn));
    put16(&mut cqe, WQE_COUNTER, completion.wqe.counter);
    let opcode = match completion.outcome {
        Outcome::Sent { opcode, length } => {
            put32(&mut cqe, BYTE_COUNT, length);
            opcode as u8
        }
        Outcome::Received(arrival) => put_arrival(&mut cqe, completion.qpn, &arrival),
        Outcome::Failed(syndrome) => {
            cqe[SYNDROME] = syndrome as u8;
            cqe[VENDOR_SYNDROME] = completion.vendor_err(Format::Mlx4);
            ERROR
        }
    };
    if let Some(srq) = completion.xrc_srq {
        cqe[SOURCE + 1..SOURCE + 4].copy_from_slice(&srq.to_be_bytes()[1..]);
    }
    if timestamps {
        let clock = completion.timestamp.to_be_bytes();
        cqe[TIMESTAMP_HIGH..TIMESTAMP_HIGH + 4].copy_from_slice(&clock[2..6]);
        cqe[TIMESTAMP_LOW..TIMESTAMP_LOW + 2].copy_from_slice(&clock[6..]);
    }
    cqe[OWNER_BYTE] = opcode | when(completion.wqe.is_send, IS_SEND);
    cqe
}

/// The entry that ends the old ring of a resized CQ.
pub(crate) fn resize_marker() -> Cqe {
    let mut cqe = [0; CQE_LENGTH];
    cqe[OWNER_BYTE] = RESIZE;
    cqe
}

/// Fills in the fields of a receive, and gives its opcode.
fn put_arrival(cqe: &mut Cqe, qpn: u32, arrival: &ReceiveInfo) -> u8 {
    let (opcode, immediate) = match arrival.kind {
        ReceiveOpcode::Send => {
            (RECEIVED_SEND, arrival.rss_hash.unwrap_or(arrival.pkey_index.into()))
        }
        ReceiveOpcode::SendWithImmediate(immediate) => (RECEIVED_SEND_WITH_IMMEDIATE, immediate),
        ReceiveOpcode::SendWithInvalidate(rkey) => (RECEIVED_SEND_WITH_INVALIDATE, rkey),
        ReceiveOpcode::WriteWithImmediate(immediate) => (RECEIVED_WRITE_WITH_IMMEDIATE, immediate),
    };
    let path_bits = u32::from(arrival.path_bits & 0x7f) << 24;
    let checksums = arrival.checksums;
    let payload = checksums.payload.map_or(0, |payload| match payload {
        IpPayload::Tcp => STATUS_TCP,
        IpPayload::Udp => STATUS_UDP,
        IpPayload::Fragment => STATUS_FRAGMENT,
    });
    let status = payload
        | when(checksums.ipv4, STATUS_IPV4)
        | when(checksums.ipv6, STATUS_IPV6)
        | when(checksums.ip_ok, STATUS_IP_OK)
        | when(checksums.transport_ok, STATUS_TRANSPORT_OK);
    put32(cqe, QPN, when(arrival.vlan.is_some(), HAS_VLAN) | low24(qpn));
    put32(cqe, IMMEDIATE, immediate);
    put32(cqe, SOURCE, when(arrival.has_grh, HAS_GRH) | path_bits | low24(arrival.source_qpn));
    put16(cqe, SL_OR_VLAN, arrival.vlan.unwrap_or(u16::from(arrival.service_level) << 12));
    put16(cqe, SOURCE_LID, arrival.source_lid);
    put32(cqe, STATUS, status);
    put32(cqe, BYTE_COUNT, arrival.length);
    // `mlx4_en` goes by this sum, and not by the status.
    put16(cqe, CHECKSUM, when(checksums.transport_ok, u16::MAX));
    opcode
}
