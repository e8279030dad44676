//! A completion queue, as the card sees it: writing entries, overrun, arming and resizing.

use crate::doorbell::{ARM_ANY, ARM_SOLICITED};
use crate::memory::{read_array, read_vec};
use crate::mthca::record::{self, DbType};
use crate::words::{low24, when};
use crate::{Completion, CqCommand, CqDoorbell, Fault, Format, Malformed, Memory, mlx4, mthca};

pub(crate) const CQE_LENGTH: usize = 32;
pub(crate) const OWNER_BYTE: usize = CQE_LENGTH - 1;
pub(crate) const OWNER_BIT: u8 = 0x80;
/// How many entries one read or write covers, when many are due.
const BATCH: u32 = 1024;
const ARM_COMMAND_MASK: u32 = 0x7;

pub(crate) type Cqe = [u8; CQE_LENGTH];

/// Where an entry's 32 bytes of data start: only a 64-byte entry has them in its second half.
pub(crate) fn data_offset(entry_size: usize) -> usize {
    when(entry_size == 2 * CQE_LENGTH, CQE_LENGTH)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletionGeometry {
    pub format: Format,
    pub cqn: u32,
    /// The ring's virtual address.
    pub buffer: u64,
    /// The ring's size, a power of two. The CQ holds one completion fewer.
    pub entries: u32,
    /// 32; on mlx4 also 64, 128 or 256.
    pub entry_size: u32,
    /// Tavor has neither record.
    pub consumer_record: Option<u64>,
    pub arm_record: Option<u64>,
    pub timestamps: bool,
}

impl CompletionGeometry {
    fn entry_address(&self, index: u32) -> u64 {
        self.buffer.wrapping_add(u64::from(index & (self.entries - 1)) * u64::from(self.entry_size))
    }

    /// The owner bit that gives the entry at `index` to software.
    fn software_owner(&self, index: u32) -> u8 {
        when(self.format == Format::Mlx4 && index & self.entries != 0, OWNER_BIT)
    }

    /// Cuts `count` entries from `first` into runs that are contiguous in memory.
    fn contiguous_runs(self, first: u32, count: u32) -> impl Iterator<Item = (u32, u32)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let index = first.wrapping_add(done);
            let length = (count - done).min(self.entries - (index & (self.entries - 1))).min(BATCH);
            done += length;
            (length != 0).then_some((index, length))
        })
    }

    /// Makes one lap from `first` read as empty. InfiniHost leaves this to the provider.
    fn initialise(self, memory: &dyn Memory, first: u32) -> Result<(), Fault> {
        if self.format != Format::Mlx4 {
            return Ok(());
        }
        self.contiguous_runs(first, self.entries).try_for_each(|(index, length)| {
            let mut entry = vec![0; self.entry_size as usize];
            entry[data_offset(self.entry_size as usize) + OWNER_BYTE] =
                self.software_owner(index) ^ OWNER_BIT;
            memory.write(self.entry_address(index), &entry.repeat(length as usize))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PushError {
    /// From a resize, `entries` is what the new ring would hold.
    #[error("the CQ holds {entries} completions, and more than that are unpolled")]
    Overrun { entries: u32 },
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl From<Fault> for PushError {
    fn from(fault: Fault) -> Self {
        Self::Malformed(fault.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Armed {
    No,
    ForSolicited,
    ForAny,
}

#[derive(Debug)]
pub struct CompletionRing {
    geometry: CompletionGeometry,
    producer: u32,
    /// Entries not known to be polled. The record is read only when this matters.
    pending: u32,
    /// An mlx4 provider has yet to count the resize marker in its record.
    marker_uncounted: bool,
    /// The entries that are never all filled: one, unless [`Self::use_every_entry`] was called.
    spare: u32,
    armed: Armed,
    was_ever_armed: bool,
    /// Whether any entry is newer than the last event.
    unannounced: bool,
    /// If a solicited entry is newer than the last event, how many entries have followed it.
    since_solicited: Option<u32>,
}

impl CompletionRing {
    /// Takes over a ring and, on mlx4, marks all its entries as the card's.
    pub fn new(memory: &dyn Memory, geometry: CompletionGeometry) -> Result<Self, Fault> {
        geometry.initialise(memory, 0)?;
        Ok(Self {
            geometry,
            producer: 0,
            pending: 0,
            marker_uncounted: false,
            spare: 1,
            armed: Armed::No,
            was_ever_armed: false,
            unannounced: false,
            since_solicited: None,
        })
    }

    pub fn geometry(&self) -> &CompletionGeometry {
        &self.geometry
    }

    /// Lets an mlx4 CQ fill its whole ring. `mlx4_en` gives a receive queue a CQ of the same size.
    pub fn use_every_entry(&mut self) {
        self.spare = 0;
    }

    /// How many completions the CQ holds, which is usually one fewer than its ring has entries.
    pub fn capacity(&self) -> u32 {
        self.geometry.entries - self.spare
    }

    pub fn armed(&self) -> Armed {
        self.armed
    }

    pub fn was_ever_armed(&self) -> bool {
        self.was_ever_armed
    }

    /// The index of the next entry to be written.
    pub fn producer(&self) -> u32 {
        self.producer
    }

    /// How many completions await polling.
    pub fn unpolled(&mut self, memory: &dyn Memory) -> Result<u32, Malformed> {
        if let Some(freed) = self.newly_polled(memory)? {
            self.marker_uncounted = false;
            self.free(memory, freed)?;
        }
        Ok(self.pending)
    }

    /// As [`Self::unpolled`], for the status: it changes nothing, and checks nothing.
    pub fn peek_unpolled(&self, memory: &dyn Memory) -> Result<u32, Malformed> {
        Ok(self.pending.saturating_sub(self.newly_polled(memory)?.unwrap_or(0)))
    }

    /// How far the consumer record has moved since the card last took note of it.
    fn newly_polled(&self, memory: &dyn Memory) -> Result<Option<u32>, Malformed> {
        let CompletionGeometry { format, cqn, consumer_record: Some(address), .. } = self.geometry
        else {
            return Ok(None);
        };
        let known = self.producer.wrapping_sub(self.pending);
        let freed = match format {
            Format::Arbel => {
                record::counter(memory, address, DbType::Consumer, cqn)?.wrapping_sub(known)
            }
            _ => low24(u32::from_be_bytes(read_array(memory, address)?).wrapping_sub(known)),
        };
        Ok(Some(freed).filter(|&freed| !(self.marker_uncounted && freed == low24(u32::MAX))))
    }

    /// Writes a CQE, and says whether it raises a completion event.
    pub fn push(
        &mut self,
        memory: &dyn Memory,
        completion: &Completion,
    ) -> Result<bool, PushError> {
        let capacity = self.capacity();
        if self.pending >= capacity && self.unpolled(memory)? >= capacity {
            return Err(PushError::Overrun { entries: capacity });
        }
        let cqe = match self.geometry.format {
            Format::Mlx4 => mlx4::cqe::encode(completion, self.geometry.timestamps),
            format => mthca::cqe::encode(completion, format),
        };
        self.write(memory, &cqe)?;
        self.pending += 1;
        self.unannounced = true;
        self.since_solicited = match completion.outcome.is_solicited() {
            true => Some(0),
            false => self.since_solicited.map(|count| count.saturating_add(1)),
        };
        Ok(self.raise_event(1))
    }

    /// Acts on a CQ doorbell, and says whether it raises a completion event at once. These cards
    /// do so when they are armed behind an unpolled entry that no event has announced.
    pub fn ring(&mut self, memory: &dyn Memory, doorbell: &CqDoorbell) -> Result<bool, Malformed> {
        match doorbell.command {
            CqCommand::Free { count } => self.free(memory, count).map(|()| false),
            CqCommand::Arm { solicited_only, consumer, .. } => {
                self.check_arm_record(memory)?;
                let unpolled =
                    consumer.map_or(Ok(self.pending), |index| self.entries_after(index))?;
                self.was_ever_armed = true;
                self.armed = self.armed.max(if solicited_only {
                    Armed::ForSolicited
                } else {
                    Armed::ForAny
                });
                Ok(self.raise_event(unpolled))
            }
        }
    }

    /// Moves to a new ring of `entries`. The provider copies the unpolled entries afterwards.
    pub fn resize(
        &mut self,
        memory: &dyn Memory,
        buffer: u64,
        entries: u32,
    ) -> Result<(), PushError> {
        let resized = CompletionGeometry { buffer, entries, ..self.geometry };
        if self.unpolled(memory)? >= entries {
            return Err(PushError::Overrun { entries: entries - 1 });
        }
        match self.geometry.format {
            Format::Mlx4 => {
                // The marker uses up an index, so the unpolled entries all move up by one.
                resized
                    .initialise(memory, self.producer.wrapping_sub(self.pending).wrapping_add(1))?;
                self.write(memory, &mlx4::cqe::resize_marker())?;
                self.marker_uncounted = true;
            }
            // Tavor keeps its indices modulo the ring's size.
            Format::Tavor => self.producer &= self.geometry.entries - 1,
            Format::Arbel => {}
        }
        self.geometry = resized;
        Ok(())
    }

    fn write(&mut self, memory: &dyn Memory, cqe: &Cqe) -> Result<(), Fault> {
        let geometry = &self.geometry;
        let offset = data_offset(geometry.entry_size as usize);
        let address = geometry.entry_address(self.producer).wrapping_add(offset as u64);
        // A poller takes the entry once its owner byte is right, so that goes last and alone.
        memory.write(address, &cqe[..OWNER_BYTE])?;
        let owner = cqe[OWNER_BYTE] | geometry.software_owner(self.producer);
        memory.write(address.wrapping_add(OWNER_BYTE as u64), &[owner])?;
        self.producer = self.producer.wrapping_add(1);
        Ok(())
    }

    /// Notes that software has finished with the oldest `freed` entries.
    fn free(&mut self, memory: &dyn Memory, freed: u32) -> Result<(), Malformed> {
        let (first, pending) = (self.producer.wrapping_sub(self.pending), self.pending);
        self.pending =
            pending.checked_sub(freed).ok_or(Malformed::ConsumerAhead { freed, pending })?;
        if self.geometry.format == Format::Mlx4 {
            return Ok(());
        }
        for (start, length) in self.geometry.contiguous_runs(first, freed) {
            let bytes = read_vec(
                memory,
                self.geometry.entry_address(start),
                length * self.geometry.entry_size,
            )?;
            let mut entries =
                bytes.chunks_exact(CQE_LENGTH).zip(start & (self.geometry.entries - 1)..);
            if let Some((_, index)) = entries.find(|(cqe, _)| cqe[OWNER_BYTE] & OWNER_BIT == 0) {
                return Err(Malformed::CqeNotReturned { index });
            }
        }
        Ok(())
    }

    /// How many entries the card has written from the consumer index in a doorbell on.
    fn entries_after(&self, index: u32) -> Result<u32, Malformed> {
        let mask = if self.geometry.format == Format::Mlx4 { low24(u32::MAX) } else { u32::MAX };
        match self.producer.wrapping_sub(index) & mask {
            count if count <= mask / 2 => Ok(count),
            _ => Err(Malformed::ArmedAhead { index, producer: self.producer & mask }),
        }
    }

    /// Arming takes no lock, so the record may hold another thread's request; but it must hold one.
    fn check_arm_record(&self, memory: &dyn Memory) -> Result<(), Malformed> {
        let Some(address) = self.geometry.arm_record else { return Ok(()) };
        let (found, command_shift) = match self.geometry.format {
            Format::Arbel => (record::read(memory, address, DbType::Arm, self.geometry.cqn)?[1], 0),
            _ => (u32::from_be_bytes(read_array(memory, address)?), 24),
        };
        if matches!(found >> command_shift & ARM_COMMAND_MASK, ARM_SOLICITED | ARM_ANY) {
            Ok(())
        } else {
            Err(Malformed::ArmRecord { found })
        }
    }

    /// Disarms the CQ if one of its newest `unpolled` entries is what it was armed for.
    fn raise_event(&mut self, unpolled: u32) -> bool {
        let due = match self.armed {
            Armed::No => false,
            Armed::ForSolicited => self.since_solicited.is_some_and(|newer| newer < unpolled),
            Armed::ForAny => self.unannounced && unpolled != 0,
        };
        if due {
            (self.armed, self.unannounced, self.since_solicited) = (Armed::No, false, None);
        }
        due
    }
}
