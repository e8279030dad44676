//! Takes WQEs from an mlx4 send queue, and checks what a card that reads ahead relies on.

use super::wqe::{self, OWNER};
use crate::ring::Window;
use crate::segments::{CHUNK, STAMP, UNIT};
use crate::words::{be32, low16};
use crate::{Malformed, Memory, Posted, SendGeometry, SendRequest, SendRing};

/// How many bytes the card may read beyond the last WQE that it was given.
const READ_AHEAD: u32 = 2048;

impl SendGeometry {
    /// The WQEs that must stay unposted, because the card reads ahead.
    pub fn headroom(&self) -> u32 {
        if self.prefetch { READ_AHEAD / self.extent.stride + 1 } else { 0 }
    }
}

/// Takes every WQE whose owner bit gives it to the card: the doorbell carries no count.
pub(crate) fn fetch(
    ring: &mut SendRing,
    memory: &dyn Memory,
    blue_flame: Option<&[u8]>,
    out: &mut dyn FnMut(Posted<SendRequest>),
) -> Result<(), Malformed> {
    let SendGeometry { extent, service, ethernet, .. } = ring.geometry;
    let headroom = ring.geometry.headroom();
    let ahead = headroom.saturating_sub(1);
    ring.cursor.admit(&extent, 1, headroom)?;

    let mut window = Window::new(memory, extent, ahead + 2);
    let copy_verdict = match blue_flame {
        Some(copy) => check_copy(copy, window.slot(ring.cursor.index)?, ring.cursor.head),
        None => Ok(()),
    };
    let mut count = 0;
    loop {
        let (index, odd_lap) = (ring.cursor.index, ring.cursor.head & extent.entries != 0);
        let found = window.slot(index)?;
        if (be32(found, 0) & OWNER != 0) != odd_lap {
            break;
        }
        if found[..UNIT] == [0; UNIT] {
            return Err(Malformed::NeverInitialised { index });
        }
        ring.cursor.admit(&extent, 1, headroom)?;
        out(Posted::new(
            ring.cursor.take(&extent, false),
            found,
            wqe::decode(found, service, ethernet),
        ));
        count += 1;
    }

    copy_verdict?;
    match count {
        0 => Err(Malformed::NothingPosted { index: ring.cursor.index }),
        2.. if blue_flame.is_some() => Err(Malformed::BlueFlameCount { count }),
        _ => check_stamps(ring, &mut window, ahead),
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
fn check_stamps(ring: &mut SendRing, window: &mut Window<'_>, count: u32) -> Result<(), Malformed> {
    let extent = ring.geometry.extent;
    if ring.reported_stamp || extent.stride as usize <= CHUNK {
        return Ok(());
    }
    let mut index = ring.cursor.index;
    for _ in 0..count {
        let slot = window.slot(index)?;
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
