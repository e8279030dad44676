//! The requests between `ibv_wr_start` and `ibv_wr_complete`, built in the ring.
//!
//! Only a WQE's head, and on ConnectX the first word of each later chunk, make anything valid. So
//! the builders write all the rest in place, and hold those words back. Completing the batch stores
//! them in order and rings once. Aborting it has nothing to undo.
//!
//! As in posting, the common cases call nothing. What they refuse goes on to [`Path::Any`], which takes
//! it or names its mistake.

use std::cell::Cell;

use super::{FreeSlots, Producer, SendFormat, SendQueue, Supply};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, likely, refuse};
use crate::heap::Cyclic;
use crate::ibv::wr::destination_mac;
use crate::mem::{Piece, Slot};
use crate::request::{AddressVector, Data, Opcode, QpType, SendFlags, Sge};
use crate::wqe::control::{Head, TAIL};
use crate::wqe::payload::{
    CHUNK, InAnyOrder, InChunks, InOrder, Path, Payload, Publish, WrongPath, expect, is_plain,
};
use crate::wqe::send::{Dialect, Encoded, mac_bits, store_datagram};
use crate::wqe::{SEGMENT, Segment};

/// One store sets the first two.
#[repr(C)]
pub struct Batch {
    newest: Newest,
    opcode: Opcode,
    /// The words that are held back: one place for each chunk of the ring.
    held: Cyclic<Cell<Be64>>,
    /// The first mistake, and the `wr_id` that it belongs to.
    pub mistake: Option<(u64, Error)>,
}

/// The state of the request that setters apply to, in one word, so that one test tells the common case.
#[derive(Clone, Copy, Default)]
struct Newest(u32);

impl Newest {
    /// Where its data starts, or 0 if it takes no more.
    const DATA_OFFSET: u32 = 0x70;
    /// A datagram that has no address yet, or a frame that has no bytes.
    const IS_INCOMPLETE: u32 = 1 << 0;
    const SUITS_BLUEFLAME: u32 = 1 << 1;
    /// It suits BlueFlame until it gets entries, as an RDMA write does.
    const SUITS_IF_EMPTY: u32 = 1 << 2;
    const FOR_BLUEFLAME: u32 = Self::SUITS_BLUEFLAME | Self::SUITS_IF_EMPTY;
    const UNFINISHED: u32 = Self::DATA_OFFSET | Self::IS_INCOMPLETE;

    fn data_offset(self) -> u32 {
        self.0 & Self::DATA_OFFSET
    }

    fn is_incomplete(self) -> bool {
        self.0 & Self::IS_INCOMPLETE != 0
    }

    fn clear(&mut self, fields: u32) {
        self.0 &= !fields;
    }
}

#[derive(Clone, Copy)]
struct Held<F>(F);

impl<'a, F: Fn(usize) -> &'a Cell<Be64>> Held<F> {
    /// For the chunk that `place` starts.
    #[inline(always)]
    fn of(self, place: Slot) -> &'a Cell<Be64> {
        self.0(place.start().addr().get() / CHUNK as usize)
    }
}

#[inline(always)]
fn starts_chunk(place: Slot) -> bool {
    place.start().addr().get().is_multiple_of(CHUNK as usize)
}

impl<'a, F: Fn(usize) -> &'a Cell<Be64> + Copy> Publish for Held<F> {
    const IS_CHUNKED: bool = true;

    #[inline(always)]
    fn word(self, place: Slot, word: Be32) {
        match likely(starts_chunk(place)).is_some() {
            true => self.of(place).set(Be64::pair(word, Be32::ZERO)),
            false => place.store(0, word),
        }
    }

    #[inline(always)]
    fn data(self, place: Slot, sge: &Sge) {
        if !starts_chunk(place) {
            return InAnyOrder.data(place, sge);
        }
        place.store(8, Be64::new(sge.address));
        place.store(4, Be32::new(sge.lkey));
        self.word(place, Be32::new(sge.length));
    }
}

impl Batch {
    /// A QP that was not made for `ibv_wr_*` needs no room for held words.
    pub fn new(producer: &Producer<64>, is_extended: bool) -> Result<Self> {
        let ring = producer.ring().geometry();
        let chunks = if is_extended { ring.count * (ring.stride / CHUNK) } else { 0 };
        let held = Cyclic::with_at_least(chunks)?;
        Ok(Self { newest: Newest::default(), opcode: Opcode::Send, held, mistake: None })
    }

    #[inline(always)]
    fn held<'a>(&'a self) -> Held<impl Fn(usize) -> &'a Cell<Be64> + Copy> {
        Held(self.held.indexer())
    }

    /// The newest request, in `slot`, has got `segments` of data. Its head already counts one.
    #[inline(always)]
    fn count_data(&mut self, slot: Slot, segments: u32) {
        self.held().of(slot).update(|head| Head(head).grown_by(segments.wrapping_sub(1)).0);
        self.newest.clear(Newest::DATA_OFFSET | Newest::SUITS_IF_EMPTY);
    }
}

/// The methods take `transport` as those of the encoder do.
impl<F: SendFormat> SendQueue<F> {
    #[inline(always)]
    pub fn begin_batch(&mut self) {
        self.producer.begin_draft();
        self.batch.newest = Newest::default();
    }

    /// Adds a request, and returns its slot for the operation's own segments. `word` is its
    /// immediate data or the key that it invalidates, as in `struct ibv_send_wr`.
    #[inline(always)]
    pub fn add(
        &mut self,
        transport: QpType,
        (wr_id, flags): (u64, SendFlags),
        opcode: Opcode,
        word: u32,
        path: Path,
    ) -> Result<Slot<'_>> {
        self.close_newest(transport, path)?;
        expect(path == Path::Any || transport != QpType::Ud || flags.0 < SendFlags::IP_CSUM.0)?;
        let Self { producer, encoder, batch, .. } = self;
        encoder.admit::<F::Dialect>(transport, opcode as u32, flags)?;
        // RC stands for UC too, which lacks some opcodes.
        if !(QpType::Uc.opcodes().has(opcode) && F::Dialect::OPCODES.has(opcode)) {
            encoder.check_num_sge(opcode, 0)?;
        }
        if path == Path::Any {
            producer.widen_draft()?;
        }
        let slot = producer.draft(wr_id).ok_or(WrongPath)?;
        let (head, tail) = encoder.control::<F::Dialect>(transport, opcode, flags, word);
        batch.held().of(slot).set(head.grown_by((!opcode.is_local()).into()).0);
        slot.store(TAIL, tail);
        let segments = if transport == QpType::Ud { 4 } else { opcode.header_segments() };
        let is_incomplete = transport == QpType::Ud || encoder.wants_mac(transport);
        let suits = match opcode {
            Opcode::Read => Newest::SUITS_BLUEFLAME,
            _ => u32::from(opcode.is_rdma()) * Newest::SUITS_IF_EMPTY,
        };
        let offset = if opcode.is_local() { 0 } else { u32::from(segments) * SEGMENT };
        batch.newest =
            Newest(offset | suits | if is_incomplete { Newest::IS_INCOMPLETE } else { 0 });
        batch.opcode = opcode;
        Ok(slot)
    }

    /// No more setters apply to the newest request.
    #[inline(always)]
    pub fn close_newest(&mut self, transport: QpType, path: Path) -> Result<()> {
        if likely(self.batch.newest.0 & Newest::UNFINISHED == 0).is_some() {
            return Ok(());
        }
        expect(path == Path::Any)?;
        if self.batch.newest.data_offset() != 0 {
            self.set_no_data();
        }
        match transport {
            _ if !self.batch.newest.is_incomplete() => Ok(()),
            QpType::Ud => {
                refuse(Error::Misuse { rule: "a datagram has no address; call ibv_wr_set_ud_addr" })
            }
            _ => refuse(Error::Misuse { rule: "an Ethernet frame has no data" }),
        }
    }

    #[inline(always)]
    fn newest_slot(&self) -> Result<Slot<'_>> {
        match likely(self.batch.newest.is_incomplete()).is_some() || self.producer.drafted() > 0 {
            true => Ok(self.producer.newest()),
            false => refuse(Error::Misuse { rule: "a setter came before any operation" }),
        }
    }

    #[inline(always)]
    pub fn set_destination(&mut self, av: &AddressVector, remote_qp: (u32, u32)) -> Result<()> {
        store_datagram(self.newest_slot()?, av, remote_qp);
        self.batch.newest.clear(Newest::IS_INCOMPLETE);
        Ok(())
    }

    /// Sets the bits of the newest request's tail that are in `mask`.
    #[inline(always)]
    pub fn set_in_tail(&mut self, mask: Be64, bits: Be64) -> Result<()> {
        let slot = self.newest_slot()?;
        slot.store(TAIL, Be64(slot.load::<Be64>(TAIL).0 & !mask.0) | bits);
        self.batch.newest.clear(Newest::IS_INCOMPLETE);
        Ok(())
    }

    #[inline(always)]
    fn set_no_data(&mut self) {
        let suits = self.batch.newest.0 & Newest::SUITS_IF_EMPTY;
        self.batch.count_data(self.producer.newest(), 0);
        self.batch.newest.0 |= suits;
    }

    /// Any WQE has room for one entry in its first chunk, except a datagram's, whose entry starts the next.
    #[inline(always)]
    pub fn try_set_sge(&mut self, transport: QpType, sge: &Sge) -> Result<()> {
        let (slot, offset) = (self.producer.newest(), self.batch.newest.data_offset());
        expect(offset != 0)?;
        expect(is_plain(sge) && transport != QpType::RawPacket)?;
        if transport != QpType::Ud {
            InAnyOrder.data(slot.part(offset & (CHUNK - SEGMENT), SEGMENT), sge);
        } else {
            expect(slot.len() >= CHUNK + SEGMENT && starts_chunk(slot))?;
            match F::Dialect::PREFETCHES {
                true => self.batch.held().data(slot.part(CHUNK, SEGMENT), sge),
                false => InAnyOrder.data(slot.part(CHUNK, SEGMENT), sge),
            }
        }
        self.batch.newest.clear(Newest::DATA_OFFSET | Newest::SUITS_IF_EMPTY);
        Ok(())
    }

    /// A slot that is free may take any word that is not held back. So unlike a post, this checks each
    /// entry as it writes it.
    #[inline(always)]
    pub fn try_set_sge_list(&mut self, transport: QpType, sges: &[Sge]) -> Result<()> {
        let (slot, offset) = (self.producer.newest(), self.batch.newest.data_offset());
        expect(offset != 0 && transport != QpType::RawPacket)?;
        let count = u8::try_from(sges.len()).map_err(|_| WrongPath)?;
        self.encoder.check_num_sge(self.batch.opcode, count.into())?;
        if likely(count > 0).is_none() {
            self.set_no_data();
            return Ok(());
        }
        let shuffle = self.encoder.shuffle.ok_or(WrongPath)?;
        let write = {
            #[inline(always)]
            |place: Slot, sge: &Sge| {
                expect(is_plain(sge)).ok()?;
                match F::Dialect::PREFETCHES && starts_chunk(place) {
                    true => self.batch.held().data(place, sge),
                    false => Segment(shuffle.data_segment(sge)).store_whole(place, 0),
                }
                Some(())
            }
        };
        // Each of ConnectX's copies knows which entries start a chunk.
        expect(!F::Dialect::PREFETCHES || starts_chunk(slot))?;
        let written = match offset {
            _ if !F::Dialect::PREFETCHES => slot.try_each(offset, sges, write),
            _ if transport == QpType::Ud => slot.try_each(CHUNK, sges, write),
            16 => slot.try_each(16, sges, write),
            32 => slot.try_each(32, sges, write),
            _ => None,
        };
        written.ok_or(WrongPath)?;
        self.batch.count_data(self.producer.newest(), count.into());
        Ok(())
    }

    #[inline(always)]
    pub fn set_data<P: Piece>(
        &mut self,
        transport: QpType,
        data: &Data<P>,
        path: Path,
    ) -> Result<()> {
        let (newest, opcode, held) = (self.batch.newest, self.batch.opcode, self.batch.held());
        if newest.data_offset() == 0 {
            self.newest_slot()?;
            let twice = Error::Misuse { rule: "the data of a request was set more than once" };
            return if opcode.is_local() { Ok(()) } else { refuse(twice) };
        }
        let (encoder, slot) = (&self.encoder, self.producer.newest());
        if let Data::Gather(sges) = data {
            encoder.check_num_sge(opcode, sges.len().try_into().unwrap_or(i32::MAX))?;
        }
        let offset = encoder.data_offset(transport, opcode);
        let held_at = |offset| Payload { slot, offset, publish: held };
        let (segments, suits_blueflame) = if !F::Dialect::PREFETCHES {
            encoder.write_data(Payload { slot, offset, publish: InOrder }, opcode, data, path)?
        } else if path != Path::Any && newest.data_offset() == SEGMENT {
            expect(starts_chunk(slot))?;
            // This copy knows where the first chunk ends.
            encoder.write_data(held_at(SEGMENT), Opcode::Send, data, path)?
        } else {
            encoder.write_data(held_at(offset), opcode, data, path)?
        };
        self.batch.count_data(slot, segments);
        self.batch.newest.clear(Newest::SUITS_BLUEFLAME);
        self.batch.newest.0 |= u32::from(suits_blueflame) * Newest::SUITS_BLUEFLAME;
        Ok(())
    }

    /// `frame` gives the data as pointers. It is called only on a raw-packet QP.
    #[inline(always)]
    pub fn set_any_data<'a, P: Piece + 'a>(
        &mut self,
        data: &Data<P>,
        frame: impl FnOnce() -> &'a [P],
    ) -> Result<()> {
        self.set_data(self.transport(), data, Path::Any)?;
        if self.encoder.wants_mac(self.transport()) {
            self.set_in_tail(mac_bits([0xff; 6]), mac_bits(destination_mac(frame())?))?;
        }
        Ok(())
    }

    pub fn transport(&self) -> QpType {
        self.encoder.transport::<F::Dialect>()
    }

    /// Makes the whole batch fail, unless an earlier mistake already has.
    #[cold]
    #[inline(never)]
    pub fn fail_batch(&mut self, wr_id: u64, error: &Error) {
        self.batch.mistake.get_or_insert((wr_id, *error));
    }

    /// Whether the batch is one finished request that gets a doorbell, in a slot that is known to be free.
    #[inline(always)]
    pub fn is_batch_common(&self) -> bool {
        let blueflame = if F::Dialect::PREFETCHES { Newest::FOR_BLUEFLAME } else { 0 };
        likely(self.batch.newest.0 & (Newest::UNFINISHED | blueflame) == 0).is_some()
            && likely(self.producer.drafted() == 1).is_some()
            && self.batch.mistake.is_none()
            && !self.producer.needs_room()
    }

    /// Hands a batch without mistakes to the card. It has `count` requests.
    #[inline(always)]
    pub fn post_batch(&mut self, count: u32, may_use_blueflame: bool) {
        let Self { producer, format, batch, .. } = self;
        let (mut left, is_alone) =
            (count, may_use_blueflame && batch.newest.0 & Newest::FOR_BLUEFLAME != 0);
        let (mut cursor, mut chain) = (producer.cursor(), F::Chain::default());
        let held = batch.held();
        while left > 0 {
            cursor.make_room();
            // Room was found for each of them.
            let Ok(slot) = cursor.claim(None) else { return };
            let head = Head(held.of(slot).get());
            if F::Dialect::PREFETCHES && slot.len() > CHUNK && head.segments() > CHUNK / SEGMENT {
                let release = |chunk| InChunks.word(chunk, held.of(chunk).get().words()[0]);
                match likely(slot.len() == 2 * CHUNK).is_some() {
                    true => release(slot.part(CHUNK, SEGMENT)),
                    false => slot.for_later_chunks(head.segments(), release),
                }
            }
            let wqe = Encoded { head, suits_blueflame: true };
            format.append(&mut chain, &cursor, slot, wqe, is_alone);
            cursor.advance(slot);
            left -= 1;
            if left == 0 {
                cursor.save();
                return format.ring(chain, &cursor);
            }
            format.proceed(&mut chain, &cursor);
        }
    }
}
