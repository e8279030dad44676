//! The verbs that only ConnectX has.
#![expect(unsafe_code)]

use std::ffi::c_int;

use super::{ConnectX, wq};
use crate::endian::{Be32, Be64};
use crate::error::{Error, Result};
use crate::ibv::ops::{ContextOps, Flow, Mr, Mw, RwqIndTable, Xrcd};
use crate::ibv::refusal::{created, explain, status};
use crate::ibv::verbs::{MwBind, Opaque, ValuesEx};
use crate::ibv::wr::PostedSend;
use crate::ibv::{Owned, Registration};
use crate::provider::{self, Cq, Pd, Qp, Srq, post};
use crate::request::Access;

type Context = &'static provider::Opened<ConnectX>;

pub fn ops() -> ContextOps<ConnectX> {
    ContextOps {
        query_rt_values: Some(query_rt_values),
        rereg_mr: Some(rereg_mr),
        alloc_mw: Some(alloc_mw),
        bind_mw: Some(bind_mw),
        dealloc_mw: Some(dealloc_mw),
        modify_cq: Some(modify_cq),
        open_xrcd: Some(open_xrcd),
        close_xrcd: Some(close_xrcd),
        get_srq_num: Some(get_srq_num),
        open_qp: Some(open_qp),
        create_flow: Some(create_flow),
        destroy_flow: Some(destroy_flow),
        create_wq: Some(wq::create_wq),
        modify_wq: Some(wq::modify_wq),
        destroy_wq: Some(wq::destroy_wq),
        create_rwq_ind_table: Some(create_rwq_ind_table),
        destroy_rwq_ind_table: Some(destroy_rwq_ind_table),
        ..provider::common_ops()
    }
}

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

extern "C" fn query_rt_values(context: Context, values: &mut ValuesEx) -> c_int {
    let result = match std::mem::take(&mut values.comp_mask) {
        0 => Ok(()),
        ValuesEx::RAW_CLOCK => read_clock(&context.family).map(|ticks| {
            // Verbs has the count stand in the place of the nanoseconds.
            let raw_clock = libc::timespec { tv_sec: 0, tv_nsec: ticks.cast_signed() };
            *values = ValuesEx { comp_mask: ValuesEx::RAW_CLOCK, raw_clock };
        }),
        mask => Err(Error::invalid("comp_mask", mask, "only the raw clock (1) can be read")),
    };
    status("ibv_query_rt_values_ex", result)
}

extern "C" fn rereg_mr(
    mr: &Mr,
    flags: u32,
    pd: Option<&Pd<ConnectX>>,
    start: usize,
    length: usize,
    access: Access,
) -> c_int {
    let range = Registration { start, length, iova: start as u64, access };
    status("ibv_rereg_mr", mr.rereg_mr(&mr.raw, flags, pd.map(|pd| &pd.raw), range))
}

extern "C" fn alloc_mw(pd: &'static Pd<ConnectX>, mw_type: u32) -> Option<Box<Mw>> {
    let kernel = &pd.context.kernel;
    let find_rule = || match mw_type {
        1 | 2 => Ok(()),
        _ => Err(Error::invalid("type", mw_type, "a window is of type 1 or 2")),
    };
    let mw = Mw::create(kernel, |raw| kernel.alloc_mw(raw, &pd.raw, mw_type).map(|()| kernel));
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

extern "C" fn dealloc_mw(mw: Owned<Mw>) -> c_int {
    mw.destroy("ibv_dealloc_mw", |mw| mw.dealloc_mw(&mw.raw))
}

extern "C" fn modify_cq(cq: &Cq<ConnectX>, attr: &Opaque) -> c_int {
    status("ibv_modify_cq", cq.context.kernel.modify_cq(&cq.raw, attr))
}

extern "C" fn open_xrcd(context: Context, attr: &Opaque) -> Option<Box<Xrcd>> {
    let kernel = &context.kernel;
    created(
        "ibv_open_xrcd",
        Xrcd::create(kernel, |raw| kernel.open_xrcd(raw, attr).map(|()| kernel)),
    )
}

extern "C" fn close_xrcd(xrcd: Owned<Xrcd>) -> c_int {
    xrcd.destroy("ibv_close_xrcd", |xrcd| xrcd.close_xrcd(&xrcd.raw))
}

extern "C" fn get_srq_num(srq: &Srq<ConnectX>, srqn: &mut u32) -> c_int {
    let basic = Error::Lacks { feature: "number for an SRQ that is not an XRC SRQ" };
    status("ibv_get_srq_num", srq.xrc_cq.map(|_| *srqn = srq.srqn).ok_or(basic))
}

extern "C" fn open_qp(context: Context, attr: &Opaque) -> Option<Box<Qp<ConnectX>>> {
    created("ibv_open_qp", Qp::open(context, attr))
}

extern "C" fn create_flow(qp: &Qp<ConnectX>, attr: &Opaque) -> Option<Box<Flow>> {
    let kernel = &qp.context.kernel;
    let flow = Flow::create(kernel, |raw| kernel.create_flow(raw, &qp.raw, attr).map(|()| kernel));
    created("ibv_create_flow", flow)
}

extern "C" fn destroy_flow(flow: Owned<Flow>) -> c_int {
    flow.destroy("ibv_destroy_flow", |flow| flow.destroy_flow(&flow.raw))
}

extern "C" fn create_rwq_ind_table(context: Context, attr: &Opaque) -> Option<Box<RwqIndTable>> {
    let kernel = &context.kernel;
    let table =
        RwqIndTable::create(kernel, |raw| kernel.create_rwq_ind_table(raw, attr).map(|()| kernel));
    created("ibv_create_rwq_ind_table", table)
}

extern "C" fn destroy_rwq_ind_table(table: Owned<RwqIndTable>) -> c_int {
    table.destroy("ibv_destroy_rwq_ind_table", |table| table.destroy_rwq_ind_table(&table.raw))
}
