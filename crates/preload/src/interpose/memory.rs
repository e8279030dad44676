//! Calls that change the address space: they map device pages, and can unmap registered memory.
//!
//! All take their arguments in registers, so each is declared with six words, used or not.

use std::ffi::{c_int, c_long, c_void};

use ferrule_protocol::{DEVICE_PAGE_MARK, DEVICE_PAGE_MARK_AT, PageKind};
use libc::sigset_t;
use rustix::io::Errno;
use rustix::mm::{MprotectFlags, mprotect};

use super::{masks, set_errno};
use crate::device::File;
use crate::pages::{self, PAGE_SIZE};
use crate::pins::{self, FAILED, int};
use crate::raw::{self, Arguments};
use crate::trap;

pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// Calls a function of the C library's that makes the system call `number`.
pub unsafe fn call(function: Function, number: c_long, arguments: Arguments) -> usize {
    let [a, b, c, d, e, f] = arguments;
    // SAFETY: the caller vouches for the function and its arguments.
    pins::watch(number, arguments, || unsafe { function(a, b, c, d, e, f) })
}

macro_rules! watched {
    ($($name:ident: $number:ident,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            // SAFETY: the caller's arguments.
            unsafe {
                let real = real!($name: fn(usize, usize, usize, usize, usize, usize) -> usize);
                call(real, libc::$number, [a, b, c, d, e, f])
            }
        }
    )*};
}

watched! {
    munmap: SYS_munmap,
    mremap: SYS_mremap,
    madvise: SYS_madvise,
    brk: SYS_brk,
    sbrk: SYS_brk,
    shmat: SYS_shmat,
    shmdt: SYS_shmdt,
    remap_file_pages: SYS_remap_file_pages,
}

/// Memory hooks make their system calls through this, and so do some threading libraries.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    // Not by the real function: allocators call this one, and looking that up may allocate.
    let run = |arguments| {
        // SAFETY: the caller's arguments.
        let result = unsafe { raw::syscall(number, arguments) };
        match c_int::try_from(result.wrapping_neg()) {
            Ok(errno @ 1..4096) => {
                set_errno(errno);
                FAILED
            }
            _ => result.cast_unsigned(),
        }
    };
    // Some libraries test an address by passing it as the mask, with an invalid first argument.
    if number == libc::SYS_rt_sigprocmask && (libc::SIG_BLOCK..=libc::SIG_SETMASK).contains(&int(a))
    {
        let (set, old) = (b as *const sigset_t, c as *mut sigset_t);
        // SAFETY: the caller's masks.
        return unsafe {
            masks::translated(int(a), set, old, |set| run([a, set as usize, c, d, e, f]))
        };
    }
    pins::watch(number, [a, b, c, d, e, f], || run([a, b, c, d, e, f]))
}

macro_rules! mmap_variants {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            // SAFETY: the caller's arguments.
            unsafe { map([a, b, c, d, e, f]) }
        }
    )*};
}

mmap_variants!(mmap, mmap64);

unsafe fn map(arguments: Arguments) -> usize {
    // SAFETY: the caller's arguments, or anonymous memory where the caller asked for a mapping.
    let real = |arguments| unsafe {
        let real = real!(mmap: fn(usize, usize, usize, usize, usize, usize) -> usize);
        call(real, libc::SYS_mmap, arguments)
    };
    let [hint, length, protection, flags, descriptor, offset] = arguments;
    let result = real(arguments);
    let Some(file) = (result == FAILED).then(|| File::recognise(int(descriptor))).flatten() else {
        return result;
    };
    // A device page is anonymous memory on which the accesses that matter to the card fault.
    let flags =
        flags & libc::MAP_FIXED as usize | (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
    let stand_in = |kind| {
        let writable = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        let page = real([hint, length, writable, flags, usize::MAX, 0]);
        if page == FAILED { Ok(page) } else { adopt(page, kind) }
    };
    let protection = int(protection).cast_unsigned().into();
    file.map(offset as u64, length as u64, protection).and_then(stand_in).unwrap_or_else(|errno| {
        set_errno(errno.raw_os_error());
        FAILED
    })
}

/// Makes a device page of a writable one that has just been mapped.
fn adopt(page: usize, kind: PageKind) -> Result<usize, Errno> {
    trap::install();
    let access = if kind == PageKind::Clock { MprotectFlags::empty() } else { MprotectFlags::READ };
    // SAFETY: nobody else has seen the page.
    unsafe {
        ((page + DEVICE_PAGE_MARK_AT) as *mut u64).write(DEVICE_PAGE_MARK);
        let adopted = mprotect(page as *mut c_void, PAGE_SIZE, access);
        adopted.and_then(|()| pages::register(page, kind)).map(|()| page).inspect_err(|_| {
            let _ = rustix::mm::munmap(page as *mut c_void, PAGE_SIZE);
        })
    }
}
