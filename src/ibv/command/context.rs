//! Opening and closing a context, and questions about the device.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::os::fd::RawFd;
use std::ptr::NonNull;

use super::{HEADER, Kernel, Message, check, send};
use crate::error::{Error, Result};
use crate::ibv::driver::{CommandFd, Device};
use crate::ibv::library::Changed;
use crate::ibv::verbs::{Context, DeviceAttr, DeviceAttrEx, Opaque, PortAttr};
use crate::ibv::{Library, Opened, last_os_error, set_errno};
use crate::request::AhAttr;

impl Kernel {
    /// Has libibverbs allocate a context, which owns `fd` from here on. On failure that is closed.
    pub fn open(
        library: &'static Library,
        device: &'static Device,
        fd: CommandFd,
        driver_id: u32,
    ) -> Result<Self> {
        let offset = library.release.context_offset;
        // The slack is for a fork with a larger context, so that it lives to be refused below.
        let size = offset + size_of::<Opened<()>>() + 256;
        let allocate = library.call._verbs_init_and_alloc_context;
        // SAFETY: `size` covers this release's `verbs_context`, which starts the allocation.
        let start = NonNull::new(unsafe { allocate(device, fd.0, size, 0, driver_id) });
        let start = start.ok_or_else(|| last_os_error("allocating the context"))?;
        // SAFETY: the offset is inside the allocation, and the structure's size comes just before it.
        let (context, size) = unsafe {
            (start.byte_add(offset).cast(), start.byte_add(offset).cast::<usize>().sub(1).read())
        };
        let kernel = Self { context, library };
        if size != offset + size_of::<Context>() {
            let rule = "this libibverbs has changed the layout of its release";
            return Err(Error::Misuse { rule });
        }
        Ok(kernel)
    }

    pub(in crate::ibv) fn verbs_context(&self) -> NonNull<c_void> {
        // SAFETY: `open` found the context at this offset in the allocation.
        unsafe { self.context.byte_sub(self.library.release.context_offset) }.cast()
    }

    pub fn fd(&self) -> RawFd {
        // SAFETY: libibverbs set the field in `open`, and never changes it.
        unsafe { (*self.context().get()).cmd_fd }
    }

    pub fn num_comp_vectors(&self) -> u32 {
        // SAFETY: only the first command sets the field, before the program has the context.
        unsafe { (*self.context().get()).num_comp_vectors }.cast_unsigned()
    }

    /// The first command on a context. Returns the driver's response.
    pub fn get_context<const N: usize>(&self) -> Result<[u32; N]> {
        let mut command = Message::<{ HEADER + 8 }>::new(());
        let mut response = Message::<8, _>::new([0; N]);
        let (context, start, length) =
            (self.verbs_context().as_ptr(), command.start(), command.len());
        match self.library.get_context {
            Changed::Old(get) => send!("GET_CONTEXT", get, (context, start, length; response)),
            Changed::New(get) => {
                send!("GET_CONTEXT", get, (context, start, length, None; response))
            }
        }?;
        Ok(response.driver)
    }

    /// Fills in `attr`, except for the firmware version, which it returns beside the driver's response.
    pub fn query_device<const N: usize>(
        &self,
        input: Option<&Opaque>,
        attr: &mut [MaybeUninit<u8>],
    ) -> Result<(u64, [u32; N])> {
        let mut response = Message::<304, _>::new([0; N]);
        let (start, size, mut length) = (attr.as_mut_ptr().cast(), attr.len(), response.len());
        let query = self.call().ibv_cmd_query_device_any;
        // SAFETY: both buffers go with their true lengths.
        let status =
            unsafe { query(self.context(), input, start, size, response.start(), &mut length) };
        check("QUERY_DEVICE", status)?;
        let firmware = response.core.first_chunk().copied().unwrap_or_default();
        Ok((u64::from_ne_bytes(firmware), response.driver))
    }

    /// The device's limits, and the driver's response.
    pub fn limits<const N: usize>(&self) -> Result<(DeviceAttr, [u32; N])> {
        // Only the extended query has a driver's response, and the size is what selects it.
        let mut attr = [MaybeUninit::new(0u64); size_of::<DeviceAttrEx>() / 8];
        // SAFETY: any bytes may be viewed as uninitialised ones.
        let (_, bytes, _) = unsafe { attr.align_to_mut() };
        let (_, driver) = self.query_device(None, bytes)?;
        // SAFETY: the attributes are integers, and start the zeroed buffer.
        Ok((unsafe { mem::transmute_copy(&attr) }, driver))
    }

    /// # Safety
    /// `attr` has room for this release's `struct ibv_port_attr`.
    pub unsafe fn query_port_into(&self, port: u8, attr: *mut c_void) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        send!("QUERY_PORT", self.call().ibv_cmd_query_port, (self.context(), port, attr; command))
    }

    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = PortAttr::default();
        // SAFETY: it is longer than any release's structure.
        unsafe { self.query_port_into(port, (&raw mut attr).cast()) }?;
        Ok(attr)
    }

    pub fn query_gid(&self, port: u8, index: u8) -> Result<[u8; 16]> {
        let (query, mut gid) = (self.call().ibv_query_gid, 0u128);
        send!("ibv_query_gid", query, (self.context(), port, c_int::from(index), &mut gid))?;
        Ok(gid.to_ne_bytes())
    }

    /// Asks the IP stack for the MAC address and VLAN id behind a destination GID.
    pub fn resolve_ethernet(&self, attr: &AhAttr) -> Result<([u8; 6], u16)> {
        let (mut mac, mut vlan) = ([0; 6], u16::MAX);
        let resolve = self.call().ibv_resolve_eth_l2_from_gid;
        set_errno(0);
        // SAFETY: it writes only the six bytes and the VLAN id.
        let status = unsafe { resolve(self.context(), attr, &mut mac, &mut vlan) };
        if status == 0 {
            return Ok((mac, vlan));
        }
        // Programs on the stock provider see what it left in errno. Its status has either sign.
        let errno = std::io::Error::last_os_error().raw_os_error().filter(|&errno| errno > 0);
        Err(Error::Kernel {
            command: "finding the MAC address of grh.dgid",
            errno: errno.unwrap_or(status.saturating_abs()),
            hint: "grh.sgid_index must name a GID of the port from which that address is reachable",
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        let start = self.verbs_context().as_ptr();
        // SAFETY: `open` had libibverbs allocate it, with `calloc`, and this is its only owner.
        unsafe {
            (self.call().verbs_uninit_context)(start);
            libc::free(start);
        }
    }
}
