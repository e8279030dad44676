//! The memory protection table (MPT), with an entry for each region and window.

use std::collections::HashMap;

use ferrule_rings::Memory;
use ferrule_transport::{Access, RegionSpec, WindowType};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::call::Call;
use super::command::{Outcome, Status, buffer_address, check_vacancy};

const IS_REGION: u32 = 1 << 8;
/// The region's addresses are bus addresses, and it has no MTTs.
const PHYSICAL: u32 = 1 << 9;
const RIGHTS: [(u32, Access); 5] = [
    (1 << 11, Access::LOCAL_WRITE),
    (1 << 12, Access::REMOTE_READ),
    (1 << 13, Access::REMOTE_WRITE),
    (1 << 14, Access::REMOTE_ATOMIC),
    (1 << 15, Access::MW_BIND),
];
/// The top bits of the flags, while the driver may edit the entry in ICM.
const DRIVER_OWNS: u32 = 0xf << 28;
const BOUND_TO_QP: u32 = 1 << 7;
const PD_MASK: u32 = 0x1_ffff;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Mpt {
    flags: U32,
    qp_flags: U32,
    /// Rotated right by 8 bits.
    key: U32,
    pd_and_flags: U32,
    iova: U64,
    length: U64,
    _window_state: [u8; 12],
    mtt_offset: U64,
    _mtt_count: U32,
    page_shift: U32,
    _first_byte_offset: U32,
}

const _: () = assert!(size_of::<Mpt>() == 64);

impl Mpt {
    fn has(&self, flag: u32) -> bool {
        self.flags.get() & flag != 0
    }

    fn key(&self) -> u32 {
        self.key.get().rotate_left(8)
    }

    fn pd(&self) -> u32 {
        self.pd_and_flags.get() & PD_MASK
    }

    fn region(&self) -> Outcome<RegionSpec> {
        let (iova, shift) = (self.iova.get(), self.page_shift.get());
        // The driver gives no offset into the first page, so it is taken to be the iova's.
        let address = match self.has(PHYSICAL) {
            true => iova,
            false => buffer_address(self.mtt_offset.get(), shift)? + iova % (1 << shift),
        };
        let access = RIGHTS.iter().filter(|(bit, _)| self.has(*bit)).map(|&(_, right)| right);
        let (length, access) = (self.length.get(), access.collect());
        Ok(RegionSpec { pd: self.pd(), address, iova, length, access })
    }
}

pub(super) struct Mpts {
    /// The ICM address of the table.
    base: u64,
    entries: HashMap<u32, Mpt>,
    /// Regions that HW2SW_MPT has handed back, whose entries the driver may be editing.
    handed_back: Vec<u32>,
}

impl Mpts {
    /// The driver edits an entry right after it is handed back, so only the latest few can matter.
    const MOST_HANDED_BACK: usize = 256;

    pub fn new(base: u64) -> Self {
        Self { base, entries: HashMap::new(), handed_back: Vec::new() }
    }

    pub fn create(&mut self, call: &mut Call<'_>) -> Outcome {
        self.adopt(call, call.hcr.number(), call.inbox()?)
    }

    /// Frees the region or window, and leaves its entry in ICM for the driver.
    pub fn hand_back(&mut self, call: &mut Call<'_>) -> Outcome {
        let index = call.hcr.number();
        let absent = || Status::BadResourceState.because("the card has no such MPT entry");
        let mut mpt = *self.entries.get(&index).ok_or_else(absent)?;
        release(call, &mpt)?;
        self.entries.remove(&index);
        if let Some(address) = self.bus_address(call, index).filter(|_| mpt.has(IS_REGION)) {
            mpt.flags |= U32::new(DRIVER_OWNS);
            call.memory.write(address, mpt.as_bytes())?;
            if self.handed_back.len() == Self::MOST_HANDED_BACK {
                self.handed_back.remove(0);
            }
            self.handed_back.push(index);
        }
        Ok(())
    }

    /// The driver re-registers a region by editing its entry in ICM, marking it as the card's and
    /// posting SYNC_TPT, which names no entry.
    pub fn sync(&mut self, call: &mut Call<'_>) -> Outcome {
        for index in self.handed_back.clone() {
            let mpt = self.bus_address(call, index).and_then(|at| call.memory.get::<Mpt>(at).ok());
            if let Some(mpt) = mpt.filter(|mpt| !mpt.has(DRIVER_OWNS) && mpt.has(IS_REGION)) {
                self.adopt(call, index, mpt)?;
            }
        }
        Ok(())
    }

    pub fn destroy_all(&mut self, call: &mut Call<'_>) {
        let (regions, windows): (Vec<Mpt>, _) =
            self.entries.drain().map(|(_, mpt)| mpt).partition(|mpt| mpt.has(IS_REGION));
        for mpt in windows.iter().chain(&regions) {
            // Only a bound window keeps a region, and the windows go first.
            let _ = release(call, mpt);
        }
    }

    fn adopt(&mut self, call: &mut Call<'_>, index: u32, mpt: Mpt) -> Outcome {
        self.handed_back.retain(|&other| other != index);
        check_vacancy("MPT entry", self.entries.contains_key(&index), self.entries.len())?;
        let (driver, device) = (call.users.driver, call.device);
        if mpt.has(IS_REGION) {
            call.fabric.register_region_as(driver, device, mpt.key(), mpt.region()?)?;
        } else {
            let type_2 = mpt.qp_flags.get() & BOUND_TO_QP != 0;
            let kind = if type_2 { WindowType::Two } else { WindowType::One };
            call.fabric.allocate_window_as(driver, device, mpt.key(), mpt.pd(), kind)?;
        }
        self.entries.insert(index, mpt);
        Ok(())
    }

    fn bus_address(&self, call: &Call<'_>, index: u32) -> Option<u64> {
        call.memory.icm_to_bus(self.base.checked_add(u64::from(index) * size_of::<Mpt>() as u64)?)
    }
}

fn release(call: &mut Call<'_>, mpt: &Mpt) -> Outcome {
    if mpt.has(IS_REGION) {
        call.fabric.deregister_region(call.device, mpt.key())?;
    } else {
        call.fabric.free_window(call.device, mpt.key());
    }
    Ok(())
}
