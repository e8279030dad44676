//! A QP's context, as the driver writes and reads it.

use std::mem::offset_of;

use ferrule_rings::WqBuffer;
use ferrule_transport::{Access, AhAttr, Gid, GlobalRoute, HashFields, QpAttributes, QpId, Rss};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::capabilities::LOG_MAX_RSS_TABLE;
use super::command::{Opcode, Outcome, QueueBuffer, Status, low24};

// The mask of the optional fields that a command changes.
const ALT_PATH: u32 = 1 << 0;
const REMOTE_READ: u32 = 1 << 1;
const REMOTE_ATOMIC: u32 = 1 << 2;
const REMOTE_WRITE: u32 = 1 << 3;
const PKEY_INDEX: u32 = 1 << 4;
const QKEY: u32 = 1 << 5;
const MIN_RNR_TIMER: u32 = 1 << 6;
const PRIMARY_PATH: u32 = 1 << 7;
const MAX_RD_ATOMIC: u32 = 1 << 8;
const MAX_DEST_RD_ATOMIC: u32 = 1 << 9;
const MIGRATION_STATE: u32 = 1 << 10;
const RETRY_COUNT: u32 = 1 << 12;
const RNR_RETRY: u32 = 1 << 13;
const TIMEOUT: u32 = 1 << 14;
const SCHED_QUEUE: u32 = 1 << 16;

/// Some of the bits of a word.
#[derive(Clone, Copy)]
struct Bits {
    shift: u32,
    width: u32,
}

impl Bits {
    const fn at(shift: u32, width: u32) -> Self {
        Self { shift, width }
    }

    fn mask(self) -> u32 {
        ((1 << self.width) - 1) << self.shift
    }

    fn get(self, word: U32) -> u32 {
        (word.get() & self.mask()) >> self.shift
    }

    /// For a field of at most 8 bits.
    fn byte(self, word: U32) -> u8 {
        self.get(word).to_le_bytes()[0]
    }

    fn set(self, word: &mut U32, value: u32) {
        word.set(word.get() & !self.mask() | value << self.shift & self.mask());
    }
}

// In `flags`.
const STATE: Bits = Bits::at(28, 4);
const SERVICE: Bits = Bits::at(16, 8);
const IS_RSS: Bits = Bits::at(13, 1);
const MIGRATION: Bits = Bits::at(11, 2);
// In `requester`; the read depth is in `responder` too.
const ACK_REQUEST_FREQUENCY: Bits = Bits::at(28, 4);
const LOG_READ_DEPTH: Bits = Bits::at(21, 3);
const RETRIES: Bits = Bits::at(16, 3);
const RNR_RETRIES: Bits = Bits::at(13, 3);
// In `responder`, each with its bit of the mask.
const RIGHTS: [(Bits, u32, Access); 3] = [
    (Bits::at(15, 1), REMOTE_READ, Access::REMOTE_READ),
    (Bits::at(14, 1), REMOTE_WRITE, Access::REMOTE_WRITE),
    (Bits::at(13, 1), REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
];
// In `rnr_timer_and_rq_psn`.
const RNR_TIMER: Bits = Bits::at(24, 5);
const PSN: Bits = Bits::at(0, 24);
// In other words.
const HAS_SRQ: Bits = Bits::at(24, 1);
const SCATTER_FCS: Bits = Bits::at(29, 1);
const TRAFFIC_CLASS: Bits = Bits::at(20, 8);
const FLOW_LABEL: Bits = Bits::at(0, 20);
const LOG_RSS_TABLE: Bits = Bits::at(24, 4);

// Migration states.
const ARMED: u32 = 0;
const MIGRATED: u32 = 3;

const HAS_GRH: u8 = 0x80;
const NO_PREFETCH: u8 = 0x80;
/// Set only for the QPs that `mlx4_ib` makes for the kernel.
const MAY_USE_RESERVED_LKEY: u8 = 1 << 4;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct QpPath {
    _flags: [u8; 3],
    pkey_index: u8,
    _counter: u8,
    grh_and_path_bits: u8,
    dlid: U16,
    timeout_high: u8,
    sgid_index: u8,
    static_rate: u8,
    hop_limit: u8,
    class_and_flow: U32,
    dgid: [u8; 16],
    /// The port in bit 6, and the service level below it.
    sched_queue: u8,
    _vlan_and_dmac: [u8; 11],
}

/// An RSS QP has this in place of the ends of its paths.
#[derive(FromBytes)]
#[repr(C)]
struct RssContext {
    _path: [u8; 36],
    log_size_and_first_qpn: U32,
    _default_qpn: [u8; 6],
    _hash_function: u8,
    hashed_fields: u8,
    key: [u8; 40],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct QpContext {
    flags: U32,
    pub pd: U32,
    mtu_high: u8,
    rq_size_and_stride: u8,
    sq_size_and_stride: u8,
    kernel_flags: u8,
    pub uar: U32,
    _qpn: U32,
    dest_qpn: U32,
    primary_path: QpPath,
    alternate_path: QpPath,
    requester: U32,
    _reserved_74: [u8; 4],
    sq_psn: U32,
    pub send_cqn: U32,
    _reserved_80: [u8; 16],
    responder: U32,
    rnr_timer_and_rq_psn: U32,
    pub xrcd: U32,
    pub recv_cqn: U32,
    /// 0 without a receive queue.
    pub dbrec: U64,
    qkey: U32,
    srqn: U32,
    _counters: [u8; 16],
    offloads: U32,
    _reserved_c4: [u8; 4],
    buffer: QueueBuffer,
}

const _: () = assert!(offset_of!(QpContext, requester) == 112);
const _: () = assert!(offset_of!(QpContext, buffer) == 200);

/// The mailbox of a transition, and of QUERY_QP.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct QpMailbox {
    pub mask: U32,
    pub _reserved: [u8; 4],
    pub context: QpContext,
}

impl QpContext {
    pub fn service_code(&self) -> u32 {
        SERVICE.get(self.flags)
    }

    pub fn srqn(&self) -> Option<u32> {
        (HAS_SRQ.get(self.srqn) != 0).then(|| low24(self.srqn))
    }

    pub fn prefetches(&self) -> bool {
        self.sq_size_and_stride & NO_PREFETCH == 0
    }

    pub fn scatters_fcs(&self) -> bool {
        SCATTER_FCS.get(self.offloads) != 0
    }

    /// Whether `mlx4_en` made the QP: `mlx4_ib` always says how often to ask for acknowledgements,
    /// but for an RSS QP.
    pub fn is_netdev(&self) -> bool {
        ACK_REQUEST_FREQUENCY.get(self.requester) == 0 && IS_RSS.get(self.flags) == 0
    }

    pub fn is_kernels(&self) -> bool {
        self.kernel_flags & MAY_USE_RESERVED_LKEY != 0 || self.is_netdev()
    }

    /// `mlx4_en` gives its send QPs a doorbell record that is no address, and no receive queue.
    pub fn has_rq(&self) -> bool {
        self.dbrec != 0 && !(self.is_netdev() && self.rq_size_and_stride == 0)
    }

    /// The send and the receive queue. The one with the wider WQEs comes first in the buffer.
    pub fn extents(&self) -> Outcome<[WqBuffer; 2]> {
        let buffer = self.buffer.address()?;
        let [mut sq, mut rq] =
            [self.sq_size_and_stride, self.rq_size_and_stride].map(|code| WqBuffer {
                buffer,
                offset: 0,
                entries: 1 << (code >> 3 & 0xf),
                stride: 16 << (code & 7),
            });
        if self.has_rq() && rq.stride > sq.stride {
            sq.offset = rq.entries * rq.stride;
        } else {
            rq.offset = sq.entries * sq.stride;
        }
        Ok([sq, rq])
    }

    /// How the QP `id` spreads frames over receive QPs, if it is an RSS QP.
    pub fn rss(&self, id: QpId) -> Outcome<Option<Rss>> {
        const UDP: u8 = 0b11;
        const TCP: u8 = 1 << 2 | 1 << 4;
        const IPV6: u8 = 1 << 3;
        const IPV4: u8 = 1 << 5;
        if IS_RSS.get(self.flags) == 0 {
            return Ok(None);
        }
        let rss: RssContext = transmute!([self.primary_path, self.alternate_path]);
        let log_size = LOG_RSS_TABLE.byte(rss.log_size_and_first_qpn);
        if log_size > LOG_MAX_RSS_TABLE {
            return Err(Status::BadParameter.because("the RSS table is too large"));
        }
        let numbers = (low24(rss.log_size_and_first_qpn)..).take(1 << log_size);
        let [ipv4, ipv6, tcp, udp] = [IPV4, IPV6, TCP, UDP].map(|bit| rss.hashed_fields & bit != 0);
        Ok(Some(Rss {
            table: numbers.map(|number| QpId { number, ..id }).collect(),
            key: rss.key,
            fields: HashFields { ipv4, ipv6, tcp, udp },
        }))
    }

    /// Takes the fields that a transition always sets, and those that its mask names.
    pub fn update(&mut self, opcode: Opcode, mailbox: &QpMailbox) {
        let (given, mut mask) = (&mailbox.context, mailbox.mask.get());
        if opcode == Opcode::INIT2RTR_QP {
            (self.mtu_high, self.dest_qpn) = (given.mtu_high, given.dest_qpn);
            PSN.set(&mut self.rnr_timer_and_rq_psn, PSN.get(given.rnr_timer_and_rq_psn));
            mask |= PRIMARY_PATH;
        }
        if opcode == Opcode::RTR2RTS_QP {
            self.sq_psn = given.sq_psn;
        }
        let has = |option| mask & option != 0;
        let copy = |option, bits: Bits, word: &mut U32, given: U32| {
            if has(option) {
                bits.set(word, bits.get(given));
            }
        };
        copy(MAX_RD_ATOMIC, LOG_READ_DEPTH, &mut self.requester, given.requester);
        copy(RETRY_COUNT, RETRIES, &mut self.requester, given.requester);
        copy(RNR_RETRY, RNR_RETRIES, &mut self.requester, given.requester);
        copy(MAX_DEST_RD_ATOMIC, LOG_READ_DEPTH, &mut self.responder, given.responder);
        copy(MIN_RNR_TIMER, RNR_TIMER, &mut self.rnr_timer_and_rq_psn, given.rnr_timer_and_rq_psn);
        for (bit, option, _) in RIGHTS {
            copy(option, bit, &mut self.responder, given.responder);
        }

        let path = |option| if has(option) { given.primary_path } else { self.primary_path };
        self.primary_path = QpPath {
            pkey_index: path(PKEY_INDEX).pkey_index,
            timeout_high: path(TIMEOUT).timeout_high,
            sched_queue: path(PRIMARY_PATH | SCHED_QUEUE).sched_queue,
            ..path(PRIMARY_PATH)
        };
        if has(ALT_PATH) {
            self.alternate_path = given.alternate_path;
        }
        if has(QKEY) {
            self.qkey = given.qkey;
        }
        if has(MIGRATION_STATE) {
            self.set_migration_state(MIGRATION.get(given.flags));
        }
    }

    /// A QP that has an alternate path arms at once, and moves to that path when it is told to.
    fn set_migration_state(&mut self, state: u32) {
        if state == MIGRATED && MIGRATION.get(self.flags) == ARMED {
            self.primary_path = self.alternate_path;
        }
        let arms = state != MIGRATED && self.alternate_path.sched_queue != 0;
        MIGRATION.set(&mut self.flags, if arms { ARMED } else { MIGRATED });
    }

    /// Notes what the card itself changes.
    pub fn set_progress(&mut self, state_code: u32, attributes: &QpAttributes) {
        STATE.set(&mut self.flags, state_code);
        self.sq_psn = attributes.sq_psn.into();
        PSN.set(&mut self.rnr_timer_and_rq_psn, attributes.rq_psn);
    }

    /// Everything but the state.
    pub fn attributes(&self, ethernet: bool) -> QpAttributes {
        let path = self.primary_path.decode(ethernet);
        let rights = RIGHTS.iter().filter(|(bit, ..)| bit.get(self.responder) != 0);
        QpAttributes {
            port: path.port,
            pkey_index: (self.primary_path.pkey_index & 0x7f).into(),
            qkey: self.qkey.get(),
            access: rights.map(|&(.., right)| right).collect(),
            path,
            path_mtu: match self.mtu_high >> 5 {
                0 => 0,
                code => 128 << code.min(5),
            },
            dest_qpn: low24(self.dest_qpn),
            sq_psn: PSN.get(self.sq_psn),
            rq_psn: PSN.get(self.rnr_timer_and_rq_psn),
            max_rd_atomic: 1 << LOG_READ_DEPTH.get(self.requester),
            max_dest_rd_atomic: 1 << LOG_READ_DEPTH.get(self.responder),
            min_rnr_timer: RNR_TIMER.byte(self.rnr_timer_and_rq_psn),
            timeout: self.primary_path.timeout_high >> 3,
            retry_count: RETRIES.byte(self.requester),
            rnr_retry: RNR_RETRIES.byte(self.requester),
            ..QpAttributes::default()
        }
    }
}

impl QpPath {
    fn decode(&self, ethernet: bool) -> AhAttr {
        let global = GlobalRoute {
            dgid: Gid(self.dgid),
            flow_label: FLOW_LABEL.get(self.class_and_flow),
            sgid_index: self.sgid_index,
            hop_limit: self.hop_limit,
            traffic_class: TRAFFIC_CLASS.byte(self.class_and_flow),
        };
        let service_level = self.sched_queue >> 2 & 0xf;
        AhAttr {
            dlid: self.dlid.get(),
            // Ethernet has 8 priorities, and keeps the index of a MAC where the path bits are.
            service_level: service_level >> u8::from(ethernet),
            source_path_bits: if ethernet { 0 } else { self.grh_and_path_bits & !HAS_GRH },
            static_rate: self.static_rate,
            port: (self.sched_queue >> 6 & 1) + 1,
            global: (self.grh_and_path_bits & HAS_GRH != 0).then_some(global),
        }
    }
}
