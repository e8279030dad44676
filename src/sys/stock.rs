//! The stock mlx4 provider, for the devices that it serves while we hold its soname.

use std::ffi::CStr;
use std::mem;

use super::objects::Context;

/// In `struct ibv_context_ops`, which is public and so the same in any release.
const POST_SEND: usize = 25;

/// The `mlx4dv` function `name` of the library that serves `context`, if it has one.
///
/// # Safety
/// `context` is open, and `F` is the type of that function.
pub unsafe fn mlx4dv_function<F: Copy>(context: *const Context, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise. libibverbs never unloads a provider.
    unsafe {
        let mut place: libc::Dl_info = mem::zeroed();
        if libc::dladdr((*context).ops[POST_SEND], &mut place) == 0 {
            return None;
        }
        let library = libc::dlopen(place.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return None;
        }
        let function = libc::dlvsym(library, name.as_ptr(), c"MLX4_1.0".as_ptr());
        libc::dlclose(library);
        (!function.is_null()).then(|| mem::transmute_copy(&function))
    }
}
