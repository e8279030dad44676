//! Commands for protection domains, regions, windows and XRC domains.

use std::ffi::c_int;

use super::{HEADER, Kernel, Message, send};
use crate::error::Result;
use crate::ibv::Raw;
use crate::ibv::verbs::{Mr, Mw, Opaque, Pd, Xrcd};
use crate::request::Access;

/// A range of the program's memory, and how the card may use it.
#[derive(Clone, Copy)]
pub struct Registration {
    pub start: usize,
    pub length: usize,
    /// The address by which requests name `start`.
    pub iova: u64,
    pub access: Access,
}

impl Kernel {
    /// Returns the number by which the card knows the domain.
    pub fn alloc_pd(&self, pd: &Raw<Pd>) -> Result<u32> {
        let mut command = Message::<{ HEADER + 8 }>::new(());
        let mut response = Message::<4, _>::new([0u32; 2]);
        let allocate = self.call().ibv_cmd_alloc_pd;
        send!("ALLOC_PD", allocate, (self.context(), pd; command, response))?;
        Ok(response.driver[0])
    }

    pub fn dealloc_pd(&self, pd: &Raw<Pd>) -> Result<()> {
        send!("DEALLOC_PD", self.call().ibv_cmd_dealloc_pd, (pd))
    }

    pub fn reg_mr<D>(
        &self,
        mr: &Raw<Mr>,
        pd: &Raw<Pd>,
        range: Registration,
        driver: D,
    ) -> Result<()> {
        let Registration { start, length, iova, access } = range;
        let mut command = Message::<{ HEADER + 40 }, D>::new(driver);
        let mut response = Message::<12>::new(());
        let register = self.call().ibv_cmd_reg_mr;
        send!("REG_MR", register, (pd, start, length, iova, access, mr; command, response))
    }

    /// Changes what `flags` names: the range, the domain or the access rights.
    pub fn rereg_mr(
        &self,
        mr: &Raw<Mr>,
        flags: u32,
        pd: Option<&Raw<Pd>>,
        range: Registration,
    ) -> Result<()> {
        let Registration { start, length, iova, access } = range;
        let mut command = Message::<{ HEADER + 48 }>::new(());
        let mut response = Message::<8>::new(());
        let register = self.call().ibv_cmd_rereg_mr;
        send!("REREG_MR", register, (mr, flags, start, length, iova, access, pd; command, response))
    }

    pub fn dereg_mr(&self, mr: &Raw<Mr>) -> Result<()> {
        send!("DEREG_MR", self.call().ibv_cmd_dereg_mr, (mr))
    }

    pub fn alloc_mw(&self, mw: &Raw<Mw>, pd: &Raw<Pd>, kind: u32) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let mut response = Message::<8>::new(());
        let allocate = self.call().ibv_cmd_alloc_mw;
        send!("ALLOC_MW", allocate, (pd, kind, mw; command, response))
    }

    pub fn dealloc_mw(&self, mw: &Raw<Mw>) -> Result<()> {
        send!("DEALLOC_MW", self.call().ibv_cmd_dealloc_mw, (mw))
    }

    pub fn open_xrcd(&self, xrcd: &Raw<Xrcd>, attr: &Opaque) -> Result<()> {
        let size = c_int::try_from(size_of::<Xrcd>()).unwrap_or_default();
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let mut response = Message::<4>::new(());
        let open = self.call().ibv_cmd_open_xrcd;
        send!("OPEN_XRCD", open, (self.context(), xrcd, size, attr; command, response))
    }

    pub fn close_xrcd(&self, xrcd: &Raw<Xrcd>) -> Result<()> {
        send!("CLOSE_XRCD", self.call().ibv_cmd_close_xrcd, (xrcd))
    }
}
