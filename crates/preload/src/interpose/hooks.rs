//! Keeps memory hooks off our `mmap`, `munmap` and their kin.
//!
//! UCX, Open MPI and libfabric overwrite the start of these functions with a jump to their own, and
//! may find them by `dlsym(RTLD_DEFAULT, ..)`. If that found ours, no device page could be mapped,
//! and the hooks would miss the C library's internal calls. So it finds the C library's.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::mem::zeroed;

type Lookup = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

const HOOKED: [&CStr; 9] =
    [c"mmap", c"mmap64", c"munmap", c"mremap", c"madvise", c"brk", c"sbrk", c"shmat", c"shmdt"];

/// Ends in a jump, because the real `dlsym` takes the scope of its search from its return address.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax", // Aligns the stack.
        "call {choose}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        choose = sym choose_lookup,
    )
}

fn real_dlsym() -> Lookup {
    // SAFETY: this is the type of `dlsym`. A versioned symbol is looked up without it.
    unsafe { real!(dlsym @ "GLIBC_2.2.5": fn(*mut c_void, *const c_char) -> *mut c_void) }
}

unsafe extern "C" fn choose_lookup(handle: *mut c_void, name: *const c_char) -> Lookup {
    // SAFETY: the caller's name is terminated.
    let name = unsafe { CStr::from_ptr(name) };
    match handle {
        libc::RTLD_DEFAULT if HOOKED.contains(&name) => look_past_us,
        libc::RTLD_DEFAULT | libc::RTLD_NEXT => real_dlsym(),
        _ if name == c"ibv_resolve_eth_l2_from_gid" => our_resolver,
        _ => real_dlsym(),
    }
}

/// A provider that asks libibverbs by its handle gets what one that is linked to it does.
unsafe extern "C" fn our_resolver(_: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's name.
    unsafe { real_dlsym()(libc::RTLD_DEFAULT, name) }
}

unsafe extern "C" fn look_past_us(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's name.
    let [first, next] = [handle, libc::RTLD_NEXT].map(|scope| unsafe { real_dlsym()(scope, name) });
    if library_of(first) == library_of(look_past_us as *const c_void) { next } else { first }
}

fn library_of(address: *const c_void) -> *mut c_void {
    // SAFETY: all zeros is a valid `Dl_info`, which the call fills or leaves alone.
    unsafe {
        let mut info: libc::Dl_info = zeroed();
        libc::dladdr(address, &mut info);
        info.dli_fbase
    }
}
