//! Lists the symbol versions that a loaded shared object defines.

use std::ffi::{CStr, c_char, c_void};
use std::{iter, ptr};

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

/// `Elf64_Verdef`.
#[repr(C)]
struct Definition {
    identity: [u32; 3],
    /// From here to the offset of its name in the string table.
    to_name: u32,
    to_next: u32,
}

const DT_STRTAB: u64 = 5;
const DT_VERDEF: u64 = 0x6fff_fffc;

/// # Safety
/// `handle` came from `dlopen`, and is never closed.
pub unsafe fn defined_by(handle: *mut c_void) -> Option<impl Iterator<Item = &'static str>> {
    let mut map: *const LinkMap = ptr::null();
    // SAFETY: the loader keeps the map, and has already followed the tables that it leads to.
    unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        let map = map.as_ref()?;
        let table = |tag| {
            let entries = (0..).map(|index| &*map.dynamic.add(index));
            let value = entries.take_while(|entry| entry.tag != 0).find(|e| e.tag == tag)?.value;
            // The loader relocates some entries in place, and leaves others as offsets.
            let address = if value < map.base { map.base + value } else { value };
            Some(ptr::with_exposed_provenance::<u8>(address))
        };
        let strings = table(DT_STRTAB)?;
        let first = table(DT_VERDEF)?.cast::<Definition>();
        let definitions = iter::successors(Some(first), |&this| match (*this).to_next {
            0 => None,
            step => Some(this.byte_add(step as usize)),
        });
        Some(definitions.filter_map(move |this| {
            let name = this.byte_add((*this).to_name as usize).cast::<u32>().read();
            CStr::from_ptr(strings.add(name as usize).cast()).to_str().ok()
        }))
    }
}
