//! The requests between `ibv_wr_start` and `ibv_wr_complete`, built in the ring.
//!
//! Only a WQE's head, and on ConnectX the first word of each later chunk, make anything valid. So
//! the builders write all the rest in place, and hold those words back. Completing the batch stores
//! them in order and rings once. Aborting it has nothing to undo.
//!
//! The methods whose names start with `try` take the common case and call nothing. If they decline,
//! their companions take the request or name its mistake.

use std::cell::Cell;

use super::send::SendPass;
use super::{Pass, Producer, SendFormat, SendQueue};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, likely, refuse};
use crate::heap::Cyclic;
use crate::mem::Slot;
use crate::request::{AddressVector, Data, Opcode, QpType, SendFlags, Sge};
use crate::wqe::control::{Head, TAIL};
use crate::wqe::payload::{CHUNK, InAnyOrder, InOrder, Piece, Publish, is_plain};
use crate::wqe::send::{Dialect, Encoded, store_datagram};
use crate::wqe::{SEGMENT, Segment, data};

pub struct Batch {
    newest: Newest,
    held: Held,
    /// The first mistake, and the `wr_id` that it belongs to.
    mistake: Option<(u64, Error)>,
}

/// The request that setters apply to. One store sets it.
#[derive(Clone, Copy, Default)]
#[repr(C, align(4))]
struct Newest {
    /// Where its data starts, or 0 if it takes no more.
    data_offset: u8,
    suits_blueflame: bool,
    opcode: u8,
    /// A datagram that has no address yet, or a frame that has no bytes.
    is_incomplete: bool,
}

/// The words that are held back: one place for each chunk of the ring.
struct Held(Cyclic<Cell<Be64>>);

impl Held {
    /// For the chunk that `place` starts.
    #[inline(always)]
    fn of(&self, place: Slot) -> &Cell<Be64> {
        self.0.at_wide(place.start().addr().get() / CHUNK as usize)
    }

    #[inline(always)]
    fn grow(&self, slot: Slot, segments: u32) {
        self.of(slot).update(|head| Head(head).grown_by(segments).0);
    }

    /// Writes a data segment that starts a chunk, but for its byte count.
    #[inline(always)]
    fn hold(&self, place: Slot, Segment([count_and_lkey, address]): Segment) {
        place.store(8, address);
        place.store(4, count_and_lkey.words()[1]);
        self.of(place).set(count_and_lkey);
    }
}

#[inline(always)]
fn starts_chunk(place: Slot) -> bool {
    place.start().addr().get().is_multiple_of(CHUNK as usize)
}

impl Publish for &Held {
    #[inline(always)]
    fn word(self, place: Slot, word: Be32) {
        match starts_chunk(place) {
            true => self.of(place).set(Be64::pair(word, Be32::ZERO)),
            false => place.store(0, word),
        }
    }

    #[inline(always)]
    fn data(self, place: Slot, segment: Segment) {
        if starts_chunk(place) { self.hold(place, segment) } else { segment.store(place, 0) }
    }

    #[inline(always)]
    fn shuffled(self, place: Slot, segment: Segment) {
        if starts_chunk(place) { self.hold(place, segment) } else { segment.store_whole(place, 0) }
    }
}

impl Batch {
    /// A QP that was not made for `ibv_wr_*` needs no room for held words.
    pub fn new(producer: &Producer<64>, is_extended: bool) -> Result<Self> {
        let ring = producer.ring().geometry();
        let chunks = if is_extended { ring.count * (ring.stride / CHUNK) } else { 0 };
        let held = Held(Cyclic::with_at_least(chunks)?);
        Ok(Self { newest: Newest::default(), held, mistake: None })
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
    pub fn try_add(
        &mut self,
        transport: QpType,
        (wr_id, flags): (u64, SendFlags),
        opcode: Opcode,
        word: u32,
    ) -> Option<Slot<'_>> {
        self.check_request(transport, opcode, flags).ok()?;
        let Self { producer, encoder, batch, .. } = self;
        let slot = producer.draft(wr_id)?;
        let head = encoder.head(transport, opcode, flags);
        batch.held.of(slot).set(head.0);
        slot.store(TAIL, encoder.tail::<F::Dialect>(transport, opcode, flags, Be32(word), word));
        let segments = if transport == QpType::Ud { 4 } else { opcode.header_segments() };
        batch.newest = Newest {
            data_offset: if opcode.is_local() { 0 } else { segments * 16 },
            suits_blueflame: opcode.is_rdma(),
            opcode: opcode as u8,
            is_incomplete: transport == QpType::Ud || encoder.wants_mac(transport),
        };
        Some(slot)
    }

    /// Makes sure that [`SendQueue::try_add`] will take such a request.
    pub fn prepare_to_add(
        &mut self,
        transport: QpType,
        opcode: Opcode,
        flags: SendFlags,
    ) -> Result<()> {
        self.check_request(transport, opcode, flags)?;
        self.producer.widen_draft()
    }

    #[inline(always)]
    fn check_request(&self, transport: QpType, opcode: Opcode, flags: SendFlags) -> Result<()> {
        self.check_newest(transport)?;
        self.encoder.admit::<F::Dialect>(transport, opcode as u32, flags)?;
        // RC stands for UC too, which lacks some opcodes.
        if QpType::Uc.opcodes().has(opcode) {
            Ok(())
        } else {
            self.encoder.check_num_sge(opcode, 0)
        }
    }

    #[inline(always)]
    pub fn check_newest(&self, transport: QpType) -> Result<()> {
        let rule = match transport {
            QpType::Ud => "a datagram has no address; call ibv_wr_set_ud_addr",
            QpType::RawPacket => "an Ethernet frame has no data",
            _ => return Ok(()),
        };
        if self.batch.newest.is_incomplete { refuse(Error::Misuse { rule }) } else { Ok(()) }
    }

    #[inline(always)]
    fn newest_slot(&self) -> Result<Slot<'_>> {
        match self.batch.newest.is_incomplete || self.producer.drafted() > 0 {
            true => Ok(self.producer.newest()),
            false => refuse(Error::Misuse { rule: "a setter came before any operation" }),
        }
    }

    #[inline(always)]
    pub fn set_destination(&mut self, av: &AddressVector, remote_qp: (u32, u32)) -> Result<()> {
        store_datagram(self.newest_slot()?, av, remote_qp);
        self.batch.newest.is_incomplete = false;
        Ok(())
    }

    /// Sets the bits of the newest request's tail that are in `mask`.
    #[inline(always)]
    pub fn set_in_tail(&mut self, mask: Be64, bits: Be64) -> Result<()> {
        let slot = self.newest_slot()?;
        slot.store(TAIL, Be64(slot.load::<Be64>(TAIL).0 & !mask.0) | bits);
        self.batch.newest.is_incomplete = false;
        Ok(())
    }

    /// Any WQE has room for one entry in its first chunk, except a datagram's, whose entry starts the next.
    #[inline(always)]
    pub fn try_set_sge(&mut self, transport: QpType, sge: &Sge) -> Option<()> {
        let (Batch { newest, held, .. }, slot) = (&mut self.batch, self.producer.newest());
        likely(newest.data_offset != 0)?;
        likely(is_plain(sge) && transport != QpType::RawPacket)?;
        if transport == QpType::Ud {
            let place = (slot.len() >= CHUNK + SEGMENT).then(|| slot.part(CHUNK, SEGMENT))?;
            if F::Dialect::PREFETCHES {
                held.hold(place, data(sge))
            } else {
                data(sge).store(place, 0)
            }
        } else {
            data(sge).store(slot, u32::from(newest.data_offset) & (CHUNK - SEGMENT));
            newest.suits_blueflame = F::Dialect::PREFETCHES && newest.opcode == Opcode::Read as u8;
        }
        held.grow(slot, 1);
        newest.data_offset = 0;
        Some(())
    }

    #[inline(always)]
    pub fn set_data<P: Piece>(&mut self, data: Data<P>) -> Result<()> {
        let Newest { data_offset, opcode, .. } = self.batch.newest;
        let opcode = Opcode::from_raw(opcode.into()).unwrap_or(Opcode::Send);
        if data_offset == 0 {
            self.newest_slot()?;
            let twice = Error::Misuse { rule: "the data of a request was set more than once" };
            return if opcode.is_local() { Ok(()) } else { refuse(twice) };
        }
        let Self { producer, encoder, batch: Batch { held, newest, .. }, .. } = self;
        if let Data::Gather(sges) = data {
            encoder.check_num_sge(opcode, sges.len().try_into().unwrap_or(i32::MAX))?;
        }
        let place @ (slot, _) = (producer.newest(), u32::from(data_offset) / SEGMENT * SEGMENT);
        let (segments, suits_blueflame) = match F::Dialect::PREFETCHES {
            true => encoder.add_data::<F::Dialect, P>(place, opcode, data, &*held),
            false => encoder.add_data::<F::Dialect, P>(place, opcode, data, InAnyOrder),
        }?;
        held.grow(slot, segments);
        (newest.data_offset, newest.suits_blueflame) = (0, suits_blueflame);
        Ok(())
    }

    /// Makes the whole batch fail, unless an earlier mistake already has.
    #[cold]
    #[inline(never)]
    pub fn fail_batch(&mut self, wr_id: u64, error: &Error) {
        self.batch.mistake.get_or_insert((wr_id, *error));
    }

    #[inline(always)]
    pub fn mistake(&mut self) -> &mut Option<(u64, Error)> {
        &mut self.batch.mistake
    }

    /// Whether the batch is one request that gets a doorbell.
    #[inline(always)]
    pub fn is_batch_common(&self) -> bool {
        self.producer.drafted() == 1
            && !(F::Dialect::PREFETCHES && self.batch.newest.suits_blueflame)
    }

    /// Hands a batch without mistakes to the card. If it `is_common`, this declines at the end of a lap.
    #[inline(always)]
    pub fn post_batch(&mut self, is_common: bool) -> Option<()> {
        let Self { producer, encoder, format, batch, .. } = self;
        let mut left = if is_common { 1 } else { producer.drafted() };
        let is_alone = !is_common && left == 1 && batch.newest.suits_blueflame;
        let mut pass = SendPass::new(producer, encoder, format, encoder.qp_type());
        while left > 0 {
            // Room was found for each of them.
            let entry = pass.cursor.claim(!is_common).ok()?;
            let head = Head(batch.held.of(entry.slot).get());
            let (mut rest, mut segments) = (entry.slot, head.segments());
            while F::Dialect::PREFETCHES && segments > CHUNK / SEGMENT {
                (rest, segments) = (rest.after(CHUNK), segments - CHUNK / SEGMENT);
                InOrder.word(rest, batch.held.of(rest).get().words()[0]);
            }
            pass.commit(entry, Encoded { head, suits_blueflame: true }, is_alone);
            left -= 1;
            if left == 0 {
                pass.ring();
                break;
            }
            pass.proceed();
        }
        Some(())
    }
}
