//! Passes on to the card the reasons for which Ferrule's provider refuses calls, as `ferrule.h` lets
//! any program hear them.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

use ferrule_protocol::{Operation, Request};

use crate::connection;

type Handler = unsafe extern "C" fn(*const c_char, c_int, *const c_char);
type SetHandler = unsafe extern "C" fn(Option<Handler>) -> Option<Handler>;

/// For the first opening of a device, by which time libibverbs has loaded its providers.
pub fn listen() {
    // SAFETY: this loads nothing, and the function has the type that `ferrule.h` gives it.
    unsafe {
        let provider = libc::dlopen(c"libferrule.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let name = c"ferrule_set_refusal_handler".as_ptr();
        let set = if provider.is_null() { provider } else { libc::dlsym(provider, name) };
        // A failure here is not the program's.
        libc::dlerror();
        if let Some(set) = std::mem::transmute::<*mut c_void, Option<SetHandler>>(set)
            && let Some(programs_own) = set(Some(pass_on))
        {
            set(Some(programs_own));
        }
    }
}

unsafe extern "C" fn pass_on(_call: *const c_char, errno: c_int, reason: *const c_char) {
    // SAFETY: the provider passes a C string, which lasts until we return.
    let length = unsafe { CStr::from_ptr(reason) }.count_bytes();
    let arguments = [reason.addr() as u64, length as u64, errno.cast_unsigned().into()];
    connection::call_if_connected(&Request {
        operation: Operation::ProviderRefusal,
        file: 0,
        arguments,
    });
}
