//! Opening and closing a device, and questions about it.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::Verbs;
use super::outcome::{refuse, status};
use crate::family::Family;
use crate::mem::boxed;
use crate::object::Context;
use crate::sys::attributes::Opaque;
use crate::sys::driver::Device;
use crate::sys::{Kernel, Library, Raw, objects};
use crate::{Error, Result, log};

/// An `ibv_context` of ours. libibverbs allocates it, and its part grows at the front, so ours is
/// found from the end. It is only a pointer, because `calloc` would not align our state.
#[repr(C)]
pub struct Opened<F: Family> {
    raw: Raw<objects::Context>,
    context: *mut Context<F>,
}

impl<F: Family> Opened<F> {
    #[inline(always)]
    pub fn get(&self) -> &'static Context<F> {
        // SAFETY: `open` set it, and verbs lets nothing use a context or its objects after `close`.
        unsafe { &*self.context }
    }
}

pub extern "C" fn open<F: Family, const DRIVER_ID: u32>(
    device: &Device,
    descriptor: c_int,
    _private: *mut c_void,
) -> *mut c_void {
    log::enable(is_switched_on(c"FERRULE_LOG"));
    if !is_switched_on(c"FERRULE_PLAIN_LOCKS") {
        crate::sync::allow_favourites();
    }
    try_open::<F>(device, descriptor, DRIVER_ID).unwrap_or_else(|error| {
        refuse("ibv_open_device", error);
        ptr::null_mut()
    })
}

fn is_switched_on(variable: &CStr) -> bool {
    // SAFETY: `getenv` gives null or a C string. Unlike `std::env`, it allocates nothing.
    let value =
        unsafe { libc::getenv(variable.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
    let value = value.unwrap_or_default().to_bytes().trim_ascii();
    !["", "0", "no", "off", "false"].iter().any(|off| value.eq_ignore_ascii_case(off.as_bytes()))
}

fn try_open<F: Family>(device: &Device, descriptor: c_int, driver_id: u32) -> Result<*mut c_void> {
    let library = Library::loaded().ok_or(Error::Lacks { feature: "libibverbs" })?;
    let extra = size_of::<Opened<F>>() - memoffset::offset_of!(Opened<F>, context);
    let kernel = Kernel::open(library, device, descriptor, driver_id, extra)?;
    let context = Context::<F>::open(kernel, driver_id, device.kernel_abi).and_then(boxed);
    // SAFETY: whatever had a copy of `kernel` has been dropped.
    let context = context.inspect_err(|_| unsafe { kernel.close() })?;
    let verbs = Verbs::of::<F>();
    // SAFETY: the allocation has room for the pointer, and the table is made for this family.
    unsafe {
        (*kernel.context().cast::<Opened<F>>()).context = Box::into_raw(context);
        kernel.set_verbs(|verb| verbs.get(verb));
    }
    Ok(kernel.verbs_context())
}

pub unsafe extern "C" fn close<F: Family>(opened: *mut Opened<F>) {
    // SAFETY: the program has finished with the context, and with any object that it left open.
    unsafe {
        let context = Box::from_raw((*opened).context);
        let kernel = context.kernel;
        drop(context);
        kernel.close();
    }
}

pub unsafe extern "C" fn query_device<F: Family>(
    opened: &Opened<F>,
    input: Option<&Opaque>,
    attributes: *mut MaybeUninit<u8>,
    size: usize,
) -> c_int {
    // SAFETY: libibverbs passes the size of the program's structure.
    let attributes = unsafe { slice::from_raw_parts_mut(attributes, size) };
    status("ibv_query_device", opened.get().query(input, attributes))
}

pub unsafe extern "C" fn query_port<F: Family>(
    opened: &Opened<F>,
    port: u8,
    attributes: *mut c_void,
) -> c_int {
    let context = opened.get();
    // SAFETY: libibverbs passes a structure of its own release.
    let result = unsafe { context.kernel.query_port_into(port, attributes) };
    status(
        "ibv_query_port",
        result.map_err(|error| error.explained_by(|| context.check_port(port).err())),
    )
}
