//! Calls on descriptors. The real function goes first, and only the outcome that it has on one of
//! the card's pipes leads to a closer look, so other descriptors cost nothing extra.

use std::ffi::{c_int, c_ulong, c_void};

use ferrule_protocol::{FileKind, Operation, WaitCall};
use rustix::io::Errno;

use super::{errno, to_c};
use crate::device::File;
use crate::{connection, waits};

/// The type byte of the RDMA subsystem's ioctl numbers.
const RDMA_IOCTL_MAGIC: c_ulong = 0x1b;
/// A pipe of the card holds one byte while events wait, and two while the card renews it.
const MOST_TOKENS: isize = 2;
/// That of a completion channel.
const SHORTEST_EVENT: usize = 8;
const ASYNC_EVENT: usize = 16;

pub fn real_read() -> unsafe extern "C" fn(c_int, *mut c_void, usize) -> isize {
    // SAFETY: this is the type of `read`.
    unsafe { real!(read: fn(c_int, *mut c_void, usize) -> isize) }
}

pub fn real_write() -> unsafe extern "C" fn(c_int, *const c_void, usize) -> isize {
    // SAFETY: this is the type of `write`.
    unsafe { real!(write: fn(c_int, *const c_void, usize) -> isize) }
}

fn reading(descriptor: c_int, read: impl FnOnce() -> isize + Copy) -> isize {
    waits::during(WaitCall::Read, descriptor.cast_unsigned().into(), 0, read)
}

/// Takes the byte that says an event is waiting, or 0 bytes if the card has gone. Blocking,
/// `O_NONBLOCK`, `SA_RESTART` and cancellation all behave as they would on the real file.
fn await_event(descriptor: c_int) -> isize {
    let mut token = 0_u8;
    let token = (&raw mut token).cast();
    // SAFETY: one byte, into a local.
    reading(descriptor, || unsafe { real_read()(descriptor, token, 1) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, buffer: *const c_void, length: usize) -> isize {
    // SAFETY: the caller's arguments.
    let result = unsafe { real_write()(descriptor, buffer, length) };
    let refused = result < 0 && errno() == libc::EBADF;
    let Some(file) = refused.then(|| File::recognise(descriptor)).flatten() else { return result };
    loop {
        // SAFETY: the caller's arguments.
        match unsafe { file.forward(Operation::Write, buffer as u64, length as u64) } {
            // The connection manager's events are fetched by a command.
            Err(Errno::AGAIN) if file.kind == FileKind::ConnectionManager => {
                if await_event(descriptor) < 0 {
                    return -1;
                }
            }
            outcome => return to_c(outcome),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(descriptor: c_int, buffer: *mut c_void, length: usize) -> isize {
    // SAFETY: the caller's arguments.
    let read = || unsafe { real_read()(descriptor, buffer, length) };
    let may_await_event = matches!(length, SHORTEST_EVENT | ASYNC_EVENT);
    let mut result = if may_await_event { reading(descriptor, read) } else { read() };
    let token_or_end =
        (0..=MOST_TOKENS).contains(&result) && length >= SHORTEST_EVENT && connection::ever_made();
    let Some(file) = token_or_end.then(|| File::recognise(descriptor)).flatten() else {
        return result;
    };
    while result >= 0 {
        // SAFETY: the caller's arguments.
        match unsafe { file.forward(Operation::Read, buffer as u64, length as u64) } {
            Err(errno) if result == 0 && errno != Errno::ACCESS => {
                // SAFETY: the caller's arguments.
                return to_c(unsafe { file.read_last_event(buffer.cast(), length) });
            }
            // Another thread took the event, or the card is dying and the pipe is about to end.
            Err(Errno::AGAIN | Errno::IO) => result = await_event(descriptor),
            outcome => return to_c(outcome),
        }
    }
    result
}

/// What `read` becomes under `_FORTIFY_SOURCE`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __read_chk(
    descriptor: c_int,
    buffer: *mut c_void,
    length: usize,
    room: usize,
) -> isize {
    // SAFETY: the caller's arguments. The real function reports the overflow.
    unsafe {
        if length <= room {
            return read(descriptor, buffer, length);
        }
        real!(__read_chk: fn(c_int, *mut c_void, usize, usize) -> isize)(
            descriptor, buffer, length, room,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: c_ulong) -> c_int {
    let is_rdma = (request >> 8) & 0xff == RDMA_IOCTL_MAGIC;
    // SAFETY: the caller's arguments.
    unsafe {
        match is_rdma.then(|| File::recognise(descriptor)).flatten() {
            Some(file) => to_c(file.forward(Operation::Ioctl, request, argument)),
            None => {
                real!(ioctl: fn(c_int, c_ulong, c_ulong) -> c_int)(descriptor, request, argument)
            }
        }
    }
}

/// libibverbs insists that what it opened is a character device with the number that sysfs gave.
fn disguise(status: &mut libc::stat) {
    if let Some((major, minor)) =
        FileKind::of_mode(status.st_mode).and_then(FileKind::device_number)
    {
        status.st_mode = libc::S_IFCHR | 0o666;
        status.st_rdev = libc::makedev(major, minor);
    }
}

macro_rules! fstat_variants {
    ($($name:ident $(@ $version:literal)? ($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type,)* status: *mut libc::stat) -> c_int {
            // SAFETY: the caller's arguments; on success the structure has been filled.
            unsafe {
                let real = real!($name $(@ $version)?: fn($($type,)* *mut libc::stat) -> c_int);
                let result = real($($argument,)* status);
                if result == 0 {
                    disguise(&mut *status);
                }
                result
            }
        }
    )*};
}

// Programs built against a C library older than 2.33 call the last two.
fstat_variants! {
    fstat(descriptor: c_int);
    fstat64(descriptor: c_int);
    __fxstat @ "GLIBC_2.2.5" (layout: c_int, descriptor: c_int);
    __fxstat64 @ "GLIBC_2.2.5" (layout: c_int, descriptor: c_int);
}
