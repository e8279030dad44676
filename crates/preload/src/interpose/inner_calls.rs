//! Lets us see the C library's own calls to `munmap` and its kin.
//!
//! `free`, `realloc` and a thread's exit give pages back by direct calls, which no preloaded symbol
//! can catch. So those call instructions are pointed at us. The functions themselves stay as they
//! are, because UCX, Open MPI and libfabric overwrite their first bytes.

use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use rustix::mm::{MprotectFlags, mprotect};

use super::Real;
use super::memory::{self, Function};
use crate::pages::PAGE_SIZE;

/// `call` and `jmp`, each followed by a 32-bit distance from the instruction's end.
const OPCODES: [u8; 2] = [0xe8, 0xe9];
const LENGTH: usize = 5;

/// Naming the version finds the C library's function, and not a sanitizer's.
static TARGETS: [(Real, c_long, Function); 5] = [
    (Real::new("mmap\0", "GLIBC_2.2.5\0"), libc::SYS_mmap, relay::<0>),
    (Real::new("munmap\0", "GLIBC_2.2.5\0"), libc::SYS_munmap, relay::<1>),
    (Real::new("mremap\0", "GLIBC_2.2.5\0"), libc::SYS_mremap, relay::<2>),
    (Real::new("madvise\0", "GLIBC_2.2.5\0"), libc::SYS_madvise, relay::<3>),
    (Real::new("sbrk\0", "GLIBC_2.2.5\0"), libc::SYS_brk, relay::<4>),
];

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
}

unsafe extern "C" fn relay<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    let (real, number, _) = &TARGETS[INDEX];
    // SAFETY: this is the call that the C library was about to make.
    unsafe {
        let real = std::mem::transmute::<*mut c_void, Function>(real.address());
        memory::call(real, *number, [a, b, c, d, e, f])
    }
}

pub fn redirect() {
    let relays =
        TARGETS.each_ref().map(|(real, _, relay)| (real.address().addr(), *relay as usize));
    let Some(segment) = segment_around(relays[0].0) else { return };
    // SAFETY: the segment is mapped and readable, and the slice is done with before it changes.
    let code = unsafe { std::slice::from_raw_parts(segment.start as *const u8, segment.len()) };
    let patch = |(offset, bytes): (usize, &[u8; LENGTH])| {
        let [opcode, distance @ ..] = *bytes;
        let end = OPCODES.contains(&opcode).then_some(segment.start + offset + LENGTH)?;
        let target = end.wrapping_add_signed(i32::from_le_bytes(distance) as isize);
        let (_, relay) = relays.iter().find(|(function, _)| *function == target)?;
        let distance = i32::try_from(relay.wrapping_sub(end).cast_signed()).ok()?;
        starts_instruction(code, offset).then_some((end - size_of::<i32>(), distance))
    };
    let patches: Vec<_> = code.array_windows().enumerate().filter_map(patch).collect();

    let start = segment.start - segment.start % PAGE_SIZE;
    // SAFETY: the code stays executable throughout.
    let protect = |extra| unsafe {
        let flags = MprotectFlags::READ | MprotectFlags::EXEC | extra;
        mprotect(start as *mut c_void, segment.end - start, flags)
    };
    if protect(MprotectFlags::WRITE).is_ok() {
        for (address, distance) in patches {
            // SAFETY: one store changes a call to one with the same effect.
            unsafe { (address as *mut i32).write_unaligned(distance) };
        }
        let _ = protect(MprotectFlags::empty());
    }
}

/// Tells a call from the same bytes inside other instructions, by decoding its function up to it.
fn starts_instruction(code: &[u8], offset: usize) -> bool {
    let address = code.as_ptr().addr() + offset;
    // SAFETY: the call only reads the unwinding tables. It takes a return address.
    let function = unsafe { _Unwind_FindEnclosingFunction(address + LENGTH) };
    let start = function.checked_sub(code.as_ptr().addr());
    start.and_then(|start| code.get(start..offset + LENGTH)).is_some_and(|bytes| {
        let mut decoder = Decoder::with_ip(64, bytes, function as u64, DecoderOptions::NONE);
        decoder.iter().any(|instruction| instruction.ip() == address as u64)
    })
}

/// The loaded segment that holds `address`.
fn segment_around(address: usize) -> Option<Range<usize>> {
    unsafe extern "C" fn visit(
        library: *mut libc::dl_phdr_info,
        _: usize,
        wanted: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a library with its headers, and the range that we gave it.
        let (base, headers, wanted) = unsafe {
            let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *library;
            let headers = std::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into());
            (dlpi_addr, headers, &mut *wanted.cast::<Range<u64>>())
        };
        let loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let mut segments =
            loaded.map(|header| base + header.p_vaddr..base + header.p_vaddr + header.p_memsz);
        let found = segments.find(|segment| segment.contains(&wanted.start));
        found.map(|segment| *wanted = segment).is_some().into()
    }
    let mut range = address as u64..address as u64;
    // SAFETY: the callback gets the range that it expects.
    let found = unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut range).cast()) } != 0;
    found.then_some(range.start.try_into().ok()?..range.end.try_into().ok()?)
}
