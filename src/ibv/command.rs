//! Kernel commands, made through libibverbs' own `ibv_cmd_*` functions.
//!
//! The extended create functions serve plain requests too: libibverbs picks the oldest form of the
//! command that can carry the attributes.

use std::ffi::c_int;

use super::library::{Bytes, functions};
use super::verbs::*;
use super::{Kernel, Raw, hint, last_os_error};
use crate::error::{Error, Result};
use crate::request::Access;

/// A command or a response: the part that libibverbs handles, directly followed by the driver's.
/// `CORE` is the size of the command's structure in `<rdma/ib_user_verbs.h>`, with its header.
#[repr(C, align(8))]
pub(super) struct Message<const CORE: usize, D = ()> {
    pub core: [u8; CORE],
    pub driver: D,
}

/// The headers that precede the core of an original and of an extended command.
pub(super) const HEADER: usize = 8;
const EXTENDED_HEADER: usize = 24;

impl<const CORE: usize, D> Message<CORE, D> {
    pub fn new(driver: D) -> Self {
        const { assert!(memoffset::offset_of!(Self, driver) == CORE) };
        Self { core: [0; CORE], driver }
    }

    pub fn start(&mut self) -> Bytes {
        std::ptr::from_mut(self).cast()
    }

    pub fn len(&self) -> usize {
        CORE + size_of::<D>()
    }
}

pub(super) fn check(command: &'static str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        errno @ 1.. => {
            Err(Error::Kernel { command, errno, hint: hint::for_failure(command, errno) })
        }
        _ => Err(last_os_error(command)),
    }
}

/// `send!("NAME", kernel.function(arguments; messages; last argument))` makes the call with the start
/// and length of each message in their place, and turns its status into a result.
macro_rules! send {
    ($name:literal, $kernel:ident.$function:ident(
        $($before:expr),* $(; $($message:ident),* $(; $after:expr)?)?
    )) => {{
        let function = $kernel.library().call.$function;
        // SAFETY: each message has the command's size, and goes with its true length. The
        // function's signature has made objects and attributes references, and each object has had
        // its context set since it was allocated.
        let status = unsafe {
            function($($before,)* $($($message.start(), $message.len(),)* $($after)?)?)
        };
        super::command::check($name, status)
    }};
}
pub(super) use send;

/// Declares `ibv_cmd_<function>`, and a method of [`Kernel`] that calls it. The sizes of the
/// messages that it wants follow a semicolon. The method of a `command(driver)` also takes the part
/// that the family's kernel driver reads.
macro_rules! commands {
    ($($name:literal: $function:ident(
        $($argument:ident: $type:ty),* $(; $($message:ident $(($driver:ident))? = $size:expr),*)?
    );)*) => {
        functions! { Commands, "ibv_cmd_":
            $($function($($type,)* $($($message: Bytes, usize,)*)?) -> c_int;)*
        }

        impl Kernel {$(
            #[allow(clippy::too_many_arguments, reason = "they are libibverbs'")]
            pub fn $function(&self, $($argument: $type,)* $($($($driver: impl Sized)?)*)?) -> Result<()> {
                $($(let mut $message = Message::<{ $size }, _>::new(($($driver)?));)*)?
                let function = self.library().commands.$function;
                // SAFETY: the message sizes and the signature are right, as `send!` requires.
                check($name, unsafe {
                    function($($argument,)* $($($message.start(), $message.len(),)*)?)
                })
            }
        )*}
    };
}

commands! {
    "DEALLOC_PD": dealloc_pd(pd: &Raw<Pd>);
    "REG_MR": reg_mr(
        pd: &Raw<Pd>, start: usize, length: usize, iova: u64, access: Access, mr: &Raw<Mr>;
        command(driver) = HEADER + 40, response = 12
    );
    "REREG_MR": rereg_mr(
        mr: &Raw<Mr>, flags: u32, start: usize, length: usize, iova: u64, access: Access,
        pd: Option<&Raw<Pd>>; command = HEADER + 48, response = 8
    );
    "DEREG_MR": dereg_mr(mr: &Raw<Mr>);
    "ALLOC_MW": alloc_mw(pd: &Raw<Pd>, kind: u32, mw: &Raw<Mw>; command = HEADER + 16, response = 8);
    "DEALLOC_MW": dealloc_mw(mw: &Raw<Mw>);
    "CLOSE_XRCD": close_xrcd(xrcd: &Raw<Xrcd>);

    "MODIFY_CQ": modify_cq(cq: &Raw<Cq>, attr: &Opaque; command = EXTENDED_HEADER + 16);
    "RESIZE_CQ": resize_cq(cq: &Raw<Cq>, cqe: u32; command(driver) = HEADER + 16, response = 8);
    "DESTROY_CQ": destroy_cq(cq: &Raw<Cq>);
    "MODIFY_SRQ": modify_srq(srq: &Raw<Srq>, attr: &mut SrqAttr, mask: u32; command = HEADER + 16);
    "QUERY_SRQ": query_srq(srq: &Raw<Srq>, attr: &mut SrqAttr; command = HEADER + 16);
    "DESTROY_SRQ": destroy_srq(srq: &Raw<Srq>);
    "MODIFY_QP": modify_qp(qp: &Raw<Qp>, attr: &QpAttr, mask: u32; command = HEADER + 112);
    "QUERY_QP": query_qp(
        qp: &Raw<Qp>, attr: &mut QpAttr, mask: u32, init: &mut QpInitAttr; command = HEADER + 16
    );
    "DESTROY_QP": destroy_qp(qp: &Raw<Qp>);
    "CREATE_WQ": create_wq(
        context: &Raw<Context>, attr: &mut WqInitAttr, wq: &Raw<Wq>;
        command(driver) = EXTENDED_HEADER + 40, response = 24
    );
    "MODIFY_WQ": modify_wq(wq: &Raw<Wq>, attr: &WqAttr; command(driver) = EXTENDED_HEADER + 24);
    "DESTROY_WQ": destroy_wq(wq: &Raw<Wq>);

    "ATTACH_MCAST": attach_mcast(qp: &Raw<Qp>, gid: &Opaque, lid: u16);
    "DETACH_MCAST": detach_mcast(qp: &Raw<Qp>, gid: &Opaque, lid: u16);
    "CREATE_FLOW": create_flow(qp: &Raw<Qp>, flow: &Raw<Flow>, rule: &Opaque; driver_command = 0);
    "DESTROY_FLOW": destroy_flow(flow: &Raw<Flow>);
    "CREATE_RWQ_IND_TBL": create_rwq_ind_table(
        context: &Raw<Context>, attr: &Opaque, table: &Raw<RwqIndTable>; response = 16
    );
    "DESTROY_RWQ_IND_TBL": destroy_rwq_ind_table(table: &Raw<RwqIndTable>);
}

/// The commands that depend on the release, or need more than their arguments passed on.
impl Kernel {
    /// Returns the number by which the card knows the domain.
    pub fn alloc_pd(&self, pd: &Raw<Pd>) -> Result<u32> {
        let mut command = Message::<{ HEADER + 8 }>::new(());
        let mut response = Message::<4, _>::new([0u32; 2]);
        send!("ALLOC_PD", self.ibv_cmd_alloc_pd(self.context(), pd; command, response))?;
        Ok(response.driver[0])
    }

    pub fn open_xrcd(&self, xrcd: &Raw<Xrcd>, attr: &Opaque) -> Result<()> {
        let (context, size) = (self.context(), c_int::try_from(size_of::<Xrcd>()).unwrap_or(0));
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let mut response = Message::<4>::new(());
        send!("OPEN_XRCD", self.ibv_cmd_open_xrcd(context, xrcd, size, attr; command, response))
    }

    /// Returns the CQ's number.
    pub fn create_cq<D>(&self, cq: &Raw<Cq>, attr: &CqInitAttrEx, driver: D) -> Result<u32> {
        let mut command = Message::<{ EXTENDED_HEADER + 32 }, D>::new(driver);
        let mut response = Message::<16, _>::new([0u32; 2]);
        match self.library().release.abi.private {
            ..59 => send!("CREATE_CQ", self.ibv_cmd_create_cq_ex(
                self.context(), attr, cq; command, response; 0
            )),
            59.. => send!("CREATE_CQ", self.ibv_cmd_create_cq_ex_since_59(
                self.context(), attr, None, cq; command, response; 0
            )),
        }?;
        Ok(response.driver[0])
    }

    /// Returns the SRQ's number, and leaves the granted sizes in `attr`.
    pub fn create_srq<D>(
        &self,
        srq: &Raw<Srq>,
        attr: &mut SrqInitAttrEx,
        driver: D,
    ) -> Result<u32> {
        let mut command = Message::<{ HEADER + 48 }, D>::new(driver);
        let mut response = Message::<16, _>::new([0u32; 2]);
        let (context, fields) = (self.context(), srq.get());
        // SAFETY: the program has not seen the SRQ yet. Nobody else fills these in for
        // `ibv_create_srq_ex`.
        unsafe { ((*fields).srq_context, (*fields).pd) = (attr.srq_context.get(), attr.pd.get()) };
        send!("CREATE_SRQ", self.ibv_cmd_create_srq_ex(context, srq, attr; command, response))?;
        Ok(response.driver[0])
    }

    /// Leaves the kernel's idea of the capabilities in `attr`.
    pub fn create_qp<D>(&self, qp: &Raw<Qp>, attr: &mut QpInitAttrEx, driver: D) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 64 }, D>::new(driver);
        let mut response = Message::<40>::new(());
        match self.library().release.abi.private {
            ..64 => send!("CREATE_QP", self.ibv_cmd_create_qp_ex2(
                self.context(), qp, attr; command, response
            )),
            64.. => send!("CREATE_QP", self.ibv_cmd_create_qp_ex2_since_64(
                self.context(), qp, attr; command, response; None
            )),
        }
    }

    pub fn open_qp(&self, qp: &Raw<Qp>, attr: &Opaque) -> Result<()> {
        let size = c_int::try_from(size_of::<Qp>()).unwrap_or(0);
        let mut command = Message::<{ HEADER + 32 }>::new(());
        let mut response = Message::<32>::new(());
        send!("OPEN_QP", self.ibv_cmd_open_qp(self.context(), qp, size, attr; command, response))
    }
}
