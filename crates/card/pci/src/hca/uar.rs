//! Stores to the UAR and BlueFlame pages.

use std::collections::HashMap;
use std::mem::discriminant;
use std::time::Instant;

use ferrule_rings::{Doorbell, Format, Malformed};
use ferrule_transport::{Fabric, FindingKind, Text};

use super::Hca;
use super::capabilities::EQ_UAR_PAGES;
use crate::board::{PAGE, bar2};

/// Each of the first pages has the doorbells of four EQs here, 8 bytes apart.
const EQ_DOORBELLS: u32 = 0x800;
const BLUE_FLAME_HALF: u64 = 256;

/// A VMM passes on a BlueFlame copy as a run of small stores. These are the unfinished copies, by
/// their offset in the BAR.
#[derive(Default)]
pub(super) struct BlueFlame(HashMap<u64, Vec<u8>>);

impl BlueFlame {
    /// Gives the doorbell once its copy is whole.
    fn gather(&mut self, offset: u64, bytes: &[u8]) -> Option<Result<Doorbell, Malformed>> {
        let start = offset - offset % BLUE_FLAME_HALF;
        let mut copy = self.0.remove(&start).filter(|_| offset != start).unwrap_or_default();
        let in_order = start + copy.len() as u64 == offset;
        copy.extend_from_slice(bytes);
        if in_order && !Doorbell::is_whole_blue_flame(&copy) {
            self.0.insert(start, copy);
            return None;
        }
        Some(Doorbell::blue_flame(within_page(if in_order { start } else { offset }), &copy))
    }
}

fn within_page(offset: u64) -> u32 {
    (offset % PAGE) as u32
}

impl Hca {
    /// Acts on one store at `offset` in BAR 2.
    pub fn store(&mut self, fabric: &mut Fabric, offset: u64, bytes: &[u8], posted: bool) {
        let Some(objects) = &mut self.objects else { return };
        let (page, within) = (offset / PAGE, within_page(offset));
        let uar = (page % bar2::UAR_PAGES) as u32;
        let doorbell = match (page, within.checked_sub(EQ_DOORBELLS), bytes.try_into()) {
            (..EQ_UAR_PAGES, Some(at @ (0 | 8 | 16 | 24)), Ok(word)) => {
                return objects.eqs.ring(uar * 4 + at / 8, u32::from_be_bytes(word));
            }
            (..bar2::UAR_PAGES, ..) => Doorbell::decode(Format::Mlx4, within, bytes),
            _ => match self.blue_flame.gather(offset, bytes) {
                Some(doorbell) => doorbell,
                None => return,
            },
        };
        let ringer = self.users.owner_of(uar);
        let (doorbell, owner) = match doorbell {
            Ok(Doorbell::Send(send)) => {
                let Some(owner) = objects.qps.owner(send.qpn, uar) else {
                    let text = Text {
                        subject: Some(format!("QP {:#x}", send.qpn)),
                        headline: "doorbell ignored".to_owned(),
                        details: "the QP is in RESET, has been destroyed, or is another program's"
                            .to_owned(),
                    };
                    return fabric.report(ringer, FindingKind::StrayDoorbell, (), text);
                };
                (Doorbell::Send(send), owner)
            }
            Ok(doorbell) => (doorbell, ringer),
            Err(malformed) => {
                let headline = "a store to the card is no doorbell".to_owned();
                let text = Text { subject: None, headline, details: malformed.to_string() };
                let rule = discriminant(&malformed);
                return fabric.report(ringer, FindingKind::MalformedQueue, rule, text);
            }
        };
        let doorbell = if posted { doorbell.posted() } else { doorbell };
        fabric.ring(Instant::now(), owner, self.board.device, &doorbell);
    }
}
