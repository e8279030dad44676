//! The fields of a CQE.

use crate::completion::{Wc, WcOpcode};
use crate::endian::{Be16, Be32};
use crate::error::unlikely;
use crate::mem::{Bits, DatagramFields, DatagramReader, Ring, Slot, barrier};
use crate::wqe::control::Head;
use crate::wqe::cqe::{BYTE_COUNT, CQE_BYTES, Cqe, CqeFormat, CqeKind, NUMBER, Reading};

// Offsets.
const IMMEDIATE: u32 = 4;
/// Without immediate data.
const PKEY_INDEX: u32 = 7;
/// The GRH flag, the path bits, and the remote QP or the XRC SRQ.
const SOURCE: u32 = 8;
const SERVICE_LEVEL: u32 = 12;
const REMOTE_LID: u32 = 14;
const TIMESTAMP_HIGH: u32 = 12;
const PACKET_STATUS: u32 = 16;
pub const WQE_INDEX: u32 = 24;
const VENDOR_SYNDROME: u32 = 26;
const SYNDROME: u32 = 27;
/// The low half of the timestamp is in the middle of the last word.
const LAST_WORD: u32 = 28;
const OWNER_AND_OPCODE: u32 = 31;

const DATAGRAM: DatagramReader = DatagramReader::new(DatagramFields {
    src_qp: [Bits(SOURCE + 3, 0xff), Bits(SOURCE + 2, 0xff), Bits(SOURCE + 1, 0xff)],
    has_grh: Bits(SOURCE, 0x80),
    pkey_index: Bits(PKEY_INDEX, 0x7f),
    slid: [Bits(REMOTE_LID + 1, 0xff), Bits(REMOTE_LID, 0xff)],
    sl: Bits(SERVICE_LEVEL, 0xf0),
    dlid_path_bits: Bits(SOURCE, 0x7f),
});

// In the last byte.
const ODD_LAP: u8 = 0x80;
const IS_SEND: u32 = 0x40;
const OPCODE: u32 = 0x1f;

const RECEIVED_WRITE_IMMEDIATE: u32 = 0x00;
const RECEIVED_SEND: u32 = 0x01;
const RECEIVED_SEND_IMMEDIATE: u32 = 0x02;
pub const RECEIVED_SEND_INVALIDATE: u32 = 0x03;
const RESIZED: u32 = 0x16;
const FAILED: u32 = 0x1e;

/// Set in the number of every XRC receive QP.
const IS_XRC: u32 = 1 << 23;
/// An IPv4 packet whose header and TCP or UDP checksums are right.
const CHECKSUMS_OK: u32 = 1 << 28 | 1 << 22 | 1 << 2;

/// Where an SRQ's WQE has the index of the next.
const NEXT_WQE_INDEX: u32 = 2;

pub struct Mlx4Cqe;

impl Mlx4Cqe {
    /// The CQE with which the card ends a ring that has been replaced.
    pub fn is_resize_marker(cqe: Cqe) -> bool {
        cqe.opcode & OPCODE == RESIZED
    }

    /// Copies a CQE, with the owner bit of the target's lap.
    pub fn copy(target: Slot, source: Slot, is_odd_lap: bool) {
        target.copy_words(source, CQE_BYTES);
        let owner_bit = if is_odd_lap { ODD_LAP } else { 0 };
        target.store(OWNER_AND_OPCODE, source.load::<u8>(OWNER_AND_OPCODE) & !ODD_LAP | owner_bit);
    }
}

impl CqeFormat for Mlx4Cqe {
    const RECEIVE_HEADER: u32 = 0;
    const SYNDROMES: [u32; 2] = [SYNDROME, VENDOR_SYNDROME];
    const PLAIN_RECEIVE: Option<u32> = Some(RECEIVED_SEND);

    #[inline(always)]
    fn pending_in(slot: Slot, lap: i32) -> Option<Cqe> {
        let last = slot.load::<u8>(OWNER_AND_OPCODE);
        // The owner bit is the sign.
        if last.cast_signed() ^ lap.to_be_bytes()[0].cast_signed() < 0 {
            return None;
        }
        // Otherwise the other fields could be read from before the card wrote them.
        barrier::from_device();
        Some(Cqe { slot, opcode: u32::from(last) & (IS_SEND | OPCODE) })
    }

    fn in_slot(slot: Slot) -> Cqe {
        Cqe { slot, opcode: u32::from(slot.load::<u8>(OWNER_AND_OPCODE)) & (IS_SEND | OPCODE) }
    }

    /// The next lap's owner bit is the opposite one, so a CQE goes stale by itself.
    #[inline(always)]
    fn hand_back(_: Slot) {}

    fn overwrite(target: Slot, source: Slot) {
        Self::copy(target, source, target.load::<u8>(OWNER_AND_OPCODE) & ODD_LAP != 0);
    }

    #[inline(always)]
    fn kind(cqe: Cqe) -> CqeKind {
        match cqe.opcode {
            ..FAILED => CqeKind::Receive,
            opcode if opcode & OPCODE == FAILED => CqeKind::Error,
            _ if Self::is_send(cqe) => CqeKind::Send,
            _ => CqeKind::Receive,
        }
    }

    #[inline(always)]
    fn is_send(cqe: Cqe) -> bool {
        cqe.opcode & IS_SEND != 0
    }

    #[inline(always)]
    fn xrc_srqn(cqe: Cqe) -> Option<u32> {
        (cqe.qp_num() & IS_XRC != 0).then(|| cqe.slot.load::<Be32>(SOURCE).get() & NUMBER)
    }

    #[inline(always)]
    fn wqe_index<const MIN: u32>(cqe: Cqe, _: &Ring<MIN>) -> Option<u32> {
        Some(cqe.slot.load::<Be16>(WQE_INDEX).get().into())
    }

    /// A QP's own receives complete in order.
    #[inline(always)]
    fn receive_index(_: Cqe, _: &Ring<16>, oldest: u32) -> Option<u32> {
        Some(oldest)
    }

    #[inline(always)]
    fn read_receive(cqe: Cqe, reading: &Reading, wc: &mut Wc) {
        let slot = cqe.slot;
        wc.succeed(WcOpcode::Receive);
        wc.byte_len = slot.load::<Be32>(BYTE_COUNT).get();
        match reading {
            Reading::Plain(shuffle) => DATAGRAM.read(slot, Some(*shuffle), wc),
            Reading::Any(shuffle, port) => {
                unlikely();
                DATAGRAM.read(slot, *shuffle, wc);
                // On Ethernet the level is the priority of the VLAN tag, which is one bit shorter.
                if port.is_ethernet {
                    wc.sl >>= 1;
                }
                if port.has_checksums
                    && slot.load::<Be32>(PACKET_STATUS).get() & CHECKSUMS_OK == CHECKSUMS_OK
                {
                    wc.wc_flags |= Wc::IP_CSUM_OK;
                }
            }
        }
        if cqe.opcode != RECEIVED_SEND {
            unlikely();
            let mut report =
                |flag, imm_data| (wc.wc_flags, wc.imm_data) = (wc.wc_flags | flag, imm_data);
            let word = slot.load::<Be32>(IMMEDIATE);
            if let RECEIVED_WRITE_IMMEDIATE | RECEIVED_SEND_IMMEDIATE = cqe.opcode {
                report(Wc::WITH_IMM, word.0);
                if cqe.opcode == RECEIVED_WRITE_IMMEDIATE {
                    wc.opcode = WcOpcode::ReceiveWriteImmediate;
                }
            } else if cqe.opcode == RECEIVED_SEND_INVALIDATE {
                report(Wc::WITH_INV, word.get());
            }
        }
    }

    #[inline(always)]
    fn timestamp(cqe: Cqe) -> u64 {
        let low = cqe.slot.load::<Be32>(LAST_WORD).get() >> 8 & 0xffff;
        u64::from(cqe.slot.load::<Be32>(TIMESTAMP_HIGH).get()) << 16 | u64::from(low)
    }

    fn head_of(ring: &Ring<64>, index: u32) -> Head {
        Head(ring.at(index).load(0))
    }

    fn receive_bytes(ring: &Ring<16>, _index: u32) -> u32 {
        ring.geometry().stride
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "an SRQ has at most 2^16 WQEs")]
    fn link_srq(wqe: Slot, next: u32) {
        wqe.store(NEXT_WQE_INDEX, Be16::new(next as u16));
    }
}
