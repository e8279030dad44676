//! Calls that wait for any of several descriptors, or for a thread.

use std::ffi::{c_int, c_void};

use ferrule_protocol::WaitCall;
use libc::{nfds_t, sigset_t};

use super::masks::under;
use crate::waits;

type Pointer = *mut c_void;

fn word(number: c_int) -> u64 {
    number.cast_unsigned().into()
}

/// Defines functions that show the card their wait if it is `endless`.
macro_rules! waiting {
    ($(
        $name:ident($($argument:ident: $type:ty),*) $(under $mask:ident)? $(then $last:ident)?,
        endless if $endless:expr => $call:ident($first:expr, $second:expr);
    )*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($argument: $type,)* $($mask: *const sigset_t,)? $($last: usize)?
        ) -> c_int {
            let wait = |$($mask)?| {
                // SAFETY: the caller's arguments.
                let real = || unsafe {
                    let real = real!($name: fn($($type),* $(, waiting!(@type $mask *const sigset_t))? $(, waiting!(@type $last usize))?) -> c_int);
                    real($($argument,)* $($mask,)? $($last)?)
                };
                if $endless { waits::during(WaitCall::$call, $first, $second, real) } else { real() }
            };
            waiting!(@run wait $($mask)?)
        }
    )*};
    (@type $present:ident $type:ty) => { $type };
    (@run $wait:ident) => { $wait() };
    (@run $wait:ident $mask:ident) => {
        // SAFETY: the caller's mask.
        unsafe { under($mask, $wait) }
    };
}

// The two whose names end in `chk` are what `_FORTIFY_SOURCE` makes of `poll` and `ppoll`.
waiting! {
    poll(list: Pointer, count: nfds_t, timeout: c_int),
        endless if timeout < 0 => Poll(list as u64, count);
    __poll_chk(list: Pointer, count: nfds_t, timeout: c_int) then room,
        endless if timeout < 0 => Poll(list as u64, count);
    ppoll(list: Pointer, count: nfds_t, timeout: Pointer) under mask,
        endless if timeout.is_null() => Poll(list as u64, count);
    __ppoll_chk(list: Pointer, count: nfds_t, timeout: Pointer) under mask then room,
        endless if timeout.is_null() => Poll(list as u64, count);
    select(count: c_int, read: Pointer, write: Pointer, except: Pointer, timeout: Pointer),
        endless if timeout.is_null() && write.is_null() => Select(read as u64, word(count));
    pselect(count: c_int, read: Pointer, write: Pointer, except: Pointer, timeout: Pointer) under mask,
        endless if timeout.is_null() && write.is_null() => Select(read as u64, word(count));
    epoll_wait(poller: c_int, events: Pointer, count: c_int, timeout: c_int),
        endless if timeout < 0 => Epoll(word(poller), 0);
    epoll_pwait(poller: c_int, events: Pointer, count: c_int, timeout: c_int) under mask,
        endless if timeout < 0 => Epoll(word(poller), 0);
    epoll_pwait2(poller: c_int, events: Pointer, count: c_int, timeout: Pointer) under mask,
        endless if timeout.is_null() => Epoll(word(poller), 0);
    pthread_join(thread: libc::pthread_t, result: Pointer),
        endless if true => Join(0, 0);
}

/// Looks `poll` up, which crash handlers call.
pub fn prepare() {
    // SAFETY: the list is empty.
    unsafe { poll(std::ptr::null_mut(), 0, 0) };
}
