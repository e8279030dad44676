//! Memory windows: remote rights to part of a region, granted and withdrawn by work requests.

use std::fmt;
use std::hash::Hash;
use std::mem::discriminant;
use std::rc::Rc;

use ferrule_rings::Bind;

use super::{
    Access, Accessor, KeyFault, Keys, Place, RegionSpec, Release, Target, Violation, slot,
};
use crate::process::Process;
use crate::{DeviceId, Error, QpId};

/// With the values of `enum ibv_mw_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowType {
    /// Serves every QP of its PD, and may be bound again at any time.
    One = 1,
    /// Serves the QP that bound it, until it is invalidated.
    Two = 2,
}

pub(super) struct Window {
    pd: u32,
    kind: WindowType,
    binding: Option<Binding>,
}

struct Binding {
    region_key: u32,
    qp: QpId,
    view: RegionSpec,
}

impl Window {
    /// What the window opens to requests that arrive on `qp`, and the key of its region.
    pub(super) fn view(&self, qp: QpId) -> Result<(&RegionSpec, u32), KeyFault> {
        let binding = self.binding.as_ref().ok_or(KeyFault::Unbound)?;
        if self.kind == WindowType::Two && binding.qp != qp {
            return Err(KeyFault::OtherQp(binding.qp));
        }
        Ok((&binding.view, binding.region_key))
    }
}

/// Why a window cannot be bound or invalidated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WindowFault {
    Key(Violation),
    NotAWindow { key: u32 },
    WrongType { key: u32, kind: WindowType },
    StillBound { key: u32 },
    EmptyTypeTwo,
    ZeroBasedTypeOne,
}

impl WindowFault {
    /// Equal for faults that break the same rule.
    pub fn rule(&self) -> impl Hash + use<> {
        let key = if let Self::Key(violation) = self { Some(violation.rule()) } else { None };
        (discriminant(self), key)
    }

    fn of_key(key: u32, fault: KeyFault) -> Self {
        Self::Key(Violation { place: Place::Key, key, address: 0, length: 0, fault })
    }
}

impl fmt::Display for WindowFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(violation) => violation.fmt(f),
            Self::NotAWindow { key } => write!(
                f,
                "rkey {key:#x} is not a memory window's\nonly a key from ibv_alloc_mw can be bound or invalidated"
            ),
            Self::WrongType { key, kind: WindowType::One } => write!(
                f,
                "the window with rkey {key:#x} is of type 1\nbind it with ibv_bind_mw, and with length 0 to withdraw it"
            ),
            Self::WrongType { key, kind: WindowType::Two } => {
                write!(
                    f,
                    "the window with rkey {key:#x} is of type 2\nbind it by posting IBV_WR_BIND_MW"
                )
            }
            Self::StillBound { key } => {
                write!(
                    f,
                    "the type 2 window is still bound, with rkey {key:#x}\ninvalidate it before binding it again"
                )
            }
            Self::EmptyTypeTwo => {
                write!(
                    f,
                    "a type 2 window cannot be bound with length 0\nwithdraw it with IBV_WR_LOCAL_INV"
                )
            }
            Self::ZeroBasedTypeOne => {
                write!(
                    f,
                    "a type 1 window cannot be zero-based\ndrop IBV_ACCESS_ZERO_BASED, or use a type 2 window"
                )
            }
        }
    }
}

impl Keys {
    /// The window at a key's index, whatever the tag, and its current key.
    fn window(
        &self,
        by: Accessor,
        key: u32,
        kind: WindowType,
    ) -> Result<(u32, &Window), WindowFault> {
        let current = self.entries.get(&slot(by.qp.device, key)).map_or(key, |entry| entry.key);
        let entry = self.lookup(by, current).map_err(|fault| WindowFault::of_key(key, fault))?;
        let Target::Window(window) = &entry.target else {
            return Err(WindowFault::NotAWindow { key });
        };
        if window.pd != by.pd {
            return Err(WindowFault::of_key(
                key,
                KeyFault::OtherDomain { key_pd: window.pd, queue_pd: by.pd },
            ));
        }
        if window.kind != kind {
            return Err(WindowFault::WrongType { key, kind: window.kind });
        }
        Ok((current, window))
    }

    pub fn bind(&mut self, by: Accessor, bind: &Bind) -> Result<(), WindowFault> {
        let kind = if bind.type_2 { WindowType::Two } else { WindowType::One };
        let (current, window) = self.window(by, bind.new_rkey, kind)?;
        let binding = match kind {
            WindowType::Two if window.binding.is_some() => {
                return Err(WindowFault::StillBound { key: current });
            }
            WindowType::Two if bind.length == 0 => return Err(WindowFault::EmptyTypeTwo),
            WindowType::One if bind.zero_based => return Err(WindowFault::ZeroBasedTypeOne),
            WindowType::One if bind.length == 0 => None,
            _ => Some(self.binding(by, bind).map_err(WindowFault::Key)?),
        };
        self.rebind(by.qp.device, bind.new_rkey, binding);
        if let Some(entry) = self.entries.get_mut(&slot(by.qp.device, current)) {
            entry.key = bind.new_rkey;
        }
        Ok(())
    }

    fn binding(&self, by: Accessor, bind: &Bind) -> Result<Binding, Violation> {
        let &Bind { lkey, address, length, .. } = bind;
        let mut access = Access::empty();
        access.set(Access::REMOTE_READ, bind.remote_read);
        access.set(Access::REMOTE_WRITE, bind.remote_write);
        access.set(Access::REMOTE_ATOMIC, bind.remote_atomic);
        let mut needed = Access::MW_BIND;
        needed.set(Access::LOCAL_WRITE, bind.remote_write || bind.remote_atomic);

        let start = self
            .local_region(by, lkey)
            .and_then(|region| region.translate(by.pd, address, length, needed));
        let start = start.map_err(|fault| Violation {
            place: Place::Binding,
            key: lkey,
            address,
            length,
            fault,
        })?;
        let iova = if bind.zero_based { 0 } else { address };
        Ok(Binding {
            region_key: lkey,
            qp: by.qp,
            view: RegionSpec { pd: by.pd, address: start, iova, length, access },
        })
    }

    /// Withdraws a type 2 window. A peer may do so only through the QP that bound it.
    pub fn invalidate(
        &mut self,
        by: Accessor,
        rkey: u32,
        by_peer: bool,
    ) -> Result<(), WindowFault> {
        let (current, window) = self.window(by, rkey, WindowType::Two)?;
        if current != rkey {
            return Err(WindowFault::of_key(rkey, KeyFault::StaleTag { current }));
        }
        if by_peer && let Err(fault @ KeyFault::OtherQp(_)) = window.view(by.qp) {
            return Err(WindowFault::of_key(rkey, fault));
        }
        self.rebind(by.qp.device, rkey, None);
        Ok(())
    }

    /// Replaces a window's binding, and keeps the regions' counts of their windows.
    fn rebind(&mut self, device: DeviceId, key: u32, binding: Option<Binding>) {
        let Some(Target::Window(window)) = self.target_mut(device, key) else { return };
        let gains = binding.as_ref().map(|binding| binding.region_key);
        let loses =
            std::mem::replace(&mut window.binding, binding).map(|binding| binding.region_key);
        for (region_key, change) in [(gains, 1), (loses, -1)] {
            if let Some(Target::Region { windows, .. }) =
                region_key.and_then(|key| self.target_mut(device, key))
            {
                *windows = windows.saturating_add_signed(change);
            }
        }
    }

    pub fn allocate_window(
        &mut self,
        device: DeviceId,
        rkey: u32,
        process: Rc<Process>,
        pd: u32,
        kind: WindowType,
    ) -> Result<(), Error> {
        self.insert(device, rkey, process, Target::Window(Window { pd, kind, binding: None }))
    }

    pub fn free_window(&mut self, device: DeviceId, rkey: u32) {
        self.rebind(device, rkey, None);
        self.release(device, rkey, Release::WindowFreed);
    }
}
