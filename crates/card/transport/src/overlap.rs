//! Finds outstanding receives that share bytes, in any of a process's queues.
//!
//! Each receive claims its entries when the card first sees it, and releases them when it leaves
//! its queue. Claims never overlap: a receive that would is noted on the earlier claim instead.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ferrule_rings::{Posted, ReceiveRequest, Segment, Service, Slot};

use crate::datagram::GRH_LENGTH;
use crate::receive::{Inbox, QueueId};
use crate::{Fabric, ProcessId};

/// A receive posted on bytes that an earlier one was still waiting to fill.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rival {
    pub queue: QueueId,
    pub slot: Slot,
    /// The bytes in common.
    pub address: u64,
    pub length: u64,
    /// How many receives did so, this first one included.
    pub count: u32,
}

struct Claim {
    start: u64,
    queue: QueueId,
    slot: Slot,
    rival: Option<Box<Rival>>,
}

/// Addresses in different regions are comparable only if both use the program's own.
type AddressSpace = (ProcessId, Option<u32>);

/// Claims by their end, which a receive's entries give whether or not it keeps room for a GRH.
#[derive(Default)]
pub(crate) struct Claims(BTreeMap<(AddressSpace, u64), Claim>);

fn end_of(entry: &Segment) -> u64 {
    entry.address.saturating_add(entry.length.into())
}

impl Claims {
    fn claim(&mut self, space: AddressSpace, start: u64, end: u64, queue: QueueId, slot: Slot) {
        match self.0.range_mut((space, start + 1)..=(space, u64::MAX)).next() {
            Some((&(_, earlier_end), earlier)) if earlier.start < end => {
                if !earlier.is_of(queue, slot) {
                    let address = start.max(earlier.start);
                    let first = Rival {
                        queue,
                        slot,
                        address,
                        length: end.min(earlier_end) - address,
                        count: 0,
                    };
                    let rival = earlier.rival.get_or_insert_with(|| Box::new(first));
                    rival.count = rival.count.saturating_add(1);
                }
            }
            _ => {
                self.0.insert((space, end), Claim { start, queue, slot, rival: None });
            }
        }
    }

    pub fn release(
        &mut self,
        process: ProcessId,
        queue: QueueId,
        posted: &Posted<ReceiveRequest>,
    ) -> Option<Rival> {
        let mut rival = None;
        for entry in &posted.request.as_ref().ok()?.scatter {
            let claim = [None, Some(entry.lkey)].into_iter().find_map(|region| {
                match self.0.entry(((process, region), end_of(entry))) {
                    Entry::Occupied(claim) if claim.get().is_of(queue, posted.slot) => {
                        Some(claim.remove())
                    }
                    _ => None,
                }
            });
            rival = rival.or(claim.and_then(|claim| claim.rival));
        }
        rival.map(|rival| *rival)
    }
}

impl Claim {
    fn is_of(&self, queue: QueueId, slot: Slot) -> bool {
        self.queue == queue && self.slot.sequence == slot.sequence
    }
}

impl Fabric {
    /// Makes the claims of the receives that have been fetched since the last search.
    pub(crate) fn search_for_overlaps(&mut self, inbox: &Inbox) {
        let process = &inbox.owner.process;
        let Some(queue) =
            self.receive_queues.get_mut(&inbox.queue).filter(|_| process.checked.get())
        else {
            return;
        };
        for posted in queue.waiting.iter().skip(queue.searched) {
            // Programs that ignore the GRH rightly let all their receives put it in one place.
            let mut header = if inbox.service == Service::Ud { GRH_LENGTH as u64 } else { 0 };
            for entry in posted.request.iter().flat_map(|request| &request.scatter) {
                let (start, end) = (entry.address.saturating_add(header), end_of(entry));
                header = header.saturating_sub(entry.length.into());
                if let Some((_, region)) = self.keys.region(entry.lkey).filter(|_| start < end) {
                    let space = (process.id, (region.iova != region.address).then_some(entry.lkey));
                    self.claims.claim(space, start, end, inbox.queue, posted.slot);
                }
            }
        }
        queue.searched = queue.waiting.len();
    }
}
