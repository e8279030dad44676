//! A completion queue.

use super::memory::OwnedRing;
use super::{Cqe, Doorbell, Memory};
use crate::endian::Be64;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::mem::Geometry;
use crate::mlx4::cqe::Mlx4Cqe;
use crate::mthca::cqe::MthcaCqe;
use crate::mthca::wqe::{CQ_DOORBELL, tavor_consume_doorbell};
use crate::wqe::builder::check_number;
use crate::wqe::cqe::{CQE_BYTES, CqeFormat};

/// A CQ that is polled. It is never armed or resized.
#[derive(Debug)]
pub struct CompletionQueue<'a> {
    format: Format,
    cqn: u32,
    ring: OwnedRing<'a, CQE_BYTES>,
    /// How many CQEs have ever been polled.
    consumed: u32,
    /// How many of those a doorbell has given back.
    announced: u32,
}

impl<'a> CompletionQueue<'a> {
    /// Marks the ring of a CQ that has had no completions as empty. In a `struct mlx4dv_cq`, the
    /// ring's `count` is `cqe_cnt` and its `stride` is `cqe_size`.
    pub fn new(format: Format, cqn: u32, ring: Geometry, memory: Memory<'a>) -> Result<Self> {
        check_number("cqn", cqn)?;
        let is_large = ring.stride == 2 * CQE_BYTES && format == Format::ConnectX;
        if ring.stride != CQE_BYTES && !is_large {
            let rule = "it must be 32, or 64 on ConnectX";
            return Err(Error::invalid("the CQ's stride", ring.stride, rule));
        }
        if !ring.count.is_power_of_two() {
            return Err(Error::invalid("the CQ's count", ring.count, "it must be a power of two"));
        }
        // A 64-byte CQE has its data in the second half.
        let ring = OwnedRing::new(memory, ring)?;
        let ring = if is_large { ring.skip() } else { ring };
        for (_, slot) in ring.slots() {
            match format {
                // As if the lap before the first had written it.
                Format::ConnectX => Mlx4Cqe::copy(slot, slot, true),
                _ => MthcaCqe::hand_back(slot),
            }
        }
        Ok(Self { format, cqn, ring, consumed: 0, announced: 0 })
    }

    /// Takes the next CQE, if the card has written it. One that is no completion is taken too, and
    /// is an error.
    pub fn poll(&mut self) -> Result<Option<Cqe>> {
        let bytes = match self.format {
            Format::ConnectX => self.take::<Mlx4Cqe>(),
            _ => self.take::<MthcaCqe>(),
        };
        bytes.map(|words| Cqe::decode(self.format, words.as_flattened())).transpose()
    }

    fn take<C: CqeFormat>(&mut self) -> Option<[[u8; 8]; 4]> {
        let slot = C::pending(&self.ring, self.consumed)?.slot;
        let words = [0, 8, 16, 24].map(|offset| slot.load::<Be64>(offset).to_bytes());
        C::hand_back(slot);
        self.consumed = self.consumed.wrapping_add(1);
        Some(words)
    }

    /// The doorbell that gives the card back the CQEs that were polled since the last one, if there
    /// are any. Without it the CQ overruns.
    #[must_use = "the card learns nothing until the doorbell is rung"]
    pub fn doorbell(&mut self) -> Option<Doorbell> {
        let count = self.consumed.wrapping_sub(self.announced);
        self.announced = self.consumed;
        (count > 0).then(|| match self.format {
            Format::ConnectX => Doorbell::for_record(self.consumed & 0xff_ffff),
            Format::Arbel => Doorbell::for_record(self.consumed),
            Format::Tavor => {
                Doorbell::for_double_word(CQ_DOORBELL, tavor_consume_doorbell(self.cqn, count))
            }
        })
    }

    /// The buffer that the ring is in.
    pub fn memory(&self) -> &Memory<'a> {
        self.ring.memory()
    }
}
