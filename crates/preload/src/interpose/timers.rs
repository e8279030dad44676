//! The C library runs a timer's `SIGEV_THREAD` callback with every signal blocked, by a call that
//! we do not see. So each callback is reached through a relay, which unblocks SIGSEGV first.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::OnceLock;

use libc::{clockid_t, sigval, timer_t};

use crate::mask::unblock_faults;

type Callback = unsafe extern "C-unwind" fn(sigval);

/// `struct sigevent`, with the member of its union that the libc crate leaves out.
#[derive(Clone, Copy)]
#[repr(C)]
struct Event {
    value: sigval,
    signal: c_int,
    notify: c_int,
    callback: Option<Callback>,
    rest: [usize; 5],
}

/// A relay belongs to a function, not to a timer, so that there is nothing to free.
const RELAYS: [Callback; 8] = [
    relay::<0>, relay::<1>, relay::<2>, relay::<3>, relay::<4>, relay::<5>, relay::<6>, relay::<7>,
];
static CALLBACKS: [OnceLock<Callback>; RELAYS.len()] = [const { OnceLock::new() }; _];

unsafe extern "C-unwind" fn relay<const INDEX: usize>(value: sigval) {
    unblock_faults();
    if let Some(callback) = CALLBACKS[INDEX].get() {
        // SAFETY: the program gave this function and this value.
        unsafe { callback(value) };
    }
}

fn relay_to(callback: Callback) -> Option<Callback> {
    let leads_there = |place: &OnceLock<Callback>| {
        std::ptr::fn_addr_eq(*place.get_or_init(|| callback), callback)
    };
    CALLBACKS.iter().position(leads_there).map(|index| RELAYS[index])
}

#[unsafe(no_mangle)]
unsafe extern "C" fn timer_create(
    clock: clockid_t,
    event: *const Event,
    id: *mut timer_t,
) -> c_int {
    // SAFETY: the caller's arguments, with a copy in place of its event.
    unsafe {
        let mut event = event.as_ref().copied();
        if let Some(Event { notify: libc::SIGEV_THREAD, callback: Some(callback), .. }) = &mut event
        {
            *callback = relay_to(*callback).unwrap_or(*callback);
        }
        let event = event.as_mut().map_or(null_mut(), std::ptr::from_mut);
        real!(timer_create: fn(clockid_t, *mut Event, *mut timer_t) -> c_int)(clock, event, id)
    }
}
