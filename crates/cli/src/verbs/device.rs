//! Devices, and what an open one says about itself.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::{mem, ptr, slice};

use super::abi::{self, DeviceAttr, PortAttr};
use super::library::file_of;
use super::{Error, Gid, Library, Owned, Result, check};
use crate::libraries::Provider;

pub struct Device<'a> {
    pub name: String,
    library: &'a Library,
    raw: *mut abi::Opaque,
}

impl Library {
    /// The devices that some provider has claimed. They stay valid for good.
    pub fn devices(&self) -> Result<Vec<Device<'_>>> {
        let mut count = 0;
        // SAFETY: `count` is valid to write.
        let list = unsafe { (self.get_device_list)(&mut count) };
        if list.is_null() {
            return Err(Error::from_errno("ibv_get_device_list"));
        }
        // SAFETY: the list holds `count` devices, and is never freed.
        let list = unsafe { slice::from_raw_parts(list, count.try_into().unwrap_or(0)) };
        let device = |&raw| {
            // SAFETY: every listed device has a name.
            let name = unsafe { CStr::from_ptr((self.get_device_name)(raw)) };
            Device { name: name.to_string_lossy().into_owned(), library: self, raw }
        };
        Ok(list.iter().map(device).collect())
    }
}

impl<'a> Device<'a> {
    pub fn open(&self) -> Result<Context<'a>> {
        let library = self.library;
        // SAFETY: the device is valid, and `ibv_close_device` undoes this.
        let object = unsafe {
            Owned::new("ibv_open_device", (library.open_device)(self.raw), library.close_device)
        }?;
        Ok(Context { library, object })
    }
}

pub struct Context<'a> {
    pub library: &'a Library,
    pub(super) object: Owned<'a, abi::Context>,
}

/// The shared object that serves a device.
pub struct ProviderFile(pub PathBuf);

impl ProviderFile {
    /// `None` for the provider of a family that Ferrule does not cover.
    pub fn provider(&self) -> Option<Provider> {
        match self.0.file_name()?.to_str()?.split(['.', '-']).next()? {
            "libferrule" => Some(Provider::Ferrule),
            "libmlx4" | "libmthca" => Some(Provider::Stock),
            _ => None,
        }
    }
}

impl Context<'_> {
    pub(super) fn ops(&self) -> &abi::InlineOps {
        const { assert!(size_of::<abi::InlineOps>() == size_of::<[usize; 32]>()) };
        // SAFETY: the field is that table, and each of its functions is null or has its signature.
        unsafe { &*(&raw const self.object.fields().ops).cast() }
    }

    pub fn served_by(&self) -> ProviderFile {
        let post_send = self.ops().post_send;
        ProviderFile(file_of(post_send.map_or(ptr::null(), |function| function as *const c_void)))
    }

    pub fn attributes(&self) -> Result<DeviceAttr> {
        // SAFETY: it holds only integers.
        let mut attr = unsafe { mem::zeroed() };
        // SAFETY: the context is open and `attr` is valid to write.
        let status = unsafe { (self.library.query_device)(self.object.raw(), &mut attr) };
        check("ibv_query_device", status).map(|()| attr)
    }

    pub fn port(&self, number: u8) -> Result<PortAttr> {
        let mut attr = PortAttr::default();
        // SAFETY: the context is open and `attr` is valid to write.
        let status = unsafe { (self.library.query_port)(self.object.raw(), number, &mut attr) };
        check("ibv_query_port", status).map(|()| attr)
    }

    pub fn gid(&self, port: u8, index: u8) -> Result<Gid> {
        let mut gid = Gid::default();
        // SAFETY: the context is open and `gid` is valid to write.
        let status =
            unsafe { (self.library.query_gid)(self.object.raw(), port, index.into(), &mut gid) };
        check("ibv_query_gid", status).map(|()| gid)
    }
}

impl DeviceAttr {
    pub fn describe(&self) -> String {
        let firmware = CStr::from_bytes_until_nul(&self.fw_ver).unwrap_or_default();
        let Self { vendor_id, vendor_part_id, .. } = self;
        let firmware = firmware.to_string_lossy();
        format!("vendor {vendor_id:#06x}, part {vendor_part_id}, firmware {firmware}")
    }
}

impl PortAttr {
    pub fn is_active(&self) -> bool {
        self.state == abi::constants::PORT_ACTIVE
    }

    pub fn link(&self) -> &'static str {
        if self.is_ethernet() { "Ethernet" } else { "InfiniBand" }
    }
}
