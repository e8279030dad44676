//! Creating a QP, moving it between states, and destroying it.
#![expect(unsafe_code)]

use std::ffi::c_int;

use crossbeam_utils::CachePadded;

use super::{Context, Cq, Family, Pd, Placement, Series, Srq, transition, wr};
use crate::error::{Error, Result};
use crate::heap::Box;
use crate::ibv::refusal::explain;
use crate::ibv::verbs::{
    self, DeviceAttr, Opaque, QpAttr, QpInitAttr, QpInitAttrEx, qp_mask, qp_state,
};
use crate::ibv::{Kernel, Object};
use crate::queue::{Owner, RecvQueue, SendFormat, SendQueue, Source};
use crate::request::{QpCap, QpType};
use crate::sync::Lock;
use crate::wqe::cqe::{QueueId, Reading};
use crate::wqe::send::{Dialect, PortFeatures};

pub type Qp<F> = Object<verbs::Qp, QueuePair<F>>;

/// To the card a work queue is a QP that only receives, so this is the state of both.
#[repr(C)]
pub struct QueuePair<F: Family> {
    pub sq: Option<Sq<F>>,
    /// On cache lines of its own, since one thread often sends while another receives.
    pub rq: CachePadded<Option<Lock<RecvQueue<F::Rq>>>>,
    pub context: &'static Context<F>,
    pub qp_type: QpType,
    pub qp_num: u32,
    pub cap: QpCap,
    /// It was created for the `ibv_wr_*` calls.
    pub is_extended: bool,
    /// An XRC receive QP has none.
    pub pd: Option<&'static Pd<F>>,
    pub send_cq: Option<&'static Cq<F>>,
    pub recv_cq: Option<&'static Cq<F>>,
    srq: Option<&'static Srq<F>>,
    pub memory: F::QpMemory,
    pub placement: Placement,
}

#[repr(C)]
pub struct Sq<F: Family> {
    /// The type that its posting functions were compiled for. UC shares those of RC.
    pub transport: QpType,
    pub queue: Lock<SendQueue<F::Sq>>,
}

impl<F: Family> QueuePair<F> {
    /// It has no queues yet, and the kernel has not numbered it.
    pub fn new(context: &'static Context<F>, qp_type: QpType, pd: Option<&'static Pd<F>>) -> Self {
        let (sq, rq, qp_num, cap, is_extended, send_cq, recv_cq, srq, memory) = Default::default();
        let placement = Placement::new(context, pd);
        Self {
            sq,
            rq,
            context,
            qp_type,
            qp_num,
            cap,
            is_extended,
            pd,
            send_cq,
            recv_cq,
            srq,
            memory,
            placement,
        }
    }

    /// The same, with the objects that `attr` names. Each type of QP ignores some of them.
    fn with_objects(
        context: &'static Context<F>,
        qp_type: QpType,
        attr: &QpInitAttrEx,
    ) -> Result<Self> {
        if qp_type == QpType::XrcReceive {
            let xrcd = attr.xrcd.only_if(attr.has(QpInitAttrEx::HAS_XRCD));
            xrcd.non_null().ok_or(Error::Missing { field: "xrcd" })?;
            return Ok(Self::new(context, qp_type, None));
        }
        let pd = context.pd(attr.pd.only_if(attr.has(QpInitAttrEx::HAS_PD)), "pd")?;
        let mut qp = Self::new(context, qp_type, Some(pd));
        if attr.has(QpInitAttrEx::HAS_IND_TABLE) {
            return Ok(qp);
        }
        qp.send_cq = Some(context.cq(attr.send_cq, "send_cq")?);
        if qp_type != QpType::XrcSend {
            qp.recv_cq = Some(context.cq(attr.recv_cq, "recv_cq")?);
            qp.srq = attr.srq.non_null().map(|srq| context.srq(srq, "srq")).transpose()?;
            if qp.srq.is_some_and(|srq| srq.xrc_cq.is_some()) {
                return Err(Error::Misuse { rule: "srq is an XRC SRQ, which no QP can name" });
            }
        }
        Ok(qp)
    }

    pub fn has_rq(&self) -> bool {
        self.recv_cq.is_some() && self.srq.is_none()
    }

    /// Once the QP has its number, enters its send queue in the CQ's table.
    fn set_sq(&mut self, sq: Option<SendQueue<F::Sq>>, sq_sig_all: bool) {
        let Some((cq, mut sq)) = self.send_cq.zip(sq) else { return };
        sq.owner = Owner { sq_sig_all, ..cq.owner(&["ibv_post_send", "QP"], self.qp_num) };
        let (queue, is_datagram) = (sq.producer.queue().clone(), self.qp_type == QpType::Ud);
        cq.queue.attach(QueueId::Send(self.qp_num), Source::Sq { queue, is_datagram });
        let transport = if self.qp_type == QpType::Uc { QpType::Rc } else { self.qp_type };
        self.sq = Some(Sq { transport, queue: Lock::new(sq, self.placement.locking) });
    }

    /// The same for its receive queue, or else its SRQ. `names` are as in [`Owner`].
    pub fn set_rq(&mut self, rq: Option<RecvQueue<F::Rq>>, names: &'static [&'static str; 2]) {
        let (Some(cq), id) = (self.recv_cq, QueueId::Receive(self.qp_num)) else { return };
        if let Some(mut rq) = rq {
            rq.owner = Owner { is_extended: self.is_extended, ..cq.owner(names, self.qp_num) };
            cq.queue.attach(id, Source::Rq(rq.producer.queue().clone()));
            *self.rq = Some(Lock::new(rq, self.placement.locking));
        } else if let Some(srq) = self.srq {
            cq.queue.attach(id, Source::Srq(srq.list.clone()));
        }
    }

    fn sides(&self) -> impl Iterator<Item = (&'static Cq<F>, QueueId)> {
        let send = self.send_cq.map(|cq| (cq, QueueId::Send(self.qp_num)));
        send.into_iter().chain(self.recv_cq.map(|cq| (cq, QueueId::Receive(self.qp_num))))
    }

    fn with_sq(&self, change: impl FnOnce(&mut SendQueue<F::Sq>)) {
        self.sq.as_ref().inspect(|sq| change(&mut sq.queue.lock()));
    }

    fn with_rq(&self, change: impl FnOnce(&mut RecvQueue<F::Rq>)) {
        self.rq.as_ref().inspect(|rq| change(&mut rq.lock()));
    }

    /// The card has forgotten every request.
    pub fn reset(&self) {
        self.sides().for_each(|(cq, id)| cq.queue.clean(id));
        self.with_sq(SendQueue::reset);
        self.with_rq(RecvQueue::reset);
    }

    pub fn destroy(&self, command: impl FnOnce(&Kernel) -> Result<()>) -> Result<()> {
        let _lock = self.context.lock_to_destroy(Series::Qp);
        command(&self.context.kernel)?;
        self.sides().for_each(|(cq, id)| cq.queue.detach(id));
        Ok(())
    }
}

/// Checks what is the same for all families, and returns the QP's type.
fn check_attr<F: Family>(attr: &QpInitAttrEx) -> Result<QpType> {
    Error::only_bits("comp_mask", attr.comp_mask, (QpInitAttrEx::HAS_SEND_OPS << 1) - 1)?;
    let unknown = Error::invalid("qp_type", attr.qp_type, "no type of QP has that number");
    let qp_type = QpType::from_raw(attr.qp_type).ok_or(unknown)?;
    if !F::QP_TYPES.contains(&qp_type) {
        return Err(Error::Lacks { feature: "QPs of this qp_type" });
    }
    if attr.has(QpInitAttrEx::HAS_SEND_OPS) {
        let supported = qp_type.opcodes().0 & <F::Sq as SendFormat>::Dialect::OPCODES.0;
        Error::only_bits("send_ops_flags", attr.send_ops_flags, supported)?;
    }
    Ok(qp_type)
}

fn check_cap(asked: &QpCap, limits: &DeviceAttr) -> Result<()> {
    Error::at_most("max_send_wr", asked.max_send_wr, "max_qp_wr", limits.max_qp_wr)?;
    Error::at_most("max_recv_wr", asked.max_recv_wr, "max_qp_wr", limits.max_qp_wr)?;
    Error::at_most("max_send_sge", asked.max_send_sge, "max_sge", limits.max_sge)?;
    Error::at_most("max_recv_sge", asked.max_recv_sge, "max_sge", limits.max_sge)
}

impl<F: Family> Qp<F> {
    pub fn new(
        context: &'static Context<F>,
        mut attr: QpInitAttrEx,
        options: F::QpOptions,
    ) -> Result<Box<Self>> {
        let qp_type = check_attr::<F>(&attr)?;
        let mut qp = Self::create(&context.kernel, |raw| {
            let mut qp = QueuePair::with_objects(context, qp_type, &attr)?;
            if qp_type == QpType::XrcReceive {
                attr.cap = QpCap::default();
            } else if qp.send_cq.is_some() && !qp.has_rq() {
                (attr.cap.max_recv_wr, attr.cap.max_recv_sge) = (0, 0);
            }
            check_cap(&attr.cap, &context.limits)?;
            let _locks = context.lock_to_create(Series::Qp, qp.sides().map(|(cq, _)| cq))?;
            qp.is_extended = attr.has(QpInitAttrEx::HAS_SEND_OPS);
            let (sq, rq) = F::create_qp(&mut qp, raw, &mut attr, options)?;
            (qp.qp_num, qp.cap) = (raw.qp_num(), attr.cap);
            qp.set_sq(sq, attr.sq_sig_all != 0);
            qp.set_rq(rq, &["ibv_post_recv", "QP"]);
            Ok(qp)
        })?;
        if qp.is_extended {
            qp.set_closed(true);
            if let Some(ops) = wr::ops(&qp) {
                qp.set_wr_ops(&context.kernel, ops);
            }
        }
        Ok(qp)
    }

    /// For `ibv_create_qp`. It leaves the granted capabilities in `basic`.
    pub fn new_basic(pd: &'static Pd<F>, basic: &mut QpInitAttr) -> Result<Box<Self>> {
        let QpInitAttr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *basic;
        let given = QpInitAttrEx { qp_context, send_cq, recv_cq, srq, cap, ..Default::default() };
        let comp_mask = QpInitAttrEx::HAS_PD;
        let attr = QpInitAttrEx { qp_type, sq_sig_all, comp_mask, pd: (&pd.raw).into(), ..given };
        Self::new(pd.context, attr, Default::default()).inspect(|qp| basic.cap = qp.cap)
    }

    /// Like [`Qp::new`], and leaves the granted capabilities in `attr`.
    ///
    /// # Safety
    /// `attr` is the program's `struct ibv_qp_init_attr_ex`, at least as far as its mask says.
    pub unsafe fn new_ex(
        context: &'static Context<F>,
        attr: *mut QpInitAttrEx,
        options: F::QpOptions,
    ) -> Result<Box<Self>> {
        let mut copy = QpInitAttrEx::default();
        // SAFETY: the caller's promise. A program that was built before the last member was added
        // has a shorter structure.
        unsafe {
            let length = match (*attr).comp_mask & QpInitAttrEx::HAS_SEND_OPS {
                0 => memoffset::offset_of!(QpInitAttrEx, send_ops_flags),
                _ => size_of::<QpInitAttrEx>(),
            };
            attr.cast::<u8>().copy_to_nonoverlapping((&raw mut copy).cast(), length);
            Self::new(context, copy, options).inspect(|qp| (*attr).cap = qp.cap)
        }
    }

    /// Shares an XRC receive QP that another process made.
    pub fn open(context: &'static Context<F>, attr: &Opaque) -> Result<Box<Self>> {
        Self::create(&context.kernel, |raw| {
            context.kernel.open_qp(raw, attr)?;
            Ok(QueuePair {
                qp_num: raw.qp_num(),
                ..QueuePair::new(context, QpType::XrcReceive, None)
            })
        })
    }

    /// The stock provider takes posts in the RESET state, so we do too. But it has no extended QPs,
    /// and programs that use those expect the refusal that the specification calls for.
    fn set_closed(&self, is_closed: bool) {
        self.with_sq(|sq| sq.producer.set_closed(is_closed));
        self.with_rq(|rq| rq.producer.set_closed(is_closed));
    }

    pub fn modify(&self, attr: &QpAttr, mask: u32) -> Result<()> {
        let (from, to) = (self.raw.state(), (mask & qp_mask::STATE != 0).then_some(attr.qp_state));
        let port =
            (mask & qp_mask::PORT != 0).then(|| self.port_features(attr.port_num)).transpose()?;
        if (from, to) == (qp_state::RESET, Some(qp_state::INIT)) {
            self.with_sq(SendQueue::prepare);
        }
        self.context.kernel.modify_qp(&self.raw, attr, mask)?;
        if let Some(port) = port {
            self.with_sq(|sq| sq.encoder.port = port);
            if let Some(mut consumer) = self.recv_cq.map(|cq| cq.queue.consumer.lock())
                && let Some(route) = consumer.qps.get_mut(QueueId::Receive(self.qp_num))
            {
                route.reading = Reading::new(port);
            }
        }
        if to == Some(qp_state::RESET) {
            self.reset();
        }
        if self.is_extended && to.is_some_and(|to| [from, to].contains(&qp_state::RESET)) {
            self.set_closed(to == Some(qp_state::RESET));
        }
        Ok(())
    }

    fn port_features(&self, port_num: u8) -> Result<PortFeatures> {
        let is_ethernet = self.context.refresh_port(port_num)?.is_ethernet;
        let checksums = match (self.qp_type, is_ethernet) {
            (QpType::Ud, false) => DeviceAttr::UD_IP_CSUM,
            (QpType::RawPacket, true) => DeviceAttr::RAW_IP_CSUM,
            _ => 0,
        };
        let has_checksums = self.context.limits.device_cap_flags & checksums != 0;
        Ok(PortFeatures { is_ethernet, has_checksums })
    }

    pub fn query(&self, attr: &mut QpAttr, mask: u32, init: &mut QpInitAttr) -> Result<()> {
        self.context.kernel.query_qp(&self.raw, attr, mask, init)?;
        // The kernel knows only the rings' sizes.
        (attr.cap, init.cap) = (self.cap, self.cap);
        Ok(())
    }
}

pub extern "C" fn modify_qp<F: Family>(qp: &Qp<F>, attr: &QpAttr, mask: u32) -> c_int {
    let find_rule = || transition::check(qp.context, qp.qp_type, qp.raw.state(), attr, mask);
    qp.modify(attr, mask).map_or_else(|error| explain("ibv_modify_qp", error, find_rule), |()| 0)
}
