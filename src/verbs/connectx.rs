//! The verbs that only ConnectX has.

use std::ffi::c_int;

use super::Verbs;
use super::context::Opened;
use super::outcome::{Returned, created, status};
use super::receive::{self, Target};
use super::send;
use super::table::set_verbs;
use crate::Error;
use crate::mlx4::{ConnectX, Wq};
use crate::object::{Cq, KernelObject, Mr, Pd, Qp, Srq};
use crate::queue::Post;
use crate::request::SendRequest;
use crate::sys::attributes::{self, Opaque, Values, WqInit};
use crate::sys::request::{PostedSend, TypeOneBind};
use crate::sys::{Function, Registration, objects};

type Device = Opened<ConnectX>;
type Window = KernelObject<objects::Mw>;
type Xrcd = KernelObject<objects::Xrcd>;
type Flow = KernelObject<objects::Flow>;
type Table = KernelObject<objects::IndirectionTable>;

impl Verbs {
    pub fn add_connectx(&mut self) {
        set_verbs!(
            self,
            query_rt_values: query_clock,
            rereg_mr: rereg_mr,
            alloc_mw: alloc_mw,
            bind_mw: bind_mw,
            dealloc_mw: dealloc_mw,
            modify_cq: modify_cq,
            open_xrcd: open_xrcd,
            close_xrcd: close_xrcd,
            get_srq_num: get_srq_num,
            open_qp: open_qp,
            create_flow: create_flow,
            destroy_flow: destroy_flow,
            create_wq: create_wq,
            modify_wq: modify_wq,
            destroy_wq: destroy_wq,
            create_rwq_ind_table: create_table,
            destroy_rwq_ind_table: destroy_table,
        );
    }
}

extern "C" fn query_clock(device: &Device, values: &mut Values) -> c_int {
    let mut query = || {
        match std::mem::take(&mut values.comp_mask) {
            0 => return Ok(()),
            Values::RAW_CLOCK => {}
            mask => {
                return Err(Error::invalid(
                    "comp_mask",
                    mask,
                    "only the raw clock (1) can be read",
                ));
            }
        }
        // Verbs has the count stand in the place of the nanoseconds.
        let tv_nsec = device.get().read_clock()?.cast_signed();
        *values = Values {
            comp_mask: Values::RAW_CLOCK,
            raw_clock: libc::timespec { tv_sec: 0, tv_nsec },
        };
        Ok(())
    };
    status("ibv_query_rt_values_ex", query())
}

extern "C" fn rereg_mr(
    mr: &Mr,
    flags: u32,
    pd: Option<&Pd<ConnectX>>,
    start: usize,
    length: usize,
    access: u32,
) -> c_int {
    let range = Registration { start, length, iova: start as u64, access };
    status("ibv_rereg_mr", mr.rereg_mr(&mr.raw, flags, pd.map(|pd| &pd.raw), range))
}

extern "C" fn alloc_mw(pd: &Pd<ConnectX>, kind: u32) -> Option<Box<Window>> {
    let kernel = pd.context.kernel;
    let window = Window::create(kernel, |window| kernel.alloc_mw(window, &pd.raw, kind));
    let explain = || {
        (!matches!(kind, 1 | 2)).then(|| Error::invalid("type", kind, "a window is of type 1 or 2"))
    };
    created("ibv_alloc_mw", window.map_err(|error| error.explained_by(explain)))
}

/// Binds a window of type 1, whose next key the provider chooses.
extern "C" fn bind_mw(qp: &Qp<ConnectX>, window: &Window, bind: &TypeOneBind) -> c_int {
    let old = window.raw.rkey();
    let rkey = old & !0xff | old.wrapping_add(1) & 0xff;
    // SAFETY: the window and the region are the program's, and outlive this call.
    let request = unsafe {
        let request = SendRequest::bind_raw(window.raw.get(), rkey, bind.bind_info);
        PostedSend::new(request.id(bind.wr_id).flags(bind.send_flags))
    };
    let status = send::post_for("ibv_bind_mw", qp, &request, None);
    if status == 0 {
        // SAFETY: verbs lets nothing else use a window while it is being bound.
        unsafe { (*window.raw.get()).rkey = rkey };
    }
    status
}

extern "C" fn dealloc_mw(window: Returned<Window>) -> c_int {
    window.destroy("ibv_dealloc_mw")
}

extern "C" fn modify_cq(cq: &Cq<ConnectX>, attributes: &Opaque) -> c_int {
    status("ibv_modify_cq", cq.context.kernel.modify_cq(&cq.raw, attributes))
}

extern "C" fn open_xrcd(device: &Device, attributes: &Opaque) -> Option<Box<Xrcd>> {
    let kernel = device.get().kernel;
    created("ibv_open_xrcd", Xrcd::create(kernel, |xrcd| kernel.open_xrcd(xrcd, attributes)))
}

extern "C" fn close_xrcd(xrcd: Returned<Xrcd>) -> c_int {
    xrcd.destroy("ibv_close_xrcd")
}

extern "C" fn get_srq_num(srq: &Srq<ConnectX>, out: &mut u32) -> c_int {
    status("ibv_get_srq_num", srq.xrc_number().map(|number| *out = number))
}

extern "C" fn open_qp(device: &Device, attributes: &Opaque) -> Option<Box<Qp<ConnectX>>> {
    created("ibv_open_qp", Qp::open(device.get(), attributes))
}

extern "C" fn create_flow(qp: &Qp<ConnectX>, rule: &Opaque) -> Option<Box<Flow>> {
    let kernel = qp.context.kernel;
    created("ibv_create_flow", Flow::create(kernel, |flow| kernel.create_flow(flow, &qp.raw, rule)))
}

extern "C" fn destroy_flow(flow: Returned<Flow>) -> c_int {
    flow.destroy("ibv_destroy_flow")
}

extern "C" fn create_wq(device: &Device, init: &mut WqInit) -> Option<Box<Wq>> {
    let wq = created("ibv_create_wq", Wq::create(device.get(), init))?;
    // SAFETY: the program has not seen it yet.
    unsafe { (*wq.raw.get()).post_recv = receive::post::<Wq> as Function };
    Some(wq)
}

extern "C" fn modify_wq(wq: &Wq, attributes: &attributes::Wq) -> c_int {
    status("ibv_modify_wq", wq.modify(attributes))
}

extern "C" fn destroy_wq(wq: Returned<Wq>) -> c_int {
    wq.destroy("ibv_destroy_wq")
}

extern "C" fn create_table(device: &Device, attributes: &Opaque) -> Option<Box<Table>> {
    let kernel = device.get().kernel;
    created(
        "ibv_create_rwq_ind_table",
        Table::create(kernel, |table| kernel.create_table(table, attributes)),
    )
}

extern "C" fn destroy_table(table: Returned<Table>) -> c_int {
    table.destroy("ibv_destroy_rwq_ind_table")
}

impl Target for Wq {
    const CALL: &str = "ibv_post_wq_recv";

    #[inline(always)]
    fn queue(&self) -> Option<&impl Post> {
        Some(&self.receive)
    }

    fn name(&self) -> (&'static str, u32) {
        ("WQ", self.raw.wq_num())
    }

    fn explain(&self, error: Error) -> Error {
        error.with_backlog(|| self.cq.backlog())
    }
}
