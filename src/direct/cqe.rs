//! A CQE as a value, which the provider's own reader decodes.

use std::fmt;

use crate::completion::{Wc, WcOpcode};
use crate::endian::{Be16, Be32};
use crate::error::{Error, Result};
use crate::format::Format;
use crate::mem::{Ring, Slot};
use crate::mlx4::cqe::{Mlx4Cqe, RECEIVED_SEND_INVALIDATE, WQE_INDEX};
use crate::mthca::cqe::{MthcaCqe, OWNED_BY_CARD, OWNER, WQE_OFFSET};
use crate::wqe::builder::with_slot;
use crate::wqe::control::SIZE_MASK;
use crate::wqe::cqe::{CQE_BYTES, CqeFormat, CqeKind, Reading};
use crate::wqe::{PortFeatures, opcode_from_hardware};

/// How a CQE names the WQE that completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqeId {
    /// On ConnectX: a counter whose low bits are the index in the ring.
    Index(u16),
    /// On InfiniHost: where the WQE starts in its buffer.
    Offset(u32),
}

/// A completion as the card wrote it.
///
/// ```
/// use ferrule::Format;
/// use ferrule::completion::WcStatus;
/// use ferrule::direct::{Cqe, WqeId};
///
/// let words: [u32; 8] = [0x209, 0, 0, 0, 0, 0, 0x0007_8813, 0x5e];
/// let cqe = Cqe::decode(Format::ConnectX, words.map(u32::to_be_bytes).as_flattened())?;
/// assert_eq!((cqe.is_send(), cqe.wqe()), (true, WqeId::Index(7)));
/// assert_eq!(cqe.wc().status, WcStatus::REM_ACCESS_ERR);
/// # Ok::<(), ferrule::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cqe {
    format: Format,
    bytes: [u8; CQE_BYTES as usize],
}

impl Cqe {
    /// Reads the 32 bytes of a CQE, or the 64 of ConnectX's larger kind. It fails if they are no
    /// completion.
    ///
    /// What ConnectX's owner bit means depends on the ring's lap, so it is not looked at here.
    /// [`CompletionQueue::poll`](super::CompletionQueue::poll) does that.
    pub fn decode(format: Format, bytes: &[u8]) -> Result<Self> {
        let is_whole = bytes.len() == 32 || bytes.len() == 64 && format == Format::ConnectX;
        let Some(&bytes) = bytes.last_chunk().filter(|_| is_whole) else {
            let length = i64::try_from(bytes.len()).unwrap_or(i64::MAX);
            let rule = "it must be 32 bytes, or 64 on ConnectX";
            return Err(Error::invalid("the CQE's length", length, rule));
        };
        let cqe = Self { format, bytes };
        cqe.read(check_connectx, check_infinihost).map(|()| cqe)
    }

    /// The work completion, from an InfiniBand port without checksum offload. Its `wr_id` is 0: a
    /// CQE names only [the WQE](Cqe::wqe).
    pub fn wc(&self) -> Wc {
        self.wc_from(PortFeatures::default())
    }

    /// The same from any port, whose features decide a receive's `sl` and [`Wc::IP_CSUM_OK`].
    pub fn wc_from(&self, port: PortFeatures) -> Wc {
        self.read(|slot| wc::<Mlx4Cqe>(slot, port), |slot| wc::<MthcaCqe>(slot, port))
    }

    /// Whether it is for a send queue, and not for a receive queue or an SRQ.
    pub fn is_send(&self) -> bool {
        self.read(
            |slot| Mlx4Cqe::is_send(Mlx4Cqe::in_slot(slot)),
            |slot| MthcaCqe::is_send(MthcaCqe::in_slot(slot)),
        )
    }

    /// The WQE that completed.
    pub fn wqe(&self) -> WqeId {
        self.read(
            |slot| WqeId::Index(slot.load::<Be16>(WQE_INDEX).get()),
            |slot| WqeId::Offset(slot.load::<Be32>(WQE_OFFSET).get() & !u32::from(SIZE_MASK)),
        )
    }

    /// The XRC SRQ that a receive belongs to, if it belongs to one.
    pub fn xrc_srqn(&self) -> Option<u32> {
        let srqn = self.read(|slot| Mlx4Cqe::xrc_srqn(Mlx4Cqe::in_slot(slot)), |_| None);
        srqn.filter(|_| !self.is_send())
    }

    pub(super) fn check_queue(
        &self,
        format: Format,
        is_send: bool,
        qp_num: Option<u32>,
    ) -> Result<()> {
        let rule = if self.format != format {
            "the CQE is from another kind of card"
        } else if self.is_send() != is_send {
            if is_send { "the CQE is for a receive" } else { "the CQE is for a send" }
        } else if qp_num.is_some_and(|qp_num| qp_num != self.wc().qp_num) {
            "the CQE is for another QP"
        } else {
            return Ok(());
        };
        Err(Error::Misuse { rule })
    }

    /// As [`CqeFormat::wqe_index`].
    pub(super) fn index_in<const MIN: u32>(&self, ring: &Ring<MIN>) -> Option<u32> {
        self.read(
            |slot| Mlx4Cqe::wqe_index(Mlx4Cqe::in_slot(slot), ring),
            |slot| MthcaCqe::wqe_index(MthcaCqe::in_slot(slot), ring),
        )
    }

    /// As [`CqeFormat::receive_index`].
    pub(super) fn receive_index_in(&self, ring: &Ring<16>, oldest: u32) -> Option<u32> {
        self.read(
            |slot| Mlx4Cqe::receive_index(Mlx4Cqe::in_slot(slot), ring, oldest),
            |slot| MthcaCqe::receive_index(MthcaCqe::in_slot(slot), ring, oldest),
        )
    }

    fn read<T>(&self, connectx: impl FnOnce(Slot) -> T, infinihost: impl FnOnce(Slot) -> T) -> T {
        with_slot::<2, T>(|slot| {
            (0..).zip(self.bytes).for_each(|(offset, byte)| slot.store(offset, byte));
            if self.format == Format::ConnectX { connectx(slot) } else { infinihost(slot) }
        })
    }
}

fn check_connectx(slot: Slot) -> Result<()> {
    let cqe = Mlx4Cqe::in_slot(slot);
    if Mlx4Cqe::is_resize_marker(cqe) {
        return Err(Error::Misuse { rule: "the CQE only marks the end of a resized ring" });
    }
    match Mlx4Cqe::kind(cqe) {
        CqeKind::Receive if cqe.opcode > RECEIVED_SEND_INVALIDATE => {
            Err(Error::invalid("the CQE's opcode", cqe.opcode, "no receive has that one"))
        }
        CqeKind::Send => check_send_opcode(cqe.opcode & 0x1f),
        _ => Ok(()),
    }
}

fn check_infinihost(slot: Slot) -> Result<()> {
    let cqe = MthcaCqe::in_slot(slot);
    if slot.load::<u8>(OWNER) & OWNED_BY_CARD != 0 {
        return Err(Error::Misuse { rule: "the CQE's owner bit says that it is still the card's" });
    }
    if MthcaCqe::kind(cqe) == CqeKind::Send { check_send_opcode(cqe.opcode) } else { Ok(()) }
}

fn check_send_opcode(opcode: u32) -> Result<()> {
    let unknown = Error::invalid("the CQE's opcode", opcode, "no send has that one");
    u8::try_from(opcode).ok().and_then(opcode_from_hardware).map(drop).ok_or(unknown)
}

fn wc<C: CqeFormat>(slot: Slot, port: PortFeatures) -> Wc {
    let cqe = C::in_slot(slot);
    let mut wc = Wc { qp_num: cqe.qp_num(), ..Wc::default() };
    match C::kind(cqe) {
        CqeKind::Error => wc = C::read_error(cqe, 0),
        CqeKind::Send => cqe.read_send(&mut wc),
        CqeKind::Receive => C::read_receive(cqe, &Reading::new(port), &mut wc),
    }
    wc
}

impl fmt::Debug for Cqe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Cqe")
            .field("format", &self.format)
            .field("is_send", &self.is_send())
            .field("wqe", &self.wqe())
            .field("wc", &self.wc())
            .finish()
    }
}

impl Wc {
    /// The immediate data that a receive brought.
    pub fn immediate(&self) -> Option<Be32> {
        let is_receive = matches!(self.opcode, WcOpcode::Receive | WcOpcode::ReceiveWriteImmediate);
        (is_receive && self.wc_flags & Self::WITH_IMM != 0).then_some(Be32(self.imm_data))
    }

    /// The key that a receive's message invalidated.
    pub fn invalidated_rkey(&self) -> Option<u32> {
        (self.wc_flags & Self::WITH_INV != 0).then_some(self.imm_data)
    }
}
