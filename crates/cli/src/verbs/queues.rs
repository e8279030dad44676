//! CQs, SRQs, QPs and address handles.

use super::abi::constants::{XRCD_INIT_ATTR_FD, XRCD_INIT_ATTR_OFLAGS};
use super::abi::{self, Ptr, QpAttr, QpInitAttrEx, SrqAttr, SrqInitAttrEx};
use super::{Context, Error, Gid, Mr, Owned, Pd, Result, check};
use crate::completion::Wc;
use crate::request::{AhAttr, QpCap, QpType};

pub struct Cq<'a>(Owned<'a, abi::Cq>, &'a Context<'a>);
pub struct Ah<'a>(pub(super) Owned<'a, abi::Ah>);
pub struct Xrcd<'a>(Owned<'a, abi::Xrcd>);

pub struct Srq<'a> {
    pub(super) object: Owned<'a, abi::Srq>,
    /// What XRC senders call it by. It is 0 for an ordinary SRQ.
    pub number: u32,
}

#[derive(Clone, Copy)]
pub struct QpInit<'a> {
    pub qp_type: QpType,
    pub cap: QpCap,
    pub cq: &'a Cq<'a>,
    pub srq: Option<&'a Srq<'a>>,
    /// For an XRC target, whose `cq` is that of its `srq`.
    pub xrcd: Option<&'a Xrcd<'a>>,
    /// The buffer that all of its requests use.
    pub mr: &'a Mr<'a>,
}

pub struct Qp<'a> {
    pub(super) object: Owned<'a, abi::Qp>,
    /// With the capabilities that were granted.
    pub init: QpInit<'a>,
}

/// A QP's membership of a multicast group, which ends when this is dropped.
pub struct Membership<'a> {
    qp: &'a Qp<'a>,
    gid: Gid,
    lid: u16,
}

impl Context<'_> {
    pub fn create_cq(&self, entries: u16) -> Result<Cq<'_>> {
        // SAFETY: the context is open, and the CQ is paired with its destructor.
        unsafe {
            let cq = (self.library.create_cq)(self.object.raw(), entries.into(), 0, 0, 0);
            Ok(Cq(Owned::new("ibv_create_cq", cq, self.library.destroy_cq)?, self))
        }
    }

    /// An XRC domain that no other process shares.
    pub fn open_xrcd(&self) -> Result<Xrcd<'_>> {
        const VERB: &str = "ibv_open_xrcd";
        let ops = self.extended_ops();
        let (open, close) = ops.open_xrcd.zip(ops.close_xrcd).ok_or(Error::unsupported(VERB))?;
        let comp_mask = XRCD_INIT_ATTR_FD | XRCD_INIT_ATTR_OFLAGS;
        let mut attr = abi::XrcdInitAttr { comp_mask, fd: -1, oflags: libc::O_CREAT };
        // SAFETY: the context is open, and the domain is paired with its destructor.
        unsafe { Owned::new(VERB, open(self.object.raw(), &mut attr), close) }.map(Xrcd)
    }

    fn extended_ops(&self) -> &abi::ExtendedOps {
        // SAFETY: libibverbs puts them just before every context, and sets them when it is opened.
        unsafe { &*self.object.raw().cast::<abi::ExtendedOps>().sub(1) }
    }
}

impl<'a> Pd<'a> {
    pub fn create_srq(&self, max_wr: u32, max_sge: u32) -> Result<Srq<'_>> {
        let library = self.context.library;
        let attr = SrqAttr { max_wr, max_sge, srq_limit: 0 };
        let mut attr = abi::SrqInitAttr { srq_context: Ptr::default(), attr };
        // SAFETY: the PD is alive, and the SRQ is paired with its destructor.
        let object = unsafe {
            let srq = (library.create_srq)(self.object.raw(), &mut attr);
            Owned::new("ibv_create_srq", srq, library.destroy_srq)
        }?;
        Ok(Srq { object, number: 0 })
    }

    pub fn create_xrc_srq(
        &'a self,
        max_wr: u32,
        max_sge: u32,
        xrcd: &'a Xrcd,
        cq: &'a Cq,
    ) -> Result<Srq<'a>> {
        const VERB: &str = "ibv_create_srq_ex";
        let (context, ops) = (self.context, self.context.extended_ops());
        let (create, get_number) =
            ops.create_srq_ex.zip(ops.get_srq_num).ok_or(Error::unsupported(VERB))?;
        let mut attr = SrqInitAttrEx {
            attr: SrqAttr { max_wr, max_sge, srq_limit: 0 },
            comp_mask: SrqInitAttrEx::HAS_TYPE
                | SrqInitAttrEx::HAS_PD
                | SrqInitAttrEx::HAS_XRCD
                | SrqInitAttrEx::HAS_CQ,
            srq_type: SrqInitAttrEx::XRC,
            pd: self.object.pointer(),
            xrcd: xrcd.0.pointer(),
            cq: cq.0.pointer(),
            ..SrqInitAttrEx::default()
        };
        // SAFETY: the SRQ borrows everything that `attr` names, and is paired with its destructor.
        let object = unsafe {
            Owned::new(VERB, create(context.object.raw(), &mut attr), context.library.destroy_srq)
        }?;
        let mut number = 0;
        // SAFETY: the SRQ is alive, and `number` is valid to write.
        check("ibv_get_srq_num", unsafe { get_number(object.raw(), &mut number) })?;
        Ok(Srq { object, number })
    }

    pub fn create_ah(&self, mut attr: AhAttr) -> Result<Ah<'_>> {
        let library = self.context.library;
        // SAFETY: the PD is alive, and the handle is paired with its destructor.
        unsafe {
            let ah = (library.create_ah)(self.object.raw(), &mut attr);
            Owned::new("ibv_create_ah", ah, library.destroy_ah).map(Ah)
        }
    }
}

impl Cq<'_> {
    pub fn poll(&self) -> Result<Option<Wc>> {
        let poll = self.1.ops().poll_cq.ok_or_else(|| Error::unsupported("ibv_poll_cq"))?;
        let mut wc = Wc::default();
        // SAFETY: the CQ is alive, and `wc` has room for the one completion asked for.
        let polled = unsafe { poll(self.0.raw(), 1, &mut wc) };
        check("ibv_poll_cq", polled.min(0)).map(|()| (polled == 1).then_some(wc))
    }

    pub fn resize(&self, entries: u16) -> Result<()> {
        // SAFETY: the CQ is alive.
        check("ibv_resize_cq", unsafe { (self.1.library.resize_cq)(self.0.raw(), entries.into()) })
    }
}

impl<'a> Qp<'a> {
    pub fn new(init: QpInit<'a>) -> Result<Self> {
        let (pd, context) = (init.mr.pd, init.mr.pd.context);
        let mut attr = QpInitAttrEx { qp_type: init.qp_type as u32, ..QpInitAttrEx::default() };
        let qp = if let Some(xrcd) = init.xrcd {
            let create = context.extended_ops().create_qp_ex;
            let create = create.ok_or(Error::unsupported("ibv_create_qp_ex"))?;
            (attr.comp_mask, attr.xrcd) = (QpInitAttrEx::HAS_XRCD, xrcd.0.pointer());
            // SAFETY: the QP borrows the domain that `attr` names.
            unsafe { create(context.object.raw(), &mut attr) }
        } else {
            (attr.send_cq, attr.recv_cq, attr.cap) =
                (init.cq.0.pointer(), init.cq.0.pointer(), init.cap);
            attr.srq = init.srq.map_or(Ptr::default(), |srq| srq.object.pointer());
            // SAFETY: the QP borrows everything that `attr` names, which starts as the basic one.
            unsafe { (context.library.create_qp)(pd.object.raw(), &mut attr) }
        };
        // SAFETY: it has just been created, and this is its destructor.
        let object = unsafe { Owned::new("ibv_create_qp", qp, context.library.destroy_qp) }?;
        Ok(Self { object, init: QpInit { cap: attr.cap, ..init } })
    }

    pub fn context(&self) -> &'a Context<'a> {
        self.init.mr.pd.context
    }

    pub fn number(&self) -> u32 {
        self.object.fields().qp_num
    }

    pub fn modify(&self, mut attr: QpAttr, mask: u32) -> Result<()> {
        let modify = self.context().library.modify_qp;
        // SAFETY: the QP is alive, and `attr` holds no pointers.
        check("ibv_modify_qp", unsafe { modify(self.object.raw(), &mut attr, mask) })
    }

    pub fn attach(&'a self, gid: Gid, lid: u16) -> Result<Membership<'a>> {
        // SAFETY: the QP is alive.
        let status = unsafe { (self.context().library.attach_mcast)(self.object.raw(), &gid, lid) };
        check("ibv_attach_mcast", status).map(|()| Membership { qp: self, gid, lid })
    }
}

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        let Self { qp, gid, lid } = self;
        // SAFETY: the QP is borrowed, and so alive.
        unsafe { (qp.context().library.detach_mcast)(qp.object.raw(), gid, *lid) };
    }
}
