//! The private structures through which libibverbs finds a driver. They are the same in every
//! release that we serve.

use std::ffi::{CStr, c_char, c_void};
use std::os::fd::RawFd;
use std::ptr;
use std::sync::OnceLock;

use memoffset::offset_of;

use super::verbs::{Context, Ptr};
use super::{Function, Installed, Library, Raw};
use crate::heap::Box;

/// `struct verbs_match_ent`.
#[repr(C)]
pub struct Match {
    driver_data: usize,
    /// A modalias, or a driver's number.
    key: *const c_char,
    vendor: u16,
    device: u16,
    kind: u8,
}

// SAFETY: it never changes, and points only at a static string.
unsafe impl Sync for Match {}

impl Match {
    pub const END: Self = Self { driver_data: 0, key: ptr::null(), vendor: 0, device: 0, kind: 0 };

    pub const fn pci(vendor: u16, device: u16) -> Self {
        Self { vendor, device, kind: 1, ..Self::END }
    }

    pub const fn modalias(pattern: &'static CStr) -> Self {
        Self { key: pattern.as_ptr(), kind: 2, ..Self::END }
    }

    pub const fn driver_id(driver_id: usize) -> Self {
        Self { key: ptr::without_provenance(driver_id), kind: 3, ..Self::END }
    }
}

/// The descriptor of a device that libibverbs has just opened for us. Only C makes one.
#[repr(transparent)]
pub struct CommandFd(pub(super) RawFd);

pub type OpenContext = extern "C" fn(&'static Device, CommandFd, *mut c_void) -> Option<Installed>;

/// `struct verbs_device_ops`.
#[repr(C)]
pub struct Driver {
    name: *const c_char,
    kernel_abi: [u32; 2],
    match_table: *const Match,
    static_providers: Function,
    match_device: Function,
    alloc_context: OpenContext,
    import_context: Function,
    alloc_device: extern "C" fn(&SysfsDevice) -> Option<Box<Device>>,
    uninit_device: extern "C" fn(Box<Device>),
}

// SAFETY: it never changes, and points only at static data.
unsafe impl Sync for Driver {}

impl Driver {
    /// `matches` ends with [`Match::END`].
    pub const fn new(
        name: &'static CStr,
        kernel_abi: [u32; 2],
        matches: &'static [Match],
        open: OpenContext,
    ) -> Self {
        assert!(matches!(matches.last(), Some(Match { kind: 0, .. })));
        Self {
            name: name.as_ptr(),
            kernel_abi,
            match_table: matches.as_ptr(),
            static_providers: ptr::null(),
            match_device: ptr::null(),
            alloc_context: open,
            import_context: ptr::null(),
            alloc_device,
            uninit_device,
        }
    }
}

static REGISTERED: OnceLock<&[Driver]> = OnceLock::new();

/// Offers libibverbs our drivers, the first time that it is called.
pub fn register(library: &Library, drivers: &'static [Driver]) {
    if REGISTERED.set(drivers).is_ok() {
        drivers.iter().for_each(|driver| (library.register_driver)(driver));
    }
}

/// The driver of a context that the program named, whichever provider's it is.
pub fn of(context: Ptr<Context>) -> Option<*const Driver> {
    // SAFETY: the context is open, and every provider's device starts with `verbs_device`.
    context.non_null().map(|context| unsafe { (*(*context.get()).device.cast::<Device>()).ops })
}

/// Whether that driver is one of ours.
pub fn serves(context: Ptr<Context>) -> bool {
    let ours = REGISTERED.get().map(|drivers| drivers.as_ptr_range());
    ours.zip(of(context)).is_some_and(|(ours, driver)| ours.contains(&driver))
}

extern "C" fn alloc_device(found: &SysfsDevice) -> Option<Box<Device>> {
    // SAFETY: all zeroes is a valid device, and is what libibverbs expects.
    Box::new(Device { kernel_abi: found.abi_ver, ..unsafe { std::mem::zeroed() } }).ok()
}

extern "C" fn uninit_device(_: Box<Device>) {}

/// `struct verbs_sysfs_dev`, as far as we read it.
#[repr(C)]
pub struct SysfsDevice {
    names_and_numbers: [u64; 121],
    abi_ver: u32,
}

/// `struct verbs_device`, then what we keep of a device.
#[repr(C)]
pub struct Device {
    ibv_device: [u64; 83],
    /// The driver that serves it, whichever provider that is.
    pub(super) ops: *const Driver,
    rest: Raw<[u64; 5]>,
    pub(super) kernel_abi: u32,
}

const _: () = {
    assert!(size_of::<Match>() == 24 && offset_of!(Match, kind) == 20);
    assert!(size_of::<Driver>() == 72 && offset_of!(Driver, alloc_context) == 40);
    assert!(offset_of!(SysfsDevice, abi_ver) == 968);
    assert!(offset_of!(Device, ops) == 664 && offset_of!(Device, kernel_abi) == 712);
};
