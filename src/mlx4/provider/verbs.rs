//! The verbs that only ConnectX has.
#![expect(unsafe_code)]

use std::ffi::c_int;

use super::ConnectX;
use super::wq::Wq;
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result};
use crate::heap::Box;
use crate::ibv::Kernel;
use crate::ibv::refusal::{Outcome, explain};
use crate::ibv::verbs::{MwBind, ValuesEx};
use crate::ibv::wr::PostedSend;
use crate::provider::ops::{ContextOps, Flow, Mw, RwqIndTable, Xrcd};
use crate::provider::{Opened, Pd, Qp, post};

pub const OPS: ContextOps<ConnectX> = ContextOps {
    query_rt_values: Some(query_rt_values),
    modify_cq: Some(|cq, attr| cq.context.kernel.modify_cq(&cq.raw, attr)),
    rereg_mr: Some(|mr, flags, pd, addr, length, access| {
        mr.rereg_mr(&mr.raw, flags, addr, length, addr as u64, access, pd.map(|pd| &pd.raw))
    }),

    alloc_mw: Some(alloc_mw),
    bind_mw: Some(bind_mw),
    dealloc_mw: Some(|mw| mw.destroy(Kernel::dealloc_mw)),

    open_xrcd: Some(|context, attr| {
        Xrcd::new(&context.kernel, |kernel, xrcd| kernel.open_xrcd(xrcd, attr))
    }),
    close_xrcd: Some(|xrcd| xrcd.destroy(Kernel::close_xrcd)),
    open_qp: Some(|context, attr| Qp::open(context, attr)),
    get_srq_num: Some(|srq, srqn| {
        let basic = Error::Lacks { feature: "number for an SRQ that is not an XRC SRQ" };
        srq.xrc_cq.map(|_| *srqn = srq.srqn).ok_or(basic)
    }),

    create_flow: Some(|qp, attr| {
        Flow::new(&qp.context.kernel, |kernel, flow| kernel.create_flow(&qp.raw, flow, attr))
    }),
    destroy_flow: Some(|flow| flow.destroy(Kernel::destroy_flow)),
    create_wq: Some(|context, attr| Wq::new(context, attr)),
    modify_wq: Some(Wq::modify),
    destroy_wq: Some(|wq| wq.free_after(|wq| wq.destroy(|kernel| kernel.destroy_wq(&wq.raw)))),
    create_rwq_ind_table: Some(|context, attr| {
        RwqIndTable::new(&context.kernel, |kernel, table| {
            kernel.create_rwq_ind_table(kernel.context(), attr, table)
        })
    }),
    destroy_rwq_ind_table: Some(|table| table.destroy(Kernel::destroy_rwq_ind_table)),
    ..ContextOps::COMMON
};

/// The count of the clock that timestamps completions.
fn read_clock(card: &'static ConnectX) -> Result<u64> {
    let (page, offset) = card.clock.as_ref().ok_or(Error::Lacks { feature: "clock" })?;
    let [high, low] = [0, 4].map(|word| page.register::<Be32>(offset + word));
    let (before, mut ticks, after) = (high.read(), low.read(), high.read());
    // The low word wrapped at some point, and will not again for seconds.
    if before != after {
        ticks = low.read();
    }
    Ok(Be64::pair(after, ticks).get())
}

extern "C" fn query_rt_values(context: &'static Opened<ConnectX>, values: &mut ValuesEx) -> c_int {
    let result = match std::mem::take(&mut values.comp_mask) {
        0 => Ok(()),
        ValuesEx::RAW_CLOCK => read_clock(&context.family).map(|ticks| {
            // Verbs has the count stand in the place of the nanoseconds.
            let raw_clock = libc::timespec { tv_sec: 0, tv_nsec: ticks.cast_signed() };
            *values = ValuesEx { comp_mask: ValuesEx::RAW_CLOCK, raw_clock };
        }),
        mask => Err(Error::invalid("comp_mask", mask, "only the raw clock (1) can be read")),
    };
    result.into_c("ibv_query_rt_values_ex")
}

extern "C" fn alloc_mw(pd: &'static Pd<ConnectX>, mw_type: u32) -> Option<Box<Mw>> {
    let find_rule = || match mw_type {
        1 | 2 => Ok(()),
        _ => Err(Error::invalid("type", mw_type, "a window is of type 1 or 2")),
    };
    let mw = Mw::new(&pd.context.kernel, |kernel, mw| kernel.alloc_mw(&pd.raw, mw_type, mw));
    mw.map_err(|error| explain("ibv_alloc_mw", error, find_rule)).ok()
}

/// Binds a window of type 1, whose next key the provider chooses.
extern "C" fn bind_mw(qp: &Qp<ConnectX>, mw: &'static Mw, bind: &MwBind) -> c_int {
    let rkey = mw.raw.rkey() & !0xff | mw.raw.rkey().wrapping_add(1) & 0xff;
    let status = post::post_send(qp, Some(&PostedSend::bind(&mw.raw, rkey, bind)), None);
    if status == 0 {
        // SAFETY: verbs lets nothing else use a window while it is being bound.
        unsafe { (*mw.raw.get()).rkey = rkey };
    }
    status
}
