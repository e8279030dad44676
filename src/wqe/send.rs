//! Turns a work request into a send WQE, for either family.
//!
//! It writes all of the WQE but its [`Head`], so the card cannot start it yet. A refused request
//! writes nothing.

use super::control::{Controls, Head, SOLICITED, TAIL};
use super::payload::{Path, Payload, Publish, expect};
use super::{SEGMENT, Segment, atomic, bind, datagram, local_invalidate, remote_address};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, refuse, unlikely};
use crate::mem::{Piece, Shuffle, Slot};
use crate::request::{AddressVector, Binding, Data, Opcode, Opcodes, QpType, Remote, SendFlags};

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
    type Publish: Publish + Default;
    /// The card fetches WQEs ahead of any doorbell, in chunks that each become valid on their own.
    const PREFETCHES: bool = Self::Publish::IS_CHUNKED;
    /// The card has XRC, raw packets and checksum offload. The other family ignores
    /// `IBV_SEND_IP_CSUM`, as the stock provider does.
    const HAS_OFFLOADS: bool;
}

/// A request to send: a program's `ibv_send_wr`, or a `SendRequest`. Each field is read only
/// when it is needed.
pub trait WorkRequest {
    type Piece: Piece;

    fn opcode(&self) -> u32;
    fn flags(&self) -> SendFlags;
    /// Immediate data in network order, or the key to invalidate in host order.
    fn imm_data(&self) -> u32;
    fn num_sge(&self) -> i32;
    /// It may refuse data that does not suit `path`.
    fn data(&self, path: Path) -> Result<Data<'_, Self::Piece>>;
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

/// What an opcode means on one queue. Looking it up takes no branch that mixed traffic would mispredict.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, align(4))]
struct Rule {
    /// One more than the most entries that it may have; 0 if the QP lacks it.
    sge_bound: u8,
    /// Where its data starts on a connected QP.
    data_offset: u8,
    /// All ones if the WQE carries `imm_data`.
    imm_mask: i8,
}

/// What is known of one send queue.
///
/// The methods take the QP's type as `transport`, so that a caller can make it a constant. RC may
/// stand for UC there, and for XRC on all but the paths for one or a few plain entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoder {
    controls: &'static Controls,
    rules: [Rule; Opcode::COUNT],
    max_inline_data: u32,
    pub qp_type: QpType,
    pub shuffle: Option<Shuffle>,
    pub port: PortFeatures,
}

impl Encoder {
    pub fn new<D: Dialect>(
        qp_type: QpType,
        limits: SendLimits,
        controls: &'static Controls,
    ) -> Self {
        let mut rules = [Rule::default(); Opcode::COUNT];
        for (opcode, rule) in (0..).map_while(Opcode::from_raw).zip(&mut rules) {
            let max_sge = match opcode {
                Opcode::Read => limits.max_sge_rd,
                // The atomic segment takes the place of an entry.
                _ if opcode.is_atomic() => limits.max_sge.saturating_sub(1),
                _ if opcode.is_local() => 0,
                _ => limits.max_sge,
            };
            let sge_bound = u8::try_from(max_sge + 1).ok().filter(|_| has::<D>(qp_type, opcode));
            *rule = Rule {
                sge_bound: sge_bound.unwrap_or(0),
                data_offset: opcode.header_segments() * 16,
                imm_mask: -i8::from(opcode.has_immediate()),
            };
        }
        let (shuffle, port) = (Shuffle::detect(), PortFeatures::default());
        Self { controls, rules, max_inline_data: limits.max_inline_data, qp_type, shuffle, port }
    }

    /// A caller that has no use for the reason of a refusal asks for an `E` that drops it.
    #[inline(always)]
    pub fn encode<D: Dialect, E: From<Error>>(
        &self,
        slot: Slot,
        transport: QpType,
        wr: &impl WorkRequest,
        path: Path,
    ) -> Result<Encoded, E> {
        let raw = wr.opcode();
        // Sends and writes get a copy each, which knows where their data starts.
        let has_copy_per_opcode =
            transport == QpType::Rc && (D::PREFETCHES || path != Path::Gather);
        if has_copy_per_opcode && raw < Opcode::Send as u32 {
            self.write::<D, E>(slot, transport, wr, path, Some(2 * SEGMENT))
        } else if has_copy_per_opcode && raw < Opcode::Read as u32 {
            self.write::<D, E>(slot, transport, wr, path, Some(SEGMENT))
        } else {
            // Reads, atomics and the rest would cost the shortest paths registers.
            has_copy_per_opcode.then(unlikely);
            expect(
                !has_copy_per_opcode
                    || !matches!(path, Path::Common | Path::Few | Path::Piece | Path::Inline),
            )?;
            self.write::<D, E>(slot, transport, wr, path, None)
        }
    }

    #[inline(always)]
    fn write<D: Dialect, E: From<Error>>(
        &self,
        slot: Slot,
        transport: QpType,
        wr: &impl WorkRequest,
        path: Path,
        known_offset: Option<u32>,
    ) -> Result<Encoded, E> {
        let flags = wr.flags();
        let opcode = self.admit::<D>(transport, wr.opcode(), flags)?;
        let ignores_data = path == Path::Any && opcode.is_local();
        // Any send or write on a connected QP has room for one entry.
        if !path.has_one_entry() || known_offset.is_none() {
            let num_sge = if path.has_one_entry() { 1 } else { wr.num_sge() };
            self.check_num_sge(opcode, if ignores_data { 0 } else { num_sge })?;
        }
        let data = &if ignores_data { Data::Gather(&[]) } else { wr.data(path)? };
        let av = if transport == QpType::Ud { Some(wr.av()?) } else { None };
        let may_be_xrc =
            D::HAS_OFFLOADS && !matches!(path, Path::Common | Path::Listed(_) | Path::Few);
        let mut destination = Be64::ZERO;
        if self.wants_mac(transport) {
            destination = mac_bits(wr.destination_mac()?);
        }

        let offset = known_offset.unwrap_or(self.data_offset(transport, opcode));
        let payload = Payload { slot, offset, publish: D::Publish::default() };
        let (segments, suits_blueflame) = self.write_data(payload, opcode, data, path)?;
        if let Some(av) = av {
            store_datagram(slot, av, wr.remote_qp());
        } else if offset == 3 * SEGMENT {
            // A window's requests have no data, so nothing has been written if this refuses one.
            let has_windows = D::OPCODES.has(Opcode::BindWindow) && !path.has_one_entry();
            store_operation(
                slot,
                match opcode {
                    Opcode::BindWindow if has_windows => bind(&wr.binding()?),
                    Opcode::LocalInvalidate if has_windows => local_invalidate(wr.imm_data()),
                    _ => atomic_segments(opcode, wr.atomic()),
                },
            );
        } else if offset > SEGMENT {
            store_operation(slot, [remote_address(wr.rdma())]);
        }
        let (head, tail) = self.control::<D>(transport, opcode, flags, wr.imm_data());
        if may_be_xrc && av.is_none() && self.qp_type == QpType::XrcSend {
            unlikely();
            destination = srqn_bits(wr.remote_srqn());
        }
        slot.store(TAIL, tail | destination);
        // It is false on that path anyway, but the compiler cannot tell.
        let suits_blueflame = suits_blueflame && path != Path::Common;
        Ok(Encoded { head: head.grown_by(segments), suits_blueflame })
    }

    /// [`Encoder::encode`] for any request, in one copy for all transports.
    #[inline(never)]
    pub fn encode_any<D: Dialect>(&self, slot: Slot, wr: &impl WorkRequest) -> Result<Encoded> {
        self.write::<D, Error>(slot, self.transport::<D>(), wr, Path::Any, None)
    }

    /// The QP's type, in a way that leaves out the code for those that the family lacks.
    #[inline(always)]
    pub fn transport<D: Dialect>(&self) -> QpType {
        if D::HAS_OFFLOADS || self.qp_type == QpType::Ud { self.qp_type } else { QpType::Rc }
    }

    #[expect(clippy::indexing_slicing, reason = "there is one for each opcode")]
    fn rule(&self, opcode: Opcode) -> &Rule {
        &self.rules[opcode as usize]
    }

    #[inline(always)]
    pub fn data_offset(&self, transport: QpType, opcode: Opcode) -> u32 {
        match transport {
            QpType::Ud => 4 * SEGMENT,
            QpType::RawPacket => SEGMENT,
            // The mask shows the compiler that the offset is in the first chunk.
            _ => u32::from(self.rule(opcode).data_offset) & (3 * SEGMENT),
        }
    }

    /// The opcode, if it may go with these flags. [`Encoder::check_num_sge`] knows if the QP has it.
    #[inline(always)]
    pub fn admit<D: Dialect>(
        &self,
        transport: QpType,
        raw: u32,
        flags: SendFlags,
    ) -> Result<Opcode> {
        let known = match transport {
            QpType::Ud => Opcode::Send..=Opcode::SendImmediate,
            QpType::RawPacket => Opcode::Send..=Opcode::Send,
            _ => Opcode::Write..=Opcode::SendInvalidate,
        };
        if !(*known.start() as u32..=*known.end() as u32).contains(&raw) {
            return refuse(Error::BadOpcode { opcode: raw, qp_type: self.qp_type });
        }
        if wants_checksums::<D>(transport, flags) && !self.port.has_checksums {
            let rule = "IBV_SEND_IP_CSUM is set, but this QP's port has no checksum offload for it";
            return refuse(Error::Misuse { rule });
        }
        Ok(Opcode::from_raw(raw).unwrap_or(Opcode::Send))
    }

    /// The head of a WQE without data, and its tail without the destination.
    #[inline(always)]
    pub fn control<D: Dialect>(
        &self,
        transport: QpType,
        opcode: Opcode,
        flags: SendFlags,
        imm_data: u32,
    ) -> (Head, Be64) {
        let (head, tail) = self.controls.get(opcode, flags);
        let mut word = Be32(imm_data & i32::from(self.rule(opcode).imm_mask).cast_unsigned());
        if has::<D>(transport, Opcode::SendInvalidate) && opcode == Opcode::SendInvalidate {
            unlikely();
            word = Be32::new(imm_data);
        }
        let checksums = if wants_checksums::<D>(transport, flags) { CHECKSUMS } else { 0 };
        let no_icrc = if transport == QpType::RawPacket { NO_ICRC } else { 0 };
        let tail = tail | Be64::pair(Be32::new(checksums | no_icrc), word);
        (head.grown_by(if transport == QpType::Ud { 3 } else { 0 }), tail)
    }

    /// ConnectX wants a frame's destination in the control segment, to see whether to loop it back.
    #[inline(always)]
    pub fn wants_mac(&self, transport: QpType) -> bool {
        transport == QpType::RawPacket && self.port.is_ethernet
    }

    #[inline(always)]
    pub fn check_num_sge(&self, opcode: Opcode, num_sge: i32) -> Result<()> {
        let sge_bound = |opcode| u32::from(self.rule(opcode).sge_bound);
        // A negative count is caught as a huge one.
        if num_sge.cast_unsigned() < sge_bound(opcode) {
            return Ok(());
        }
        let name = match opcode {
            _ if sge_bound(opcode) == 0 => {
                return refuse(Error::BadOpcode { opcode: opcode as u32, qp_type: self.qp_type });
            }
            _ if opcode.is_atomic() => "the limit for an atomic on this QP",
            _ if sge_bound(opcode) < sge_bound(Opcode::Send) => "max_sge_rd",
            _ => "max_send_sge",
        };
        refuse(Error::too_many_sges(num_sge.into(), name, sge_bound(opcode).saturating_sub(1)))
    }

    /// Writes the data, and says how many segments it takes and whether the WQE suits BlueFlame. A
    /// gather list must have passed [`Encoder::check_num_sge`].
    #[inline(always)]
    pub fn write_data(
        &self,
        payload: Payload<impl Publish>,
        opcode: Opcode,
        data: &Data<impl Piece>,
        path: Path,
    ) -> Result<(u32, bool)> {
        let segments = match *data {
            Data::Gather(sges) => payload.gather(sges, path, &self.shuffle)?,
            Data::Inline([]) if path == Path::Any => 0,
            Data::Inline(_) if opcode == Opcode::Read || opcode.is_atomic() => {
                let rule = "IBV_SEND_INLINE is set, but a read or an atomic has no data to send";
                return refuse(Error::Misuse { rule });
            }
            Data::Inline(pieces) => {
                let segments = payload.inline(pieces, path, self.max_inline_data)?;
                expect(segments > 0 || path == Path::Any)?;
                return Ok((segments, segments > 0));
            }
        };
        Ok((segments, opcode == Opcode::Read || segments == 0 && opcode.is_rdma()))
    }
}

#[inline(always)]
fn has<D: Dialect>(transport: QpType, opcode: Opcode) -> bool {
    Opcodes(transport.opcodes().0 & D::OPCODES.0).has(opcode)
}

#[inline(always)]
fn wants_checksums<D: Dialect>(transport: QpType, flags: SendFlags) -> bool {
    D::HAS_OFFLOADS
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
