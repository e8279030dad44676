//! Turns a work request into a send WQE, for either family.
//!
//! It writes all of the WQE but its [`Head`], so the card cannot start it yet. A refused request
//! writes nothing.

use std::slice;

use super::control::{Controls, Head, SOLICITED, TAIL};
use super::payload::{self, Now, Piece, Publish};
use super::{SEGMENT, Segment, atomic, bind, datagram, local_invalidate, remote_address};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, refuse, unlikely};
use crate::mem::{Shuffle, Slot};
use crate::request::{AddressVector, Binding, Data, Opcode, Opcodes, QpType, Remote};
use crate::request::{SendFlags, SendRequest, Sge};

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

/// A request to send: a program's `ibv_send_wr`, or a [`SendRequest`]. Each field is read only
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

/// What is known of one send queue.
///
/// The methods take the QP's type as `transport`, so that a caller can make it a constant. RC may
/// stand for UC there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoder {
    controls: &'static Controls,
    qp_type: QpType,
    opcodes: Opcodes,
    max_inline_data: u16,
    max_sge: u8,
    max_sge_rd: u8,
    shuffle: Option<Shuffle>,
    pub port: PortFeatures,
}

impl Encoder {
    pub fn new<D: Dialect>(
        qp_type: QpType,
        limits: SendLimits,
        controls: &'static Controls,
    ) -> Self {
        Self {
            controls,
            qp_type,
            opcodes: Opcodes(qp_type.opcodes().0 & D::OPCODES.0),
            max_inline_data: limits.max_inline_data.try_into().unwrap_or_default(),
            max_sge: limits.max_sge.try_into().unwrap_or_default(),
            max_sge_rd: limits.max_sge_rd.try_into().unwrap_or_default(),
            shuffle: Shuffle::detect(),
            port: PortFeatures::default(),
        }
    }

    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    /// `only_sge` is the request's data, if the caller already knows that to be one plain entry.
    #[inline(always)]
    pub fn encode<D: Dialect>(
        &self,
        slot: Slot,
        transport: QpType,
        wr: &impl WorkRequest,
        only_sge: Option<&Sge>,
    ) -> Result<Encoded> {
        let (opcode, flags) = (self.admit::<D>(transport, wr.opcode(), wr.flags())?, wr.flags());
        let (mut wqe, offset) = self.begin(transport, opcode, flags);
        let mut for_transport = Be64::ZERO;
        if opcode.is_local() {
            unlikely();
            let [first, second] = match opcode {
                Opcode::BindWindow => bind(&wr.binding()?),
                _ => local_invalidate(wr.invalidate_rkey()),
            };
            store_operation(slot, first, Some(second));
        } else {
            let av = if transport == QpType::Ud { Some(wr.av()?) } else { None };
            self.check_num_sge(opcode, only_sge.map_or_else(|| wr.num_sge(), |_| 1))?;
            let data = match only_sge {
                Some(sge) => Data::Gather(slice::from_ref(sge)),
                None => wr.data()?,
            };
            if self.wants_mac(transport) {
                for_transport = mac_bits(wr.destination_mac()?);
            }
            wqe = self.add_data::<D, _>(slot, offset, opcode, wqe, data, Now)?;
            match av {
                Some(av) => store_datagram(slot, av, wr.remote_qp()),
                None if opcode.is_write() || opcode == Opcode::Read => {
                    store_operation(slot, remote_address(wr.rdma()), None);
                }
                None if opcode.is_atomic() => store_atomic(slot, opcode, wr.atomic()),
                None => {}
            }
        }
        if transport == QpType::XrcSend {
            for_transport = srqn_bits(wr.remote_srqn());
        }
        let tail = self.tail::<D>(transport, opcode, flags, wr.immediate(), wr.invalidate_rkey());
        slot.store(TAIL, tail | for_transport);
        Ok(wqe)
    }

    /// The opcode, if this queue can post it with these flags.
    #[inline(always)]
    pub fn admit<D: Dialect>(
        &self,
        transport: QpType,
        raw: u32,
        flags: SendFlags,
    ) -> Result<Opcode> {
        // Only UC has fewer opcodes than the transport that stands for it.
        let is_known = |opcode| Opcodes(transport.opcodes().0 & D::OPCODES.0).has(opcode);
        let is_allowed = |opcode| QpType::Uc.opcodes().has(opcode) || self.opcodes.has(opcode);
        let Some(opcode) = Opcode::from_raw(raw).filter(|&op| is_known(op) && is_allowed(op))
        else {
            return refuse(Error::BadOpcode { opcode: raw, qp_type: self.qp_type });
        };
        if wants_checksums::<D>(transport, flags) && !self.port.has_checksums {
            let rule = "IBV_SEND_IP_CSUM is set, but this QP's port has no checksum offload for it";
            return refuse(Error::Misuse { rule });
        }
        Ok(opcode)
    }

    /// A WQE without data, and the offset at which its data would start.
    #[inline(always)]
    pub fn begin(&self, transport: QpType, opcode: Opcode, flags: SendFlags) -> (Encoded, u32) {
        let head = self.controls.head(opcode, flags);
        let (head, offset) = match transport {
            QpType::Ud => (head.grown_by(3), 4 * SEGMENT),
            QpType::RawPacket => (head, SEGMENT),
            _ => (head, head.header_bytes()),
        };
        (Encoded { head, suits_blueflame: opcode.is_write() || opcode == Opcode::Read }, offset)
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
        let tail =
            self.controls.tail(opcode, flags, immediate) | Be64::join(checksums | no_icrc, 0);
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
        let (limit, name) = match opcode {
            Opcode::Read if self.max_sge_rd < self.max_sge => (self.max_sge_rd, "max_sge_rd"),
            // The atomic segment takes the place of an entry.
            Opcode::CompareSwap | Opcode::FetchAdd => {
                (self.max_sge.saturating_sub(1), "the limit for an atomic on this QP")
            }
            _ => (self.max_sge, "max_send_sge"),
        };
        // A negative count is caught as a huge one.
        if num_sge.cast_unsigned() > limit.into() {
            return refuse(Error::too_many_sges(num_sge.into(), name, limit.into()));
        }
        Ok(())
    }

    /// Writes the data at `offset`. A gather list must have passed [`Encoder::check_num_sge`].
    #[inline(always)]
    pub fn add_data<D: Dialect, P: Piece>(
        &self,
        slot: Slot,
        offset: u32,
        opcode: Opcode,
        wqe: Encoded,
        data: Data<P>,
        publish: impl Publish,
    ) -> Result<Encoded> {
        let limit = self.max_inline_data.into();
        let (segments, suits_blueflame) = match data {
            Data::Gather(sges) => {
                let store = |place: Slot, segment: Segment, is_shuffled: bool| match is_shuffled
                    && !D::PREFETCHES
                {
                    true => segment.store_whole(place, 0),
                    false => publish.data(place, segment),
                };
                let count = payload::data_segments(slot, offset, sges, self.shuffle, store)?;
                (count, opcode == Opcode::Read || count == 0 && wqe.suits_blueflame)
            }
            Data::Inline([]) => return Ok(wqe),
            Data::Inline(_) if opcode == Opcode::Read || opcode.is_atomic() => {
                let rule = "IBV_SEND_INLINE is set, but a read or an atomic has no data to send";
                return refuse(Error::Misuse { rule });
            }
            // The usual case is compiled again without its loops.
            Data::Inline([piece]) => {
                let piece = slice::from_ref(piece);
                let count = payload::inline(slot, offset, piece, limit, D::PREFETCHES, publish)?;
                (count, count > 0)
            }
            Data::Inline(pieces) => {
                let count = payload::inline(slot, offset, pieces, limit, D::PREFETCHES, publish)?;
                (count, count > 0)
            }
        };
        Ok(Encoded { head: wqe.head.grown_by(segments), suits_blueflame })
    }

    /// Like [`Encoder::encode`], but it also refuses what C would ignore.
    pub fn encode_request<D: Dialect>(&self, slot: Slot, request: &SendRequest) -> Result<Encoded> {
        let misuse = |rule| Err(Error::Misuse { rule });
        let is = |qp_type| self.qp_type == qp_type;
        if request.destination.is_some() != is(QpType::Ud) {
            misuse("a request needs a destination (`to`) on a UD QP, and has none on any other")
        } else if request.remote_srqn.is_some() != is(QpType::XrcSend) {
            misuse(
                "a request needs a remote SRQ (`to_srq`) on an XRC QP, and has none on any other",
            )
        } else if request.destination_mac.is_some() != is(QpType::RawPacket) {
            misuse(
                "a request needs a MAC address (`to_mac`) on a raw-packet QP, and has none on any other",
            )
        } else if request.opcode.is_local() && request.num_sge() > 0 {
            misuse("a bind or a local invalidation carries no data")
        } else {
            self.encode::<D>(slot, self.qp_type, request, None)
        }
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
pub fn store_operation(slot: Slot, first: Segment, second: Option<Segment>) {
    first.store(slot, SEGMENT);
    second.inspect(|second| second.store(slot, 2 * SEGMENT));
}

#[inline(always)]
pub fn store_atomic(slot: Slot, opcode: Opcode, (remote, compare_add, swap): (Remote, u64, u64)) {
    let operands = match opcode {
        Opcode::CompareSwap => atomic(swap, compare_add),
        _ => atomic(compare_add, 0),
    };
    store_operation(slot, remote_address(remote), Some(operands));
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

impl<'a> WorkRequest for SendRequest<'a> {
    type Piece = &'a [u8];

    fn opcode(&self) -> u32 {
        self.opcode as u32
    }

    fn flags(&self) -> SendFlags {
        self.flags
    }

    fn immediate(&self) -> Be32 {
        self.immediate
    }

    fn invalidate_rkey(&self) -> u32 {
        self.remote.rkey
    }

    fn num_sge(&self) -> i32 {
        let count = match self.data {
            Data::Gather(sges) => sges.len(),
            Data::Inline(pieces) => pieces.len(),
        };
        count.try_into().unwrap_or(i32::MAX)
    }

    fn data(&self) -> Result<Data<'_, &'a [u8]>> {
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
        self.destination.as_ref().map(|to| &to.av).ok_or(Error::Missing { field: "wr.ud.ah" })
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
