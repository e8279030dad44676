//! For library users: the provider's encoder, fed from a [`SendRequest`].
//!
//! The provider ignores the fields of an `ibv_send_wr` that mean nothing on a QP, as C programs
//! expect. Here each of them is an error.

use std::fmt;
use std::ops::Deref;

use super::SEGMENT;
use super::cqe::NUMBER;
use super::payload::{Path, Payload};
use super::segment::write_words;
use super::send::{Dialect, Encoded, Encoder, WorkRequest};
use crate::endian::Be64;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::mem::{Shuffle, Slot};
use crate::request::{AddressVector, AhAttr, Binding, Data, QpType, Remote};
use crate::request::{SendFlags, SendRequest, Sge};

/// The bytes of a WQE, in ordinary memory. It prints as big-endian words, a segment to a group.
#[derive(Clone, PartialEq, Eq)]
pub struct Wqe(pub(crate) Vec<u8>);

/// Lends `work` a zeroed slot of `SEGMENTS` segments, in ordinary memory.
pub(crate) fn with_slot<const SEGMENTS: usize, T>(work: impl FnOnce(Slot) -> T) -> T {
    work(Slot::of(&mut [0; SEGMENTS]))
}

impl Wqe {
    /// Runs a builder that returns the WQE's size in segments. Bytes that it leaves alone are 0.
    pub(crate) fn build(builder: impl FnOnce(Slot) -> Result<u32>) -> Result<Self> {
        with_slot::<64, _>(|slot| Ok(Self::copy_of(slot, builder(slot)? * SEGMENT)))
    }

    /// The first `length` bytes of `slot`, or as many as it has.
    pub(crate) fn copy_of(slot: Slot, length: u32) -> Self {
        let offsets = (0..length.min(slot.len())).step_by(size_of::<Be64>());
        Self(offsets.flat_map(|offset| slot.load::<Be64>(offset).to_bytes()).collect())
    }

    /// The bytes as the card reads them: a whole number of segments.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Deref for Wqe {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Wqe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let segments = self.0.chunks(SEGMENT as usize);
        f.debug_list()
            .entries(segments.map(|bytes| fmt::from_fn(|f| write_words(f, bytes))))
            .finish()
    }
}

/// The scatter list of a receive WQE that has room for `max_sge` entries, as far as the card reads it.
pub fn scatter_list(sges: &[Sge], max_sge: u32) -> Result<Wqe> {
    Error::at_most("max_sge", max_sge, "the most that a WQE holds", 64)?;
    check_scatter_list(sges, "max_sge", max_sge)?;
    Wqe::build(|slot| {
        let used = scatter(slot, 0, sges)?;
        Ok(used + u32::from(Payload::scatter(slot, 0).end(used, max_sge)))
    })
}

/// Writes the entries that are not empty at `offset`, and says how many they are.
pub(crate) fn scatter(slot: Slot, offset: u32, sges: &[Sge]) -> Result<u32> {
    Payload::scatter(slot, offset).gather(sges, Path::Any, &Shuffle::detect())
}

pub(crate) fn check_scatter_list(sges: &[Sge], limit_name: &'static str, limit: u32) -> Result<()> {
    if sges.len() > limit as usize {
        return Err(Error::TooManySges { count: sges.len() as u64, limit_name, limit });
    }
    Ok(())
}

/// Refuses the number of a QP, SRQ, CQ or PD that would spill into the field beside it.
pub(crate) fn check_number(field: &'static str, number: u32) -> Result<()> {
    Error::at_most(field, number, "the largest number of 24 bits", NUMBER)
}

/// Refuses what an address vector would silently cut short.
pub(crate) fn check_ah_attr(pdn: u32, attr: &AhAttr, largest_sl: u32) -> Result<()> {
    let largest = "the largest that this card takes";
    check_number("pdn", pdn)?;
    if !(1..=2).contains(&attr.port_num) {
        return Err(Error::invalid("port_num", attr.port_num, "these cards have ports 1 and 2"));
    }
    Error::at_most("sl", attr.sl.into(), largest, largest_sl)?;
    Error::at_most("src_path_bits", attr.src_path_bits.into(), largest, 0x7f)?;
    Error::at_most("flow_label", attr.grh.flow_label, largest, 0xf_ffff)?;
    if attr.is_global == 0 && attr.grh != Default::default() {
        return Err(Error::Misuse { rule: "grh is filled in, but is_global is 0" });
    }
    Ok(())
}

/// Writes all of the WQE but its head.
pub(crate) fn encode<D: Dialect>(
    format: Format,
    encoder: &Encoder,
    slot: Slot,
    request: &SendRequest,
) -> Result<Encoded> {
    let qp_type = encoder.qp_type;
    check_address(format, qp_type, request)?;
    let mut flags = SendFlags::FENCE | SendFlags::SIGNALED | SendFlags::SOLICITED;
    if D::HAS_OFFLOADS && matches!(qp_type, QpType::Ud | QpType::RawPacket) {
        flags = flags | SendFlags::IP_CSUM;
    } else if request.flags.has(SendFlags::IP_CSUM) {
        let rule = "IP_CSUM is set, but only UD and raw-packet QPs of ConnectX have checksums";
        return Err(Error::Misuse { rule });
    }
    Error::only_bits("send_flags", request.flags.0, flags.0)?;
    if request.opcode.is_local() && request.num_sge() > 0 {
        return Err(Error::Misuse { rule: "a bind or a local invalidation carries no data" });
    }
    encoder.encode_any::<D>(slot, request)
}

fn check_address(format: Format, qp_type: QpType, request: &SendRequest) -> Result<()> {
    let SendRequest { destination, remote_srqn, destination_mac, .. } = request;
    for (is_given, needed_by, if_missing, if_needless) in [
        (
            destination.is_some(),
            QpType::Ud,
            "a request on a UD QP needs a destination: add `.to()`",
            "the request has `.to()`, but only a UD QP takes a destination",
        ),
        (
            remote_srqn.is_some(),
            QpType::XrcSend,
            "a request on an XRC QP needs a remote SRQ: add `.to_srq()`",
            "the request has `.to_srq()`, but only an XRC QP takes a remote SRQ",
        ),
        (
            destination_mac.is_some(),
            QpType::RawPacket,
            "a request on a raw-packet QP needs its frame's destination: add `.to_mac()`",
            "the request has `.to_mac()`, but only a raw-packet QP takes a MAC address",
        ),
    ] {
        if is_given != (qp_type == needed_by) {
            return Err(Error::Misuse { rule: if is_given { if_needless } else { if_missing } });
        }
    }
    if destination.is_some_and(|to| to.ah.format != format) {
        return Err(Error::Misuse { rule: "the address handle was made for another kind of card" });
    }
    check_number("the destination's qp_num", request.remote_qp().0)?;
    check_number("the remote SRQ's number", request.remote_srqn())
}

impl<'a> WorkRequest for SendRequest<'a> {
    type Piece = &'a [u8];

    fn opcode(&self) -> u32 {
        self.opcode as u32
    }

    fn flags(&self) -> SendFlags {
        self.flags
    }

    fn imm_data(&self) -> u32 {
        if self.opcode.has_immediate() { self.immediate.0 } else { self.remote.rkey }
    }

    fn num_sge(&self) -> i32 {
        let count = match self.data {
            Data::Gather(sges) => sges.len(),
            Data::Inline(pieces) => pieces.len(),
        };
        count.try_into().unwrap_or(i32::MAX)
    }

    fn data(&self, _: Path) -> Result<Data<'_, &'a [u8]>> {
        Ok(self.data)
    }

    fn rdma(&self) -> Remote {
        self.remote
    }

    fn atomic(&self) -> (Remote, u64, u64) {
        (self.remote, self.compare_add, self.swap)
    }

    fn binding(&self) -> Result<Binding> {
        Ok(self.binding)
    }

    fn av(&self) -> Result<&AddressVector> {
        self.destination
            .as_ref()
            .map(|to| &to.ah.vector)
            .ok_or(Error::Missing { field: "wr.ud.ah" })
    }

    fn remote_qp(&self) -> (u32, u32) {
        self.destination.map_or((0, 0), |to| (to.qp_num, to.qkey))
    }

    fn remote_srqn(&self) -> u32 {
        self.remote_srqn.unwrap_or_default()
    }

    fn destination_mac(&self) -> Result<[u8; 6]> {
        Ok(self.destination_mac.unwrap_or_default())
    }
}
