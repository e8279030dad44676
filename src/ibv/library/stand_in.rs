//! In tests: a libibverbs whose kernel agrees to everything, and remembers what it was told.
//!
//! Its state belongs to the calling thread. Device pages are those of a file in memory.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::sync::LazyLock;
use std::{mem, slice};

use super::{Bytes, Functions, Library};
use crate::ibv::command::Commands;
use crate::ibv::driver::{CommandFd, Device};
use crate::ibv::release::{Abi, Release};
use crate::ibv::verbs::*;
use crate::ibv::{Function, Kernel, Raw};
use crate::request::{Access, AhAttr};

#[derive(Default)]
pub struct State {
    /// The driver's answer to the first command.
    pub context_response: Vec<u32>,
    pub is_ethernet: bool,
    /// The MAC address and VLAN id that the IP stack finds for any GID.
    pub neighbour: Option<([u8; 6], u16)>,
    /// For the next CQ, SRQ or QP.
    pub next_number: u32,
    /// The driver's part of the last command that had one.
    pub command: Vec<u8>,
    /// The size that a CQ was last created or resized with.
    pub cq_entries: u32,
    /// The start of the last region that was registered.
    pub region: usize,
    /// The errno with which the kernel refuses QPs, or 0.
    pub qp_errno: c_int,
    /// What the card does during the next resize.
    pub on_resize: Option<Box<dyn FnOnce()>>,
}

thread_local! {
    pub static STATE: RefCell<State> = RefCell::default();
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| Library {
    release: Release::find(Abi { private: 34, public: 14 }).ok().unwrap(),
    call: functions(),
    commands: commands(),
    register_driver: ignore,
    qp_mask_word: 0,
});

pub fn open(pages: RawFd) -> Kernel {
    // SAFETY: all zeroes is a valid device.
    let device: &mut Device = Box::leak(Box::new(unsafe { mem::zeroed() }));
    device.kernel_abi = 4;
    Kernel::open(&LIBRARY, device, CommandFd(pages), 0).unwrap()
}

/// A table whose functions all refuse.
///
/// # Safety
/// Every field of `Table` is a C function. C lets one ignore its arguments.
unsafe fn refusing<Table>() -> Table {
    extern "C" fn refuse() -> c_int {
        libc::ENOSYS
    }
    // SAFETY: the caller's promise, and `transmute_copy` checks that there are enough.
    unsafe { mem::transmute_copy(&[refuse as Function; 64]) }
}

fn functions() -> Functions {
    Functions {
        _verbs_init_and_alloc_context: allocate_context,
        ibv_cmd_get_context: get_context,
        ibv_cmd_query_device_any: query_device,
        ibv_cmd_query_port: query_port,
        ibv_resolve_eth_l2_from_gid: resolve,
        ibv_cmd_alloc_pd: alloc_pd,
        ibv_cmd_create_cq_ex: create_cq,
        ibv_cmd_create_srq_ex: create_srq,
        ibv_cmd_create_qp_ex2: create_qp,
        // SAFETY: it is a table of functions.
        ..unsafe { refusing() }
    }
}

fn commands() -> Commands {
    // SAFETY: it is a table of functions.
    let others = unsafe { refusing() };
    Commands {
        reg_mr,
        resize_cq,
        modify_qp,
        dereg_mr: agree,
        destroy_srq: agree,
        destroy_qp: agree,
        ..others
    }
}

extern "C" fn ignore<T>(_: T) {}

extern "C" fn agree<T>(_: &Raw<T>) -> c_int {
    0
}

fn next_number() -> u32 {
    STATE.with_borrow_mut(|state| {
        state.next_number += 1;
        state.next_number - 1
    })
}

/// Keeps what follows the `core` bytes of a command.
unsafe fn remember(command: Bytes, length: usize, core: usize) {
    // SAFETY: each buffer comes with its true length.
    let command = unsafe { slice::from_raw_parts(command.cast::<u8>(), length) };
    STATE.with_borrow_mut(|state| state.command = command[core..].to_vec());
}

/// Defines commands that succeed.
macro_rules! commands {
    ($($name:ident($($argument:tt: $type:ty),*) $body:block)*) => {$(
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the provider passes what libibverbs would need for the same work.
            unsafe { $body }
            0
        }
    )*};
}

commands! {
    get_context(_: *mut c_void, _: Bytes, _: usize, response: Bytes, _: usize) {
        let words = STATE.with_borrow(|state| state.context_response.clone());
        response.byte_add(8).cast::<u32>().copy_from(words.as_ptr(), words.len());
    }

    query_device(_: &Raw<Context>, _: Option<&Opaque>, out: Bytes, _: usize, _: Bytes, _: &mut usize) {
        let device = &mut *out.cast::<DeviceAttr>();
        (device.max_qp_wr, device.max_sge, device.max_cqe) = (16_351, 32, 1023);
        (device.max_srq_wr, device.max_srq_sge, device.phys_port_cnt) = (16_383, 31, 1);
        device.device_cap_flags = DeviceAttr::UD_IP_CSUM | DeviceAttr::RAW_IP_CSUM;
    }

    query_port(_: &Raw<Context>, _: u8, out: Bytes, _: Bytes, _: usize) {
        let is_ethernet = STATE.with_borrow(|state| state.is_ethernet);
        let port = &mut *out.cast::<PortAttr>();
        (port.link_layer, port.port_cap_flags) = (1 + u8::from(is_ethernet), PortAttr::IP_BASED_GIDS);
    }

    alloc_pd(_: &Raw<Context>, pd: &Raw<Pd>, _: Bytes, _: usize, _: Bytes, _: usize) {
        (*pd.get()).handle = 1;
    }

    reg_mr(
        _: &Raw<Pd>, start: usize, _: usize, _: u64, _: Access,
        mr: &Raw<Mr>, _: Bytes, _: usize, _: Bytes, _: usize
    ) {
        STATE.with_borrow_mut(|state| state.region = start);
        (*mr.get()).lkey = 1;
    }

    create_cq(
        _: &Raw<Context>, init: &CqInitAttrEx, _: &Raw<Cq>, command: Bytes,
        length: usize, response: Bytes, _: usize, _: u32
    ) {
        remember(command, length, 56);
        STATE.with_borrow_mut(|state| state.cq_entries = init.cqe);
        response.byte_add(16).cast::<u32>().write(next_number());
    }

    resize_cq(_: &Raw<Cq>, entries: u32, command: Bytes, length: usize, _: Bytes, _: usize) {
        remember(command, length, 24);
        STATE.with_borrow_mut(|state| state.cq_entries = entries);
        STATE.with_borrow_mut(|state| state.on_resize.take()).unwrap()();
    }

    create_srq(
        _: &Raw<Context>, _: &Raw<Srq>, _: &mut SrqInitAttrEx, command: Bytes,
        length: usize, response: Bytes, _: usize
    ) {
        remember(command, length, 56);
        response.byte_add(16).cast::<u32>().write(next_number());
    }

    create_qp(
        _: &Raw<Context>, qp: &Raw<Qp>, init: &mut QpInitAttrEx, command: Bytes,
        length: usize, _: Bytes, _: usize
    ) {
        if let errno @ 1.. = STATE.with_borrow(|state| state.qp_errno) {
            return errno;
        }
        remember(command, length, 88);
        (*qp.get()).qp_num = next_number();
        // As InfiniHost's driver does, it grants whatever the strides have room for.
        let cap = &mut init.cap;
        (cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data) = (64, 64, 1024);
    }

    modify_qp(qp: &Raw<Qp>, attr: &QpAttr, _: u32, _: Bytes, _: usize) {
        (*qp.get()).state = attr.qp_state;
    }
}

extern "C" fn resolve(_: &Raw<Context>, _: &AhAttr, mac: &mut [u8; 6], id: &mut u16) -> c_int {
    let Some(neighbour) = STATE.with_borrow(|state| state.neighbour) else { return -libc::ENODEV };
    (*mac, *id) = neighbour;
    0
}

unsafe extern "C" fn allocate_context(
    _: &'static Device,
    descriptor: c_int,
    size: usize,
    _: usize,
    _: u32,
) -> *mut c_void {
    // SAFETY: `size` covers the context.
    unsafe {
        let start = libc::calloc(1, size);
        let offset = LIBRARY.release.context_offset;
        (*start.byte_add(offset).cast::<Context>()).cmd_fd = descriptor;
        start.byte_add(offset).cast::<usize>().sub(1).write(offset + size_of::<Context>());
        start
    }
}

/// An XRC domain that nothing looks into.
pub fn any_object<T>() -> Ptr<T> {
    // SAFETY: only the kernel's command would follow it, and the stand-in does not.
    unsafe { Ptr::new(std::ptr::dangling()) }
}
