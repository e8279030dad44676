//! The fields of a CQE.

use super::wqe::{HAS_DOORBELL, NEXT_ADDRESS, NEXT_SIZE, RECEIVE};
use crate::completion::{Wc, WcOpcode};
use crate::endian::{Be16, Be32};
use crate::error::unlikely;
use crate::mem::{Bits, DatagramFields, DatagramReader, Ring, Slot, barrier};
use crate::wqe::SEGMENT;
use crate::wqe::control::{Head, SIZE_MASK};
use crate::wqe::cqe::{BYTE_COUNT, CQE_BYTES, Cqe, CqeFormat, CqeKind, Reading};

// Offsets.
const REMOTE_QPN: u32 = 8;
const SERVICE_LEVEL: u32 = 12;
/// The GRH flag and the path bits.
const PATH: u32 = 13;
const REMOTE_LID: u32 = 14;
/// Without immediate data, the P_Key index.
const IMMEDIATE: u32 = 16;
const SYNDROME: u32 = 16;
const VENDOR_SYNDROME: u32 = 17;
const DOORBELL_COUNT: u32 = 18;
pub const WQE_OFFSET: u32 = 24;
const OPCODE: u32 = 28;
const DIRECTION: u32 = 29;
pub const OWNER: u32 = 31;

const DATAGRAM: DatagramReader = DatagramReader::new(DatagramFields {
    src_qp: [Bits(REMOTE_QPN + 3, 0xff), Bits(REMOTE_QPN + 2, 0xff), Bits(REMOTE_QPN + 1, 0xff)],
    has_grh: Bits(PATH, 0x80),
    // It lies beyond the first 16 bytes.
    pkey_index: Bits(0, 0),
    slid: [Bits(REMOTE_LID + 1, 0xff), Bits(REMOTE_LID, 0xff)],
    sl: Bits(SERVICE_LEVEL, 0xf0),
    dlid_path_bits: Bits(PATH, 0x7f),
});

const IS_SEND: u8 = 0x80;
pub const OWNED_BY_CARD: u8 = 0x80;
const FAILED_RECEIVE: u32 = 0xfe;
const FAILED_SEND: u32 = 0xff;
const FLUSHED: u8 = 0x05;

/// A set of a receive's opcodes, which are those of the message's last or only packet.
const WITH_IMMEDIATE: u32 = 1 << 0x03 | 1 << 0x05 | 1 << 0x09 | 1 << 0x0b;
/// Among those, it tells an RDMA write from a send.
const IS_WRITE: u32 = 0x08;

pub struct MthcaCqe;

impl MthcaCqe {
    /// Tavor writes one error CQE for a whole chain: the failed WQE, the rest of its doorbell's WQEs,
    /// and those of as many more doorbells as the CQE counts. So unless `wqe` is the last of them,
    /// this turns the CQE into the flush of the next one, and says so.
    pub fn continue_chain(cqe: Slot, wqe: Slot) -> bool {
        let [address, size] =
            [NEXT_ADDRESS, NEXT_SIZE].map(|offset| wqe.load::<Be32>(offset).get());
        let segments = size & u32::from(SIZE_MASK);
        let doorbells =
            cqe.load::<Be16>(DOORBELL_COUNT).get().checked_sub((size & HAS_DOORBELL != 0).into());
        let Some(doorbells) = doorbells.filter(|_| segments > 0) else { return false };
        cqe.store(DOORBELL_COUNT, Be16::new(doorbells));
        cqe.store(WQE_OFFSET, Be32::new(address & !u32::from(SIZE_MASK) | segments));
        cqe.store(SYNDROME, FLUSHED);
        true
    }
}

/// The link that leads to the WQE at `index`, which has the WQE's opcode and size.
fn link_to<const MIN: u32>(ring: &Ring<MIN>, index: u32) -> Head {
    Head(ring.at(ring.before(index)).load(NEXT_ADDRESS))
}

impl CqeFormat for MthcaCqe {
    const RECEIVE_HEADER: u32 = SEGMENT;
    const SYNDROMES: [u32; 2] = [SYNDROME, VENDOR_SYNDROME];

    #[inline(always)]
    fn pending_in(slot: Slot, _lap: i32) -> Option<Cqe> {
        if slot.load::<u8>(OWNER) & OWNED_BY_CARD != 0 {
            return None;
        }
        // Otherwise the other fields could be read from before the card wrote them.
        barrier::from_device();
        Some(Self::in_slot(slot))
    }

    #[inline(always)]
    fn in_slot(slot: Slot) -> Cqe {
        Cqe { slot, opcode: slot.load::<u8>(OPCODE).into() }
    }

    #[inline(always)]
    fn hand_back(cqe: Slot) {
        cqe.store(OWNER, OWNED_BY_CARD);
    }

    fn overwrite(target: Slot, source: Slot) {
        target.copy_words(source, CQE_BYTES);
    }

    #[inline(always)]
    fn kind(cqe: Cqe) -> CqeKind {
        match cqe.opcode {
            FAILED_RECEIVE.. => CqeKind::Error,
            _ if Self::is_send(cqe) => CqeKind::Send,
            _ => CqeKind::Receive,
        }
    }

    #[inline(always)]
    fn is_send(cqe: Cqe) -> bool {
        match cqe.opcode {
            FAILED_RECEIVE.. => cqe.opcode == FAILED_SEND,
            _ => cqe.slot.load::<u8>(DIRECTION) & IS_SEND != 0,
        }
    }

    #[inline(always)]
    fn wqe_index<const MIN: u32>(cqe: Cqe, ring: &Ring<MIN>) -> Option<u32> {
        ring.index_of(cqe.slot.load::<Be32>(WQE_OFFSET).get())
    }

    #[inline(always)]
    fn receive_index(cqe: Cqe, ring: &Ring<16>, _oldest: u32) -> Option<u32> {
        // In an error, some firmware names the last WQE as the one before the first.
        let is_before_first = cqe.opcode == FAILED_RECEIVE
            && cqe.slot.load::<Be32>(WQE_OFFSET).get().cast_signed() < 0;
        if is_before_first { Some(ring.before(0)) } else { Self::wqe_index(cqe, ring) }
    }

    #[inline(always)]
    fn read_receive(cqe: Cqe, reading: &Reading, wc: &mut Wc) {
        let slot = cqe.slot;
        wc.succeed(WcOpcode::Receive);
        wc.byte_len = slot.load::<Be32>(BYTE_COUNT).get();
        let shuffle = if let Reading::Plain(shuffle) = reading { Some(*shuffle) } else { None };
        DATAGRAM.read(slot, shuffle, wc);
        wc.pkey_index = slot.load::<Be16>(IMMEDIATE).get();
        if WITH_IMMEDIATE >> (cqe.opcode % 32) & 1 != 0 {
            unlikely();
            wc.wc_flags |= Wc::WITH_IMM;
            wc.imm_data = slot.load::<Be32>(IMMEDIATE).0;
            if cqe.opcode & IS_WRITE != 0 {
                wc.opcode = WcOpcode::ReceiveWriteImmediate;
            }
        }
    }

    fn head_of(ring: &Ring<64>, index: u32) -> Head {
        link_to(ring, index)
    }

    fn receive_bytes(ring: &Ring<16>, index: u32) -> u32 {
        link_to(ring, index).segments() * SEGMENT
    }

    #[inline(always)]
    fn link_srq(wqe: Slot, next: u32) {
        wqe.store(NEXT_ADDRESS, Be32::new(next.wrapping_mul(wqe.len()) | RECEIVE));
    }
}
