//! The requests between `ibv_wr_start` and `ibv_wr_complete`, built in the ring.
//!
//! Only a WQE's head, and on ConnectX the first word of each later chunk, make anything valid. So
//! the builders write all the rest in place, and hold those words back. Completing the batch stores
//! them in order and rings once. Aborting it has nothing to undo.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use super::send::SendPass;
use super::{Pass, Producer, SendFormat, SendQueue};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result, refuse, unlikely};
use crate::heap::Cyclic;
use crate::mem::Slot;
use crate::request::{AddressVector, Data, Opcode, QpType, SendFlags};
use crate::wqe::control::{Head, TAIL};
use crate::wqe::payload::{CHUNK, Now, Piece, Publish};
use crate::wqe::send::{Dialect, Encoded, store_datagram};
use crate::wqe::{SEGMENT, Segment};

pub struct Batch {
    /// How many requests it has.
    length: u32,
    newest: Newest,
    held: Held,
    /// The first mistake, and the `wr_id` that it belongs to.
    mistake: Option<(u64, Error)>,
}

/// The request that setters apply to.
#[derive(Clone, Copy)]
struct Newest {
    index: u32,
    data_offset: u32,
    opcode: Opcode,
    takes_data: bool,
    /// A datagram that has no address yet, or a frame that has no bytes.
    is_incomplete: bool,
    suits_blueflame: bool,
}

/// The words that are held back: one place for each chunk of the ring.
struct Held(Cyclic<Cell<Be64>>);

impl Held {
    /// For the chunk that `place` starts.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the low bits tell a ring's chunks apart")]
    fn of(&self, place: Slot) -> &Cell<Be64> {
        self.0.at(place.start().addr().get() as u32 / CHUNK)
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
    fn data(self, place: Slot, Segment([count_and_lkey, address]): Segment) {
        let [count, lkey] = count_and_lkey.words();
        place.store(8, address);
        place.store(4, lkey);
        self.word(place, count);
    }
}

impl Batch {
    /// A QP that was not made for `ibv_wr_*` needs no room for held words.
    pub fn new(producer: &Producer<64>, is_extended: bool) -> Result<Self> {
        let ring = producer.ring().geometry();
        let chunks = if is_extended { ring.count * (ring.stride / CHUNK) } else { 0 };
        let newest = Newest {
            index: 0,
            data_offset: 0,
            opcode: Opcode::Send,
            takes_data: false,
            is_incomplete: false,
            suits_blueflame: false,
        };
        Ok(Self { length: 0, newest, held: Held(Cyclic::with_at_least(chunks)?), mistake: None })
    }
}

/// The methods take `transport` as those of the encoder do.
impl<F: SendFormat> SendQueue<F> {
    /// Adds a request, and returns its slot for the operation's own segments. `word` is its
    /// immediate data or the key that it invalidates, as in `struct ibv_send_wr`.
    #[inline(always)]
    pub fn add_to_batch(
        &mut self,
        transport: QpType,
        (wr_id, flags): (u64, SendFlags),
        opcode: Opcode,
        word: u32,
    ) -> Result<Slot<'_>> {
        self.check_newest(transport)?;
        let Self { producer, encoder, batch, .. } = self;
        encoder.admit::<F::Dialect>(transport, opcode as u32, flags)?;
        let index = producer.ahead(batch.length)?;
        let (slot, id) = producer.at(index);
        id.store(wr_id, Ordering::Relaxed);
        let (Encoded { head, suits_blueflame }, data_offset) =
            encoder.begin(transport, opcode, flags);
        batch.held.of(slot).set(head.0);
        slot.store(TAIL, encoder.tail::<F::Dialect>(transport, opcode, flags, Be32(word), word));
        let is_incomplete = transport == QpType::Ud || encoder.wants_mac(transport);
        let takes_data = !opcode.is_local();
        batch.newest =
            Newest { index, data_offset, opcode, takes_data, is_incomplete, suits_blueflame };
        batch.length += 1;
        Ok(slot)
    }

    #[inline(always)]
    fn check_newest(&self, transport: QpType) -> Result<()> {
        let rule = match transport {
            QpType::Ud => "a datagram has no address; call ibv_wr_set_ud_addr",
            QpType::RawPacket => "an Ethernet frame has no data",
            _ => return Ok(()),
        };
        if self.batch.newest.is_incomplete { refuse(Error::Misuse { rule }) } else { Ok(()) }
    }

    #[inline(always)]
    fn newest_slot(&self) -> Result<Slot<'_>> {
        match self.batch.length {
            0 => refuse(Error::Misuse { rule: "a setter came before any operation" }),
            _ => Ok(self.producer.ring().at(self.batch.newest.index)),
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

    #[inline(always)]
    pub fn set_data<P: Piece>(&mut self, data: Data<P>) -> Result<()> {
        let Newest { index, data_offset, opcode, takes_data, suits_blueflame, .. } =
            self.batch.newest;
        if !takes_data {
            unlikely();
            self.newest_slot()?;
            let twice = Error::Misuse { rule: "the data of a request was set more than once" };
            return if opcode.is_local() { Ok(()) } else { Err(twice) };
        }
        let Self { producer, encoder, batch: Batch { held, newest, .. }, .. } = self;
        if let Data::Gather(sges) = data {
            encoder.check_num_sge(opcode, sges.len().try_into().unwrap_or(i32::MAX))?;
        }
        let slot = producer.ring().at(index);
        let head = held.of(slot);
        let wqe = Encoded { head: Head(head.get()), suits_blueflame };
        let wqe = match F::Dialect::PREFETCHES {
            true => encoder.add_data::<F::Dialect, P>(slot, data_offset, opcode, wqe, data, &*held),
            false => encoder.add_data::<F::Dialect, P>(slot, data_offset, opcode, wqe, data, Now),
        }?;
        head.set(wqe.head.0);
        (newest.takes_data, newest.suits_blueflame) = (false, wqe.suits_blueflame);
        Ok(())
    }

    /// Makes the whole batch fail, unless an earlier mistake already has.
    #[cold]
    #[inline(never)]
    pub fn fail_batch(&mut self, wr_id: u64, error: &Error) {
        self.batch.mistake.get_or_insert((wr_id, *error));
    }

    /// Drops the batch, and returns its first mistake.
    #[inline(always)]
    pub fn end_batch(&mut self) -> Option<(u64, Error)> {
        let Batch { length, newest, mistake, .. } = &mut self.batch;
        (*length, newest.takes_data, newest.is_incomplete) = (0, false, false);
        if mistake.is_some() { mistake.take() } else { None }
    }

    /// How many requests the batch has, or `None` if it has a mistake.
    #[inline(always)]
    pub fn check_batch(&mut self, transport: QpType, wr_id: u64) -> Option<u32> {
        if let Err(error) = self.check_newest(transport) {
            self.fail_batch(wr_id, &error);
        }
        self.batch.mistake.is_none().then_some(self.batch.length)
    }

    /// Hands the `length` requests of a batch without mistakes to the card.
    #[inline(always)]
    pub fn post_batch(&mut self, length: u32) {
        let Self { producer, encoder, format, batch, .. } = self;
        let mut pass = SendPass::new(producer, encoder, format, encoder.qp_type());
        for left in (0..length).rev() {
            // `add_to_batch` found room for each of them.
            let Ok(entry) = pass.cursor.claim() else { break };
            let head = Head(batch.held.of(entry.slot).get());
            let mut offset = CHUNK;
            while F::Dialect::PREFETCHES && offset < head.segments() * SEGMENT {
                let chunk = entry.slot.part(offset, SEGMENT);
                Now.word(chunk, batch.held.of(chunk).get().words()[0]);
                offset += CHUNK;
            }
            let wqe = Encoded { head, suits_blueflame: batch.newest.suits_blueflame };
            pass.commit(entry, wqe, length == 1);
            if left == 0 {
                pass.ring();
                break;
            }
            pass.proceed();
        }
        (batch.length, batch.newest.takes_data) = (0, false);
    }
}
