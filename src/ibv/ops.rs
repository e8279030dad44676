//! The tables of functions that libibverbs and programs call, with their signatures.
//!
//! They take references to our objects where C passes pointers. That holds because libibverbs calls
//! a context's functions only with objects of that context, and every object starts with its C
//! structure. Objects that attributes name are not covered by that; see [`Object::named`].

use std::any::TypeId;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use super::release::{VERB_COUNT, Verb};
use super::verbs::{self, Opaque, Ptr};
use super::wr::{AnyAh, DataBuf, PostedRecv, PostedSend};
use super::{Function, Kernel, Object, Opened, Owned};
use crate::completion::{Wc, WcOpcode};
use crate::endian::Be32;
use crate::request::{Access, AddressVector, AhAttr, Sge};

/// The state that a provider keeps behind each kind of object. Any thread may use any of them.
pub trait Objects: 'static {
    type Context: AsRef<Kernel> + Send + Sync;
    type Pd: Send + Sync;
    type Td: Send + Sync;
    type AhMemory: Send + Sync;
    type Cq: Send + Sync;
    type Srq: Send + Sync;
    type Qp: Send + Sync;
    type Wq: Send + Sync;
}

/// The vector comes first, so that posting need not know whose address handle it is.
#[repr(C)]
pub struct AhState<Memory>(pub AddressVector, pub Memory);

/// An object of which we keep nothing but the way to the kernel.
pub type KernelObject<H> = Object<H, &'static Kernel>;

type Context<O> = &'static Opened<<O as Objects>::Context>;
type Pd<O> = Object<verbs::Pd, <O as Objects>::Pd>;
type Td<O> = Object<verbs::Td, <O as Objects>::Td>;
type Ah<O> = Object<verbs::Ah, AhState<<O as Objects>::AhMemory>>;
type Cq<O> = Object<verbs::Cq, <O as Objects>::Cq>;
type Srq<O> = Object<verbs::Srq, <O as Objects>::Srq>;
type Qp<O> = Object<verbs::Qp, <O as Objects>::Qp>;
type Wq<O> = Object<verbs::Wq, <O as Objects>::Wq>;
pub type Mr = KernelObject<verbs::Mr>;
pub type Mw = KernelObject<verbs::Mw>;
pub type Xrcd = KernelObject<verbs::Xrcd>;
pub type Flow = KernelObject<verbs::Flow>;
pub type RwqIndTable = KernelObject<verbs::RwqIndTable>;

/// Where the program wants to hear which request was refused.
pub type BadWr<'a, Wr> = Option<&'a mut MaybeUninit<*const Wr>>;

/// The signature of each verb that posts a list.
pub type Post<Queue, Wr> = extern "C" fn(&Queue, Option<&Wr>, BadWr<Wr>) -> c_int;

macro_rules! context_ops {
    ($($verb:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// `struct verbs_context_ops`, by name. libibverbs refuses the verbs that are left out.
        pub struct ContextOps<O: Objects> {
            $(pub $verb: Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>,)*
        }

        impl<O: Objects> ContextOps<O> {
            pub const NONE: Self = Self { $($verb: None),* };

            fn get(&self, verb: Verb) -> Option<Function> {
                match verb {
                    $(Verb::$verb => self.$verb.map(|function| function as Function),)*
                    Verb::free_context => Some(free_context::<O::Context> as Function),
                    _ => None,
                }
            }
        }
    };
}

context_ops! {
    query_device_ex(Context<O>, Option<&Opaque>, *mut MaybeUninit<u8>, usize) -> c_int;
    query_port(Context<O>, u8, *mut c_void) -> c_int;
    query_rt_values(Context<O>, &mut verbs::ValuesEx) -> c_int;

    alloc_pd(Context<O>) -> Option<Box<Pd<O>>>;
    alloc_parent_domain(Context<O>, &verbs::ParentDomainInitAttr) -> Option<Box<Pd<O>>>;
    dealloc_pd(Owned<Pd<O>>) -> c_int;
    alloc_td(Context<O>, &u32) -> Option<Box<Td<O>>>;
    dealloc_td(Owned<Td<O>>) -> c_int;
    open_xrcd(Context<O>, &Opaque) -> Option<Box<Xrcd>>;
    close_xrcd(Owned<Xrcd>) -> c_int;

    reg_mr(&'static Pd<O>, usize, usize, u64, Access) -> Option<Box<Mr>>;
    rereg_mr(&Mr, u32, Option<&Pd<O>>, usize, usize, Access) -> c_int;
    dereg_mr(Owned<Mr>) -> c_int;
    alloc_mw(&'static Pd<O>, u32) -> Option<Box<Mw>>;
    bind_mw(&Qp<O>, &'static Mw, &verbs::MwBind) -> c_int;
    dealloc_mw(Owned<Mw>) -> c_int;
    create_ah(&'static Pd<O>, &AhAttr) -> Option<Box<Ah<O>>>;
    destroy_ah(Owned<Ah<O>>) -> c_int;

    create_cq(Context<O>, u32, Ptr, u32) -> Option<Box<Cq<O>>>;
    create_cq_ex(Context<O>, &verbs::CqInitAttrEx) -> Option<Box<Cq<O>>>;
    poll_cq(&Cq<O>, c_int, *mut Wc) -> c_int;
    req_notify_cq(&Cq<O>, c_int) -> c_int;
    cq_event(&Cq<O>);
    resize_cq(&Cq<O>, u32) -> c_int;
    modify_cq(&Cq<O>, &Opaque) -> c_int;
    destroy_cq(Owned<Cq<O>>) -> c_int;

    create_srq(&'static Pd<O>, &mut verbs::SrqInitAttr) -> Option<Box<Srq<O>>>;
    create_srq_ex(Context<O>, &mut verbs::SrqInitAttrEx) -> Option<Box<Srq<O>>>;
    modify_srq(&Srq<O>, &mut verbs::SrqAttr, u32) -> c_int;
    query_srq(&Srq<O>, &mut verbs::SrqAttr) -> c_int;
    get_srq_num(&Srq<O>, &mut u32) -> c_int;
    post_srq_recv(&Srq<O>, Option<&PostedRecv>, BadWr<PostedRecv>) -> c_int;
    destroy_srq(Owned<Srq<O>>) -> c_int;

    create_qp(&'static Pd<O>, &mut verbs::QpInitAttr) -> Option<Box<Qp<O>>>;
    create_qp_ex(Context<O>, *mut verbs::QpInitAttrEx) -> Option<Box<Qp<O>>>;
    open_qp(Context<O>, &Opaque) -> Option<Box<Qp<O>>>;
    modify_qp(&Qp<O>, &verbs::QpAttr, u32) -> c_int;
    query_qp(&Qp<O>, &mut verbs::QpAttr, u32, &mut verbs::QpInitAttr) -> c_int;
    post_send(&Qp<O>, Option<&PostedSend>, BadWr<PostedSend>) -> c_int;
    post_recv(&Qp<O>, Option<&PostedRecv>, BadWr<PostedRecv>) -> c_int;
    attach_mcast(&Qp<O>, &Opaque, u16) -> c_int;
    detach_mcast(&Qp<O>, &Opaque, u16) -> c_int;
    destroy_qp(Owned<Qp<O>>) -> c_int;

    create_flow(&Qp<O>, &Opaque) -> Option<Box<Flow>>;
    destroy_flow(Owned<Flow>) -> c_int;
    create_wq(Context<O>, &mut verbs::WqInitAttr) -> Option<Box<Wq<O>>>;
    modify_wq(&Wq<O>, &verbs::WqAttr) -> c_int;
    destroy_wq(Owned<Wq<O>>) -> c_int;
    create_rwq_ind_table(Context<O>, &Opaque) -> Option<Box<RwqIndTable>>;
    destroy_rwq_ind_table(Owned<RwqIndTable>) -> c_int;
}

/// A `verbs_context` with its state and its functions, which is ready for the program.
#[repr(transparent)]
pub struct Installed(pub(super) NonNull<c_void>);

/// Gives the context that `state` owns its functions, in this release's order.
pub fn install<O: Objects>(state: Box<O::Context>, ops: &ContextOps<O>) -> Installed {
    let kernel: &Kernel = (*state).as_ref();
    let (library, start) = (kernel.library(), kernel.verbs_context());
    let opened = kernel.context().get().cast::<Opened<O::Context>>();
    let mut table = [ptr::null(); VERB_COUNT];
    for (slot, &verb) in table.iter_mut().zip(library.release.verbs) {
        *slot = ops.get(verb).unwrap_or(ptr::null());
    }
    // SAFETY: `Kernel::open` left room for an `Opened`. The table is as long as the release's, and
    // each function has the signature of its verb.
    unsafe {
        (&raw mut (*opened).state).write(Box::leak(state).into());
        (&raw mut (*opened).state_type).write(TypeId::of::<O::Context>());
        (library.call.verbs_set_ops)(start.as_ptr(), table.as_ptr());
    }
    Installed(start)
}

unsafe extern "C" fn free_context<T>(opened: *mut Opened<T>) {
    // SAFETY: `install` leaked the box. The program has finished with the context, and with any
    // object that it left open.
    drop(unsafe { Box::from_raw((*opened).state.as_ptr()) });
}

/// The functions of `struct ibv_cq_ex`. `Polling` is the CQ between `ibv_start_poll` and `ibv_end_poll`.
#[repr(C)]
pub struct PollOps<C: 'static> {
    pub start_poll: extern "C" fn(&C, &u32) -> c_int,
    pub next_poll: extern "C" fn(Started<C>) -> c_int,
    pub end_poll: extern "C" fn(Started<C>),
    pub read_opcode: extern "C" fn(Started<C>) -> WcOpcode,
    pub read_vendor_err: extern "C" fn(Started<C>) -> u32,
    pub read_byte_len: extern "C" fn(Started<C>) -> u32,
    pub read_imm_data: extern "C" fn(Started<C>) -> u32,
    pub read_qp_num: extern "C" fn(Started<C>) -> u32,
    pub read_src_qp: extern "C" fn(Started<C>) -> u32,
    pub read_wc_flags: extern "C" fn(Started<C>) -> u32,
    pub read_slid: extern "C" fn(Started<C>) -> u32,
    pub read_sl: extern "C" fn(Started<C>) -> u8,
    pub read_dlid_path_bits: extern "C" fn(Started<C>) -> u8,
    pub read_completion_ts: extern "C" fn(Started<C>) -> u64,
}

/// The functions of `struct ibv_qp_ex`.
#[repr(C)]
pub struct WrOps<Q: 'static> {
    pub wr_atomic_cmp_swp: extern "C" fn(Started<Q>, u32, u64, u64, u64),
    pub wr_atomic_fetch_add: extern "C" fn(Started<Q>, u32, u64, u64),
    pub wr_bind_mw: extern "C" fn(Started<Q>, Ptr<verbs::Mw>, u32, &verbs::MwBindInfo),
    pub wr_local_inv: extern "C" fn(Started<Q>, u32),
    pub wr_rdma_read: extern "C" fn(Started<Q>, u32, u64),
    pub wr_rdma_write: extern "C" fn(Started<Q>, u32, u64),
    pub wr_rdma_write_imm: extern "C" fn(Started<Q>, u32, u64, Be32),
    pub wr_send: extern "C" fn(Started<Q>),
    pub wr_send_imm: extern "C" fn(Started<Q>, Be32),
    pub wr_send_inv: extern "C" fn(Started<Q>, u32),
    pub wr_send_tso: extern "C" fn(Started<Q>, Ptr, u16, u16),
    pub wr_set_ud_addr: extern "C" fn(Started<Q>, Option<&AnyAh>, u32, u32),
    pub wr_set_xrc_srqn: extern "C" fn(Started<Q>, u32),
    pub wr_set_inline_data: unsafe extern "C" fn(Started<Q>, *const u8, usize),
    pub wr_set_inline_data_list: unsafe extern "C" fn(Started<Q>, usize, *const DataBuf),
    pub wr_set_sge: unsafe extern "C" fn(Started<Q>, u32, u64, u32),
    pub wr_set_sge_list: unsafe extern "C" fn(Started<Q>, usize, *const Sge),
    pub wr_start: extern "C" fn(&Q),
    pub wr_complete: extern "C" fn(Started<Q>) -> c_int,
    pub wr_abort: extern "C" fn(Started<Q>),
}

/// A CQ or a QP in a call that verbs allows only between its start function and its end function,
/// and only on one thread at a time. Only C makes one.
#[repr(transparent)]
pub struct Started<'a, T>(&'a T);

impl<'a, T> Started<'a, T> {
    #[inline(always)]
    pub fn get(&self) -> &'a T {
        self.0
    }
}

impl<T> Object<verbs::Cq, T> {
    pub fn set_poll_ops(&mut self, ops: PollOps<Self>) {
        const { assert!(size_of::<PollOps<Self>>() == size_of::<[usize; 14]>()) };
        // SAFETY: the table has the size of its place, and the CQ is borrowed exclusively.
        unsafe { (&raw mut (*self.raw.get()).poll_ops).cast::<PollOps<Self>>().write(ops) };
    }
}

impl<T> Object<verbs::Qp, T> {
    /// Also makes `ibv_qp_to_qp_ex` accept the QP.
    pub fn set_wr_ops(&mut self, kernel: &Kernel, ops: WrOps<Self>) {
        const { assert!(size_of::<WrOps<Self>>() == size_of::<[usize; 20]>()) };
        // SAFETY: the table has the size of its place, and the QP is borrowed exclusively.
        let qp = unsafe {
            (&raw mut (*self.raw.get()).wr_ops).cast::<WrOps<Self>>().write(ops);
            &mut *self.raw.get()
        };
        kernel.library().mark_extended(qp);
    }
}

impl<T> Object<verbs::Wq, T> {
    pub fn set_post_recv(&mut self, post_recv: Post<Self, PostedRecv>) {
        // SAFETY: the work queue is borrowed exclusively.
        unsafe { (*self.raw.get()).post_recv = post_recv as usize };
    }
}
