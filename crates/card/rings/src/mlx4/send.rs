//! Takes WQEs from an mlx4 send queue, and checks what a card that reads ahead relies on.

use super::mlx;
use super::wqe::{self, OWNER};
use crate::ring::SlotReader;
use crate::segments::{CHUNK, STAMP, UNIT};
use crate::words::{be32, low16};
use crate::{Malformed, Memory, Posted, SendGeometry, SendRequest, SendRing, WqeLayout};

/// How many bytes the card may read beyond the last WQE that it was given.
const READ_AHEAD: u32 = 2048;
const UNIT_BYTES: u32 = 16;

impl SendGeometry {
    /// The WQEs that must stay unposted, because the card reads ahead.
    pub fn headroom(&self) -> u32 {
        if self.prefetch { READ_AHEAD / self.extent.stride + 1 } else { 0 }
    }
}

/// Acts on a trapped doorbell. The posting thread waits meanwhile, so the ring cannot change.
pub(crate) fn fetch(
    ring: &mut SendRing,
    memory: &dyn Memory,
    blue_flame: Option<&[u8]>,
    out: &mut dyn FnMut(Posted<SendRequest>),
) -> Result<(), Malformed> {
    let (extent, headroom) = (ring.geometry.extent, ring.geometry.headroom());
    let ahead = headroom.saturating_sub(1);
    ring.cursor.check_room(&extent, 1, headroom)?;

    let mut slots = SlotReader::new(memory, extent, ahead + 2);
    // `mlx4_en` ends a batch with a BlueFlame post, whose copy is then not of the next WQE.
    let blue_flame = blue_flame.filter(|_| ring.layout != WqeLayout::Frames);
    let copy_verdict = match blue_flame {
        Some(copy) => check_copy(copy, slots.slot(ring.cursor.index)?, ring.cursor.head),
        None => Ok(()),
    };
    let count = take(ring, &mut slots, out)?;

    copy_verdict?;
    match count {
        0 => Err(Malformed::NothingPosted { index: ring.cursor.index }),
        2.. if blue_flame.is_some() => Err(Malformed::BlueFlameCount { count }),
        _ => check_stamps(ring, &mut slots, ahead),
    }
}

/// Acts on a posted doorbell. Slots are read one at a time, since the driver may be writing them.
pub(crate) fn take_owned(
    ring: &mut SendRing,
    memory: &dyn Memory,
    out: &mut dyn FnMut(Posted<SendRequest>),
) -> Result<(), Malformed> {
    take(ring, &mut SlotReader::new(memory, ring.geometry.extent, 1), out).map(drop)
}

/// Takes every WQE whose owner bit gives it to the card, and counts them: a doorbell has no count.
fn take(
    ring: &mut SendRing,
    slots: &mut SlotReader<'_>,
    out: &mut dyn FnMut(Posted<SendRequest>),
) -> Result<u32, Malformed> {
    let SendGeometry { extent, service, ethernet, .. } = ring.geometry;
    let (headroom, layout) = (ring.geometry.headroom(), ring.layout);
    let mut count = 0;
    loop {
        let (index, odd_lap) = (ring.cursor.index, ring.cursor.head & extent.entries != 0);
        let first = slots.slot(index)?;
        if (be32(first, 0) & OWNER != 0) != odd_lap {
            return Ok(count);
        }
        if first[..UNIT] == [0; UNIT] {
            return Err(Malformed::NeverInitialised { index });
        }
        let wqebbs = match layout {
            WqeLayout::Frames => (wqe::units(first) * UNIT_BYTES).div_ceil(extent.stride).max(1),
            _ => 1,
        };
        ring.cursor.check_room(&extent, wqebbs, headroom)?;
        let joined;
        let found = if wqebbs == 1 {
            first
        } else {
            joined = slots.joined(index, wqebbs)?;
            &joined
        };
        let decoded = match layout {
            WqeLayout::Mlx { pd } => mlx::decode(found, pd, ethernet),
            _ => wqe::decode(found, service, ethernet, layout == WqeLayout::Frames),
        };
        out(Posted::new(ring.cursor.take(&extent, false), found, decoded));
        for _ in 1..wqebbs {
            ring.cursor.take(&extent, false);
        }
        count += 1;
    }
}

/// The card may use either the copy or the ring, so the two must agree.
fn check_copy(copy: &[u8], slot: &[u8], head: u32) -> Result<(), Malformed> {
    let (found, expected) = (wqe::blue_flame_index(copy), low16(head));
    if found != expected {
        return Err(Malformed::BlueFlameIndex { found, expected });
    }
    let size = wqe::units(copy) as usize * UNIT;
    let (length, expected) = (copy.len(), size.next_multiple_of(CHUNK));
    if length != expected {
        return Err(Malformed::BlueFlameLength { length, size, expected });
    }
    match copy[..size].iter().zip(slot).position(|(copied, stored)| copied != stored) {
        Some(offset) => Err(Malformed::BlueFlameDiffers { offset }),
        None => Ok(()),
    }
}

/// Checks the `count` unposted WQEs that the card may be reading. The one after them is the last
/// of the headroom, whose stamps may follow the doorbell.
fn check_stamps(
    ring: &mut SendRing,
    slots: &mut SlotReader<'_>,
    count: u32,
) -> Result<(), Malformed> {
    let extent = ring.geometry.extent;
    if ring.reported_stamp || ring.layout == WqeLayout::Frames || extent.stride as usize <= CHUNK {
        return Ok(());
    }
    let mut index = ring.cursor.index;
    for _ in 0..count {
        let slot = slots.slot(index)?;
        if let Some(offset) =
            (CHUNK..slot.len()).step_by(CHUNK).find(|&offset| be32(slot, offset) != STAMP)
        {
            ring.reported_stamp = true;
            return Err(Malformed::Unstamped { index, offset, found: be32(slot, offset) });
        }
        index = extent.after(index);
    }
    Ok(())
}
