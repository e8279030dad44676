//! What the firmware says about itself and about the card's limits, and INIT_HCA's answer to it.

use std::mem::offset_of;

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::command::Reply;
use crate::board::{Board, bar0};

pub(super) const LOG_MAX_CQES: u8 = 22;
pub(super) const LOG_MAX_EQS: u8 = 7;
pub(super) const LOG_MAX_RSS_TABLE: u8 = 8;
/// UAR pages that are kept for the doorbells of EQs.
pub(super) const EQ_UAR_PAGES: u64 = 128;

// Bits of `DeviceCapabilities::flags`.
const RC_UC_UD_XRC: u64 = 0xf;
const SRQ: u64 = 1 << 6;
const IPOIB_CHECKSUMS: u64 = 1 << 7;
const KEY_VIOLATION_COUNTERS: u64 = 0b11 << 8;
const LARGE_SENDS: u64 = 1 << 15;
const MEMORY_WINDOWS: u64 = 1 << 16;
const ATOMICS: u64 = 1 << 18;
const UD_PORT_CHECK: u64 = 1 << 20;
const UD_MULTICAST: u64 = 1 << 21;
const ROCE: u64 = 1 << 30;
const KEEPS_FCS: u64 = 1 << 34;
const UDP_RSS: u64 = 1 << 40;
const STEERING_BY_MAC: u64 = 0b11 << 41;
const LARGE_EQES_AND_CQES: u64 = 0b11 << 61;

// Bits of `memory_flags`.
const TYPE_2B_WINDOWS: u32 = 1 << 1 | 1 << 9;
const LOCAL_AND_REMOTE_INVALIDATION: u32 = 0b11 << 6;

/// The top bit of several bytes says that the card has a feature.
const SUPPORTED: u8 = 0x80;
const TOEPLITZ: u8 = 0x10;
const SNIFFER_RULES: u8 = 0x20;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Firmware {
    pages: U16,
    major: U16,
    patch: U16,
    minor: U16,
    _reserved_08: [u8; 2],
    interface_revision: U16,
    _reserved_0c: [u8; 3],
    log_max_commands: u8,
    _reserved_10: [u8; 16],
    clear_interrupt: U64,
    _reserved_28: [u8; 8],
    error_buffer: U64,
    error_buffer_words: U32,
    _reserved_3c: [u8; 20],
    clock: U64,
}

const _: () = assert!(offset_of!(Firmware, clock) == 0x50);

pub(super) fn query_fw(board: &Board) -> Reply {
    let [major, minor, patch] = board.firmware.map(U16::new);
    Reply::mailbox(&Firmware {
        pages: 16.into(),
        major,
        minor,
        patch,
        interface_revision: 3.into(),
        log_max_commands: 4,
        clear_interrupt: bar0::CLEAR_INTERRUPT.into(),
        error_buffer: bar0::ERROR_BUFFER.into(),
        error_buffer_words: 16.into(),
        clock: bar0::CLOCK.into(),
        ..Firmware::new_zeroed()
    })
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Adapter {
    _reserved: [u8; 0xf0],
    /// Text, with the bytes of each word reversed.
    board_id: [[u8; 4]; 4],
}

pub(super) fn query_adapter(board: &Board) -> Reply {
    let mut adapter = Adapter::new_zeroed();
    let text = adapter.board_id.as_flattened_mut().iter_mut().zip(board.board_id.bytes());
    text.for_each(|(byte, letter)| *byte = letter);
    adapter.board_id.iter_mut().for_each(|word| word.reverse());
    Reply::mailbox(&adapter)
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct HcaParameters {
    _reserved: [u8; 12],
    clock_mhz: U16,
}

pub(super) fn query_hca(clock_mhz: u16) -> Reply {
    Reply::mailbox(&HcaParameters { _reserved: [0; _], clock_mhz: clock_mhz.into() })
}

/// A field whose name ends in `_high` holds its value in its upper four bits.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct DeviceCapabilities {
    _reserved_00: [u8; 16],
    log_max_srq_size: u8,
    log_max_qp_size: u8,
    log_reserved_qps: u8,
    log_max_qps: u8,
    log_reserved_srqs_high: u8,
    log_max_srqs: u8,
    _reserved_16: [u8; 3],
    log_max_cq_size: u8,
    log_reserved_cqs: u8,
    log_max_cqs: u8,
    _reserved_1c: u8,
    log_max_mpts: u8,
    log_reserved_eqs: u8,
    log_max_eqs: u8,
    log_reserved_mtts_high: u8,
    _reserved_21: u8,
    log_reserved_mpts: u8,
    _reserved_23: [u8; 6],
    log_max_requester_reads: u8,
    _reserved_2a: u8,
    log_max_responder_reads: u8,
    _reserved_2c: u8,
    log_max_large_send: u8,
    rss: u8,
    log_max_reads: u8,
    _reserved_30: [u8; 5],
    ack_delay: u8,
    _reserved_36: u8,
    ports: u8,
    log_max_message: u8,
    _reserved_39: [u8; 3],
    static_rates: U16,
    timestamps: u8,
    _reserved_3f: u8,
    flags: U64,
    reserved_uars_high: u8,
    log_uar_mib: u8,
    _reserved_4a: u8,
    log_min_page_size: u8,
    blue_flame: u8,
    log_blue_flame_size: u8,
    log_blue_flames_per_page: u8,
    _reserved_4f: [u8; 2],
    max_send_sge: u8,
    max_send_wqe_size: U16,
    _reserved_54: u8,
    max_recv_sge: u8,
    max_recv_wqe_size: U16,
    _reserved_58: [u8; 9],
    log_max_group_members: u8,
    _reserved_62: u8,
    log_max_groups: u8,
    reserved_pds_high: u8,
    log_max_pds: u8,
    _reserved_66: u8,
    log_max_xrcds: u8,
    _reserved_68: [u8; 14],
    flow_steering: u8,
    max_qps_per_flow: u8,
    _reserved_78: [u8; 8],
    /// What one entry takes in ICM: RDMARC, QPC, AUX, ALTC, EQC, CQC, SRQC, cMPT, MTT and dMPT.
    entry_sizes: [U16; 10],
    memory_flags: U32,
    _reserved_98: [u8; 8],
    max_icm_size: U64,
    _reserved_a8: [u8; 25],
    programs_map_clock: u8,
}

const _: () = assert!(offset_of!(DeviceCapabilities, flags) == 0x40);
const _: () = assert!(offset_of!(DeviceCapabilities, entry_sizes) == 0x80);
const _: () = assert!(offset_of!(DeviceCapabilities, programs_map_clock) == 0xc1);

pub(super) fn query_dev_cap(board: &Board, ethernet: bool) -> Reply {
    let mut card = DeviceCapabilities {
        log_max_srq_size: 14,
        log_max_qp_size: 14,
        log_reserved_qps: 6,
        log_max_qps: 24,
        log_reserved_srqs_high: 6 << 4,
        log_max_srqs: 23,
        log_max_cq_size: LOG_MAX_CQES,
        log_reserved_cqs: 7,
        log_max_cqs: 24,
        log_max_mpts: 24,
        log_reserved_eqs: 2,
        log_max_eqs: LOG_MAX_EQS,
        log_reserved_mtts_high: 4 << 4,
        log_reserved_mpts: 8,
        log_max_requester_reads: 7,
        log_max_responder_reads: 7,
        log_max_reads: 28,
        ack_delay: 15,
        ports: 2,
        log_max_message: 30,
        static_rates: 0x3fff.into(),
        timestamps: SUPPORTED,
        flags: U64::new(
            RC_UC_UD_XRC
                | SRQ
                | IPOIB_CHECKSUMS
                | KEY_VIOLATION_COUNTERS
                | MEMORY_WINDOWS
                | ATOMICS
                | UD_PORT_CHECK
                | UD_MULTICAST,
        ),
        reserved_uars_high: 1 << 4,
        log_uar_mib: 2,
        log_min_page_size: 12,
        blue_flame: SUPPORTED,
        log_blue_flame_size: 9,
        log_blue_flames_per_page: 3,
        max_send_sge: 62,
        max_send_wqe_size: 1008.into(),
        max_recv_sge: 32,
        max_recv_wqe_size: 512.into(),
        log_max_group_members: 8,
        log_max_groups: 16,
        reserved_pds_high: 4 << 4,
        log_max_pds: 15,
        log_max_xrcds: 16,
        entry_sizes: [32, 256, 128, 64, 128, 128, 128, 64, 8, 64].map(U16::new),
        memory_flags: (TYPE_2B_WINDOWS | LOCAL_AND_REMOTE_INVALIDATION).into(),
        max_icm_size: (1 << 40).into(),
        programs_map_clock: SUPPORTED,
        ..DeviceCapabilities::new_zeroed()
    };
    if board.large_entries {
        card.flags |= U64::new(LARGE_EQES_AND_CQES);
    }
    if ethernet {
        card.flags |= U64::new(ROCE | LARGE_SENDS | KEEPS_FCS | UDP_RSS | STEERING_BY_MAC);
        card.log_max_large_send = 17;
        card.rss = TOEPLITZ | LOG_MAX_RSS_TABLE;
        (card.flow_steering, card.max_qps_per_flow) = (SUPPORTED | SNIFFER_RULES, 248);
    }
    Reply::mailbox(&card)
}

/// The mailbox of INIT_HCA. The card keeps contexts in its own memory, so most tables' places in
/// ICM do not matter to it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct InitHca {
    _reserved_00: [u8; 0x58],
    large_entries: u8,
    _reserved_59: [u8; 0x7e],
    pub log_group_hash_size: u8,
    _reserved_d8: [u8; 0x18],
    pub dmpt_base: U64,
    _reserved_f8: [u8; 8],
    pub mtt_base: U64,
}

const _: () = assert!(offset_of!(InitHca, log_group_hash_size) == 0xd7);
const _: () = assert!(offset_of!(InitHca, mtt_base) == 0x100);

impl InitHca {
    pub fn eqe_size(&self) -> u32 {
        32 << (self.large_entries >> 5 & 1)
    }

    pub fn cqe_size(&self) -> u32 {
        32 << (self.large_entries >> 6 & 1)
    }
}
