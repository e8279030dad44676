//! Posts sends, and holds each call to the rules of its card.
//!
//! The bytes of a WQE are those of the pure builders, which `tests/encoding.rs` holds to the stock
//! provider's. Everything around them is checked here: place, order, links, stamps and doorbells.

use super::card::{bytes, word};
use super::requests::Sketch;
use super::rig::{Card, Model, Rig, TestQp};
use super::trace::Trace;
use crate::error::{Error, Result};
use crate::mlx4::sizing::SendLayout;
use crate::mthca::Generation;
use crate::mthca::sizing::QpLayout;
use crate::request::{Data, SendRequest};
use crate::{mlx4, mthca};

const HALF_OF_BLUEFLAME: usize = 256;

pub struct SendChecker<'a, F: Model> {
    rig: &'a Rig<F>,
    pub qp: TestQp<F>,
    /// Both count from the origin. A request's `wr_id` is its number.
    pub posted: u32,
    pub retired: u32,
    blueflame_copies: usize,
}

struct Wqe {
    bytes: Vec<u8>,
    /// InfiniHost keeps these outside the WQE.
    opcode: u32,
    fence: u32,
    segments: u32,
}

impl<'a, F: Model> SendChecker<'a, F> {
    /// No other QP of the rig may have used BlueFlame.
    pub fn new(rig: &'a Rig<F>, qp: TestQp<F>) -> Self {
        Self { rig, qp, posted: 0, retired: 0, blueflame_copies: 0 }
    }

    pub fn depth(&self) -> u32 {
        if self.rig.card == Card::ConnectX { self.qp.qp.cap.max_send_wr } else { self.qp.sq.count }
    }

    /// Completes the `count` oldest sends with one CQE.
    pub fn retire(&mut self, count: u32) {
        let count = count.min(self.posted - self.retired);
        if count > 0 {
            self.retired += count;
            let completion = self.rig.deliver(self.rig.sent(&self.qp, self.retired - 1));
            assert_eq!(completion.wr_id, u64::from(self.retired - 1));
        }
    }

    /// Posts a list that is shorter than the ring, and returns how much of it was accepted.
    pub fn post(&mut self, sketches: &[Sketch], is_batch: bool) -> usize {
        let requests = self.requests(sketches);
        let room = (self.depth() - (self.posted - self.retired)) as usize;
        let built = (self.posted..).zip(&requests).take(room);
        let mut wqes = Vec::from_iter(
            built.map_while(|(nth, request)| self.build(nth, request, is_batch).ok()),
        );

        let first_id = self.posted.into();
        let (outcome, trace) = self.rig.trace(|| match is_batch {
            false => self.qp.send_from(first_id, &requests),
            true => self.qp.send_batch(first_id, &requests).map_err(|error| (wqes.len(), error)),
        });
        assert_eq!(outcome.is_ok(), wqes.len() == requests.len(), "{outcome:?}");
        if let Err((index, error)) = outcome {
            assert_eq!(index, wqes.len());
            match error {
                Error::QueueFull { depth, .. } => assert_eq!((index, depth), (room, self.depth())),
                Error::NoRoom { room: left } => {
                    assert!(is_batch && left as usize == room && index == room)
                }
                _ => assert_eq!(self.build(0, &requests[index], is_batch).err(), Some(error)),
            }
            wqes.truncate(if is_batch { 0 } else { index });
        }

        match (self.rig.card, sketches) {
            _ if wqes.is_empty() && is_batch => self.check_nothing_is_valid(&trace),
            _ if wqes.is_empty() => assert_eq!(trace.stores().next(), None),
            (Card::ConnectX, [only]) => self.check_connectx(&trace, &mut wqes, only.is_urgent()),
            (Card::ConnectX, _) => self.check_connectx(&trace, &mut wqes, false),
            _ => self.check_infinihost(&trace, &wqes),
        }
        self.posted += u32::try_from(wqes.len()).unwrap();
        wqes.len()
    }

    /// Builds a batch and aborts it.
    pub fn abort(&self, sketches: &[Sketch]) {
        let requests = self.requests(sketches);
        self.check_nothing_is_valid(&self.rig.trace(|| self.qp.abort_batch(&requests)).1);
    }

    fn requests(&self, sketches: &[Sketch]) -> Vec<SendRequest<'static>> {
        sketches.iter().map(|sketch| sketch.request(self.qp.qp_type)).collect()
    }

    /// A batch that is not posted may write to free slots, but to no word that makes anything valid.
    fn check_nothing_is_valid(&self, trace: &Trace) {
        let (sq, room) = (self.qp.sq, self.depth() - (self.posted - self.retired));
        for (_, store) in trace.stores() {
            let is_free =
                (self.posted..self.posted + room).any(|nth| sq.slot(nth).contains(&store.address));
            let start = (store.address - sq.range().start) % sq.stride as usize;
            let is_in_stamp = |offset| self.rig.card == Card::ConnectX && offset % 64 < 4;
            let is_harmless = start >= 8 && !(start..start + store.length).any(is_in_stamp);
            assert!(is_free && is_harmless, "a stray store: {}", trace.outline());
        }
    }

    fn build(&self, nth: u32, request: &SendRequest<'static>, is_batch: bool) -> Result<Wqe> {
        let request = &match request.data {
            // The provider ignores this data, and the builders refuse it.
            _ if request.opcode.is_local() => request.gather(&[]),
            // In a batch, the pieces do not count as entries.
            Data::Inline(pieces @ [_, _, ..]) if is_batch => {
                request.inline(vec![&*pieces.concat().leak()].leak())
            }
            _ => *request,
        };
        let (asked, qp_type) = (&self.qp.asked, self.qp.qp_type);
        if self.rig.card == Card::ConnectX {
            let layout = SendLayout::new(
                qp_type,
                asked.max_send_wr,
                asked.max_send_sge,
                asked.max_inline_data,
            )?;
            let sender = mlx4::wqe::Sender::new(qp_type, &layout.within(16_351, 32));
            let wqe = mlx4::wqe::build(&sender, request, self.qp.origin.wrapping_add(nth))?;
            return Ok(Wqe { bytes: wqe.bytes().to_vec(), opcode: 0, fence: 0, segments: 0 });
        }
        let is_tavor = self.rig.card == Card::Tavor;
        let generation = if is_tavor { Generation::Tavor } else { Generation::Arbel };
        let mut request = *request;
        request.destination.iter_mut().for_each(|to| to.ah.format = generation.into());
        let (wqe, link) =
            mthca::wqe::build(&QpLayout::new(generation, qp_type, asked)?, &request, 0)?;
        let [address, size] = link.words(generation, false).map(|word| word.get());
        let (opcode, fence, segments) = (address & 0x1f, size >> 6 & 1, size & 0x3f);
        Ok(Wqe { bytes: wqe.bytes().to_vec(), opcode, fence, segments })
    }

    fn check_connectx(&mut self, trace: &Trace, wqes: &mut [Wqe], is_urgent: bool) {
        let (sq, qpn) = (self.qp.sq, self.qp.number);
        let first = sq.slot(self.posted).start;
        if is_urgent && wqes[0].bytes.len() <= HALF_OF_BLUEFLAME {
            let wqe = &mut wqes[0].bytes;
            wqe[1..3].copy_from_slice(&self.qp.origin.wrapping_add(self.posted).to_be_bytes()[2..]);
            wqe[4..7].copy_from_slice(&qpn.to_be_bytes()[1..]);
            let blocks = bytes(first..first + wqe.len().next_multiple_of(64));
            let offsets = (self.blueflame_copies % 2 * HALF_OF_BLUEFLAME..).step_by(8);
            let words = offsets.zip(blocks.as_chunks().0);
            let copy = Vec::from_iter(words.map(|(at, &word)| (at, 8, u64::from_be_bytes(word))));
            assert_eq!(trace.device_stores(), copy);
            self.blueflame_copies += 1;
        } else {
            assert_eq!(trace.device_stores(), [(0x14, 4, u64::from(qpn << 8))]);
        }

        let mut end = self.posted;
        for wqe in wqes {
            let slot = sq.slot(end);
            let used = slot.start..slot.start + wqe.bytes.len();
            assert_eq!(trace.written(used.clone()), wqe.bytes);
            trace.assert_publishes(slot.start, slot);
            used.step_by(64).for_each(|chunk| trace.assert_publishes(chunk, chunk..chunk + 64));
            end += 1;
        }

        // All that the card may read ahead into is stamped, and is not the card's.
        let headroom = 2048 / sq.stride + 1;
        for nth in end..end + headroom {
            let is_odd_lap = self.qp.origin.wrapping_add(nth) & sq.count != 0;
            assert_ne!(word(sq.slot(nth).start) >> 31 != 0, is_odd_lap);
            assert!(sq.slot(nth).step_by(64).skip(1).all(|chunk| word(chunk) == u32::MAX));
        }
        for (_, store) in trace.stores() {
            let Some((name, offset)) = trace.place(store.address) else { continue };
            let index = u32::try_from(offset).unwrap() / sq.stride;
            let ahead = index.wrapping_sub(self.posted) % sq.count;
            let is_stamp = (offset % 64, store.length, store.value) == (0, 4, 0xffff_ffff);
            let reach = end - self.posted + if is_stamp { headroom } else { 0 };
            assert!(name == "sq" && ahead < reach, "a stray store: {}", trace.outline());
        }
    }

    fn check_infinihost(&self, trace: &Trace, wqes: &[Wqe]) {
        let (sq, is_arbel) = (self.qp.sq, self.rig.card == Card::Arbel);
        let mut end = self.posted;
        for wqe in wqes {
            let (slot, link) = (sq.slot(end), sq.slot(end + sq.count - 1).start);
            assert_eq!(trace.written(slot.start + 8..slot.start + wqe.bytes.len()), wqe.bytes[8..]);
            let has_doorbell = u32::from(is_arbel || end == self.posted);
            assert_eq!(word(link), sq.offset_of(end) | wqe.opcode);
            assert_eq!(word(link + 4), has_doorbell << 7 | wqe.fence << 6 | wqe.segments);
            trace.assert_publishes(link + 4, link..link + 4);
            trace.assert_publishes(link + 4, slot.start + 8..slot.end);
            end += 1;
        }

        let (first, last_link) = (&wqes[0], sq.slot(end - 1).start);
        let place = if is_arbel {
            assert_eq!(word(self.qp.send_record), self.qp.origin.wrapping_add(end) & 0xffff);
            assert_eq!(word(last_link) & !0x3f, sq.offset_of(end));
            (end - self.posted) << 24 | (self.qp.origin.wrapping_add(self.posted) & 0xffff) << 8
        } else {
            assert_eq!((word(last_link), word(last_link + 4)), (0, 0), "the chain must end");
            sq.offset_of(self.posted)
        };
        let (high, low) =
            (place | first.fence << 5 | first.opcode, self.qp.number << 8 | first.segments);
        assert_eq!(trace.device_stores(), [(0x10, 8, u64::from(high) << 32 | u64::from(low))]);
    }
}
