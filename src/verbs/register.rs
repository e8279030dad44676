//! Registers a driver for each entry of `providers.toml` when the shared object is loaded.

use std::ffi::CStr;

use super::context;
use crate::family::Family;
use crate::log;
use crate::sys::Library;
use crate::sys::driver::{Driver, Match};

include!(concat!(env!("OUT_DIR"), "/drivers.rs"));

const fn driver<F: Family, const ID: u32>(
    name: &'static CStr,
    kernel_abi: [u32; 2],
    matches: &'static [Match],
) -> Driver {
    Driver::new(name, kernel_abi, matches, context::open::<F, ID>)
}

/// The name of the entry of `providers.toml` that `driver` is, if it is one of ours.
pub fn name_of(driver: *const Driver) -> Option<&'static CStr> {
    DRIVERS.iter().find(|&ours| std::ptr::eq(ours, driver)).map(Driver::name)
}

/// The linker makes this the shared object's initialiser. libibverbs may be holding the lock on
/// its device list, so this must not ask for devices.
#[unsafe(no_mangle)]
extern "C" fn ferrule_on_load() {
    match Library::load() {
        Ok(library) => DRIVERS.iter().for_each(|driver| library.register(driver)),
        Err(why) => log::print(format_args!("{why}; leaving the devices to the stock provider")),
    }
}
