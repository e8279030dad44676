//! Creating, changing and destroying SRQs and QPs.

use std::ffi::c_int;
use std::ptr;

use super::context::Opened;
use super::outcome::{Returned, created, status};
use super::work_request;
use crate::Result;
use crate::family::Family;
use crate::object::{Context, Pd, Qp, Srq};
use crate::sys::attributes::{self, BasicQpInit, BasicSrqInit, Opaque, QpInit, SrqInit, SrqSizes};

pub extern "C" fn create_srq<F: Family>(
    pd: &Pd<F>,
    basic: &mut BasicSrqInit,
) -> Option<Box<Srq<F>>> {
    let BasicSrqInit { srq_context, attr } = *basic;
    let init = SrqInit {
        srq_context,
        attr,
        comp_mask: SrqInit::HAS_PD,
        pd: (&pd.raw).into(),
        ..SrqInit::default()
    };
    created("ibv_create_srq", Srq::create(pd.context, init, &mut basic.attr))
}

pub extern "C" fn create_srq_ex<F: Family>(
    opened: &Opened<F>,
    init: &mut SrqInit,
) -> Option<Box<Srq<F>>> {
    created("ibv_create_srq_ex", Srq::create(opened.get(), *init, &mut init.attr))
}

pub extern "C" fn modify_srq<F: Family>(srq: &Srq<F>, sizes: &mut SrqSizes, mask: u32) -> c_int {
    status("ibv_modify_srq", srq.context.kernel.modify_srq(&srq.raw, sizes, mask))
}

pub extern "C" fn query_srq<F: Family>(srq: &Srq<F>, sizes: &mut SrqSizes) -> c_int {
    status("ibv_query_srq", srq.query(sizes))
}

pub extern "C" fn destroy_srq<F: Family>(srq: Returned<Srq<F>>) -> c_int {
    srq.destroy("ibv_destroy_srq")
}

pub extern "C" fn create_qp<F: Family>(pd: &Pd<F>, basic: &mut BasicQpInit) -> Option<Box<Qp<F>>> {
    let BasicQpInit { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *basic;
    let (comp_mask, context, pd) = (QpInit::HAS_PD, pd.context, (&pd.raw).into());
    let init = QpInit {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask,
        pd,
        ..QpInit::default()
    };
    let qp = Qp::create(context, init, Default::default());
    created("ibv_create_qp", qp.inspect(|qp| basic.cap = qp.granted()))
}

pub unsafe extern "C" fn create_qp_ex<F: Family>(
    opened: &Opened<F>,
    init: *mut QpInit,
) -> Option<Box<Qp<F>>> {
    // SAFETY: it is the program's structure.
    created("ibv_create_qp_ex", unsafe {
        create_extended_qp(opened.get(), init, Default::default())
    })
}

/// # Safety
/// `init` is a `struct ibv_qp_init_attr_ex`, at least as far as its mask says.
pub unsafe fn create_extended_qp<F: Family>(
    context: &'static Context<F>,
    init: *mut QpInit,
    options: F::QpOptions,
) -> Result<Box<Qp<F>>> {
    // A program that was built before the last member was added has a shorter structure.
    let mut copy = QpInit::default();
    // SAFETY: the caller's promise.
    unsafe {
        let length = match (*init).comp_mask & QpInit::HAS_SEND_OPS {
            0 => memoffset::offset_of!(QpInit, send_ops_flags),
            _ => size_of::<QpInit>(),
        };
        ptr::copy_nonoverlapping(init.cast::<u8>(), (&raw mut copy).cast(), length);
    }
    let qp = Qp::create(context, copy, options)?;
    // SAFETY: as above.
    unsafe { (*init).cap = qp.granted() };
    if qp.batch.is_some() {
        context.kernel.library().extend_qp(&qp.raw, work_request::functions::<F>());
    }
    Ok(qp)
}

pub extern "C" fn modify_qp<F: Family>(
    qp: &Qp<F>,
    attributes: &attributes::Qp,
    mask: u32,
) -> c_int {
    status("ibv_modify_qp", qp.modify(attributes, mask))
}

pub extern "C" fn query_qp<F: Family>(
    qp: &Qp<F>,
    attributes: &mut attributes::Qp,
    mask: u32,
    init: &mut BasicQpInit,
) -> c_int {
    status("ibv_query_qp", qp.query(attributes, mask, init))
}

pub extern "C" fn destroy_qp<F: Family>(qp: Returned<Qp<F>>) -> c_int {
    qp.destroy("ibv_destroy_qp")
}

pub extern "C" fn attach_mcast<F: Family>(qp: &Qp<F>, gid: &Opaque, lid: u16) -> c_int {
    status("ibv_attach_mcast", qp.context.kernel.attach_mcast(&qp.raw, gid, lid))
}

pub extern "C" fn detach_mcast<F: Family>(qp: &Qp<F>, gid: &Opaque, lid: u16) -> c_int {
    status("ibv_detach_mcast", qp.context.kernel.detach_mcast(&qp.raw, gid, lid))
}
