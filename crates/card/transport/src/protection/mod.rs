//! Memory regions and windows, and the checks that stand before every access to them.

mod check;
mod violation;
mod window;

use std::fmt;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub(crate) use check::{Accessor, Overhang};
pub(crate) use violation::{KeyFault, Place, Release, Violation};
pub(crate) use window::WindowFault;
pub use window::WindowType;

use self::window::Window;
use crate::process::Process;
use crate::recent::Recent;
use crate::{DeviceId, Error};

bitflags::bitflags! {
    /// Rights to memory, with the values of `enum ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const MW_BIND = 1 << 4;
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> =
            self.iter_names().map(|(name, _)| format!("IBV_ACCESS_{name}")).collect();
        if names.is_empty() {
            f.write_str("no access flags")
        } else {
            f.write_str(&names.join(" | "))
        }
    }
}

/// A memory region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionSpec {
    pub pd: u32,
    /// Where it starts in the program's address space.
    pub address: u64,
    /// The address by which work requests name its first byte.
    pub iova: u64,
    pub length: u64,
    pub access: Access,
}

impl RegionSpec {
    fn pin(&self, process: &Process) -> u64 {
        process.pins.borrow_mut().pin(self.address..self.address.saturating_add(self.length))
    }
}

/// A key's low byte is a tag, which changes each time a window is bound. The rest is an index.
const TAG_BITS: u32 = 8;
/// Low indices are the firmware's, so no live key equals the one that ends a scatter list.
const FIRST_INDEX: u32 = 0x1a;
const INDICES: u32 = (1 << (u32::BITS - TAG_BITS)) - FIRST_INDEX;

struct Entry {
    key: u32,
    process: Rc<Process>,
    target: Target,
}

enum Target {
    /// `pin` is its number in the process's [`Pins`](crate::Pins).
    Region {
        spec: RegionSpec,
        windows: u32,
        pin: u64,
    },
    Window(Window),
}

/// The keys of all cards. Indices go round in turn, so a stale key stays invalid for long.
#[derive(Default)]
pub(crate) struct Keys {
    entries: FxHashMap<(DeviceId, u32), Entry>,
    issued: u32,
    released: Recent<(DeviceId, u32), Release>,
}

/// Each card has its own table of keys, and a key's tag plays no part in finding its entry.
fn slot(device: DeviceId, key: u32) -> (DeviceId, u32) {
    (device, key >> TAG_BITS)
}

impl Keys {
    fn insert(
        &mut self,
        device: DeviceId,
        key: u32,
        process: Rc<Process>,
        target: Target,
    ) -> Result<(), Error> {
        if self.entries.contains_key(&slot(device, key)) {
            return Err(Error::KeyInUse(key));
        }
        self.entries.insert(slot(device, key), Entry { key, process, target });
        Ok(())
    }

    pub fn next_free(&mut self, device: DeviceId) -> Result<u32, Error> {
        for _ in 0..INDICES {
            let key = (FIRST_INDEX + self.issued) << TAG_BITS;
            self.issued = (self.issued + 1) % INDICES;
            if !self.entries.contains_key(&slot(device, key)) {
                return Ok(key);
            }
        }
        Err(Error::OutOfKeys)
    }

    pub fn register(
        &mut self,
        device: DeviceId,
        key: u32,
        process: Rc<Process>,
        spec: RegionSpec,
    ) -> Result<(), Error> {
        let pin = spec.pin(&process);
        self.insert(device, key, process, Target::Region { spec, windows: 0, pin })
    }

    pub fn reregister(
        &mut self,
        device: DeviceId,
        key: u32,
        spec: RegionSpec,
    ) -> Result<(), Error> {
        *self.idle_region(device, key)? = spec;
        Ok(())
    }

    pub fn pin_again(&mut self, device: DeviceId, key: u32) {
        if let Some(Entry { process, target: Target::Region { spec, pin, .. }, .. }) =
            self.entries.get_mut(&slot(device, key))
        {
            *pin = spec.pin(process);
        }
    }

    pub fn deregister(&mut self, device: DeviceId, key: u32) -> Result<(), Error> {
        self.idle_region(device, key)?;
        self.release(device, key, Release::Deregistered);
        Ok(())
    }

    fn release(&mut self, device: DeviceId, key: u32, how: Release) {
        if let Some(entry) = self.entries.remove(&slot(device, key)) {
            let exited =
                entry.process.exited.get().then_some(Release::Exited { pid: entry.process.pid });
            self.released.insert((device, entry.key), exited.unwrap_or(how));
        }
    }

    fn target_mut(&mut self, device: DeviceId, key: u32) -> Option<&mut Target> {
        self.entries.get_mut(&slot(device, key)).map(|entry| &mut entry.target)
    }

    /// A region that is free to change, as no window depends on it.
    fn idle_region(&mut self, device: DeviceId, key: u32) -> Result<&mut RegionSpec, Error> {
        match self.target_mut(device, key) {
            Some(Target::Region { spec, windows: 0, .. }) => Ok(spec),
            Some(Target::Region { windows, .. }) => Err(Error::WindowsBound(*windows)),
            _ => Err(Error::Unknown("memory region")),
        }
    }

    pub fn region(&self, device: DeviceId, key: u32) -> Option<(&Process, &RegionSpec)> {
        let entry = self.entries.get(&slot(device, key)).filter(|entry| entry.key == key)?;
        match &entry.target {
            Target::Region { spec, .. } => Some((&entry.process, spec)),
            Target::Window(_) => None,
        }
    }

    /// Each region of a card, with its key and its owner.
    pub fn regions(&self, device: DeviceId) -> impl Iterator<Item = (u32, &Process, &RegionSpec)> {
        let entries = self.entries.iter().filter(move |&(&(card, _), _)| card == device);
        entries.filter_map(|(_, entry)| match &entry.target {
            Target::Region { spec, .. } => Some((entry.key, &*entry.process, spec)),
            Target::Window(_) => None,
        })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
