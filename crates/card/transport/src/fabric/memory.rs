//! The commands about memory regions and windows.

use std::cell::RefMut;
use std::ops::Range;

use super::{Error, Fabric};
use crate::{DeviceId, Pins, ProcessId, RegionSpec, WindowType};

impl Fabric {
    /// Returns the region's key, which serves as both lkey and rkey.
    pub fn register_region(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        spec: RegionSpec,
    ) -> Result<u32, Error> {
        let key = self.keys.next_free(device)?;
        self.register_region_as(process, device, key, spec).map(|()| key)
    }

    /// Registers a region under a key that a guest's driver has chosen.
    pub fn register_region_as(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        key: u32,
        spec: RegionSpec,
    ) -> Result<(), Error> {
        self.keys.register(device, key, self.process(process)?, spec)
    }

    /// The region of this process that has this key.
    pub fn region(&self, process: ProcessId, device: DeviceId, key: u32) -> Option<RegionSpec> {
        self.keys
            .region(device, key)
            .filter(|(owner, _)| owner.id == process)
            .map(|(_, spec)| *spec)
    }

    /// Changes a region, which keeps its key and its pages.
    pub fn reregister_region(
        &mut self,
        device: DeviceId,
        key: u32,
        spec: RegionSpec,
    ) -> Result<(), Error> {
        self.keys.reregister(device, key, spec)
    }

    /// Gives a region the pages that are at its address now.
    pub fn pin_region_again(&mut self, device: DeviceId, key: u32) {
        self.keys.pin_again(device, key);
    }

    pub fn deregister_region(&mut self, device: DeviceId, key: u32) -> Result<(), Error> {
        self.keys.deregister(device, key)
    }

    /// For telling the card which registered pages a program has given up.
    pub fn pins(&self, process: ProcessId) -> Option<RefMut<'_, Pins>> {
        self.processes.get(&process).map(|process| process.pins.borrow_mut())
    }

    /// The pages of a program's CQs and receive queues, in order, with neighbours joined.
    pub fn ring_pages(&self, process: ProcessId) -> Vec<Range<u64>> {
        const PAGE: u64 = 4096;
        let cqs = self.queues.cqs.ids().filter_map(|id| self.queues.cqs.get(id));
        let cqs = cqs.filter(|cq| cq.owner.process.id == process).map(|cq| {
            let ring = cq.ring.geometry();
            (ring.buffer, ring.entries, ring.entry_size)
        });
        let rqs = self.queues.rqs.iter().filter(|(_, rq)| rq.owner.process.id == process);
        let rqs = rqs.map(|(_, rq)| {
            let ring = rq.ring.geometry().extent;
            (ring.buffer.wrapping_add(ring.offset.into()), ring.entries, ring.stride)
        });
        let pages = cqs.chain(rqs).filter_map(|(start, entries, size)| {
            let end = start.checked_add(u64::from(entries) * u64::from(size))?;
            Some(start - start % PAGE..end.checked_next_multiple_of(PAGE)?)
        });
        let mut pages: Vec<_> = pages.collect();
        pages.sort_by_key(|range| range.start);
        pages.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        pages
    }

    /// Returns the window's first rkey.
    pub fn allocate_window(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        pd: u32,
        kind: WindowType,
    ) -> Result<u32, Error> {
        let rkey = self.keys.next_free(device)?;
        self.allocate_window_as(process, device, rkey, pd, kind).map(|()| rkey)
    }

    /// Allocates a window whose first rkey a guest's driver has chosen.
    pub fn allocate_window_as(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        rkey: u32,
        pd: u32,
        kind: WindowType,
    ) -> Result<(), Error> {
        self.keys.allocate_window(device, rkey, self.process(process)?, pd, kind)
    }

    /// Frees the window that has or once had this rkey, bound or not.
    pub fn free_window(&mut self, device: DeviceId, rkey: u32) {
        self.keys.free_window(device, rkey);
    }
}
