//! Calls on paths. The RDMA parts of `/sys` and `/dev` lead to the tree that the card generates.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_protocol::FileKind;
use rustix::fs::OFlags;

use super::to_c;
use crate::settings::{self, PATH_SPACE};
use crate::{connection, device};

/// The first also covers `infiniband_verbs` and its other siblings.
const REDIRECTED: [&[u8]; 3] =
    [b"/sys/class/infiniband", b"/sys/class/misc/rdma_cm", b"/dev/infiniband"];

type Path = *const c_char;
/// A pointer that is only passed on.
type Opaque = *mut c_void;

/// A null path is left for the real function to refuse.
unsafe fn bytes<'a>(path: Path) -> &'a [u8] {
    // SAFETY: the caller's path is terminated.
    if path.is_null() { &[] } else { unsafe { CStr::from_ptr(path) }.to_bytes() }
}

/// Whether a path leads to a port's counters, or could from the right folder.
fn may_be_counters(path: &[u8]) -> bool {
    let has = |names: &[&[u8]]| path.split(|&byte| byte == b'/').any(|part| names.contains(&part));
    has(&[b"counters", b"hw_counters"]) && (!path.starts_with(b"/") || has(&[b"infiniband"]))
}

/// The path to use in place of `path`.
unsafe fn redirect(path: Path, space: &mut [u8; PATH_SPACE]) -> Path {
    // SAFETY: the caller's path.
    let name = unsafe { bytes(path) };
    if may_be_counters(name) {
        static ASKED: AtomicBool = AtomicBool::new(false);
        if !ASKED.load(Ordering::Relaxed) {
            let _ = settings::get().map(connection::watch_counters);
            ASKED.store(true, Ordering::Relaxed);
        }
    }
    if !REDIRECTED.iter().any(|prefix| name.starts_with(prefix)) {
        return path;
    }
    let Some(settings) = settings::get() else { return path };
    settings.note_use();
    settings.path(&settings.tree, name, space).map_or(path, CStr::as_ptr)
}

/// Defines functions that call the real one with the argument in brackets redirected.
/// With `opens(flags)`, a device node is opened on the card instead.
macro_rules! redirected {
    ($(
        $($name:ident $(@ $version:literal)?),+: $arguments:tt -> $result:ty $(, opens $flags:tt)?;
    )*) => {$(
        redirected!(@each [$($name $(@ $version)?),+] $arguments $result, [$($flags)?]);
    )*};
    (@each [$($name:ident $(@ $version:literal)?),+] $arguments:tt $result:ty, $flags:tt) => {$(
        redirected!(@one $name $(@ $version)? $arguments $result, $flags);
    )+};
    (@one $name:ident $(@ $version:literal)?
        ($($before:ident: $before_type:ty,)* [$path:ident] $(, $after:ident: $after_type:ty)*)
        $result:ty, [$(($flags:ident))?]
    ) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($before: $before_type,)* $path: Path $(, $after: $after_type)*
        ) -> $result {
            let mut space = [0; PATH_SPACE];
            // SAFETY: the caller's arguments, with a path that outlives the call.
            unsafe {
                $(if let Some(kind) = FileKind::of_node(bytes($path)) {
                    return to_c(device::open(kind, OFlags::from_bits_retain($flags)));
                })?
                let real = real!(
                    $name $(@ $version)?: fn($($before_type,)* Path $(, $after_type)*) -> $result
                );
                real($($before,)* redirect($path, &mut space) $(, $after)*)
            }
        }
    };
}

redirected! {
    open, open64: ([path], flags: c_uint, mode: c_uint) -> c_int, opens(flags);
    __open_2, __open64_2: ([path], flags: c_uint) -> c_int, opens(flags);
    openat, openat64: (folder: c_int, [path], flags: c_uint, mode: c_uint) -> c_int, opens(flags);
    __openat_2, __openat64_2: (folder: c_int, [path], flags: c_uint) -> c_int, opens(flags);
    fopen, fopen64: ([path], mode: Opaque) -> Opaque;
    opendir: ([path]) -> Opaque;
    scandir, scandir64: ([path], list: Opaque, filter: Opaque, compare: Opaque) -> c_int;
    chdir: ([path]) -> c_int;
    access, euidaccess, eaccess: ([path], mode: c_int) -> c_int;
    faccessat: (folder: c_int, [path], mode: c_int, flags: c_int) -> c_int;
    readlink: ([path], buffer: Opaque, length: usize) -> isize;
    readlinkat: (folder: c_int, [path], buffer: Opaque, length: usize) -> isize;
    __readlink_chk: ([path], buffer: Opaque, length: usize, room: usize) -> isize;
    realpath @ "GLIBC_2.3": ([path], resolved: Opaque) -> Opaque;
    __realpath_chk: ([path], resolved: Opaque, room: usize) -> Opaque;
    getxattr, lgetxattr: ([path], name: Opaque, value: Opaque, length: usize) -> isize;
    stat, stat64, lstat, lstat64: ([path], status: Opaque) -> c_int;
    fstatat, fstatat64: (folder: c_int, [path], status: Opaque, flags: c_int) -> c_int;
    statx: (folder: c_int, [path], flags: c_int, mask: c_uint, status: Opaque) -> c_int;
    __xstat @ "GLIBC_2.2.5", __xstat64 @ "GLIBC_2.2.5",
    __lxstat @ "GLIBC_2.2.5", __lxstat64 @ "GLIBC_2.2.5":
        (layout: c_int, [path], status: Opaque) -> c_int;
    __fxstatat @ "GLIBC_2.4", __fxstatat64 @ "GLIBC_2.4":
        (layout: c_int, folder: c_int, [path], status: Opaque, flags: c_int) -> c_int;
}
