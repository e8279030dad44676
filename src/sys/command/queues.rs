//! Commands for CQs, SRQs, QPs and work queues, and for what steers traffic to them.
//!
//! The extended create functions serve plain requests too: libibverbs picks the oldest form of the
//! command that can carry the attributes.

use std::ffi::c_int;
use std::ptr;

use super::{EXTENDED_HEADER, HEADER, Kernel, Message, send};
use crate::Result;
use crate::sys::Raw;
use crate::sys::attributes::{
    self, BasicQpInit, CqInit, Opaque, QpInit, SrqInit, SrqSizes, WqInit,
};
use crate::sys::library::Changed;
use crate::sys::objects::{Cq, Flow, IndirectionTable, Qp, Srq, Wq};

impl Kernel {
    /// Returns the CQ's number.
    pub fn create_cq<D>(self, cq: &Raw<Cq>, attributes: &CqInit, driver: D) -> Result<u32> {
        let mut command = Message::<{ EXTENDED_HEADER + 32 }, D>::new(driver);
        let mut response = Message::<16, _>::new([0u32; 2]);
        let (context, cq) = (self.context(), cq.get());
        // SAFETY: the usual.
        unsafe {
            match self.library.create_cq {
                Changed::Old(create) => {
                    send!("CREATE_CQ", create, (context, attributes, cq; command, response; 0))
                }
                Changed::New(create) => {
                    send!("CREATE_CQ", create, (context, attributes, None, cq; command, response; 0))
                }
            }
        }?;
        Ok(response.driver[0])
    }

    pub fn resize_cq<D>(self, cq: &Raw<Cq>, entries: u32, driver: D) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }, D>::new(driver);
        let mut response = Message::<8>::new(());
        let resize = self.call().ibv_cmd_resize_cq;
        // SAFETY: the usual.
        unsafe { send!("RESIZE_CQ", resize, (cq.get(), entries; command, response)) }
    }

    pub fn modify_cq(self, cq: &Raw<Cq>, attributes: &Opaque) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 16 }>::new(());
        // SAFETY: the usual.
        unsafe {
            send!("MODIFY_CQ", self.call().ibv_cmd_modify_cq, (cq.get(), attributes; command))
        }
    }

    pub fn destroy_cq(self, cq: &Raw<Cq>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DESTROY_CQ", self.call().ibv_cmd_destroy_cq, (cq.get())) }
    }

    /// Returns the SRQ's number, and leaves the granted sizes in `attributes`.
    pub fn create_srq<D>(self, srq: &Raw<Srq>, attributes: &mut SrqInit, driver: D) -> Result<u32> {
        let mut command = Message::<{ HEADER + 48 }, D>::new(driver);
        let mut response = Message::<16, _>::new([0u32; 2]);
        let (create, srq) = (self.call().ibv_cmd_create_srq_ex, srq.get());
        // SAFETY: the usual. The program has not seen the SRQ yet.
        unsafe {
            // Nobody else fills these in for `ibv_create_srq_ex`.
            ((*srq).srq_context, (*srq).pd) = (attributes.srq_context.get(), attributes.pd.get());
            send!("CREATE_SRQ", create, (self.context(), srq, attributes; command, response))
        }?;
        Ok(response.driver[0])
    }

    pub fn modify_srq(self, srq: &Raw<Srq>, sizes: &mut SrqSizes, mask: u32) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let modify = self.call().ibv_cmd_modify_srq;
        // SAFETY: the usual.
        unsafe { send!("MODIFY_SRQ", modify, (srq.get(), sizes, mask; command)) }
    }

    pub fn query_srq(self, srq: &Raw<Srq>, sizes: &mut SrqSizes) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        // SAFETY: the usual.
        unsafe { send!("QUERY_SRQ", self.call().ibv_cmd_query_srq, (srq.get(), sizes; command)) }
    }

    pub fn destroy_srq(self, srq: &Raw<Srq>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DESTROY_SRQ", self.call().ibv_cmd_destroy_srq, (srq.get())) }
    }

    /// Leaves the kernel's idea of the capabilities in `attributes`.
    pub fn create_qp<D>(self, qp: &Raw<Qp>, attributes: &mut QpInit, driver: D) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 64 }, D>::new(driver);
        let mut response = Message::<40>::new(());
        let (context, qp) = (self.context(), qp.get());
        // SAFETY: the usual.
        unsafe {
            match self.library.create_qp {
                Changed::Old(create) => {
                    send!("CREATE_QP", create, (context, qp, attributes; command, response))
                }
                Changed::New(create) => {
                    send!("CREATE_QP", create, (context, qp, attributes; command, response; None))
                }
            }
        }
    }

    pub fn open_qp(self, qp: &Raw<Qp>, attributes: &Opaque) -> Result<()> {
        let size = c_int::try_from(size_of::<Qp>()).unwrap_or_default();
        let mut command = Message::<{ HEADER + 32 }>::new(());
        let mut response = Message::<32>::new(());
        let open = self.call().ibv_cmd_open_qp;
        // SAFETY: the usual.
        unsafe {
            send!("OPEN_QP", open, (self.context(), qp.get(), size, attributes; command, response))
        }
    }

    pub fn query_qp(
        self,
        qp: &Raw<Qp>,
        attributes: &mut attributes::Qp,
        mask: u32,
        initial: &mut BasicQpInit,
    ) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let query = self.call().ibv_cmd_query_qp;
        // SAFETY: the usual.
        unsafe { send!("QUERY_QP", query, (qp.get(), attributes, mask, initial; command)) }
    }

    pub fn modify_qp(self, qp: &Raw<Qp>, attributes: &attributes::Qp, mask: u32) -> Result<()> {
        let mut command = Message::<{ HEADER + 112 }>::new(());
        let modify = self.call().ibv_cmd_modify_qp;
        // SAFETY: the usual.
        unsafe { send!("MODIFY_QP", modify, (qp.get(), attributes, mask; command)) }
    }

    pub fn destroy_qp(self, qp: &Raw<Qp>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DESTROY_QP", self.call().ibv_cmd_destroy_qp, (qp.get())) }
    }

    pub fn attach_mcast(self, qp: &Raw<Qp>, gid: &Opaque, lid: u16) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("ATTACH_MCAST", self.call().ibv_cmd_attach_mcast, (qp.get(), gid, lid)) }
    }

    pub fn detach_mcast(self, qp: &Raw<Qp>, gid: &Opaque, lid: u16) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DETACH_MCAST", self.call().ibv_cmd_detach_mcast, (qp.get(), gid, lid)) }
    }

    pub fn create_flow(self, flow: &Raw<Flow>, qp: &Raw<Qp>, rule: &Opaque) -> Result<()> {
        let create = self.call().ibv_cmd_create_flow;
        // SAFETY: the usual.
        unsafe { send!("CREATE_FLOW", create, (qp.get(), flow.get(), rule, ptr::null_mut(), 0)) }
    }

    pub fn destroy_flow(self, flow: &Raw<Flow>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DESTROY_FLOW", self.call().ibv_cmd_destroy_flow, (flow.get())) }
    }

    pub fn create_wq<D>(self, wq: &Raw<Wq>, mut attributes: WqInit, driver: D) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 40 }, D>::new(driver);
        let mut response = Message::<24>::new(());
        let (create, attributes) = (self.call().ibv_cmd_create_wq, &mut attributes);
        // SAFETY: the usual.
        unsafe {
            send!("CREATE_WQ", create, (self.context(), attributes, wq.get(); command, response))
        }
    }

    pub fn modify_wq<D>(self, wq: &Raw<Wq>, attributes: &attributes::Wq, driver: D) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 24 }, D>::new(driver);
        // SAFETY: the usual.
        unsafe {
            send!("MODIFY_WQ", self.call().ibv_cmd_modify_wq, (wq.get(), attributes; command))
        }
    }

    pub fn destroy_wq(self, wq: &Raw<Wq>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DESTROY_WQ", self.call().ibv_cmd_destroy_wq, (wq.get())) }
    }

    pub fn create_table(self, table: &Raw<IndirectionTable>, attributes: &Opaque) -> Result<()> {
        let mut response = Message::<16>::new(());
        let create = self.call().ibv_cmd_create_rwq_ind_table;
        // SAFETY: the usual.
        unsafe {
            send!("CREATE_RWQ_IND_TBL", create, (self.context(), attributes, table.get(); response))
        }
    }

    pub fn destroy_table(self, table: &Raw<IndirectionTable>) -> Result<()> {
        let destroy = self.call().ibv_cmd_destroy_rwq_ind_table;
        // SAFETY: the usual.
        unsafe { send!("DESTROY_RWQ_IND_TBL", destroy, (table.get())) }
    }
}
