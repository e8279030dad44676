//! Finds a process's outstanding receives whose buffers overlap.
//!
//! Each receive claims its entries when the card first sees it, and releases them when it leaves
//! its queue. Claims never overlap: a receive that would is noted on the earlier claim instead.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ferrule_rings::{Posted, ReceiveRequest, Service, Sge, Slot};
use rustc_hash::FxHashMap;

use super::{RqId, RqTarget};
use crate::ProcessId;
use crate::protection::Keys;
use crate::responder::GRH_LENGTH;

/// A receive posted on bytes that an earlier one was still waiting to fill.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overlap {
    pub rq: RqId,
    pub slot: Slot,
    /// The bytes in common.
    pub address: u64,
    pub length: u64,
    /// How many receives did so, this first one included.
    pub count: u32,
}

/// Kept small, since a deep queue makes many and each message looks one up.
struct Claim {
    start: u64,
    /// The address of the receive's WQE, which tells it from all others of its process.
    wqe: u64,
}

/// Addresses in different regions are comparable only if both use the program's own.
type AddressSpace = (ProcessId, Option<u32>);

#[derive(Default)]
pub(super) struct Claims {
    /// By their end, which a receive's entries give whether or not it keeps room for a GRH.
    spaces: FxHashMap<AddressSpace, BTreeMap<u64, Claim>>,
    /// By the WQE of the earlier receive.
    overlaps: FxHashMap<(ProcessId, u64), Overlap>,
}

fn end_of(entry: &Sge) -> u64 {
    entry.address.saturating_add(entry.length.into())
}

impl Claims {
    fn claim(&mut self, space: AddressSpace, start: u64, end: u64, rq: RqId, slot: Slot) {
        let claims = self.spaces.entry(space).or_default();
        let Some((&earlier_end, earlier)) =
            claims.range(start + 1..).next().filter(|(_, earlier)| earlier.start < end)
        else {
            claims.insert(end, Claim { start, wqe: slot.address });
            return;
        };
        if earlier.wqe != slot.address {
            let address = start.max(earlier.start);
            let first =
                Overlap { rq, slot, address, length: end.min(earlier_end) - address, count: 0 };
            let overlap = self.overlaps.entry((space.0, earlier.wqe)).or_insert(first);
            overlap.count = overlap.count.saturating_add(1);
        }
    }

    pub fn release(
        &mut self,
        process: ProcessId,
        posted: &Posted<ReceiveRequest>,
    ) -> Option<Overlap> {
        let wqe = posted.slot.address;
        for entry in &posted.request.as_ref().ok()?.scatter {
            if !self.remove((process, None), end_of(entry), wqe) {
                self.remove((process, Some(entry.lkey)), end_of(entry), wqe);
            }
        }
        self.overlaps.remove(&(process, wqe))
    }

    /// Says whether the receive had a claim with this end.
    fn remove(&mut self, space: AddressSpace, end: u64, wqe: u64) -> bool {
        let Some(claims) = self.spaces.get_mut(&space) else { return false };
        match claims.entry(end) {
            Entry::Occupied(claim) if claim.get().wqe == wqe => claim.remove(),
            _ => return false,
        };
        if claims.is_empty() {
            self.spaces.remove(&space);
        }
        true
    }

    /// Claims the entries of a receive that the card has not looked at before.
    pub fn claim_entries(
        &mut self,
        target: &RqTarget,
        posted: &Posted<ReceiveRequest>,
        keys: &Keys,
    ) {
        // Programs that ignore the GRH rightly let all their receives put it in one place.
        let mut header = if target.service == Service::Ud { GRH_LENGTH as u64 } else { 0 };
        for entry in posted.request.iter().flat_map(|request| &request.scatter) {
            let (start, end) = (entry.address.saturating_add(header), end_of(entry));
            header = header.saturating_sub(entry.length.into());
            if let Some((_, region)) =
                keys.region(target.qp.device, entry.lkey).filter(|_| start < end)
            {
                let space = (
                    target.owner.process.id,
                    (region.iova != region.address).then_some(entry.lkey),
                );
                self.claim(space, start, end, target.rq, posted.slot);
            }
        }
    }
}
