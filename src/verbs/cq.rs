//! Completion queues, with both ways of polling them.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::slice;

use super::context::Opened;
use super::outcome::{Returned, created, refuse, status};
use crate::Error;
use crate::completion::{Completion, Operation};
use crate::error::unlikely;
use crate::family::{CqFormat, Family};
use crate::object::Cq;
use crate::sys::attributes::{Cookie, CqInit};
use crate::sys::objects::{self, CqFunctions};
use crate::sys::{Function, Raw};

pub extern "C" fn create<F: Family>(
    opened: &Opened<F>,
    cqe: u32,
    channel: Cookie,
    comp_vector: u32,
) -> Option<Box<Cq<F>>> {
    let init = CqInit { cqe, channel, comp_vector, ..CqInit::default() };
    created("ibv_create_cq", Cq::create(opened.get(), &init))
}

pub extern "C" fn resize<F: Family>(cq: &Cq<F>, entries: u32) -> c_int {
    status("ibv_resize_cq", cq.resize(entries))
}

pub extern "C" fn destroy<F: Family>(cq: Returned<Cq<F>>) -> c_int {
    cq.destroy("ibv_destroy_cq")
}

pub extern "C" fn arm<F: Family>(cq: &Cq<F>, solicited_only: c_int) -> c_int {
    cq.format.arm(solicited_only != 0);
    0
}

pub extern "C" fn count_event<F: Family>(cq: &Cq<F>) {
    cq.format.count_event();
}

/// The number of completions, or a negated errno.
pub unsafe extern "C" fn poll<F: Family>(
    cq: &Cq<F>,
    count: c_int,
    out: *mut MaybeUninit<Completion>,
) -> c_int {
    // SAFETY: the program says that its array is this long.
    unsafe {
        if count == 1 {
            return poll_one(cq, &mut *out);
        }
        unlikely();
        let Ok(count @ 1..) = usize::try_from(count) else { return 0 };
        poll_several(cq, slice::from_raw_parts_mut(out, count))
    }
}

/// Programs that care for latency ask for one, and that needs no loop.
#[inline(never)]
fn poll_one<F: Family>(cq: &Cq<F>, out: &mut MaybeUninit<Completion>) -> c_int {
    poll_into(cq, slice::from_mut(out))
}

#[inline(never)]
fn poll_several<F: Family>(cq: &Cq<F>, out: &mut [MaybeUninit<Completion>]) -> c_int {
    poll_into(cq, out)
}

#[inline(always)]
fn poll_into<F: Family>(cq: &Cq<F>, out: &mut [MaybeUninit<Completion>]) -> c_int {
    match cq.poll(out, |_| ()) {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_possible_wrap,
            reason = "at most `count`"
        )]
        Ok(polled) => polled as c_int,
        Err(error) => -refuse("ibv_poll_cq", error),
    }
}

pub extern "C" fn create_extended<F: Family>(
    opened: &Opened<F>,
    init: &CqInit,
) -> Option<Box<Cq<F>>> {
    let cq = created("ibv_create_cq_ex", Cq::create(opened.get(), init))?;
    let functions = CqFunctions {
        start_poll: start_poll::<F> as Function,
        next_poll: next_poll::<F> as Function,
        end_poll: end_poll::<F> as Function,
        read_opcode: read_opcode as Function,
        read_vendor_err: read_vendor_err as Function,
        read_byte_len: read_byte_len as Function,
        read_imm_data: read_imm_data as Function,
        read_qp_num: read_qp_num as Function,
        read_src_qp: read_src_qp as Function,
        read_wc_flags: read_wc_flags as Function,
        read_slid: read_slid as Function,
        read_sl: read_sl as Function,
        read_dlid_path_bits: read_dlid_path_bits as Function,
        read_completion_ts: read_completion_ts as Function,
    };
    // SAFETY: the program has not seen the CQ yet.
    unsafe { (*cq.raw.get()).functions = functions };
    Some(cq)
}

/// Keeps the CQ's reader lock if it finds a completion, until `end_poll`.
///
/// The lock on the ring is held only inside each call. So between them the program may create,
/// modify and destroy queues on this CQ, or arm it.
extern "C" fn start_poll<F: Family>(cq: &Cq<F>, comp_mask: &u32) -> c_int {
    if *comp_mask != 0 {
        return refuse("ibv_start_poll", Error::invalid("comp_mask", *comp_mask, "it must be 0"));
    }
    let reader = cq.reader.lock();
    // SAFETY: the reader lock is held.
    let status = unsafe { next_poll(cq) };
    if status == 0 {
        reader.keep();
    }
    status
}

/// Makes the next completion the current one.
///
/// # Safety
/// The reader lock is held, as it is between a successful `start_poll` and `end_poll`.
#[inline(always)]
unsafe extern "C" fn next_poll<F: Family>(cq: &Cq<F>) -> c_int {
    let raw = cq.raw.get();
    // SAFETY: these fields belong to the reader, and only a whole completion is written.
    unsafe {
        let current = slice::from_raw_parts_mut((&raw mut (*raw).current).cast(), 1);
        match cq.poll(current, |entry| (*raw).timestamp = F::Cq::timestamp(entry)) {
            Ok(0) => libc::ENOENT,
            Ok(_) => {
                ((*raw).wr_id, (*raw).status) = ((*raw).current.wr_id, (*raw).current.status);
                0
            }
            Err(error) => refuse("ibv_next_poll", error),
        }
    }
}

unsafe extern "C" fn end_poll<F: Family>(cq: &Cq<F>) {
    // SAFETY: verbs allows this call only after a successful `start_poll`.
    drop(unsafe { cq.reader.resume() });
}

macro_rules! readers {
    ($($name:ident: $($field:ident).+ => $type:ty),*) => {$(
        extern "C" fn $name(cq: &Raw<objects::Cq>) -> $type {
            // SAFETY: verbs allows this call only while the program holds the reader lock.
            unsafe { (*cq.get()).$($field).+ }.into()
        }
    )*};
}

readers! {
    read_opcode: current.opcode => Operation,
    read_vendor_err: current.vendor_err => u32,
    read_byte_len: current.byte_len => u32,
    read_imm_data: current.imm_data => u32,
    read_qp_num: current.qp_num => u32,
    read_src_qp: current.src_qp => u32,
    read_wc_flags: current.wc_flags => u32,
    read_slid: current.slid => u32,
    read_sl: current.sl => u8,
    read_dlid_path_bits: current.dlid_path_bits => u8,
    read_completion_ts: timestamp => u64
}
