//! Kernel commands, made through libibverbs' own `ibv_cmd_*` functions.
//!
//! Every call here is sound for the same reasons, which the `unsafe` blocks refer to as "the usual":
//! the context is open; each object is a [`Raw`] that stays where it is until it is destroyed; each
//! buffer comes with its true length; and pointers inside attributes are the program's own.

mod context;
mod memory;
mod queues;

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

pub use memory::Registration;

use super::library::Functions;
use super::objects::Context;
use super::{Library, hint, last_os_error};
use crate::{Error, Result};

/// The way to the kernel driver of one open device.
#[derive(Clone, Copy)]
pub struct Kernel {
    context: NonNull<Context>,
    library: &'static Library,
}

// SAFETY: the kernel serialises commands.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    pub fn library(self) -> &'static Library {
        self.library
    }

    pub fn context(self) -> *mut Context {
        self.context.as_ptr()
    }

    fn call(self) -> &'static Functions {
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
    ($name:literal, $function:expr, ($($before:expr),* $(; $($buffer:ident),* $(; $after:expr)?)?)) => {
        super::check($name, $function($($before,)* $($($buffer.start(), $buffer.len(),)* $($after)?)?))
    };
}
use send;
