//! Lists the names in a loaded shared object's string table, among which are its symbol versions.

use std::ffi::{c_char, c_void};
use std::{ptr, slice};

/// The public start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const Dynamic,
}

/// `Elf64_Dyn`.
#[repr(C)]
struct Dynamic {
    tag: u64,
    value: usize,
}

const DT_STRTAB: u64 = 5;
const DT_STRSZ: u64 = 10;

/// # Safety
/// `handle` came from `dlopen`, and is never closed.
pub unsafe fn names_in(handle: *mut c_void) -> Option<impl Iterator<Item = &'static str>> {
    let mut map: *const LinkMap = ptr::null();
    // SAFETY: the loader keeps the map, and has already read the table that it leads to.
    unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        let map = map.as_ref()?;
        let value = |tag| {
            let entries = (0..).map(|index| &*map.dynamic.add(index));
            Some(entries.take_while(|entry| entry.tag != 0).find(|entry| entry.tag == tag)?.value)
        };
        // Some loaders relocate the entry in place, and others leave it as an offset.
        let start = value(DT_STRTAB).map(|at| if at < map.base { map.base + at } else { at })?;
        let table = slice::from_raw_parts(ptr::with_exposed_provenance(start), value(DT_STRSZ)?);
        Some(table.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok()))
    }
}
