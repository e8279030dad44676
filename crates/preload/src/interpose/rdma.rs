//! The few functions of libibverbs and librdmacm whose work never reaches the device.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use ferrule_protocol::{CmCall, Operation, Request};
use rustix::io::Errno;

use super::{errno, set_errno, to_c};
use crate::connection;

/// `struct ibv_ah_attr`.
#[repr(C)]
struct AhAttr {
    dgid: [u8; 16],
    flow_label: u32,
    sgid_index: u8,
    rest: [u8; 9],
    port_num: u8,
}

/// The real one asks the machine's network for the MAC of a RoCE GID, and that knows no node.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_resolve_eth_l2_from_gid(
    _context: *mut c_void,
    attr: &AhAttr,
    mac: &mut [u8; 6],
    vlan: Option<&mut u16>,
) -> c_int {
    let arguments = [attr.port_num.into(), attr.sgid_index.into(), 0];
    let request = Request { operation: Operation::ResolveNeighbour, file: 0, arguments };
    match connection::call(&request, &attr.dgid) {
        Ok(answer) => {
            let [found @ .., high, low] = answer.reply.value.to_be_bytes();
            *mac = found;
            if let Some(vlan) = vlan {
                *vlan = u16::from_be_bytes([high, low]);
            }
            0
        }
        Err(errno) => {
            set_errno(errno.raw_os_error());
            -errno.raw_os_error()
        }
    }
}

type CmFunction = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int;

/// Finds a function of librdmacm, which a plug-in may have loaded for itself alone, or under another name.
fn in_librdmacm(name: &CStr) -> Option<CmFunction> {
    unsafe extern "C" fn visit(
        library: *mut libc::dl_phdr_info,
        _: usize,
        found: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a library with its name, and the pointer that we gave it.
        unsafe {
            let path = (*library).dlpi_name;
            let file = CStr::from_ptr(path).to_bytes().rsplit(|&byte| byte == b'/').next();
            let is_it = file.is_some_and(|file| file.starts_with(b"librdmacm"));
            if is_it {
                *found.cast() = path;
            }
            is_it.into()
        }
    }
    // SAFETY: the names are terminated. The caller depends on the library, so it stays loaded. A function of two
    // arguments ignores a third.
    unsafe {
        let mut function = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        let mut path = null::<c_char>();
        if function.is_null() && libc::dl_iterate_phdr(Some(visit), (&raw mut path).cast()) != 0 {
            let library = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !library.is_null() {
                function = libc::dlsym(library, name.as_ptr());
                libc::dlclose(library);
            }
        }
        std::mem::transmute::<*mut c_void, Option<CmFunction>>(function)
    }
}

/// Calls the real function, and lets the card look for the reason of an `EINVAL`.
unsafe fn explained(name: &CStr, call: CmCall, [id, second, third]: [*mut c_void; 3]) -> c_int {
    let Some(real) = in_librdmacm(name) else { return to_c(Err::<c_int, _>(Errno::NOSYS)) };
    // SAFETY: the caller's arguments.
    let result = unsafe { real(id, second, third) };
    if result != 0 && errno() == libc::EINVAL {
        let arguments = [call as u64, id.addr() as u64, second.addr() as u64];
        connection::call_if_connected(&Request {
            operation: Operation::CmRefusal,
            file: 0,
            arguments,
        });
        set_errno(libc::EINVAL);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_connect(id: *mut c_void, parameters: *mut c_void) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { explained(c"rdma_connect", CmCall::Connect, [id, parameters, null_mut()]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_accept(id: *mut c_void, parameters: *mut c_void) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { explained(c"rdma_accept", CmCall::Accept, [id, parameters, null_mut()]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_qp(id: *mut c_void, pd: *mut c_void, attr: *mut c_void) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { explained(c"rdma_create_qp", CmCall::CreateQp, [id, pd, attr]) }
}
