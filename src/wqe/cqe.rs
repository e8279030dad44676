//! What it takes to read a family's CQEs, and the parts of a completion that both read alike.

use super::control::Head;
use super::opcode_from_hardware;
use super::send::PortFeatures;
use crate::completion::{Wc, WcOpcode, WcStatus};
use crate::endian::Be32;
use crate::mem::{Ring, Shuffle, Slot};
use crate::request::Opcode;

/// The bytes of a CQE that carry its data.
pub const CQE_BYTES: u32 = 32;

// Offsets that both families share.
const QPN: u32 = 0;
pub const BYTE_COUNT: u32 = 20;

/// QP, SRQ and CQ numbers have 24 bits.
pub const NUMBER: u32 = 0xff_ffff;

/// A CQE that the card has written.
#[derive(Clone, Copy)]
pub struct Cqe<'a> {
    pub slot: Slot<'a>,
    /// The byte that says what kind of CQE it is.
    pub opcode: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CqeKind {
    Receive,
    Send,
    Error,
}

/// The queue that a CQE belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueId {
    Send(u32),
    /// The number of a QP or of a work queue.
    Receive(u32),
    XrcSrq(u32),
}

impl QueueId {
    pub fn number(self) -> u32 {
        let (Self::Send(number) | Self::Receive(number) | Self::XrcSrq(number)) = self;
        number
    }
}

/// How a queue's receives are read. One test tells the commonest way from all others.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Reading {
    /// The port changes nothing in a completion.
    Plain(Shuffle),
    Any(Option<Shuffle>, PortFeatures),
}

impl Reading {
    pub fn new(port: PortFeatures) -> Self {
        match Shuffle::detect() {
            Some(shuffle) if port == PortFeatures::default() => Self::Plain(shuffle),
            shuffle => Self::Any(shuffle, port),
        }
    }
}

impl Default for Reading {
    fn default() -> Self {
        Self::new(PortFeatures::default())
    }
}

pub trait CqeFormat {
    /// The bytes before the scatter list in a WQE of a QP's own receive queue.
    const RECEIVE_HEADER: u32;
    /// Where an error has its syndrome, and the vendor's.
    const SYNDROMES: [u32; 2];
    /// The opcode of a receive without immediate data, if nothing else has it.
    const PLAIN_RECEIVE: Option<u32> = None;

    /// The CQE at `index`, if the card has written it.
    #[inline(always)]
    fn pending<'a>(ring: &'a Ring<CQE_BYTES>, index: u32) -> Option<Cqe<'a>> {
        Self::pending_in(ring.wrapping(index), ring.lap_in_sign(index))
    }

    /// The CQE in `slot`, if the card has written it on this lap. `lap` is negative on odd ones.
    fn pending_in(slot: Slot, lap: i32) -> Option<Cqe>;

    /// The CQE in a slot that is known to hold one.
    fn in_slot(slot: Slot) -> Cqe;

    /// Marks a consumed CQE as the card's again.
    fn hand_back(cqe: Slot);

    /// Makes the pending `target` a copy of `source`.
    fn overwrite(target: Slot, source: Slot);

    fn kind(cqe: Cqe) -> CqeKind;

    fn is_send(cqe: Cqe) -> bool;

    /// The XRC SRQ that a receive belongs to, if it belongs to one.
    fn xrc_srqn(_cqe: Cqe) -> Option<u32> {
        None
    }

    /// The index of the WQE that completed. Only the bits that index `ring` need be right.
    fn wqe_index<const MIN: u32>(cqe: Cqe, ring: &Ring<MIN>) -> Option<u32>;

    /// The same for a QP's own receive queue, whose oldest WQE is at `oldest`.
    fn receive_index(cqe: Cqe, ring: &Ring<16>, oldest: u32) -> Option<u32>;

    /// Describes a successful receive, but for `wr_id` and `qp_num`.
    fn read_receive(cqe: Cqe, reading: &Reading, wc: &mut Wc);

    /// A family without a clock grants no CQ timestamps.
    fn timestamp(_cqe: Cqe) -> u64 {
        0
    }

    /// The head of the send WQE at `index`, wherever the family keeps it.
    fn head_of(ring: &Ring<64>, index: u32) -> Head;

    /// How much of the receive WQE at `index` the card reads, in bytes.
    fn receive_bytes(ring: &Ring<16>, index: u32) -> u32;

    /// Makes an SRQ's `wqe` lead to the one at `next`.
    fn link_srq(wqe: Slot, next: u32);

    fn queue(cqe: Cqe) -> QueueId {
        match Self::is_send(cqe) {
            true => QueueId::Send(cqe.qp_num()),
            false => Self::xrc_srqn(cqe).map_or(QueueId::Receive(cqe.qp_num()), QueueId::XrcSrq),
        }
    }

    fn read_error(cqe: Cqe, wr_id: u64) -> Wc {
        let [syndrome, vendor_err] = Self::SYNDROMES.map(|offset| cqe.slot.load(offset));
        Wc {
            wr_id,
            status: WcStatus::from_syndrome(syndrome),
            opcode: if Self::is_send(cqe) { WcOpcode::Send } else { WcOpcode::Receive },
            vendor_err: vendor_err.into(),
            qp_num: cqe.qp_num(),
            ..Wc::default()
        }
    }
}

impl Cqe<'_> {
    #[inline(always)]
    pub fn qp_num(self) -> u32 {
        self.slot.load::<Be32>(QPN).get() & NUMBER
    }

    /// Describes a successful send, but for `wr_id` and `qp_num`.
    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the index is reduced to the length")]
    pub fn read_send(self, wc: &mut Wc) {
        let kind = &SEND_KINDS[self.opcode as usize % SEND_KINDS.len()];
        wc.succeed(kind.opcode);
        wc.byte_len =
            self.slot.load::<Be32>(BYTE_COUNT).get() & kind.counted_bytes | kind.fixed_bytes;
        (wc.src_qp, wc.wc_flags) = (0, kind.wc_flags);
        (wc.pkey_index, wc.slid, wc.sl, wc.dlid_path_bits) = (0, 0, 0, 0);
    }
}

impl Wc {
    #[inline(always)]
    pub(crate) fn succeed(&mut self, opcode: WcOpcode) {
        (self.status, self.opcode) = (WcStatus::SUCCESS, opcode);
        (self.vendor_err, self.imm_data) = (0, 0);
    }
}

/// How a send's opcode shows in its completion. A table, so that mixed traffic mispredicts nothing.
#[derive(Clone, Copy)]
struct SendKind {
    opcode: WcOpcode,
    wc_flags: u32,
    /// A mask for the CQE's byte count.
    counted_bytes: u32,
    fixed_bytes: u32,
}

impl SendKind {
    const fn of(posted: Opcode) -> Self {
        let opcode = match posted {
            Opcode::Send | Opcode::SendImmediate | Opcode::SendInvalidate => WcOpcode::Send,
            Opcode::Write | Opcode::WriteImmediate => WcOpcode::Write,
            Opcode::Read => WcOpcode::Read,
            Opcode::CompareSwap => WcOpcode::CompareSwap,
            Opcode::FetchAdd => WcOpcode::FetchAdd,
            Opcode::BindWindow => WcOpcode::BindWindow,
            Opcode::LocalInvalidate => WcOpcode::LocalInvalidate,
        };
        Self {
            opcode,
            wc_flags: if posted.has_immediate() { Wc::WITH_IMM } else { 0 },
            counted_bytes: if matches!(posted, Opcode::Read) { u32::MAX } else { 0 },
            fixed_bytes: if posted.is_atomic() { 8 } else { 0 },
        }
    }
}

#[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
static SEND_KINDS: [SendKind; 32] = {
    let (mut kinds, mut code) = ([SendKind::of(Opcode::Send); 32], 0);
    while code < 32 {
        if let Some(opcode) = opcode_from_hardware(code) {
            kinds[code as usize] = SendKind::of(opcode);
        }
        code += 1;
    }
    kinds
};
