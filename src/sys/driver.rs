//! The private structures through which libibverbs finds a driver. They are the same in every
//! release that we serve.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use memoffset::offset_of;

use super::Function;

/// `struct verbs_match_ent`.
#[repr(C)]
pub struct Match {
    driver_data: usize,
    subject: Subject,
    vendor: u16,
    device: u16,
    kind: u8,
}

#[repr(C)]
union Subject {
    modalias: *const c_char,
    driver_id: u64,
}

// SAFETY: it never changes, and points only at a static string.
unsafe impl Sync for Match {}

impl Match {
    pub const END: Self =
        Self { driver_data: 0, subject: Subject { driver_id: 0 }, vendor: 0, device: 0, kind: 0 };

    pub const fn pci(vendor: u16, device: u16) -> Self {
        Self { vendor, device, kind: 1, ..Self::END }
    }

    pub const fn modalias(pattern: &'static CStr) -> Self {
        Self { subject: Subject { modalias: pattern.as_ptr() }, kind: 2, ..Self::END }
    }

    pub const fn driver_id(driver_id: u64) -> Self {
        Self { subject: Subject { driver_id }, kind: 3, ..Self::END }
    }
}

pub type OpenContext = extern "C" fn(&Device, c_int, *mut c_void) -> *mut c_void;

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

    pub fn name(&self) -> &'static CStr {
        // SAFETY: `new` took it from such a string.
        unsafe { CStr::from_ptr(self.name) }
    }
}

extern "C" fn alloc_device(found: &SysfsDevice) -> Option<Box<Device>> {
    // SAFETY: all zeroes is a valid device, and is what libibverbs expects.
    let mut device = unsafe { crate::mem::boxed_zeroes::<Device>().ok()?.assume_init() };
    device.kernel_abi = found.abi_ver;
    Some(device)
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
    pub ops: *const Driver,
    rest: super::Raw<[u64; 5]>,
    pub kernel_abi: u32,
}

const _: () = {
    assert!(size_of::<Match>() == 24 && offset_of!(Match, kind) == 20);
    assert!(size_of::<Driver>() == 72 && offset_of!(Driver, alloc_context) == 40);
    assert!(offset_of!(SysfsDevice, abi_ver) == 968);
    assert!(offset_of!(Device, ops) == 664 && offset_of!(Device, kernel_abi) == 712);
};
