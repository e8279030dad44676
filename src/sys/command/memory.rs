//! Commands for protection domains, regions, windows and XRC domains.

use std::ffi::c_int;
use std::ptr;

use super::{HEADER, Kernel, Message, send};
use crate::Result;
use crate::sys::Raw;
use crate::sys::attributes::Opaque;
use crate::sys::objects::{Mr, Mw, Pd, Td, Xrcd};

/// A range of the program's memory, and how the card may use it.
#[derive(Clone, Copy)]
pub struct Registration {
    pub start: usize,
    pub length: usize,
    /// The address by which requests name `start`.
    pub iova: u64,
    pub access: u32,
}

impl Kernel {
    /// Returns the number by which the card knows the domain.
    pub fn alloc_pd(self, pd: &Raw<Pd>) -> Result<u32> {
        let mut command = Message::<{ HEADER + 8 }>::new(());
        let mut response = Message::<4, _>::new([0u32; 2]);
        let allocate = self.call().ibv_cmd_alloc_pd;
        // SAFETY: the usual.
        unsafe { send!("ALLOC_PD", allocate, (self.context(), pd.get(); command, response)) }?;
        Ok(response.driver[0])
    }

    /// Makes a new `parent` stand for `pd` in commands.
    pub fn alias_pd(self, parent: &Raw<Pd>, pd: &Raw<Pd>) {
        // SAFETY: the program has not seen `parent` yet, and `pd` never changes.
        unsafe { parent.get().write(pd.get().read()) };
    }

    /// Makes a new thread domain, which the kernel never hears of, belong to this context.
    pub fn adopt_td(self, td: &Raw<Td>) {
        // SAFETY: the program has not seen it yet.
        unsafe { td.get().write(Td { context: self.context() }) };
    }

    pub fn dealloc_pd(self, pd: &Raw<Pd>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DEALLOC_PD", self.call().ibv_cmd_dealloc_pd, (pd.get())) }
    }

    pub fn reg_mr<D>(
        self,
        mr: &Raw<Mr>,
        pd: &Raw<Pd>,
        range: Registration,
        driver: D,
    ) -> Result<()> {
        let Registration { start, length, iova, access } = range;
        let mut command = Message::<{ HEADER + 40 }, D>::new(driver);
        let mut response = Message::<12>::new(());
        let register = self.call().ibv_cmd_reg_mr;
        // SAFETY: the usual.
        unsafe {
            send!("REG_MR", register, (pd.get(), start, length, iova, access, mr.get(); command, response))
        }
    }

    /// Changes what `flags` names: the range, the domain or the access rights.
    pub fn rereg_mr(
        self,
        mr: &Raw<Mr>,
        flags: u32,
        pd: Option<&Raw<Pd>>,
        range: Registration,
    ) -> Result<()> {
        let Registration { start, length, iova, access } = range;
        let pd = pd.map_or(ptr::null_mut(), Raw::get);
        let mut command = Message::<{ HEADER + 48 }>::new(());
        let mut response = Message::<8>::new(());
        let register = self.call().ibv_cmd_rereg_mr;
        // SAFETY: the usual.
        unsafe {
            send!("REREG_MR", register, (mr.get(), flags, start, length, iova, access, pd; command, response))
        }
    }

    pub fn dereg_mr(self, mr: &Raw<Mr>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DEREG_MR", self.call().ibv_cmd_dereg_mr, (mr.get())) }
    }

    pub fn alloc_mw(self, mw: &Raw<Mw>, pd: &Raw<Pd>, kind: u32) -> Result<()> {
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let mut response = Message::<8>::new(());
        let allocate = self.call().ibv_cmd_alloc_mw;
        // SAFETY: the usual.
        unsafe { send!("ALLOC_MW", allocate, (pd.get(), kind, mw.get(); command, response)) }
    }

    pub fn dealloc_mw(self, mw: &Raw<Mw>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("DEALLOC_MW", self.call().ibv_cmd_dealloc_mw, (mw.get())) }
    }

    pub fn open_xrcd(self, xrcd: &Raw<Xrcd>, attributes: &Opaque) -> Result<()> {
        let size = c_int::try_from(size_of::<Xrcd>()).unwrap_or_default();
        let mut command = Message::<{ HEADER + 16 }>::new(());
        let mut response = Message::<4>::new(());
        let open = self.call().ibv_cmd_open_xrcd;
        // SAFETY: the usual.
        unsafe {
            send!("OPEN_XRCD", open, (self.context(), xrcd.get(), size, attributes; command, response))
        }
    }

    pub fn close_xrcd(self, xrcd: &Raw<Xrcd>) -> Result<()> {
        // SAFETY: the usual.
        unsafe { send!("CLOSE_XRCD", self.call().ibv_cmd_close_xrcd, (xrcd.get())) }
    }
}
