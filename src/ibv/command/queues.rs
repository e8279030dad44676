//! Commands for CQs, SRQs, QPs and work queues, and for what steers traffic to them.
//!
//! The extended create functions serve plain requests too: libibverbs picks the oldest form of the
//! command that can carry the attributes.

use std::ffi::c_int;
use std::ptr;

use super::{EXTENDED_HEADER, HEADER, Kernel, Message, send};
use crate::error::Result;
use crate::ibv::Raw;
use crate::ibv::library::Changed;
use crate::ibv::verbs::*;

impl Kernel {
    /// Returns the CQ's number.
    pub fn create_cq<D>(&self, cq: &Raw<Cq>, attr: &CqInitAttrEx, driver: D) -> Result<u32> {
        let mut command = Message::<{ EXTENDED_HEADER + 32 }, D>::new(driver);
        let mut response = Message::<16, _>::new([0u32; 2]);
        let context = self.context();
        match self.library.create_cq {
            Changed::Old(create) => {
                send!("CREATE_CQ", create, (context, attr, cq; command, response; 0))
            }
            Changed::New(create) => {
                send!("CREATE_CQ", create, (context, attr, None, cq; command, response; 0))
            }
        }?;
        Ok(response.driver[0])
    }

    pub fn resize_cq<D>(&self, cq: &Raw<Cq>, entries: u32, driver: D) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }, D>::new(driver);
        let mut response = Message::<8>::new(());
        let resize = self.call().ibv_cmd_resize_cq;
        send!("RESIZE_CQ", resize, (cq, entries; command, response))
    }

    pub fn modify_cq(&self, cq: &Raw<Cq>, attr: &Opaque) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 16 }>::new(());
        send!("MODIFY_CQ", self.call().ibv_cmd_modify_cq, (cq, attr; command))
    }

    pub fn destroy_cq(&self, cq: &Raw<Cq>) -> Result<()> {
        send!("DESTROY_CQ", self.call().ibv_cmd_destroy_cq, (cq))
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
        let (create, fields) = (self.call().ibv_cmd_create_srq_ex, srq.get());
        // SAFETY: the program has not seen the SRQ yet. Nobody else fills these in for
        // `ibv_create_srq_ex`.
        unsafe { ((*fields).srq_context, (*fields).pd) = (attr.srq_context.get(), attr.pd.get()) };
        send!("CREATE_SRQ", create, (self.context(), srq, attr; command, response))?;
        Ok(response.driver[0])
    }

    pub fn modify_srq(&self, srq: &Raw<Srq>, attr: &mut SrqAttr, mask: u32) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let modify = self.call().ibv_cmd_modify_srq;
        send!("MODIFY_SRQ", modify, (srq, attr, mask; command))
    }

    pub fn query_srq(&self, srq: &Raw<Srq>, attr: &mut SrqAttr) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        send!("QUERY_SRQ", self.call().ibv_cmd_query_srq, (srq, attr; command))
    }

    pub fn destroy_srq(&self, srq: &Raw<Srq>) -> Result<()> {
        send!("DESTROY_SRQ", self.call().ibv_cmd_destroy_srq, (srq))
    }

    /// Leaves the kernel's idea of the capabilities in `attr`.
    pub fn create_qp<D>(&self, qp: &Raw<Qp>, attr: &mut QpInitAttrEx, driver: D) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 64 }, D>::new(driver);
        let mut response = Message::<40>::new(());
        let context = self.context();
        match self.library.create_qp {
            Changed::Old(create) => {
                send!("CREATE_QP", create, (context, qp, attr; command, response))
            }
            Changed::New(create) => {
                send!("CREATE_QP", create, (context, qp, attr; command, response; None))
            }
        }
    }

    pub fn open_qp(&self, qp: &Raw<Qp>, attr: &Opaque) -> Result<()> {
        let size = c_int::try_from(size_of::<Qp>()).unwrap_or_default();
        let mut command = Message::<{ HEADER + 32 }>::new(());
        let mut response = Message::<32>::new(());
        let open = self.call().ibv_cmd_open_qp;
        send!("OPEN_QP", open, (self.context(), qp, size, attr; command, response))
    }

    pub fn query_qp(
        &self,
        qp: &Raw<Qp>,
        attr: &mut QpAttr,
        mask: u32,
        initial: &mut QpInitAttr,
    ) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let query = self.call().ibv_cmd_query_qp;
        send!("QUERY_QP", query, (qp, attr, mask, initial; command))
    }

    pub fn modify_qp(&self, qp: &Raw<Qp>, attr: &QpAttr, mask: u32) -> Result<()> {
        let mut command = Message::<{ HEADER + 112 }>::new(());
        let modify = self.call().ibv_cmd_modify_qp;
        send!("MODIFY_QP", modify, (qp, attr, mask; command))
    }

    pub fn destroy_qp(&self, qp: &Raw<Qp>) -> Result<()> {
        send!("DESTROY_QP", self.call().ibv_cmd_destroy_qp, (qp))
    }

    pub fn attach_mcast(&self, qp: &Raw<Qp>, gid: &Opaque, lid: u16) -> Result<()> {
        send!("ATTACH_MCAST", self.call().ibv_cmd_attach_mcast, (qp, gid, lid))
    }

    pub fn detach_mcast(&self, qp: &Raw<Qp>, gid: &Opaque, lid: u16) -> Result<()> {
        send!("DETACH_MCAST", self.call().ibv_cmd_detach_mcast, (qp, gid, lid))
    }

    pub fn create_flow(&self, flow: &Raw<Flow>, qp: &Raw<Qp>, rule: &Opaque) -> Result<()> {
        let create = self.call().ibv_cmd_create_flow;
        send!("CREATE_FLOW", create, (qp, flow, rule, ptr::null_mut(), 0))
    }

    pub fn destroy_flow(&self, flow: &Raw<Flow>) -> Result<()> {
        send!("DESTROY_FLOW", self.call().ibv_cmd_destroy_flow, (flow))
    }

    pub fn create_wq<D>(&self, wq: &Raw<Wq>, mut attr: WqInitAttr, driver: D) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 40 }, D>::new(driver);
        let mut response = Message::<24>::new(());
        let (create, attr) = (self.call().ibv_cmd_create_wq, &mut attr);
        send!("CREATE_WQ", create, (self.context(), attr, wq; command, response))
    }

    pub fn modify_wq<D>(&self, wq: &Raw<Wq>, attr: &WqAttr, driver: D) -> Result<()> {
        let mut command = Message::<{ EXTENDED_HEADER + 24 }, D>::new(driver);
        send!("MODIFY_WQ", self.call().ibv_cmd_modify_wq, (wq, attr; command))
    }

    pub fn destroy_wq(&self, wq: &Raw<Wq>) -> Result<()> {
        send!("DESTROY_WQ", self.call().ibv_cmd_destroy_wq, (wq))
    }

    pub fn create_rwq_ind_table(&self, table: &Raw<RwqIndTable>, attr: &Opaque) -> Result<()> {
        let mut response = Message::<16>::new(());
        let create = self.call().ibv_cmd_create_rwq_ind_table;
        send!("CREATE_RWQ_IND_TBL", create, (self.context(), attr, table; response))
    }

    pub fn destroy_rwq_ind_table(&self, table: &Raw<RwqIndTable>) -> Result<()> {
        let destroy = self.call().ibv_cmd_destroy_rwq_ind_table;
        send!("DESTROY_RWQ_IND_TBL", destroy, (table))
    }
}
