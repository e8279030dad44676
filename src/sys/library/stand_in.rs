//! In tests: a libibverbs whose kernel agrees to everything, and remembers what it was told.
//!
//! Its state belongs to the calling thread. Device pages are those of a file in memory.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::sync::LazyLock;
use std::{mem, slice};

use super::{Bytes, Changed, Functions, Library};
use crate::request::{Path, Sge};
use crate::sys::attributes::{self, CqInit, Opaque, QpInit, SrqInit};
use crate::sys::driver::Device;
use crate::sys::objects::{Context, Cq, Mr, Pd, Qp, Srq};
use crate::sys::release::{Abi, Release};
use crate::sys::request::{PostedReceive, PostedSend, SendRequest};
use crate::sys::{Function, Kernel, Named};

const IP_BASED_GIDS: u32 = 1 << 26;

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
    /// What the card does during the next resize.
    pub on_resize: Option<Box<dyn FnOnce()>>,
}

thread_local! {
    pub static STATE: RefCell<State> = RefCell::default();
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| Library {
    release: Release::find(Abi { private: 34, public: 14 }).ok().unwrap(),
    call: functions(),
    get_context: Changed::Old(get_context),
    create_cq: Changed::Old(create_cq),
    create_qp: Changed::Old(create_qp),
    register_driver: ignore,
    qp_mask_word: 0,
});

pub fn open(pages: RawFd) -> Kernel {
    // SAFETY: all zeroes is a valid device, and nothing reads it.
    Kernel::open(&LIBRARY, &unsafe { mem::zeroed() }, pages, 0, 0).unwrap()
}

fn functions() -> Functions {
    extern "C" fn refuse() -> c_int {
        libc::ENOSYS
    }
    let all = [refuse as Function; size_of::<Functions>() / size_of::<Function>()];
    Functions {
        _verbs_init_and_alloc_context: allocate_context,
        ibv_cmd_query_device_any: query_device,
        ibv_cmd_query_port: query_port,
        ibv_resolve_eth_l2_from_gid: resolve,
        ibv_cmd_alloc_pd: alloc_pd,
        ibv_cmd_reg_mr: reg_mr,
        ibv_cmd_resize_cq: resize_cq,
        ibv_cmd_create_srq_ex: create_srq,
        ibv_cmd_modify_qp: modify_qp,
        ibv_cmd_dereg_mr: agree,
        ibv_cmd_destroy_srq: agree,
        ibv_cmd_destroy_qp: agree,
        // SAFETY: every field is a C function, and C lets one ignore its arguments.
        ..unsafe { mem::transmute::<[Function; _], Functions>(all) }
    }
}

extern "C" fn ignore<T>(_: T) {}

extern "C" fn agree<T>(_: *mut T) -> c_int {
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

    query_device(_: *mut Context, _: *const Opaque, out: Bytes, _: usize, _: Bytes, _: *mut usize) {
        let device = &mut *out.cast::<attributes::Device>();
        (device.max_qp_wr, device.max_sge, device.max_cqe) = (16_351, 32, 1023);
        (device.max_srq_wr, device.max_srq_sge, device.phys_port_cnt) = (16_383, 31, 1);
        device.device_cap_flags = attributes::Device::UD_IP_CSUM | attributes::Device::RAW_IP_CSUM;
    }

    query_port(_: *mut Context, _: u8, out: Bytes, _: Bytes, _: usize) {
        let is_ethernet = STATE.with_borrow(|state| state.is_ethernet);
        let port = &mut *out.cast::<attributes::Port>();
        (port.link_layer, port.port_cap_flags) = (1 + u8::from(is_ethernet), IP_BASED_GIDS);
    }

    alloc_pd(context: *mut Context, pd: *mut Pd, _: Bytes, _: usize, _: Bytes, _: usize) {
        (*pd).context = context;
    }

    reg_mr(
        _: *mut Pd, start: usize, _: usize, _: u64, _: u32,
        mr: *mut Mr, _: Bytes, _: usize, _: Bytes, _: usize
    ) {
        STATE.with_borrow_mut(|state| state.region = start);
        (*mr).lkey = 1;
    }

    create_cq(
        context: *mut Context, init: *const CqInit, cq: *mut Cq, command: Bytes,
        length: usize, response: Bytes, _: usize, _: u32
    ) {
        remember(command, length, 56);
        STATE.with_borrow_mut(|state| state.cq_entries = (*init).cqe);
        (*cq).context = context;
        response.byte_add(16).cast::<u32>().write(next_number());
    }

    resize_cq(_: *mut Cq, entries: u32, command: Bytes, length: usize, _: Bytes, _: usize) {
        remember(command, length, 24);
        STATE.with_borrow_mut(|state| state.cq_entries = entries);
        STATE.with_borrow_mut(|state| state.on_resize.take()).unwrap()();
    }

    create_srq(
        context: *mut Context, srq: *mut Srq, _: *mut SrqInit, command: Bytes,
        length: usize, response: Bytes, _: usize
    ) {
        remember(command, length, 56);
        (*srq).context = context;
        response.byte_add(16).cast::<u32>().write(next_number());
    }

    create_qp(
        _: *mut Context, qp: *mut Qp, init: *mut QpInit, command: Bytes,
        length: usize, _: Bytes, _: usize
    ) {
        remember(command, length, 88);
        (*qp).qp_num = next_number();
        // As InfiniHost's driver does, it grants whatever the strides have room for.
        let cap = &mut (*init).cap;
        (cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data) = (64, 64, 1024);
    }

    modify_qp(qp: *mut Qp, attributes: *const attributes::Qp, _: u32, _: Bytes, _: usize) {
        (*qp).state = (*attributes).qp_state;
    }
}

unsafe extern "C" fn resolve(_: *mut Context, _: *const Path, mac: *mut u8, id: *mut u16) -> c_int {
    let Some(neighbour) = STATE.with_borrow(|state| state.neighbour) else { return -libc::ENODEV };
    // SAFETY: the provider passes room for both.
    unsafe { (*mac.cast(), *id) = neighbour };
    0
}

unsafe extern "C" fn allocate_context(
    _: *const Device,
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
pub fn any_object<T>() -> Named<T> {
    Named(std::ptr::dangling_mut())
}

/// Links the requests, as a program would.
pub fn send_list(requests: &[SendRequest<'static>]) -> &'static [PostedSend] {
    let list = requests.to_vec().leak();
    let mut next = std::ptr::null();
    for request in list.iter_mut().rev() {
        request.next = mem::replace(&mut next, request);
    }
    // SAFETY: it is a transparent wrapper, and all that the requests borrow lives for good.
    unsafe { slice::from_raw_parts(list.as_ptr().cast(), list.len()) }
}

/// The same for receives, each with its `wr_id`.
pub fn receive_list(requests: &[(u64, &'static [Sge])]) -> &'static [PostedReceive] {
    let mut next = std::ptr::null();
    let list = Vec::from_iter(requests.iter().map(|&(wr_id, entries)| {
        let num_sge = entries.len().try_into().unwrap();
        PostedReceive { wr_id, next, sg_list: entries.as_ptr(), num_sge }
    }));
    let list = list.leak();
    for request in list.iter_mut().rev() {
        request.next = mem::replace(&mut next, request);
    }
    list
}
