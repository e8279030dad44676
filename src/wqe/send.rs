//! Turns a work request into a send WQE, for either family.
//!
//! It writes all of the WQE but its [`Head`], so the card cannot start it yet. A refused request
//! writes nothing.

use std::slice;

use super::control::{Controls, Head, SOLICITED, STRONG_ORDER, TAIL};
use super::payload::{self, CHUNK, InAnyOrder, InOrder, Piece, Publish, TooLong, is_plain};
use super::{SEGMENT, Segment, atomic, bind, datagram, local_invalidate, remote_address};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, likely, refuse, unlikely};
use crate::mem::{Shuffle, Slot};
use crate::request::{AddressVector, Binding, Data, Opcode, Opcodes, QpType, Remote};
use crate::request::{SendFlags, Sge};

// In ConnectX's word of flags.
const CHECKSUMS: u32 = 3 << 4;
/// A raw packet cannot be solicited, and uses that bit for this.
const NO_ICRC: u32 = SOLICITED;

/// What one send WQE of a queue can hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SendLimits {
    /// The most entries of a send or an RDMA write. An atomic may have one fewer.
    pub max_sge: u32,
    /// The most entries of an RDMA read.
    pub max_sge_rd: u32,
    /// The most inline bytes.
    pub max_inline_data: u32,
}

/// What sets one family's send WQEs apart from the other's.
pub trait Dialect {
    const OPCODES: Opcodes;
    /// The card fetches WQEs ahead of any doorbell, in chunks that each become valid on their own.
    const PREFETCHES: bool;
    /// The card knows `IBV_SEND_IP_CSUM`. The other family ignores it, as the stock provider does.
    const KNOWS_CHECKSUMS: bool;
}

/// A request to send: a program's `ibv_send_wr`, or a `SendRequest`. Each field is read only
/// when it is needed.
pub trait WorkRequest {
    type Piece: Piece;

    fn opcode(&self) -> u32;
    fn flags(&self) -> SendFlags;
    fn immediate(&self) -> Be32;
    fn invalidate_rkey(&self) -> u32;
    fn num_sge(&self) -> i32;
    fn data(&self) -> Result<Data<'_, Self::Piece>>;
    fn rdma(&self) -> Remote;
    /// The target, `compare_add` and `swap`.
    fn atomic(&self) -> (Remote, u64, u64);
    fn binding(&self) -> Result<Binding>;
    fn av(&self) -> Result<&AddressVector>;
    /// The QP number and the Q_Key of a datagram.
    fn remote_qp(&self) -> (u32, u32);
    fn remote_srqn(&self) -> u32;
    fn destination_mac(&self) -> Result<[u8; 6]>;
}

/// What a QP's port changes in the meaning of its requests and completions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortFeatures {
    /// The link layer is Ethernet, and not InfiniBand.
    pub is_ethernet: bool,
    /// The card computes and checks IP checksums for this QP.
    pub has_checksums: bool,
}

/// A WQE that lacks only its head.
#[derive(Clone, Copy, Default)]
pub struct Encoded {
    pub head: Head,
    /// The card needs nothing but the WQE to start, so BlueFlame saves it a fetch. This is the
    /// choice that the stock provider makes.
    pub suits_blueflame: bool,
}

/// The kinds of data that have a path of their own.
pub enum Shape<'a, P> {
    /// One plain entry, and the shuffle if it is to be used.
    One(&'a Sge, Option<Shuffle>),
    /// Up to four entries.
    Few(&'a [Sge]),
    Inline(&'a P),
}

/// What is known of one send queue.
///
/// The methods take the QP's type as `transport`, so that a caller can make it a constant. RC may
/// stand for UC there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoder {
    controls: &'static Controls,
    qp_type: QpType,
    max_inline_data: u32,
    /// For each opcode, one more than the most entries that it may have; 0 if the QP lacks it.
    sge_bounds: [u8; Opcode::COUNT],
    pub shuffle: Option<Shuffle>,
    pub port: PortFeatures,
}

impl Encoder {
    pub fn new<D: Dialect>(
        qp_type: QpType,
        limits: SendLimits,
        controls: &'static Controls,
    ) -> Self {
        let sge_bounds = std::array::from_fn(|raw| {
            let most = match u32::try_from(raw).ok().and_then(Opcode::from_raw) {
                Some(opcode) if !qp_type.opcodes().has(opcode) || !D::OPCODES.has(opcode) => {
                    return 0;
                }
                Some(Opcode::Read) => limits.max_sge_rd,
                // The atomic segment takes the place of an entry.
                Some(opcode) if opcode.is_atomic() => limits.max_sge.saturating_sub(1),
                _ => limits.max_sge,
            };
            u8::try_from(most + 1).unwrap_or_default()
        });
        let (max_inline_data, shuffle, port) =
            (limits.max_inline_data, Shuffle::detect(), PortFeatures::default());
        Self { controls, qp_type, max_inline_data, sge_bounds, shuffle, port }
    }

    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    #[inline(always)]
    pub fn encode<D: Dialect>(
        &self,
        slot: Slot,
        transport: QpType,
        wr: &impl WorkRequest,
    ) -> Result<Encoded> {
        let (opcode, flags) = (self.admit::<D>(transport, wr.opcode(), wr.flags())?, wr.flags());
        let mut for_transport = Be64::ZERO;
        if self.wants_mac(transport) {
            self.check_num_sge(opcode, wr.num_sge())?;
            for_transport = mac_bits(wr.destination_mac()?);
        }
        let (segments, suits_blueflame) = if transport == QpType::Ud {
            let av = wr.av()?;
            let written = self.write_data::<D>((slot, 4 * SEGMENT), opcode, wr)?;
            store_datagram(slot, av, wr.remote_qp());
            written
        } else if opcode.is_local() {
            self.check_num_sge(opcode, 0)?;
            let segments = match opcode {
                Opcode::BindWindow => bind(&wr.binding()?),
                _ => local_invalidate(wr.invalidate_rkey()),
            };
            store_operation(slot, segments);
            (0, false)
        } else {
            let offset = self.controls.head(opcode, flags).header_bytes();
            let written = self.write_data::<D>((slot, offset), opcode, wr)?;
            match offset / SEGMENT {
                2 => store_operation(slot, [remote_address(wr.rdma())]),
                3 => store_operation(slot, atomic_segments(opcode, wr.atomic())),
                _ => {}
            }
            written
        };
        if transport == QpType::XrcSend {
            for_transport = srqn_bits(wr.remote_srqn());
        }
        let tail = self.tail::<D>(transport, opcode, flags, wr.immediate(), wr.invalidate_rkey());
        slot.store(TAIL, tail | for_transport);
        Ok(Encoded {
            head: self.head(transport, opcode, flags).grown_by(segments),
            suits_blueflame,
        })
    }

    /// Returns what [`Encoder::add_data`] does.
    #[inline(always)]
    fn write_data<D: Dialect>(
        &self,
        place: (Slot, u32),
        opcode: Opcode,
        wr: &impl WorkRequest,
    ) -> Result<(u32, bool)> {
        self.check_num_sge(opcode, wr.num_sge())?;
        match (wr.data()?, D::PREFETCHES) {
            (data @ Data::Gather([_, _, ..]), false) => {
                self.add_data::<D, _>(place, opcode, data, InAnyOrder)
            }
            (data, _) => self.add_data::<D, _>(place, opcode, data, InOrder),
        }
    }

    /// [`Encoder::encode`] for a send or an RDMA write with none but the three
    /// lowest flags, and with data of one `shape`. It declines any other request.
    #[inline(always)]
    pub fn encode_common<D: Dialect>(
        &self,
        slot: Slot,
        transport: QpType,
        wr: &impl WorkRequest,
        shape: Shape<impl Piece>,
    ) -> Option<Encoded> {
        // Each use is compiled for its own offset.
        let write_data = {
            #[inline(always)]
            |offset: u32| match shape {
                Shape::One(sge, shuffle) => {
                    likely(slot.len() >= offset + SEGMENT)?;
                    write_entry::<D>(slot.part(offset, SEGMENT), offset, sge, shuffle);
                    Some(1)
                }
                Shape::Few(sges) => {
                    let (count, shuffle) = (u32::try_from(sges.len()).ok()?, Some(self.shuffle?));
                    likely(count < self.sge_bound(Opcode::Send))?;
                    slot.write_each(
                        offset,
                        sges,
                        is_plain,
                        #[inline(always)]
                        |at, place, sge| write_entry::<D>(place, at, sge, shuffle),
                    )?;
                    Some(count)
                }
                Shape::Inline(piece) if piece.len() > 0 => {
                    let (pieces, limit) = (slice::from_ref(piece), self.max_inline_data);
                    payload::inline(slot, offset, pieces, limit, D::PREFETCHES, InOrder)
                }
                Shape::Inline(_) => None,
            }
        };
        let (raw, is_rc) = (wr.opcode(), matches!(transport, QpType::Rc | QpType::XrcSend));
        let (is_write, is_send) = (raw < Opcode::Send as u32, raw < Opcode::Read as u32);
        // Alone, a read may go by BlueFlame, and an atomic would cost every other request registers.
        let takes = |opcode: Opcode| {
            is_rc && matches!(shape, Shape::One(_, Some(_))) && self.sge_bound(opcode) > 1
        };
        let segments;
        let mut for_transport =
            if transport == QpType::XrcSend { srqn_bits(wr.remote_srqn()) } else { Be64::ZERO };
        if is_rc && is_write {
            // An empty write may go by BlueFlame.
            likely(!matches!(shape, Shape::Few([])))?;
            segments = write_data(2 * SEGMENT)?;
            store_operation(slot, [remote_address(wr.rdma())]);
        } else if is_rc && is_send {
            segments = write_data(SEGMENT)?;
        } else if transport == QpType::RawPacket && raw == Opcode::Send as u32 {
            let mac = if self.wants_mac(transport) {
                mac_bits(wr.destination_mac().ok()?)
            } else {
                Be64::ZERO
            };
            for_transport = mac | Be64::join(NO_ICRC, 0);
            segments = write_data(SEGMENT)?;
        } else if transport == QpType::Ud && is_send && !is_write {
            let av = wr.av().ok()?;
            segments = write_data(4 * SEGMENT)?;
            store_datagram(slot, av, wr.remote_qp());
        } else if raw == Opcode::Read as u32 && takes(Opcode::Read) {
            segments = write_data(2 * SEGMENT)?;
            store_operation(slot, [remote_address(wr.rdma())]);
        } else if let Some(atomic) = Opcode::from_raw(raw).filter(|op| op.is_atomic())
            && takes(Opcode::FetchAdd)
        {
            segments = write_data(3 * SEGMENT)?;
            store_operation(slot, atomic_segments(atomic, wr.atomic()));
        } else {
            unlikely();
            return None;
        }
        let (opcode, flags) = (Opcode::from_raw(raw % 8).unwrap_or(Opcode::Send), wr.flags());
        let head = self.head(transport, opcode, flags).grown_by(segments);
        slot.store(TAIL, self.controls.tail(opcode, flags, wr.immediate()) | for_transport);
        Some(Encoded { head, suits_blueflame: matches!(shape, Shape::Inline(_)) })
    }

    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "there is one for each opcode")]
    fn sge_bound(&self, opcode: Opcode) -> u32 {
        self.sge_bounds[opcode as usize].into()
    }

    /// The opcode, if the transport has it, and with these flags. [`Encoder::check_num_sge`] knows of UC.
    #[inline(always)]
    pub fn admit<D: Dialect>(
        &self,
        transport: QpType,
        raw: u32,
        flags: SendFlags,
    ) -> Result<Opcode> {
        let bad_opcode = Error::BadOpcode { opcode: raw, qp_type: self.qp_type };
        let Some(opcode) = Opcode::from_raw(raw) else { return refuse(bad_opcode) };
        if !Opcodes(transport.opcodes().0 & D::OPCODES.0).has(opcode) {
            return refuse(bad_opcode);
        }
        if wants_checksums::<D>(transport, flags) && !self.port.has_checksums {
            let rule = "IBV_SEND_IP_CSUM is set, but this QP's port has no checksum offload for it";
            return refuse(Error::Misuse { rule });
        }
        Ok(opcode)
    }

    /// The head of a WQE without data.
    #[inline(always)]
    pub fn head(&self, transport: QpType, opcode: Opcode, flags: SendFlags) -> Head {
        self.controls.head(opcode, flags).grown_by(if transport == QpType::Ud { 3 } else { 0 })
    }

    #[inline(always)]
    pub fn tail<D: Dialect>(
        &self,
        transport: QpType,
        opcode: Opcode,
        flags: SendFlags,
        immediate: Be32,
        invalidate_rkey: u32,
    ) -> Be64 {
        let checksums = if wants_checksums::<D>(transport, flags) { CHECKSUMS } else { 0 };
        let no_icrc = if transport == QpType::RawPacket { NO_ICRC } else { 0 };
        let order = if opcode.is_local() { STRONG_ORDER } else { 0 };
        let tail = self.controls.tail(opcode, flags, immediate)
            | Be64::join(checksums | no_icrc | order, 0);
        if opcode == Opcode::SendInvalidate {
            unlikely();
            return tail | Be64::join(0, invalidate_rkey);
        }
        tail
    }

    /// ConnectX wants a frame's destination in the control segment, to see whether to loop it back.
    #[inline(always)]
    pub fn wants_mac(&self, transport: QpType) -> bool {
        transport == QpType::RawPacket && self.port.is_ethernet
    }

    #[inline(always)]
    pub fn check_num_sge(&self, opcode: Opcode, num_sge: i32) -> Result<()> {
        // A negative count is caught as a huge one.
        if num_sge.cast_unsigned() < self.sge_bound(opcode) {
            return Ok(());
        }
        let name = match opcode {
            _ if self.sge_bound(opcode) == 0 => {
                return refuse(Error::BadOpcode { opcode: opcode as u32, qp_type: self.qp_type });
            }
            _ if opcode.is_atomic() => "the limit for an atomic on this QP",
            _ if self.sge_bound(opcode) < self.sge_bound(Opcode::Send) => "max_sge_rd",
            _ => "max_send_sge",
        };
        refuse(Error::too_many_sges(num_sge.into(), name, self.sge_bound(opcode).saturating_sub(1)))
    }

    /// Writes the data at `offset`, and says how many segments it takes and whether the WQE suits
    /// BlueFlame. A gather list must have passed [`Encoder::check_num_sge`].
    #[inline(always)]
    pub fn add_data<D: Dialect, P: Piece>(
        &self,
        (slot, offset): (Slot, u32),
        opcode: Opcode,
        data: Data<P>,
        publish: impl Publish,
    ) -> Result<(u32, bool)> {
        match data {
            Data::Gather([sge]) if is_plain(sge) => {
                payload::only_segment(slot.part(offset, SEGMENT), sge, None, publish);
                Ok((1, opcode == Opcode::Read))
            }
            Data::Gather([]) | Data::Inline([]) => Ok((0, opcode.is_rdma())),
            Data::Gather(sges) => {
                let count = self.write_gather(slot, offset, sges, publish)?;
                Ok((count, opcode == Opcode::Read || count == 0 && opcode.is_rdma()))
            }
            Data::Inline(_) if opcode == Opcode::Read || opcode.is_atomic() => {
                let rule = "IBV_SEND_INLINE is set, but a read or an atomic has no data to send";
                refuse(Error::Misuse { rule })
            }
            Data::Inline(pieces) => {
                let count = match pieces {
                    [piece] => self.write_piece::<D>(slot, offset, piece, publish),
                    _ => self.write_pieces::<D>(slot, offset, pieces, publish),
                };
                let limit = self.max_inline_data;
                let too_much =
                    || refuse(Error::TooMuchInline { bytes: payload::total(pieces), limit });
                count.map_or_else(too_much, |count| Ok((count, count > 0)))
            }
        }
    }

    // These three are calls, so that their many callers stay short.

    #[inline(never)]
    fn write_gather(
        &self,
        slot: Slot,
        offset: u32,
        sges: &[Sge],
        publish: impl Publish,
    ) -> Result<u32, TooLong> {
        payload::data_segments(slot, offset, sges, self.shuffle, publish)
    }

    #[inline(never)]
    fn write_piece<D: Dialect>(
        &self,
        slot: Slot,
        offset: u32,
        piece: &impl Piece,
        publish: impl Publish,
    ) -> Option<u32> {
        payload::inline(
            slot,
            offset,
            slice::from_ref(piece),
            self.max_inline_data,
            D::PREFETCHES,
            publish,
        )
    }

    #[inline(never)]
    fn write_pieces<D: Dialect>(
        &self,
        slot: Slot,
        offset: u32,
        pieces: &[impl Piece],
        publish: impl Publish,
    ) -> Option<u32> {
        payload::inline(slot, offset, pieces, self.max_inline_data, D::PREFETCHES, publish)
    }
}

/// Writes a plain entry at `offset`, which is known when compiling. Inside a chunk that takes one store.
#[inline(always)]
fn write_entry<D: Dialect>(place: Slot, offset: u32, sge: &Sge, shuffle: Option<Shuffle>) {
    match shuffle.is_some() && !(D::PREFETCHES && offset.is_multiple_of(CHUNK)) {
        true => payload::only_segment(place, sge, shuffle, InAnyOrder),
        false => payload::only_segment(place, sge, shuffle, InOrder),
    }
}

#[inline(always)]
fn wants_checksums<D: Dialect>(transport: QpType, flags: SendFlags) -> bool {
    D::KNOWS_CHECKSUMS
        && matches!(transport, QpType::Ud | QpType::RawPacket)
        && flags.has(SendFlags::IP_CSUM)
}

/// Writes the segments that follow the control segment.
#[inline(always)]
pub fn store_operation<const N: usize>(slot: Slot, segments: [Segment; N]) {
    for (segment, offset) in segments.into_iter().zip([SEGMENT, 2 * SEGMENT]) {
        segment.store(slot, offset);
    }
}

#[inline(always)]
pub fn atomic_segments(
    opcode: Opcode,
    (remote, compare_add, swap): (Remote, u64, u64),
) -> [Segment; 2] {
    let operands = match opcode {
        Opcode::CompareSwap => atomic(swap, compare_add),
        _ => atomic(compare_add, 0),
    };
    [remote_address(remote), operands]
}

#[inline(always)]
pub fn store_datagram(slot: Slot, av: &AddressVector, (qp_num, qkey): (u32, u32)) {
    let [route, gid, qp] = datagram(av, qp_num, qkey);
    route.store_whole(slot, SEGMENT);
    gid.store_whole(slot, 2 * SEGMENT);
    qp.store(slot, 3 * SEGMENT);
}

/// An XRC request's remote SRQ, in its place in the tail.
#[inline(always)]
pub fn srqn_bits(srqn: u32) -> Be64 {
    Be64::join(srqn << 8, 0)
}

/// A frame's destination, in its place in the tail.
#[inline(always)]
pub fn mac_bits([a, b, c, d, e, f]: [u8; 6]) -> Be64 {
    Be64::from_bytes([a, b, 0, 0, c, d, e, f])
}
