//! Encodes InfiniHost CQEs. Their last byte is 0, which gives them to software.

use crate::completion_ring::{CQE_LENGTH, Cqe};
use crate::words::{low24, put16, put32, when};
use crate::{Completion, Format, Outcome, ReceiveInfo, ReceiveOpcode};

const QPN: usize = 0;
const SOURCE_QPN: usize = 8;
const SL_AND_PATH: usize = 12;
const SOURCE_LID: usize = 14;
const IMMEDIATE: usize = 16;
const BYTE_COUNT: usize = 20;
const WQE_OFFSET: usize = 24;
pub(crate) const OPCODE: usize = 28;
pub(crate) const DIRECTION: usize = 29;
/// An error CQE has these three in place of the immediate data.
pub(crate) const SYNDROME: usize = 16;
const VENDOR_SYNDROME: usize = 17;
const DOORBELL_COUNT: usize = 18;

const HAS_GRH: u16 = 0x80;
pub(crate) const IS_SEND: u8 = 0x80;
/// Bit 0 is set for a send.
pub(crate) const ERROR: u8 = 0xfe;
// A receive reports the opcode of the message's last packet.
const SEND_ONLY: u8 = 0x04;
const SEND_ONLY_WITH_IMMEDIATE: u8 = 0x05;
const WRITE_ONLY_WITH_IMMEDIATE: u8 = 0x0b;

pub(crate) fn encode(completion: &Completion, format: Format) -> Cqe {
    let wqe = completion.wqe;
    let mut cqe = [0; CQE_LENGTH];
    put32(&mut cqe, QPN, low24(completion.qpn));
    put32(&mut cqe, WQE_OFFSET, wqe.offset);
    cqe[OPCODE] = match completion.outcome {
        Outcome::Sent { opcode, length } => {
            put32(&mut cqe, BYTE_COUNT, length);
            cqe[DIRECTION] = IS_SEND;
            opcode as u8
        }
        Outcome::Received(arrival) => put_arrival(&mut cqe, &arrival),
        Outcome::Failed(syndrome) => {
            cqe[SYNDROME] = syndrome as u8;
            cqe[VENDOR_SYNDROME] = completion.vendor_err(format);
            put16(&mut cqe, DOORBELL_COUNT, wqe.doorbell_count);
            ERROR | u8::from(wqe.is_send)
        }
    };
    cqe
}

/// Fills in the fields of a receive, and gives its opcode.
fn put_arrival(cqe: &mut Cqe, arrival: &ReceiveInfo) -> u8 {
    let (opcode, immediate) = match arrival.kind {
        ReceiveOpcode::Send | ReceiveOpcode::SendWithInvalidate(_) => {
            (SEND_ONLY, u32::from(arrival.pkey_index) << 16)
        }
        ReceiveOpcode::SendWithImmediate(immediate) => (SEND_ONLY_WITH_IMMEDIATE, immediate),
        ReceiveOpcode::WriteWithImmediate(immediate) => (WRITE_ONLY_WITH_IMMEDIATE, immediate),
    };
    let path = when(arrival.has_grh, HAS_GRH) | u16::from(arrival.path_bits & 0x7f);
    put32(cqe, SOURCE_QPN, low24(arrival.source_qpn));
    put16(cqe, SL_AND_PATH, u16::from(arrival.service_level) << 12 | path);
    put16(cqe, SOURCE_LID, arrival.source_lid);
    put32(cqe, IMMEDIATE, immediate);
    put32(cqe, BYTE_COUNT, arrival.length);
    opcode
}
