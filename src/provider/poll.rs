//! `ibv_poll_cq`, and the extended CQ's way of polling.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::slice;

use super::{Cq, Family};
use crate::completion::Wc;
use crate::error::{Error, unlikely};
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
        if count == 1
            && let Some(has_one) = cq.queue.poll_one(&mut consumer, &mut *out, |_| ())
        {
            return has_one.into();
        }
        poll_several(cq, count, out, consumer.into_any())
    }
}

#[inline(never)]
unsafe extern "C" fn lock_and_poll<F: Family>(cq: &Cq<F>, count: c_int, out: *mut Wc) -> c_int {
    // SAFETY: the arguments are those of `poll_cq`.
    unsafe { poll_several(cq, count, out, cq.queue.consumer.lock_inline()) }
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
    if *comp_mask != 0 {
        return refuse("ibv_start_poll", Error::invalid("comp_mask", *comp_mask, "it must be 0"));
    }
    let mut current = cq.current.lock_inline();
    let status = advance(cq, &mut current);
    if status == 0 {
        current.keep();
    }
    status
}

extern "C" fn next_poll<F: Family>(cq: Started<Cq<F>>) -> c_int {
    let mut current = resume(&cq);
    let status = advance(cq.get(), &mut current);
    current.keep();
    status
}

extern "C" fn end_poll<F: Family>(cq: Started<Cq<F>>) {
    drop(resume(&cq));
}

/// Makes the next completion the current one.
#[inline(always)]
fn advance<F: Family>(cq: &Cq<F>, current: &mut Current) -> c_int {
    let Current { wc, timestamp } = current;
    let mut note_time = |cqe: Cqe| *timestamp = <F::Cq as CqFormat>::Cqe::timestamp(cqe);
    let mut consumer = cq.queue.consumer.lock_inline();
    let polled =
        cq.queue.poll_one(&mut consumer, wc, &mut note_time).map(Ok).unwrap_or_else(|| {
            unlikely();
            cq.queue.poll(&mut consumer, slice::from_mut(wc), note_time).map(|count| count > 0)
        });
    drop(consumer);
    match polled {
        Ok(true) => {
            let (raw, wc) = (cq.raw.get(), &current.wc);
            // SAFETY: these two fields belong to the thread that holds the lock on the current completion.
            unsafe { ((*raw).wr_id, (*raw).status) = (wc.wr_id, wc.status) };
            0
        }
        Ok(false) => libc::ENOENT,
        Err(error) => refuse("ibv_next_poll", error),
    }
}
