//! Registers a driver for each entry of `providers.toml` when the shared object is loaded, and
//! exports the functions of `include/ferrule.h`.
#![expect(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use crate::error::{Error, Result};
use crate::ibv::driver::{self, CommandFd, Device, Driver, Match};
use crate::ibv::refusal::{self, Handler, REASON_BYTES};
use crate::ibv::verbs::{self, Ptr};
use crate::ibv::{Installed, Kernel, Library, with_setting};
use crate::{log, sync};

/// The driver for one `[[provider]]`, whose family's module has the function `open`.
macro_rules! driver {
    ($name:literal, $open:path, $driver_id:literal, $kernel_abi:expr, $matches:expr) => {{
        extern "C" fn open(
            device: &'static Device,
            fd: CommandFd,
            _: *mut c_void,
        ) -> Option<Installed> {
            let context = open_device(device, fd, $driver_id, $open);
            context.map_err(|error| refusal::refuse("ibv_open_device", error)).ok()
        }
        Driver::new($name, $kernel_abi, $matches, open)
    }};
}

include!(concat!(env!("OUT_DIR"), "/drivers.rs"));

fn open_device(
    device: &'static Device,
    fd: CommandFd,
    driver_id: u32,
    open: fn(Kernel) -> Result<Installed>,
) -> Result<Installed> {
    log::enable(is_switched_on(c"FERRULE_LOG"));
    if !is_switched_on(c"FERRULE_PLAIN_LOCKS") {
        sync::allow_bias();
    }
    let library = Library::loaded().ok_or(Error::Lacks { feature: "libibverbs" })?;
    open(Kernel::open(library, device, fd, driver_id)?)
}

fn is_switched_on(variable: &CStr) -> bool {
    const OFF: [&str; 5] = ["", "0", "no", "off", "false"];
    with_setting(variable, |value| {
        !OFF.iter().any(|off| value.eq_ignore_ascii_case(off.as_bytes()))
    })
}

/// The linker makes this the shared object's initialiser. libibverbs may be holding the lock on
/// its device list, so this must not ask for devices.
#[unsafe(no_mangle)]
extern "C" fn ferrule_on_load() {
    if !with_setting(c"FERRULE_PROVIDER", |value| value.eq_ignore_ascii_case(b"stock"))
        && let Some(library) = Library::load()
    {
        driver::register(library, &DRIVERS);
    }
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_is_context(context: Ptr<verbs::Context>) -> bool {
    driver::serves(context)
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_last_reason() -> *const c_char {
    thread_local! {
        static TEXT: Cell<[u8; REASON_BYTES]> = const { Cell::new([0; _]) };
    }
    let text = refusal::LAST.get().map_or([0; _], |last| log::c_string(format_args!("{last}")));
    TEXT.with(|cell| {
        cell.set(text);
        cell.as_ptr().cast_const().cast()
    })
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_set_refusal_handler(handler: Option<Handler>) -> Option<Handler> {
    std::mem::replace(&mut *refusal::HANDLER.write().ok()?, handler)
}
