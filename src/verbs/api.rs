//! The functions of `include/ferrule.h`.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use super::outcome::LAST_REASON;
use super::register;
use crate::log;
use crate::sys::objects;

#[unsafe(no_mangle)]
extern "C" fn ferrule_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ferrule_is_context(context: *const objects::Context) -> bool {
    // SAFETY: the program passes null or an open context.
    unsafe { driver_of(context) }.is_some()
}

/// The name of our driver that serves `context`.
///
/// # Safety
/// `context` is null or open, with any provider.
pub unsafe fn driver_of(context: *const objects::Context) -> Option<&'static CStr> {
    // SAFETY: every provider's device starts with `verbs_device`.
    (!context.is_null()).then(|| register::name_of(unsafe { (*(*context).device).ops }))?
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_last_reason() -> *const c_char {
    thread_local! {
        static TEXT: Cell<[u8; 384]> = const { Cell::new([0; 384]) };
    }
    let mut text = [0; _];
    if let Some(reason) = LAST_REASON.get() {
        log::format_into(&mut text, format_args!("{reason}"));
    }
    TEXT.with(|cell| {
        cell.set(text);
        cell.as_ptr().cast_const().cast()
    })
}
