//! The fields of a CQE, and the completion that they make.

use std::fmt::Display;
use std::mem::MaybeUninit;

use super::wqe::{HAS_DOORBELL, LOW_BITS, NEXT_ADDRESS, NEXT_SIZE};
use super::{Generation, srq};
use crate::completion::{Completion, Operation, flags};
use crate::endian::Be32;
use crate::family::{Cqe, Reading};
use crate::mem::{Ring, Slot};
use crate::object::log_failure;
use crate::queue::{Routes, SharedQueue, Source, Subject};
use crate::wqe::{UNIT, describe};

// Offsets.
const QPN: u32 = 0;
const REMOTE_QPN: u32 = 8;
const SERVICE_LEVEL: u32 = 12;
/// The GRH flag and the path bits.
const PATH: u32 = 13;
const REMOTE_LID: u32 = 14;
/// Without immediate data, the P_Key index.
const IMMEDIATE: u32 = 16;
const SYNDROME: u32 = 16;
const VENDOR_ERROR: u32 = 17;
const DOORBELL_COUNT: u32 = 18;
const BYTE_COUNT: u32 = 20;
const WQE_OFFSET: u32 = 24;
const OPCODE: u32 = 28;
const DIRECTION: u32 = 29;

const IS_SEND: u8 = 0x80;
const FAILED_RECEIVE: u8 = 0xfe;
const FAILED_SEND: u8 = 0xff;
const FLUSHED: u8 = 0x05;
const NUMBER: u32 = 0xff_ffff;

// Sets of a receive's opcodes, which are those of the message's last or only packet.
const WRITE: u32 = 1 << 0x09 | 1 << 0x0b;
const WITH_IMMEDIATE: u32 = 1 << 0x03 | 1 << 0x05 | WRITE;

#[inline(always)]
fn qpn(entry: Cqe) -> u32 {
    entry.load32(QPN).get() & NUMBER
}

pub fn subject(entry: Cqe) -> Subject {
    let is_send = match entry.load8(OPCODE) {
        FAILED_RECEIVE => false,
        FAILED_SEND => true,
        _ => entry.load8(DIRECTION) & IS_SEND != 0,
    };
    if is_send { Subject::Send(qpn(entry)) } else { Subject::Receive(qpn(entry)) }
}

#[inline(always)]
fn slot_index<const MIN: u32>(entry: Cqe, ring: &Ring<MIN>) -> Option<u32> {
    ring.index_of(entry.load32(WQE_OFFSET).get())
}

#[inline(always)]
pub fn retire_shared(entry: Cqe, srq: &SharedQueue) -> Option<u64> {
    srq.retire(slot_index(entry, &srq.ring)?, srq::link)
}

#[inline(always)]
pub fn read(
    entry: Cqe,
    generation: impl FnOnce() -> Generation,
    routes: &Routes,
    out: &mut MaybeUninit<Completion>,
) -> Option<Reading> {
    let (opcode, qpn) = (entry.load8(OPCODE), qpn(entry));
    if opcode >= FAILED_RECEIVE {
        return read_failure(entry, generation(), routes, out);
    }
    if entry.load8(DIRECTION) & IS_SEND != 0 {
        let queue = &routes.sender(qpn)?.queue;
        let wr_id = queue.retire_slot(slot_index(entry, &queue.ring)?);
        out.write(Completion::sent(wr_id, qpn, opcode, entry.load32(BYTE_COUNT).get()));
    } else {
        let wr_id = match &routes.receiver(Subject::Receive(qpn))?.source {
            Source::Own(queue) => queue.retire_slot(slot_index(entry, &queue.ring)?),
            Source::Shared(srq) => retire_shared(entry, srq)?,
        };
        let completion = out.write(Completion { wr_id, qp_num: qpn, ..received(entry) });
        if WITH_IMMEDIATE >> (opcode % 32) & 1 != 0 {
            completion.wc_flags |= flags::WITH_IMMEDIATE;
            completion.imm_data = entry.load32(IMMEDIATE).raw();
            if WRITE >> (opcode % 32) & 1 != 0 {
                completion.opcode = Operation::ReceiveWriteImmediate;
            }
        }
    }
    Some(Reading::Consumed)
}

#[inline(always)]
fn received(entry: Cqe) -> Completion {
    let path = entry.load8(PATH);
    Completion {
        opcode: Operation::Receive,
        wc_flags: u32::from(path >> 7) * flags::GRH,
        byte_len: entry.load32(BYTE_COUNT).get(),
        src_qp: entry.load32(REMOTE_QPN).get() & NUMBER,
        pkey_index: entry.load16(IMMEDIATE),
        slid: entry.load16(REMOTE_LID),
        sl: entry.load8(SERVICE_LEVEL) >> 4,
        dlid_path_bits: path & 0x7f,
        ..Completion::default()
    }
}

#[cold]
#[inline(never)]
fn read_failure(
    entry: Cqe,
    generation: Generation,
    routes: &Routes,
    out: &mut MaybeUninit<Completion>,
) -> Option<Reading> {
    let subject = subject(entry);
    let mut fail = |wr_id, wqe: &dyn Display| {
        let (syndrome, vendor_error) = (entry.load8(SYNDROME), entry.load8(VENDOR_ERROR));
        let completion =
            Completion::failed(wr_id, subject, subject.number(), syndrome, vendor_error);
        log_failure(subject, out.write(completion), wqe);
    };
    // Each WQE is read before it is retired, since it may then be posted again.
    let reading;
    if let Subject::Send(qpn) = subject {
        let sender = routes.sender(qpn)?;
        let (ring, index) = (&sender.queue.ring, slot_index(entry, &sender.queue.ring)?);
        let (opcode, units) = link_to(ring, index);
        let wqe =
            describe::Send { slot: ring.at(index), opcode, units, is_datagram: sender.is_datagram };
        fail(sender.queue.id(index), &wqe);
        reading = continue_chain(entry, generation, ring.at(index));
        sender.queue.retire_slot(index);
        return Some(reading);
    }
    match &routes.receiver(subject)?.source {
        Source::Own(queue) => {
            // Some firmware names the last WQE as the one before the first.
            let is_before_first = entry.load32(WQE_OFFSET).get().cast_signed() < 0;
            let index = if is_before_first {
                queue.ring.count() - 1
            } else {
                slot_index(entry, &queue.ring)?
            };
            let (slot, end) = (queue.ring.at(index), link_to(&queue.ring, index).1 * UNIT);
            fail(queue.id(index), &describe::Entries { slot, start: UNIT, end });
            reading = continue_chain(entry, generation, slot);
            queue.retire_slot(index);
        }
        Source::Shared(srq) => {
            let index = slot_index(entry, &srq.ring)?;
            let slot = srq.ring.at(index);
            fail(srq.id(index), &describe::Entries { slot, start: UNIT, end: slot.len() });
            reading = Reading::Consumed;
            retire_shared(entry, srq);
        }
    }
    Some(reading)
}

/// The opcode and the size of the WQE at `index`, from the link that leads to it.
fn link_to<const MIN: u32>(ring: &Ring<MIN>, index: u32) -> (u8, u32) {
    let previous = ring.at(index.checked_sub(1).unwrap_or(ring.count() - 1));
    (previous.load8(NEXT_ADDRESS + 3) & 0x1f, previous.load32(NEXT_SIZE).get() & LOW_BITS)
}

/// Tavor writes one error CQE for a whole chain: the failed WQE, the rest of its doorbell's WQEs,
/// and those of as many more doorbells as the entry counts. So unless `wqe` is the last of them,
/// this turns the entry into the flush of the next one.
fn continue_chain<const MIN: u32>(entry: Cqe, generation: Generation, wqe: Slot<MIN>) -> Reading {
    let size_word = wqe.load32(NEXT_SIZE).get();
    let units = size_word & LOW_BITS;
    let doorbells =
        entry.load16(DOORBELL_COUNT).checked_sub(u16::from(size_word & HAS_DOORBELL != 0));
    match doorbells {
        Some(doorbells) if generation == Generation::Tavor && units > 0 => {
            entry.store16(DOORBELL_COUNT, doorbells);
            entry
                .store32(WQE_OFFSET, Be32::new(wqe.load32(NEXT_ADDRESS).get() & !LOW_BITS | units));
            entry.store8(SYNDROME, FLUSHED);
            Reading::Kept
        }
        _ => Reading::Consumed,
    }
}
