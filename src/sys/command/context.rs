//! Opening and closing a context, and questions about the device.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};

use super::{HEADER, Kernel, Message, check, send};
use crate::Result;
use crate::request::Path;
use crate::sys::attributes::{self, Opaque};
use crate::sys::driver::Device;
use crate::sys::library::Changed;
use crate::sys::objects::Context;
use crate::sys::{Function, Library, VERB_COUNT, Verb, last_os_error};

impl Kernel {
    /// Has libibverbs allocate a context, with `extra` zeroed bytes after its `ibv_context`.
    /// The context owns `descriptor` from here on; on failure it is closed.
    pub fn open(
        library: &'static Library,
        device: &Device,
        descriptor: RawFd,
        driver_id: u32,
        extra: usize,
    ) -> Result<Self> {
        let offset = library.release.context_offset;
        // The slack is for a fork with a larger context, so that it lives to be refused below.
        let size = offset + size_of::<Context>() + extra + 256;
        let allocate = library.call._verbs_init_and_alloc_context;
        // SAFETY: `size` covers this release's `verbs_context`, which starts the allocation.
        let start = NonNull::new(unsafe { allocate(device, descriptor, size, 0, driver_id) });
        let start = start.ok_or_else(|| last_os_error("allocating the context"))?;
        // SAFETY: the offset is inside the allocation, and the structure's size comes just before it.
        let (context, size) = unsafe {
            (start.byte_add(offset).cast(), start.byte_add(offset).cast::<usize>().sub(1).read())
        };
        let kernel = Self { context, library };
        if size != offset + size_of::<Context>() {
            // SAFETY: this is the only copy.
            unsafe { kernel.close() };
            return Err(crate::Error::Misuse {
                rule: "this libibverbs has changed the layout of its release",
            });
        }
        Ok(kernel)
    }

    /// # Safety
    /// No copy of `self` is used again.
    pub unsafe fn close(self) {
        // SAFETY: `open` had libibverbs allocate it, with `calloc`.
        unsafe {
            (self.call().verbs_uninit_context)(self.verbs_context());
            libc::free(self.verbs_context());
        }
    }

    pub fn verbs_context(self) -> *mut c_void {
        self.context().wrapping_byte_sub(self.library.release.context_offset).cast()
    }

    pub fn descriptor(self) -> RawFd {
        // SAFETY: the context is open, and the field never changes.
        unsafe { (*self.context()).cmd_fd }
    }

    pub fn completion_vectors(self) -> u32 {
        // SAFETY: as above.
        unsafe { (*self.context()).num_comp_vectors }.cast_unsigned()
    }

    /// Installs the functions in this release's order. Verbs that are left null stay refused.
    ///
    /// # Safety
    /// Each function has the signature of its verb.
    pub unsafe fn set_verbs(self, function_for: impl Fn(Verb) -> Function) {
        let mut table = [ptr::null(); VERB_COUNT];
        for (slot, &verb) in table.iter_mut().zip(self.library.release.verbs) {
            *slot = function_for(verb);
        }
        // SAFETY: the table is at least as long as the release's.
        unsafe { (self.call().verbs_set_ops)(self.verbs_context(), table.as_ptr()) };
    }

    /// The first command on a context. Returns the driver's response.
    pub fn get_context<const N: usize>(self) -> Result<[u32; N]> {
        let mut command = Message::<{ HEADER + 8 }>::new(());
        let mut response = Message::<8, _>::new([0; N]);
        let (context, start, length) = (self.verbs_context(), command.start(), command.len());
        // SAFETY: the usual.
        unsafe {
            match self.library.get_context {
                Changed::Old(get) => send!("GET_CONTEXT", get, (context, start, length; response)),
                Changed::New(get) => {
                    send!("GET_CONTEXT", get, (context, start, length, None; response))
                }
            }
        }?;
        Ok(response.driver)
    }

    /// Fills in `attributes`, except for the firmware version, which it returns beside the
    /// driver's response.
    pub fn query_device<const N: usize>(
        self,
        input: Option<&Opaque>,
        attributes: &mut [MaybeUninit<u8>],
    ) -> Result<(u64, [u32; N])> {
        let input = input.map_or(ptr::null(), ptr::from_ref);
        let mut response = Message::<304, _>::new([0; N]);
        let mut length = response.len();
        let (start, size) = (attributes.as_mut_ptr().cast(), attributes.len());
        let query = self.call().ibv_cmd_query_device_any;
        // SAFETY: the usual.
        let status =
            unsafe { query(self.context(), input, start, size, response.start(), &raw mut length) };
        check("QUERY_DEVICE", status)?;
        let firmware = response.core.first_chunk().copied().unwrap_or_default();
        Ok((u64::from_ne_bytes(firmware), response.driver))
    }

    /// The device's limits, and the driver's response.
    pub fn limits<const N: usize>(self) -> Result<(attributes::Device, [u32; N])> {
        // Only the extended query has a driver's response, and the size is what selects it.
        let mut attributes = [MaybeUninit::new(0u64); size_of::<attributes::ExtendedDevice>() / 8];
        // SAFETY: any bytes may be viewed as uninitialised ones.
        let (_, bytes, _) = unsafe { attributes.align_to_mut() };
        let (_, driver) = self.query_device(None, bytes)?;
        // SAFETY: the attributes are integers, and start the zeroed buffer.
        Ok((unsafe { mem::transmute_copy(&attributes) }, driver))
    }

    /// # Safety
    /// `attributes` has room for this release's `struct ibv_port_attr`.
    pub unsafe fn query_port_into(self, port: u8, attributes: *mut c_void) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let query = self.call().ibv_cmd_query_port;
        // SAFETY: the usual, and the caller's promise.
        unsafe { send!("QUERY_PORT", query, (self.context(), port, attributes; command)) }
    }

    pub fn query_port(self, port: u8) -> Result<attributes::Port> {
        let mut attributes = attributes::Port::default();
        // SAFETY: it is longer than any release's structure.
        unsafe { self.query_port_into(port, (&raw mut attributes).cast()) }?;
        Ok(attributes)
    }

    pub fn query_gid(self, port: u8, index: u8) -> Result<[u8; 16]> {
        let mut gid = 0u128;
        let (query, start) = (self.call().ibv_query_gid, (&raw mut gid).cast());
        // SAFETY: the usual.
        unsafe {
            send!("ibv_query_gid", query, (self.context(), port, c_int::from(index), start))
        }?;
        Ok(gid.to_ne_bytes())
    }

    /// Asks the IP stack for the MAC address and VLAN id behind a path's destination GID.
    pub fn resolve_ethernet(self, path: &Path) -> Result<([u8; 6], u16)> {
        let (mut mac, mut vlan) = ([0; 6], u16::MAX);
        let resolve = self.call().ibv_resolve_eth_l2_from_gid;
        // SAFETY: the usual.
        match unsafe { resolve(self.context(), path, mac.as_mut_ptr(), &raw mut vlan) } {
            0 => Ok((mac, vlan)),
            // Its status is now an errno, now a negated one, and now a netlink error.
            _ => Err(crate::Error::Kernel {
                command: "finding the MAC address of grh.dgid",
                errno: libc::EINVAL,
                hint: "grh.sgid_index must name a GID of the port from which that address is reachable",
            }),
        }
    }
}
