//! The fields of a CQE, and the completion that they make.

use std::mem::MaybeUninit;

use super::send::{SIZE_BYTE, SIZE_MASK};
use super::srq;
use crate::completion::{Completion, Operation, flags};
use crate::error::unlikely;
use crate::family::Cqe;
use crate::object::log_failure;
use crate::queue::{Link, Routes, SharedQueue, Source, Subject};
use crate::wqe::{UNIT, describe};

// Offsets.
const QPN: u32 = 0;
const IMMEDIATE: u32 = 4;
/// Without immediate data.
const PKEY_INDEX: u32 = 7;
/// The GRH flag, the path bits, and the remote QP or the XRC SRQ.
const SOURCE: u32 = 8;
const SERVICE_LEVEL: u32 = 12;
const REMOTE_LID: u32 = 14;
const TIMESTAMP_HIGH: u32 = 12;
const PACKET_STATUS: u32 = 16;
const BYTE_COUNT: u32 = 20;
const WQE_INDEX: u32 = 24;
const VENDOR_ERROR: u32 = 26;
const SYNDROME: u32 = 27;
/// The low half of the timestamp is in the middle of the last word.
const LAST_WORD: u32 = 28;
pub const KIND: u32 = 31;

// In the byte at `KIND`.
pub const ODD_LAP: u8 = 0x80;
const IS_SEND: u8 = 0x40;
const OPCODE: u8 = 0x1f;

const RECEIVED_WRITE_IMMEDIATE: u8 = 0x00;
const RECEIVED_SEND: u8 = 0x01;
const RECEIVED_SEND_IMMEDIATE: u8 = 0x02;
const RECEIVED_SEND_INVALIDATE: u8 = 0x03;
const RESIZED: u8 = 0x16;
const FAILED: u8 = 0x1e;

const NUMBER: u32 = 0xff_ffff;
/// Set in the number of every XRC receive QP.
const IS_XRC: u32 = 1 << 23;
/// An IPv4 packet whose header and TCP or UDP checksums are right.
const CHECKSUMS_OK: u32 = 1 << 28 | 1 << 22 | 1 << 2;

/// The entry with which the card ends a ring that has been replaced.
pub fn is_resize_marker(entry: Cqe) -> bool {
    entry.load8(KIND) & OPCODE == RESIZED
}

pub fn timestamp(entry: Cqe) -> u64 {
    let low = entry.load32(LAST_WORD).get() >> 8 & 0xffff;
    u64::from(entry.load32(TIMESTAMP_HIGH).get()) << 16 | u64::from(low)
}

pub fn subject(entry: Cqe) -> Subject {
    match (entry.load8(KIND) & IS_SEND, qpn(entry)) {
        (0, qpn) => receiver_of(entry, qpn),
        (_, qpn) => Subject::Send(qpn),
    }
}

#[inline(always)]
fn qpn(entry: Cqe) -> u32 {
    entry.load32(QPN).get() & NUMBER
}

#[inline(always)]
fn receiver_of(entry: Cqe, qpn: u32) -> Subject {
    match qpn & IS_XRC {
        0 => Subject::Receive(qpn),
        _ => {
            unlikely();
            Subject::XrcSrq(entry.load32(SOURCE).get() & NUMBER)
        }
    }
}

#[inline(always)]
pub fn retire_shared(entry: Cqe, srq: &SharedQueue) -> Option<u64> {
    srq.retire(entry.load16(WQE_INDEX).into(), srq::link)
}

#[inline(always)]
pub fn read(entry: Cqe, routes: &Routes, out: &mut MaybeUninit<Completion>) -> Option<()> {
    let (kind, qpn) = (entry.load8(KIND), qpn(entry));
    // Each arm is compiled for what it knows of `kind`.
    if kind & (IS_SEND | OPCODE) == RECEIVED_SEND {
        read_receive(entry, qpn, RECEIVED_SEND, routes, out)
    } else if kind & OPCODE == FAILED {
        read_failure(entry, routes, out)
    } else if kind & IS_SEND == 0 {
        read_receive(entry, qpn, kind & OPCODE, routes, out)
    } else {
        // It stands for the unsignalled sends before it too.
        let queue = &routes.sender(qpn)?.queue;
        let wr_id = queue.retire(queue.position_of(entry.load16(WQE_INDEX)));
        out.write(Completion::sent(wr_id, qpn, kind & OPCODE, entry.load32(BYTE_COUNT).get()));
        Some(())
    }
}

#[inline(always)]
fn read_receive(
    entry: Cqe,
    qpn: u32,
    opcode: u8,
    routes: &Routes,
    out: &mut MaybeUninit<Completion>,
) -> Option<()> {
    let receiver = routes.receiver(receiver_of(entry, qpn))?;
    let wr_id = match &receiver.source {
        Source::Own(queue) => queue.retire(queue.oldest()),
        Source::Shared(srq) => retire_shared(entry, srq)?,
    };
    let (opcode, wc_flags, imm_data) = match opcode {
        RECEIVED_WRITE_IMMEDIATE => {
            (Operation::ReceiveWriteImmediate, flags::WITH_IMMEDIATE, entry.load32(IMMEDIATE).raw())
        }
        RECEIVED_SEND_IMMEDIATE => {
            (Operation::Receive, flags::WITH_IMMEDIATE, entry.load32(IMMEDIATE).raw())
        }
        RECEIVED_SEND_INVALIDATE => {
            (Operation::Receive, flags::WITH_INVALIDATE, entry.load32(IMMEDIATE).get())
        }
        _ => (Operation::Receive, 0, 0),
    };
    // Each field is stored as soon as it is read, so that few registers are needed.
    let completion =
        out.write(Completion { wr_id, opcode, qp_num: qpn, imm_data, ..Completion::default() });
    completion.byte_len = entry.load32(BYTE_COUNT).get();
    completion.src_qp = entry.load32(SOURCE).get() & NUMBER;
    completion.pkey_index = (entry.load8(PKEY_INDEX) & 0x7f).into();
    completion.slid = entry.load16(REMOTE_LID);
    completion.sl = entry.load8(SERVICE_LEVEL) >> 4;
    let path = entry.load8(SOURCE);
    completion.wc_flags = wc_flags | (u32::from(path >> 7) * flags::GRH);
    completion.dlid_path_bits = path & 0x7f;
    if let Some(Link { is_ethernet, has_checksums }) = receiver.link {
        unlikely();
        // On Ethernet the level is the priority of the VLAN tag, which is one bit shorter.
        completion.sl >>= u8::from(is_ethernet);
        if has_checksums && entry.load32(PACKET_STATUS).get() & CHECKSUMS_OK == CHECKSUMS_OK {
            completion.wc_flags |= flags::IP_CHECKSUM_OK;
        }
    }
    Some(())
}

#[cold]
#[inline(never)]
fn read_failure(entry: Cqe, routes: &Routes, out: &mut MaybeUninit<Completion>) -> Option<()> {
    let (subject, index) = (subject(entry), entry.load16(WQE_INDEX));
    let mut fail = |wr_id, wqe: &dyn std::fmt::Display| {
        let (syndrome, vendor_error) = (entry.load8(SYNDROME), entry.load8(VENDOR_ERROR));
        let completion = Completion::failed(wr_id, subject, qpn(entry), syndrome, vendor_error);
        log_failure(subject, out.write(completion), wqe);
    };
    if let Subject::Send(qpn) = subject {
        let sender = routes.sender(qpn)?;
        let position = sender.queue.position_of(index);
        let slot = sender.queue.ring.wrapping(position);
        let (opcode, units) = (slot.load8(3) & OPCODE, (slot.load8(SIZE_BYTE) & SIZE_MASK).into());
        let wqe = describe::Send { slot, opcode, units, is_datagram: sender.is_datagram };
        fail(sender.queue.id(position), &wqe);
        sender.queue.retire(position);
        return Some(());
    }
    match &routes.receiver(subject)?.source {
        Source::Own(queue) => {
            let slot = queue.ring.wrapping(queue.oldest());
            fail(queue.id(queue.oldest()), &describe::Entries { slot, start: 0, end: slot.len() });
            queue.retire(queue.oldest());
        }
        Source::Shared(srq) => {
            let slot = srq.ring.get(index.into())?;
            fail(srq.id(index.into()), &describe::Entries { slot, start: UNIT, end: slot.len() });
            retire_shared(entry, srq);
        }
    }
    Some(())
}
