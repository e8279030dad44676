//! A context as libibverbs has it: opening and closing one, and questions about its device.

use std::any::TypeId;
use std::ffi::c_void;
use std::mem::{self, MaybeUninit};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use super::command::{HEADER, Message, check, send};
use super::driver::{self, CommandFd, Device};
use super::release::{VERB_COUNT, Verb};
use super::verbs::{Context, DeviceAttr, DeviceAttrEx, Opaque, PortAttr, Ptr};
use super::{Function, Library, Raw, last_os_error, set_errno};
use crate::error::{Error, Result};
use crate::heap::Box;
use crate::log;
use crate::request::AhAttr;

/// The way to the kernel driver of one open device. Dropping it closes the device.
pub struct Kernel {
    context: NonNull<Raw<Context>>,
    library: &'static Library,
    /// The driver's `RDMA_DRIVER_*` number.
    pub driver_id: u32,
    /// The version of the driver's part of the commands.
    pub abi: u32,
}

// SAFETY: any thread may close a context.
unsafe impl Send for Kernel {}
// SAFETY: libibverbs and the kernel take commands from any number of threads.
unsafe impl Sync for Kernel {}

/// The driver's part of the answer to a device query.
///
/// # Safety
/// Any bytes are a valid value.
pub unsafe trait DeviceResponse: Default {}

// SAFETY: it has no bytes.
unsafe impl DeviceResponse for () {}

/// As much of `struct ibv_device_attr_ex` as the program knows.
pub struct DeviceAttrOut<'a>(pub &'a mut [MaybeUninit<u8>]);

impl DeviceAttrOut<'_> {
    /// Does nothing if the program's structure lacks the field.
    pub fn set(&mut self, offset: usize, value: &[u8]) {
        if let Some(field) = self.0.get_mut(offset..offset + value.len()) {
            field.write_copy_of_slice(value);
        }
    }
}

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
        let kernel = Self { context, library, driver_id, abi: device.kernel_abi };
        if size != offset + size_of::<Context>() {
            let rule = "this libibverbs has changed the layout of its release";
            return Err(Error::Misuse { rule });
        }
        Ok(kernel)
    }

    pub(super) fn library(&self) -> &'static Library {
        self.library
    }

    pub fn context(&self) -> &Raw<Context> {
        // SAFETY: only dropping `self` frees it.
        unsafe { self.context.as_ref() }
    }

    fn verbs_context(&self) -> NonNull<c_void> {
        // SAFETY: `open` found the context at this offset in the allocation.
        unsafe { self.context.byte_sub(self.library.release.context_offset) }.cast()
    }

    /// The first command on a context. Returns the driver's response.
    pub fn get_context<const N: usize>(&self) -> Result<[u32; N]> {
        let mut command = Message::<{ HEADER + 8 }>::new(());
        let mut response = Message::<8, _>::new([0; N]);
        let (context, start, length) =
            (self.verbs_context().as_ptr(), command.start(), command.len());
        match self.library.release.abi.private {
            ..57 => {
                send!("GET_CONTEXT", self.ibv_cmd_get_context(context, start, length; response))
            }
            57.. => send!("GET_CONTEXT", self.ibv_cmd_get_context_since_57(
                context, start, length, None; response
            )),
        }?;
        Ok(response.driver)
    }

    /// `digits` is the width of the last part of the firmware's version.
    pub fn query_device<R: DeviceResponse>(
        &self,
        input: Option<&Opaque>,
        attr: &mut DeviceAttrOut,
        digits: usize,
    ) -> Result<R> {
        let mut response = Message::<304, _>::new(R::default());
        let (start, size, mut length) = (attr.0.as_mut_ptr().cast(), attr.0.len(), response.len());
        let query = self.library.call.ibv_cmd_query_device_any;
        // SAFETY: both buffers go with their true lengths.
        let status =
            unsafe { query(self.context(), input, start, size, response.start(), &mut length) };
        check("QUERY_DEVICE", status)?;
        let firmware = u64::from_ne_bytes(response.core.first_chunk().copied().unwrap_or_default());
        let [major, minor, patch] = [32, 16, 0].map(|shift| firmware >> shift & 0xffff);
        let version = log::c_string::<64>(format_args!("{major}.{minor}.{patch:0digits$}"));
        attr.set(memoffset::offset_of!(DeviceAttr, fw_ver), &version);
        Ok(response.driver)
    }

    /// The device's limits, and the driver's response.
    pub fn limits<R: DeviceResponse>(&self) -> Result<(DeviceAttr, R)> {
        // Only the extended query has a driver's response, and the size is what selects it.
        let mut attr = [MaybeUninit::new(0u64); size_of::<DeviceAttrEx>() / 8];
        // SAFETY: any bytes may be viewed as uninitialised ones.
        let (_, bytes, _) = unsafe { attr.align_to_mut() };
        let response = self.query_device(None, &mut DeviceAttrOut(bytes), 0)?;
        // SAFETY: the attributes are integers, and start the zeroed buffer.
        Ok((unsafe { mem::transmute_copy(&attr) }, response))
    }

    /// # Safety
    /// `attr` has room for this release's `struct ibv_port_attr`.
    pub unsafe fn query_port_into(&self, port: u8, attr: *mut c_void) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        send!("QUERY_PORT", self.ibv_cmd_query_port(self.context(), port, attr; command))
    }

    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = PortAttr::default();
        // SAFETY: it is longer than any release's structure.
        unsafe { self.query_port_into(port, (&raw mut attr).cast()) }?;
        Ok(attr)
    }

    pub fn query_gid(&self, port: u8, index: u8) -> Result<[u8; 16]> {
        let mut gid = 0u128;
        send!("ibv_query_gid", self.ibv_query_gid(self.context(), port, index.into(), &mut gid))?;
        Ok(gid.to_ne_bytes())
    }

    /// Asks the IP stack for the MAC address and VLAN id behind a destination GID.
    pub fn resolve_ethernet(&self, attr: &AhAttr) -> Result<([u8; 6], u16)> {
        let (mut mac, mut vlan) = ([0; 6], u16::MAX);
        let resolve = self.library.call.ibv_resolve_eth_l2_from_gid;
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
            (self.library.call.verbs_uninit_context)(start);
            libc::free(start);
        }
    }
}

/// An `ibv_context` of ours. libibverbs allocates it, and its part grows at the front, so ours is
/// found from the end. The state is only a pointer, because `calloc` would not align it.
#[repr(C)]
pub struct Opened<T> {
    raw: Raw<Context>,
    state: NonNull<T>,
    state_type: TypeId,
}

impl<T: 'static> Opened<T> {
    /// The context that the program named, if we serve it with a state of this type.
    pub fn named(context: Ptr<Context>) -> Option<&'static Self> {
        // SAFETY: a context of one of our drivers is an `Opened`, whose layout is the same for any `T`.
        let opened = driver::serves(context).then(|| unsafe { &*context.get().cast::<Self>() })?;
        (opened.state_type == TypeId::of::<T>()).then_some(opened)
    }
}

impl<T> Deref for Opened<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `install` set it before the program got the context, and closing frees both.
        unsafe { self.state.as_ref() }
    }
}

/// A `verbs_context` with its state and its functions, which is ready for the program.
#[repr(transparent)]
pub struct Installed(NonNull<c_void>);

/// Gives the context that `state` owns its functions, in this release's order. libibverbs refuses
/// the verbs that have none.
///
/// # Safety
/// Each function has the signature of its verb, for a context that is an `Opened<T>`.
pub unsafe fn install<T: AsRef<Kernel> + Send + Sync + 'static>(
    state: Box<T>,
    function_for: fn(Verb) -> Option<Function>,
) -> Installed {
    let kernel: &Kernel = (*state).as_ref();
    let (library, start) = (kernel.library, kernel.verbs_context());
    let opened = kernel.context().get().cast::<Opened<T>>();
    let mut table = [ptr::null(); VERB_COUNT];
    for (slot, &verb) in table.iter_mut().zip(library.release.verbs) {
        *slot = match verb {
            Verb::free_context => free_context::<T> as Function,
            _ => function_for(verb).unwrap_or_default(),
        };
    }
    // SAFETY: `Kernel::open` left room for an `Opened`, and the table is as long as the release's.
    unsafe {
        (&raw mut (*opened).state).write(state.into_raw());
        (&raw mut (*opened).state_type).write(TypeId::of::<T>());
        (library.call.verbs_set_ops)(start.as_ptr(), table.as_ptr());
    }
    Installed(start)
}

unsafe extern "C" fn free_context<T>(opened: *mut Opened<T>) {
    // SAFETY: `install` leaked the box. The program has finished with the context, and with any
    // object that it left open.
    drop(unsafe { Box::from_raw((*opened).state) });
}
