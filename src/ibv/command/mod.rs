//! Kernel commands, made through libibverbs' own `ibv_cmd_*` functions.

mod context;
mod memory;
mod queues;

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

pub use memory::Registration;

use super::library::Functions;
use super::verbs::Context;
use super::{Library, Raw, hint, last_os_error};
use crate::error::{Error, Result};

/// The way to the kernel driver of one open device. Dropping it closes the device.
pub struct Kernel {
    context: NonNull<Raw<Context>>,
    library: &'static Library,
}

// SAFETY: any thread may close a context.
unsafe impl Send for Kernel {}
// SAFETY: libibverbs and the kernel take commands from any number of threads.
unsafe impl Sync for Kernel {}

impl Kernel {
    pub(super) fn library(&self) -> &'static Library {
        self.library
    }

    #[inline(always)]
    pub(super) fn context(&self) -> &Raw<Context> {
        // SAFETY: only dropping `self` frees it.
        unsafe { self.context.as_ref() }
    }

    fn call(&self) -> &'static Functions {
        &self.library.call
    }
}

/// A command or a response: the part that libibverbs handles, directly followed by the driver's.
/// `CORE` is the size of the command's structure in `<rdma/ib_user_verbs.h>`, with its header.
#[repr(C, align(8))]
struct Message<const CORE: usize, D = ()> {
    core: [u8; CORE],
    driver: D,
}

/// The headers that precede the core of an original and of an extended command.
const HEADER: usize = 8;
const EXTENDED_HEADER: usize = 24;

impl<const CORE: usize, D> Message<CORE, D> {
    fn new(driver: D) -> Self {
        const { assert!(memoffset::offset_of!(Self, driver) == CORE) };
        Self { core: [0; CORE], driver }
    }

    fn start(&mut self) -> *mut c_void {
        std::ptr::from_mut(self).cast()
    }

    fn len(&self) -> usize {
        CORE + size_of::<D>()
    }
}

fn check(command: &'static str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        errno @ 1.. => {
            Err(Error::Kernel { command, errno, hint: hint::for_failure(command, errno) })
        }
        _ => Err(last_os_error(command)),
    }
}

/// `send!("NAME", function, (arguments; buffers; last argument))` calls `function` with the start
/// and length of each buffer in their place, and turns its status into a result.
macro_rules! send {
    ($name:literal, $function:expr, ($($before:expr),* $(; $($buffer:ident),* $(; $after:expr)?)?)) => {{
        let function = $function;
        // SAFETY: each buffer is a `Message` of the command's size, and goes with its true length.
        // The function's signature has made objects and attributes references, and each object
        // has had its context set since it was allocated.
        let status = unsafe { function($($before,)* $($($buffer.start(), $buffer.len(),)* $($after)?)?) };
        super::check($name, status)
    }};
}
use send;
