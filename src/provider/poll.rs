//! `ibv_poll_cq`, and the extended CQ's way of polling.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::slice;

use super::{Cq, Family};
use crate::completion::Wc;
use crate::error::Error;
use crate::ibv::ops::{PollOps, Started};
use crate::ibv::refusal::refuse;
use crate::queue::{Consumer, CqFormat};
use crate::sync::Guard;
use crate::wqe::cqe::{Cqe, CqeFormat};

/// The number of completions, or a negated errno.
///
/// Programs that care for latency ask for one. That is done here without a loop or a call, so the
/// function saves no registers; for all else it jumps to one that does.
pub unsafe extern "C" fn poll_cq<F: Family>(cq: &Cq<F>, count: c_int, out: *mut Wc) -> c_int {
    // SAFETY: the program says that `out` has room for `count` completions. They are only written.
    unsafe {
        let Some(mut consumer) = cq.queue.consumer.try_lock_as_first_owner() else {
            return lock_and_poll(cq, count, out);
        };
        if count != 1 {
            if consumer.pending::<F::Cq>().is_none() {
                return 0;
            }
        } else if let Some(has_one) = cq.queue.poll_one(&mut consumer, &mut *out, true, |_| ()) {
            return has_one.into();
        }
        poll_several(cq, count, out, consumer.into_any())
    }
}

#[inline(never)]
unsafe extern "C" fn lock_and_poll<F: Family>(cq: &Cq<F>, count: c_int, out: *mut Wc) -> c_int {
    // SAFETY: the arguments are those of `poll_cq`.
    unsafe {
        let mut consumer = cq.queue.consumer.lock_inline();
        if count == 1
            && let Some(has_one) = cq.queue.poll_one(&mut consumer, &mut *out, false, |_| ())
        {
            return has_one.into();
        }
        poll_several(cq, count, out, consumer)
    }
}

#[inline(never)]
#[expect(clippy::cast_possible_truncation, clippy::cast_possible_wrap, reason = "at most `count`")]
unsafe extern "C" fn poll_several<F: Family>(
    cq: &Cq<F>,
    count: c_int,
    out: *mut Wc,
    mut consumer: Guard<Consumer>,
) -> c_int {
    let Ok(count @ 1..) = usize::try_from(count) else { return 0 };
    // SAFETY: the arguments are those of `poll_cq`.
    let polled =
        cq.queue.poll(&mut consumer, unsafe { slice::from_raw_parts_mut(out, count) }, |_| ());
    drop(consumer);
    polled.map_or_else(|error| -refuse("ibv_poll_cq", error), |polled| polled as c_int)
}

/// The completion that an extended CQ's readers describe.
#[derive(Default)]
pub struct Current {
    wc: Wc,
    timestamp: u64,
}

pub fn ops<F: Family>() -> PollOps<Cq<F>> {
    macro_rules! reader {
        ($type:ty, |$current:ident| $value:expr) => {{
            extern "C" fn read<F: Family>(cq: Started<Cq<F>>) -> $type {
                let $current = resume(&cq);
                let value = $value;
                $current.keep();
                value
            }
            read
        }};
    }
    PollOps {
        start_poll,
        next_poll,
        end_poll,
        read_opcode: reader!(crate::completion::WcOpcode, |current| current.wc.opcode),
        read_vendor_err: reader!(u32, |current| current.wc.vendor_err),
        read_byte_len: reader!(u32, |current| current.wc.byte_len),
        read_imm_data: reader!(u32, |current| current.wc.imm_data),
        read_qp_num: reader!(u32, |current| current.wc.qp_num),
        read_src_qp: reader!(u32, |current| current.wc.src_qp),
        read_wc_flags: reader!(u32, |current| current.wc.wc_flags),
        read_slid: reader!(u32, |current| current.wc.slid.into()),
        read_sl: reader!(u8, |current| current.wc.sl),
        read_dlid_path_bits: reader!(u8, |current| current.wc.dlid_path_bits),
        read_completion_ts: reader!(u64, |current| current.timestamp),
    }
}

#[inline(always)]
fn resume<'a, F: Family>(cq: &Started<'a, Cq<F>>) -> Guard<'a, Current> {
    // SAFETY: `start_poll` kept the guard, and each call but `end_poll` keeps it again.
    unsafe { cq.get().current.resume() }
}

/// If it finds a completion, it keeps the lock on the current one until `end_poll`.
///
/// The lock on the ring is held only inside each call. So between them the program may create,
/// modify and destroy queues on this CQ, or arm it.
extern "C" fn start_poll<F: Family>(cq: &Cq<F>, comp_mask: &u32) -> c_int {
    if *comp_mask == 0
        && let Some(current) = cq.current.try_lock_as_first_owner()
    {
        return advance(cq, current.into_any(), true);
    }
    check_and_start(cq, comp_mask)
}

#[inline(never)]
extern "C" fn check_and_start<F: Family>(cq: &Cq<F>, comp_mask: &u32) -> c_int {
    if *comp_mask != 0 {
        return refuse("ibv_start_poll", Error::invalid("comp_mask", *comp_mask, "it must be 0"));
    }
    lock_and_advance(cq, cq.current.lock_inline(), true)
}

extern "C" fn next_poll<F: Family>(cq: Started<Cq<F>>) -> c_int {
    advance(cq.get(), resume(&cq), false)
}

extern "C" fn end_poll<F: Family>(cq: Started<Cq<F>>) {
    drop(resume(&cq));
}

/// Makes the next completion the current one. Like `poll_cq`, it jumps elsewhere rather than call.
#[inline(always)]
fn advance<F: Family>(cq: &Cq<F>, mut current: Guard<Current>, is_first: bool) -> c_int {
    let Current { wc, timestamp } = &mut *current;
    let polled = cq.queue.consumer.try_lock_as_first_owner().and_then(|mut consumer| {
        cq.queue.poll_one(&mut consumer, wc, true, note_time::<F>(timestamp))
    });
    match polled {
        Some(has_one) => conclude(cq, current, if has_one { 0 } else { libc::ENOENT }, is_first),
        None => lock_and_advance(cq, current, is_first),
    }
}

#[inline(never)]
extern "C" fn lock_and_advance<F: Family>(
    cq: &Cq<F>,
    mut current: Guard<Current>,
    is_first: bool,
) -> c_int {
    let Current { wc, timestamp } = &mut *current;
    let (out, inspect) = (slice::from_mut(wc), note_time::<F>(timestamp));
    let polled = cq.queue.poll(&mut cq.queue.consumer.lock_inline(), out, inspect);
    let status = match polled {
        Ok(0) => libc::ENOENT,
        Ok(_) => 0,
        Err(error) => refuse("ibv_next_poll", error),
    };
    conclude(cq, current, status, is_first)
}

#[inline(always)]
fn note_time<F: Family>(timestamp: &mut u64) -> impl FnMut(Cqe) {
    |cqe| *timestamp = <F::Cq as CqFormat>::Cqe::timestamp(cqe)
}

/// No `end_poll` follows a `start_poll` that fails, so that alone gives the lock up.
#[inline(always)]
fn conclude<F: Family>(
    cq: &Cq<F>,
    current: Guard<Current>,
    status: c_int,
    is_first: bool,
) -> c_int {
    if status == 0 {
        let (raw, wc) = (cq.raw.get(), &current.wc);
        // SAFETY: these two fields belong to the thread that holds the lock on the current completion.
        unsafe { ((*raw).wr_id, (*raw).status) = (wc.wr_id, wc.status) };
    }
    if status == 0 || !is_first {
        current.keep();
    }
    status
}
