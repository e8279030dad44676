//! Posts sends, and holds each call to the rules of its card.
//!
//! The bytes of a WQE are those of the pure builders, which `tests/encoding.rs` holds to the stock
//! provider's. Everything around them is checked here: place, order, links, stamps and doorbells.

use super::card::{bytes, word};
use super::requests::Sketch;
use super::rig::{Card, Rig, TestQp};
use super::trace::Trace;
use crate::family::Family;
use crate::mthca::Generation;
use crate::request::{SendFlags, SendRequest};
use crate::wqe::SendLimits;
use crate::{Error, Result, mlx4, mthca};

const HALF_OF_BLUE_FLAME: usize = 256;

pub struct SendChecker<'a, F: Family> {
    rig: &'a Rig<F>,
    pub qp: TestQp<F>,
    /// Both count from the origin. A request's `wr_id` is its number.
    pub posted: u32,
    pub retired: u32,
    blue_flame_copies: usize,
}

struct Wqe {
    bytes: Vec<u8>,
    /// InfiniHost keeps these outside the WQE.
    opcode: u32,
    fence: u32,
    units: u32,
}

impl<'a, F: Family> SendChecker<'a, F> {
    /// No other QP of the rig may have used BlueFlame.
    pub fn new(rig: &'a Rig<F>, qp: TestQp<F>) -> Self {
        Self { rig, qp, posted: 0, retired: 0, blue_flame_copies: 0 }
    }

    pub fn depth(&self) -> u32 {
        if self.rig.card == Card::ConnectX {
            self.qp.qp.granted().max_send_wr
        } else {
            self.qp.sq.count
        }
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
        let numbered = (self.posted..).zip(sketches);
        let requests = Vec::from_iter(
            numbered.map(|(nth, sketch)| sketch.request(self.qp.qp_type).id(nth.into())),
        );
        let room = (self.depth() - (self.posted - self.retired)) as usize;
        let built = (self.posted..).zip(&requests).take(room);
        let mut wqes =
            Vec::from_iter(built.map_while(|(nth, request)| self.build(nth, request).ok()));

        let (outcome, trace) = self.rig.trace(|| match is_batch {
            false => self.qp.send(&requests),
            true => self.qp.send_batch(&requests).map_err(|error| (wqes.len(), error)),
        });
        assert_eq!(outcome.is_ok(), wqes.len() == requests.len(), "{outcome:?}");
        if let Err((index, error)) = outcome {
            assert_eq!(index, wqes.len());
            match error {
                Error::QueueFull { depth, .. } => assert_eq!((index, depth), (room, self.depth())),
                Error::NoRoom { requests: count, room: left } => {
                    assert!(
                        is_batch
                            && count == requests.len()
                            && left as usize == room
                            && count > room
                    );
                }
                _ => assert_eq!(self.build(0, &requests[index]).err(), Some(error)),
            }
            wqes.truncate(if is_batch { 0 } else { index });
        }

        match (self.rig.card, sketches) {
            _ if wqes.is_empty() => assert_eq!(trace.stores().next(), None),
            (Card::ConnectX, [only]) => self.check_connectx(&trace, &mut wqes, only.is_urgent()),
            (Card::ConnectX, _) => self.check_connectx(&trace, &mut wqes, false),
            _ => self.check_infinihost(&trace, &wqes),
        }
        self.posted += u32::try_from(wqes.len()).unwrap();
        wqes.len()
    }

    fn build(&self, nth: u32, request: &SendRequest) -> Result<Wqe> {
        let (granted, qp_type) = (self.qp.qp.granted(), self.qp.qp_type);
        let (entries, inline_bytes) = (granted.max_send_sge, granted.max_inline_data);
        let limits = SendLimits { entries, read_entries: entries, inline_bytes };
        if self.rig.card == Card::ConnectX {
            let sender = mlx4::wqe::Sender {
                qp_type,
                limits: SendLimits { read_entries: entries.min(30), ..limits },
                slots: self.qp.sq.count,
                flags: SendFlags::default(),
                has_checksums: false,
            };
            let wqe = mlx4::wqe::build(&sender, request, self.qp.origin.wrapping_add(nth))?;
            return Ok(Wqe { bytes: wqe.bytes().to_vec(), opcode: 0, fence: 0, units: 0 });
        }
        let is_tavor = self.rig.card == Card::Tavor;
        let generation = if is_tavor { Generation::Tavor } else { Generation::Arbel };
        let (wqe, summary) = mthca::wqe::build(generation, qp_type, &limits, request)?;
        let (opcode, fence) = (summary.opcode.into(), summary.is_fenced.into());
        Ok(Wqe { bytes: wqe.bytes().to_vec(), opcode, fence, units: summary.units })
    }

    fn check_connectx(&mut self, trace: &Trace, wqes: &mut [Wqe], is_urgent: bool) {
        let (sq, qpn) = (self.qp.sq, self.qp.number);
        let first = sq.slot(self.posted).start;
        if is_urgent && wqes[0].bytes.len() <= HALF_OF_BLUE_FLAME {
            let wqe = &mut wqes[0].bytes;
            wqe[1..3].copy_from_slice(&self.qp.origin.wrapping_add(self.posted).to_be_bytes()[2..]);
            wqe[4..7].copy_from_slice(&qpn.to_be_bytes()[1..]);
            let blocks = bytes(first..first + wqe.len().next_multiple_of(64));
            let offsets = (self.blue_flame_copies % 2 * HALF_OF_BLUE_FLAME..).step_by(8);
            let words = offsets.zip(blocks.as_chunks().0);
            let copy = Vec::from_iter(words.map(|(at, &word)| (at, 8, u64::from_be_bytes(word))));
            assert_eq!(trace.device_stores(), copy);
            self.blue_flame_copies += 1;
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
            assert_eq!(word(link + 4), has_doorbell << 7 | wqe.fence << 6 | wqe.units);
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
            (place | first.fence << 5 | first.opcode, self.qp.number << 8 | first.units);
        assert_eq!(trace.device_stores(), [(0x10, 8, u64::from(high) << 32 | u64::from(low))]);
    }
}
