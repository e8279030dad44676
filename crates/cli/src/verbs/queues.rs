//! A protection domain with one registered buffer, and the queues that work on it.

use std::cell::Cell;
use std::ffi::c_int;
use std::ops::Range;
use std::{io, ptr};

use zerocopy::FromZeros;

use super::abi::{self, AhAttr, QpAttr, QpCap, Wc};
use super::{Context, Error, Owned, Result, check};

/// The fields are in the order in which they must go.
pub struct Domain<'a> {
    pub(super) mr: Owned<'a, abi::Mr>,
    pd: Owned<'a, abi::Opaque>,
    buffer: Box<[Cell<u8>]>,
    pub context: &'a Context<'a>,
}

pub struct Cq<'a>(Owned<'a, abi::Opaque>, &'a Domain<'a>);
pub struct Srq<'a>(Owned<'a, abi::Opaque>);
pub struct Address<'a>(pub(super) Owned<'a, abi::Opaque>);
pub struct Window<'a>(pub(super) Owned<'a, abi::Mw>);

#[derive(Clone, Copy)]
pub struct QpShape<'a> {
    pub kind: u32,
    pub cap: QpCap,
    pub cq: &'a Cq<'a>,
    pub srq: Option<&'a Srq<'a>>,
}

pub struct Qp<'a> {
    pub(super) object: Owned<'a, abi::Qp>,
    pub(super) domain: &'a Domain<'a>,
    /// With the capabilities that were granted.
    pub shape: QpShape<'a>,
}

impl<'a> Domain<'a> {
    pub fn new(context: &'a Context, bytes: u32, access: u32) -> Result<Self> {
        let library = context.library;
        let buffer: Box<[_]> = vec![Cell::new(0); bytes as usize].into();
        // SAFETY: each object is paired with its destructor, and the buffer outlives its region.
        unsafe {
            let pd = (library.alloc_pd)(context.object.raw());
            let pd = Owned::new("ibv_alloc_pd", pd, library.dealloc_pd)?;
            let mr = (library.reg_mr)(pd.raw(), buffer.as_ptr() as _, buffer.len(), access);
            let mr = Owned::new("ibv_reg_mr", mr, library.dereg_mr)?;
            Ok(Self { mr, pd, buffer, context })
        }
    }

    /// Part of the buffer. The card may change it between a post and its completion.
    pub(super) fn bytes(&self, range: &Range<u32>) -> &[Cell<u8>] {
        &self.buffer[range.start as usize..range.end as usize]
    }

    pub fn read(&self, range: &Range<u32>) -> Vec<u8> {
        let source = self.bytes(range);
        let mut copy = vec![0; source.len()];
        // SAFETY: both are `copy.len()` bytes long.
        unsafe { ptr::copy_nonoverlapping(source.as_ptr().cast(), copy.as_mut_ptr(), copy.len()) };
        copy
    }

    pub fn write(&self, range: &Range<u32>, bytes: &[u8]) {
        let target = self.bytes(range);
        assert_eq!(target.len(), bytes.len());
        // SAFETY: the lengths are equal, and cells may be written through a shared reference.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr() as _, bytes.len()) };
    }

    pub fn rkey(&self) -> u32 {
        self.mr.fields().rkey
    }

    pub fn create_cq(&self, entries: u16) -> Result<Cq<'_>> {
        let library = self.context.library;
        // SAFETY: the context is open, and the CQ is paired with its destructor.
        unsafe {
            let cq = (library.create_cq)(self.context.object.raw(), entries.into(), 0, 0, 0);
            Ok(Cq(Owned::new("ibv_create_cq", cq, library.destroy_cq)?, self))
        }
    }

    pub fn create_srq(&self, max_wr: u32, max_sge: u32) -> Result<Srq<'_>> {
        let library = self.context.library;
        let mut attr = abi::SrqInitAttr { max_wr, max_sge, ..Default::default() };
        // SAFETY: the PD is alive, and the SRQ is paired with its destructor.
        unsafe {
            let srq = (library.create_srq)(self.pd.raw(), &mut attr);
            Owned::new("ibv_create_srq", srq, library.destroy_srq).map(Srq)
        }
    }

    pub fn create_address(&self, mut attr: AhAttr) -> Result<Address<'_>> {
        let library = self.context.library;
        // SAFETY: the PD is alive, and the handle is paired with its destructor.
        unsafe {
            let ah = (library.create_ah)(self.pd.raw(), &mut attr);
            Owned::new("ibv_create_ah", ah, library.destroy_ah).map(Address)
        }
    }

    /// A memory window of type 2.
    pub fn create_window(&self) -> Result<Window<'_>> {
        const VERB: &str = "ibv_alloc_mw";
        let ops = self.context.object.fields();
        let Some((allocate, free)) = ops.alloc_mw.zip(ops.dealloc_mw) else {
            return Err(Error { verb: VERB, cause: io::ErrorKind::Unsupported.into() });
        };
        // SAFETY: the PD is alive, and the window is paired with its destructor.
        unsafe { Owned::new(VERB, allocate(self.pd.raw(), abi::MW_TYPE_2), free) }.map(Window)
    }

    pub fn create_qp(&'a self, shape: QpShape<'a>) -> Result<Qp<'a>> {
        let library = self.context.library;
        let mut attr = abi::QpInitAttr {
            qp_context: 0,
            send_cq: shape.cq.0.raw(),
            recv_cq: shape.cq.0.raw(),
            srq: shape.srq.map_or(ptr::null_mut(), Srq::raw),
            cap: shape.cap,
            qp_type: shape.kind,
            sq_sig_all: 0,
        };
        // SAFETY: the QP borrows everything that `attr` names, and is paired with its destructor.
        let object = unsafe {
            let qp = (library.create_qp)(self.pd.raw(), &mut attr);
            Owned::new("ibv_create_qp", qp, library.destroy_qp)
        }?;
        Ok(Qp { object, domain: self, shape: QpShape { cap: attr.cap, ..shape } })
    }
}

impl Cq<'_> {
    pub fn poll(&self) -> Result<Option<Wc>> {
        let mut wc = Wc::new_zeroed();
        // SAFETY: the CQ is alive, and `wc` has room for the one completion asked for.
        let polled = unsafe { (self.1.context.object.fields().poll_cq)(self.0.raw(), 1, &mut wc) };
        check("ibv_poll_cq", polled.min(0)).map(|()| (polled == 1).then_some(wc))
    }
}

impl Srq<'_> {
    pub(super) fn raw(&self) -> *mut abi::Opaque {
        self.0.raw()
    }
}

impl Window<'_> {
    /// The key that the window was created with; a bind chooses a new low byte.
    pub fn rkey(&self) -> u32 {
        self.0.fields().rkey
    }
}

impl Qp<'_> {
    pub fn number(&self) -> u32 {
        self.object.fields().qp_num
    }

    pub fn modify(&self, mut attr: QpAttr, mask: c_int) -> Result<()> {
        let modify = self.domain.context.library.modify_qp;
        // SAFETY: the QP is alive, and `attr` holds no pointers.
        check("ibv_modify_qp", unsafe { modify(self.object.raw(), &mut attr, mask) })
    }
}
