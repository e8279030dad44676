//! `struct verbs_context_ops`: the signature of each verb, and the verbs that every family has.
//!
//! They take references to our objects where C passes pointers. That holds because libibverbs calls
//! a context's functions only with objects of that context, and every object starts with its C
//! structure. Objects that attributes name are not covered by that; see [`Object::named`].
#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use super::ah::Ah;
use super::pd::Td;
use super::{Context, Cq, Family, Opened, Pd, Qp, QueuePair, Srq, context, cq, mr, poll, post, qp};
use crate::completion::Wc;
use crate::error::Result;
use crate::heap::Box;
use crate::ibv::ops::BadWr;
use crate::ibv::refusal::{self, Outcome};
use crate::ibv::verbs::{self, Opaque, ParentDomainInitAttr, Ptr, QpAttr, QpInitAttr};
use crate::ibv::wr::{PostedRecv, PostedSend};
use crate::ibv::{self, Function, Installed, Kernel, KernelObject, Object, Owned, Verb};
use crate::request::{Access, AhAttr};

pub type Mr = KernelObject<verbs::Mr>;
pub type Mw = KernelObject<verbs::Mw>;
pub type Xrcd = KernelObject<verbs::Xrcd>;
pub type Flow = KernelObject<verbs::Flow>;
pub type RwqIndTable = KernelObject<verbs::RwqIndTable>;
pub type Wq<F> = Object<verbs::Wq, QueuePair<F>>;

/// An object for the program.
type New<T> = Result<Box<T>>;

/// Makes [`ContextOps`] from the signatures. C calls the `extern` verbs directly. For each of the
/// others it gets a function that turns the `Result` into a status or a pointer.
macro_rules! context_ops {
    (
        extern "C" { $($direct:ident($($c_type:ty),*) $(-> $c_result:ty)?;)* }
        $($verb:ident($($argument:ident: $type:ty),*) -> $result:ty;)*
    ) => {
        /// libibverbs refuses the verbs that are `None`.
        pub struct ContextOps<F: Family> {
            $(pub $direct: Option<unsafe extern "C" fn($($c_type),*) $(-> $c_result)?>,)*
            $(pub $verb: Option<unsafe fn($($type),*) -> $result>,)*
        }

        impl<F: Family> ContextOps<F> {
            const NONE: Self = Self { $($direct: None,)* $($verb: None,)* };
        }

        $(unsafe extern "C" fn $verb<F: Family>($($argument: $type),*) -> <$result as Outcome>::C {
            let Some(verb) = F::OPS.$verb else { return Default::default() };
            // SAFETY: the arguments are those that libibverbs passes for this verb.
            unsafe { verb($($argument),*) }.into_c(concat!("ibv_", stringify!($verb)))
        })*

        fn function_for<F: Family>(verb: Verb) -> Option<Function> {
            match verb {
                $(Verb::$direct => F::OPS.$direct.map(|function| function as Function),)*
                $(Verb::$verb => F::OPS.$verb.and(Some($verb::<F> as Function)),)*
                _ => None,
            }
        }
    };
}

context_ops! {
    extern "C" {
        // The data path.
        post_send(&Qp<F>, Option<&PostedSend>, BadWr<PostedSend>) -> c_int;
        post_recv(&Qp<F>, Option<&PostedRecv>, BadWr<PostedRecv>) -> c_int;
        post_srq_recv(&Srq<F>, Option<&PostedRecv>, BadWr<PostedRecv>) -> c_int;
        bind_mw(&Qp<F>, &'static Mw, &verbs::MwBind) -> c_int;
        poll_cq(&Cq<F>, c_int, *mut Wc) -> c_int;
        req_notify_cq(&Cq<F>, c_int) -> c_int;
        cq_event(&Cq<F>);

        // These explain the kernel's refusals, or programs know them by another name.
        query_device_ex(&Opened<F>, Option<&Opaque>, *mut MaybeUninit<u8>, usize) -> c_int;
        query_port(&Opened<F>, u8, *mut c_void) -> c_int;
        query_rt_values(&'static Opened<F>, &mut verbs::ValuesEx) -> c_int;
        reg_mr(&'static Pd<F>, usize, usize, u64, Access) -> Option<Box<Mr>>;
        alloc_mw(&'static Pd<F>, u32) -> Option<Box<Mw>>;
        modify_qp(&Qp<F>, &QpAttr, u32) -> c_int;
    }

    alloc_pd(context: &'static Opened<F>) -> New<Pd<F>>;
    alloc_parent_domain(context: &'static Opened<F>, attr: &ParentDomainInitAttr) -> New<Pd<F>>;
    dealloc_pd(pd: Owned<Pd<F>>) -> Result<()>;
    alloc_td(context: &Opened<F>, comp_mask: &u32) -> New<Td>;
    dealloc_td(td: Owned<Td>) -> Result<()>;
    open_xrcd(context: &'static Opened<F>, attr: &Opaque) -> New<Xrcd>;
    close_xrcd(xrcd: Owned<Xrcd>) -> Result<()>;

    rereg_mr(
        mr: &Mr, flags: u32, pd: Option<&Pd<F>>, addr: usize, length: usize, access: Access
    ) -> Result<()>;
    dereg_mr(mr: Owned<Mr>) -> Result<()>;
    dealloc_mw(mw: Owned<Mw>) -> Result<()>;
    create_ah(pd: &'static Pd<F>, attr: &AhAttr) -> New<Ah<F>>;
    destroy_ah(ah: Owned<Ah<F>>) -> Result<()>;

    create_cq(context: &'static Opened<F>, cqe: u32, channel: Ptr, comp_vector: u32) -> New<Cq<F>>;
    create_cq_ex(context: &'static Opened<F>, attr: &verbs::CqInitAttrEx) -> New<Cq<F>>;
    resize_cq(cq: &Cq<F>, cqe: u32) -> Result<()>;
    modify_cq(cq: &Cq<F>, attr: &Opaque) -> Result<()>;
    destroy_cq(cq: Owned<Cq<F>>) -> Result<()>;

    create_srq(pd: &'static Pd<F>, attr: &mut verbs::SrqInitAttr) -> New<Srq<F>>;
    create_srq_ex(context: &'static Opened<F>, attr: &mut verbs::SrqInitAttrEx) -> New<Srq<F>>;
    modify_srq(srq: &Srq<F>, attr: &mut verbs::SrqAttr, mask: u32) -> Result<()>;
    query_srq(srq: &Srq<F>, attr: &mut verbs::SrqAttr) -> Result<()>;
    get_srq_num(srq: &Srq<F>, srqn: &mut u32) -> Result<()>;
    destroy_srq(srq: Owned<Srq<F>>) -> Result<()>;

    create_qp(pd: &'static Pd<F>, attr: &mut QpInitAttr) -> New<Qp<F>>;
    create_qp_ex(context: &'static Opened<F>, attr: *mut verbs::QpInitAttrEx) -> New<Qp<F>>;
    open_qp(context: &'static Opened<F>, attr: &Opaque) -> New<Qp<F>>;
    query_qp(qp: &Qp<F>, attr: &mut QpAttr, mask: u32, init: &mut QpInitAttr) -> Result<()>;
    attach_mcast(qp: &Qp<F>, gid: &Opaque, lid: u16) -> Result<()>;
    detach_mcast(qp: &Qp<F>, gid: &Opaque, lid: u16) -> Result<()>;
    destroy_qp(qp: Owned<Qp<F>>) -> Result<()>;

    create_flow(qp: &Qp<F>, attr: &Opaque) -> New<Flow>;
    destroy_flow(flow: Owned<Flow>) -> Result<()>;
    create_wq(context: &'static Opened<F>, attr: &mut verbs::WqInitAttr) -> New<Wq<F>>;
    modify_wq(wq: &Wq<F>, attr: &verbs::WqAttr) -> Result<()>;
    destroy_wq(wq: Owned<Wq<F>>) -> Result<()>;
    create_rwq_ind_table(context: &'static Opened<F>, attr: &Opaque) -> New<RwqIndTable>;
    destroy_rwq_ind_table(table: Owned<RwqIndTable>) -> Result<()>;
}

impl<F: Family> ContextOps<F> {
    /// The verbs that every family has.
    pub const COMMON: Self = Self {
        post_send: Some(post::post_send),
        post_recv: Some(post::post_recv),
        post_srq_recv: Some(post::post_srq_recv),
        poll_cq: Some(poll::poll_cq),
        req_notify_cq: Some(cq::req_notify_cq),
        cq_event: Some(cq::cq_event),

        query_device_ex: Some(context::query_device),
        query_port: Some(context::query_port),

        alloc_pd: Some(|context| Pd::new(context)),
        alloc_parent_domain: Some(|context, attr| Pd::new_parent(context, attr)),
        dealloc_pd: Some(|pd| pd.free_after(Pd::dealloc)),
        alloc_td: Some(|context, &comp_mask| Td::new(&context.kernel, comp_mask)),
        dealloc_td: Some(|td| td.free_after(Td::dealloc)),
        reg_mr: Some(mr::reg_mr),
        dereg_mr: Some(|mr| mr.destroy(Kernel::dereg_mr)),
        create_ah: Some(Ah::new),
        destroy_ah: Some(|ah| ah.free_after(|_| Ok(()))),

        create_cq: Some(|context, cqe, channel, comp_vector| {
            Cq::new(
                context,
                &verbs::CqInitAttrEx { cqe, channel, comp_vector, ..Default::default() },
            )
        }),
        create_cq_ex: Some(|context, attr| Cq::new_ex(context, attr)),
        resize_cq: Some(Cq::resize),
        destroy_cq: Some(|cq| cq.free_after(|cq| cq.context.kernel.destroy_cq(&cq.raw))),

        create_srq: Some(Srq::new_basic),
        create_srq_ex: Some(|context, attr| Srq::new(context, attr)),
        modify_srq: Some(|srq, attr, mask| srq.context.kernel.modify_srq(&srq.raw, attr, mask)),
        query_srq: Some(Srq::query),
        destroy_srq: Some(|srq| srq.free_after(Srq::destroy)),

        create_qp: Some(Qp::new_basic),
        // SAFETY: it is the program's structure.
        create_qp_ex: Some(|context, attr| unsafe {
            Qp::new_ex(context, attr, Default::default())
        }),
        modify_qp: Some(qp::modify_qp),
        query_qp: Some(Qp::query),
        attach_mcast: Some(|qp, gid, lid| qp.context.kernel.attach_mcast(&qp.raw, gid, lid)),
        detach_mcast: Some(|qp, gid, lid| qp.context.kernel.detach_mcast(&qp.raw, gid, lid)),
        destroy_qp: Some(|qp| qp.free_after(|qp| qp.destroy(|kernel| kernel.destroy_qp(&qp.raw)))),
        ..Self::NONE
    };
}

/// Makes a context that the family has set up ready for the program.
pub fn install<F: Family>(context: Context<F>) -> Result<Installed> {
    refusal::prepare_thread();
    // SAFETY: `function_for` takes each verb's signature from its declaration in this file.
    Ok(unsafe { ibv::install(Box::new(context)?, function_for::<F>) })
}
