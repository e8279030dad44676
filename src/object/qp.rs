//! A queue pair: creating it, moving it between states, and destroying it.

use super::transition::{self, INIT, RESET, mask};
use super::{Context, Cq, Destroy, Placement, Series, Srq};
use crate::family::{Family, NewQp, QpFormat, SendFormat, SrqFormat};
use crate::mem::boxed;
use crate::queue::{Link, SendRoute, Source, Subject};
use crate::request::{Capabilities, QpType};
use crate::sync::Lock;
use crate::sys::attributes::{self, BasicQpInit, Opaque, QpInit};
use crate::sys::batch::Batch;
use crate::sys::{Blank, Object, objects};
use crate::verbs::PostSend;
use crate::{Backlog, Error, Result};

pub type Qp<F> = Object<objects::Qp, QueuePair<F>>;

/// What a send needs comes first, so that it takes few cache lines.
#[repr(C)]
pub struct QueuePair<F: Family> {
    pub post_send: PostSend<F>,
    pub format: F::Qp,
    /// Present if the QP was created for the `ibv_wr_*` calls.
    pub batch: Option<Box<Lock<Batch>>>,
    pub context: &'static Context<F>,
    qp_type: QpType,
    granted: Capabilities,
    signals_all: bool,
    send_cq: Option<&'static Cq<F>>,
    receive_cq: Option<&'static Cq<F>>,
    _placement: Placement,
}

/// The objects that a new QP is tied to. Each type of QP ignores some of the attributes' pointers.
struct Peers<F: Family> {
    pd: Option<&'static super::Pd<F>>,
    send_cq: Option<&'static Cq<F>>,
    receive_cq: Option<&'static Cq<F>>,
    srq: Option<&'static Srq<F>>,
}

impl<F: Family> Peers<F> {
    fn find(context: &Context<F>, init: &QpInit, qp_type: QpType) -> Result<Self> {
        let mut peers = Self { pd: None, send_cq: None, receive_cq: None, srq: None };
        if qp_type == QpType::XrcReceive {
            let has_xrcd = init.has(QpInit::HAS_XRCD) && !init.xrcd.get().is_null();
            return has_xrcd.then_some(peers).ok_or(Error::Missing { field: "xrcd" });
        }
        let pd = if init.has(QpInit::HAS_PD) { context.pd(init.pd, "pd")? } else { None };
        peers.pd = Some(pd.ok_or(Error::Missing { field: "pd" })?);
        if init.has(QpInit::HAS_INDIRECTION_TABLE) {
            return Ok(peers);
        }
        let cq = |named, field| context.cq(named, field)?.ok_or(Error::Missing { field });
        peers.send_cq = Some(cq(init.send_cq, "send_cq")?);
        if qp_type != QpType::XrcSend {
            peers.receive_cq = Some(cq(init.recv_cq, "recv_cq")?);
            peers.srq = context.srq(init.srq, "srq")?;
            if peers.srq.is_some_and(|srq| srq.xrc_number().is_ok()) {
                return Err(Error::Misuse { rule: "srq is an XRC SRQ, which no QP can name" });
            }
        }
        Ok(peers)
    }
}

/// Checks what is the same for all families, and returns the QP's type.
fn check_attributes<F: Family>(init: &QpInit) -> Result<QpType> {
    Error::only_bits("comp_mask", init.comp_mask, (QpInit::HAS_SEND_OPS << 1) - 1)?;
    let qp_type = QpType::from_raw(init.qp_type).ok_or(Error::invalid(
        "qp_type",
        init.qp_type,
        "no type of QP has that number",
    ))?;
    if !F::QP_TYPES.contains(&qp_type) {
        return Err(Error::Lacks { feature: "QPs of this qp_type" });
    }
    if init.has(QpInit::HAS_SEND_OPS) {
        let supported = qp_type.opcodes().0 & F::OPCODES.0;
        Error::only_bits("send_ops_flags", init.send_ops_flags, supported)?;
    }
    Ok(qp_type)
}

fn check_sizes(asked: &Capabilities, limits: &attributes::Device) -> Result<()> {
    Error::at_most("max_send_wr", asked.max_send_wr, "max_qp_wr", limits.max_qp_wr)?;
    Error::at_most("max_recv_wr", asked.max_recv_wr, "max_qp_wr", limits.max_qp_wr)?;
    Error::at_most("max_send_sge", asked.max_send_sge, "max_sge", limits.max_sge)?;
    Error::at_most("max_recv_sge", asked.max_recv_sge, "max_sge", limits.max_sge)
}

impl<F: Family> Qp<F> {
    pub fn create(
        context: &'static Context<F>,
        mut init: QpInit,
        options: F::QpOptions,
    ) -> Result<Box<Self>> {
        let qp_type = check_attributes::<F>(&init)?;
        let Peers { pd, send_cq, receive_cq, srq } = Peers::find(context, &init, qp_type)?;
        let has_receive_queue = receive_cq.is_some() && srq.is_none();
        if qp_type == QpType::XrcReceive {
            init.cap = Capabilities::default();
        } else if send_cq.is_some() && !has_receive_queue {
            (init.cap.max_recv_wr, init.cap.max_recv_sge) = (0, 0);
        }
        check_sizes(&init.cap, &context.limits)?;

        let qp = context.blank_qp()?;
        let placement = Placement::new(context, pd).reusing(&context.spare_rings);
        let _locks = context.lock_to_create(Series::Qp);
        for cq in send_cq.iter().chain(&receive_cq) {
            cq.consumer.lock().routes.reserve()?;
        }
        let raw = qp.raw();
        let new =
            NewQp { context, pd, placement: &placement, raw, qp_type, has_receive_queue, options };
        let format = F::create_qp(new, &mut init)?;

        // Only now is it known how much the queue holds.
        let batch = init
            .has(QpInit::HAS_SEND_OPS)
            .then(|| boxed(Lock::new(Batch::new(init.cap)?, placement.threading)));
        let batch = batch.transpose().inspect_err(|_| _ = context.kernel.destroy_qp(raw))?;
        let qp = qp.finish(QueuePair {
            post_send: SendFormat::specialise(format.sender()),
            batch,
            context,
            qp_type,
            granted: init.cap,
            signals_all: init.sq_sig_all != 0,
            send_cq,
            receive_cq,
            format,
            _placement: placement,
        });
        qp.attach(srq);
        qp.close_if_extended(true);
        Ok(qp)
    }

    /// Shares an XRC receive QP that another process made.
    pub fn open(context: &'static Context<F>, attributes: &Opaque) -> Result<Box<Self>> {
        let (qp, format) = (Blank::new()?, F::Qp::default());
        context.kernel.open_qp(qp.raw(), attributes)?;
        Ok(qp.finish(QueuePair {
            post_send: SendFormat::specialise(format.sender()),
            batch: None,
            context,
            qp_type: QpType::XrcReceive,
            granted: Capabilities::default(),
            signals_all: false,
            send_cq: None,
            receive_cq: None,
            format,
            _placement: Placement::new(context, None),
        }))
    }

    fn attach(&self, srq: Option<&Srq<F>>) {
        let number = self.raw.qp_num();
        if let Some((cq, queue)) = self.send_cq.zip(self.format.send_queue()) {
            let sender =
                SendRoute { queue: queue.clone(), is_datagram: self.qp_type == QpType::Ud };
            cq.consumer.lock().routes.add_sender(number, sender);
        }
        let shared = srq.map(|srq| Source::Shared(srq.format.queue().clone()));
        let source = shared.or(self.format.receive_queue().cloned().map(Source::Own));
        if let Some((cq, source)) = self.receive_cq.zip(source) {
            cq.consumer.lock().routes.add_receiver(Subject::Receive(number), source);
        }
    }

    fn sides(&self) -> impl Iterator<Item = (&'static Cq<F>, Subject)> {
        let number = self.raw.qp_num();
        let send = self.send_cq.map(|cq| (cq, Subject::Send(number)));
        send.into_iter().chain(self.receive_cq.map(|cq| (cq, Subject::Receive(number))))
    }

    pub fn granted(&self) -> Capabilities {
        self.granted
    }

    pub fn query(
        &self,
        attributes: &mut attributes::Qp,
        mask: u32,
        init: &mut BasicQpInit,
    ) -> Result<()> {
        self.context.kernel.query_qp(&self.raw, attributes, mask, init)?;
        // The kernel knows only the rings' sizes.
        (attributes.cap, init.cap) = (self.granted, self.granted);
        Ok(())
    }

    pub fn modify(&self, attributes: &attributes::Qp, mask: u32) -> Result<()> {
        let (from, to) =
            (self.raw.state(), (mask & mask::STATE != 0).then_some(attributes.qp_state));
        let link = (mask & mask::PORT != 0).then(|| self.link(attributes.port_num)).transpose()?;
        if (from, to) == (RESET, Some(INIT)) {
            self.format.sender().inspect(|sender| sender.prepare());
        }
        self.context.kernel.modify_qp(&self.raw, attributes, mask).map_err(|error| {
            error.explained_by(|| {
                transition::check(self.context, self.qp_type, from, attributes, mask).err()
            })
        })?;
        if let Some(link) = link {
            self.format.sender().inspect(|sender| sender.set_link(link));
            if let Some(cq) = self.receive_cq {
                cq.consumer.lock().routes.set_link(Subject::Receive(self.raw.qp_num()), link);
            }
        }
        if to == Some(RESET) {
            self.sides().for_each(|(cq, subject)| cq.clean(subject));
            self.format.reset();
        }
        if let Some(to) = to {
            self.close_if_extended(to == RESET);
        }
        Ok(())
    }

    fn link(&self, port: u8) -> Result<Link> {
        let is_ethernet = self.context.refresh_port(port)?.is_ethernet();
        let checksums = match (self.qp_type, is_ethernet) {
            (QpType::Ud, false) => attributes::Device::UD_IP_CSUM,
            (QpType::RawPacket, true) => attributes::Device::RAW_IP_CSUM,
            _ => 0,
        };
        Ok(Link {
            is_ethernet,
            has_checksums: self.context.limits.device_cap_flags & checksums != 0,
        })
    }

    /// The stock provider takes posts in the RESET state, so we do too. But it has no extended QPs,
    /// and programs that use those expect the refusal that the specification calls for.
    fn close_if_extended(&self, is_reset: bool) {
        let is_closed = is_reset && self.batch.is_some();
        self.format.send_queue().inspect(|queue| queue.set_closed(is_closed));
        self.format.receive_queue().inspect(|queue| queue.set_closed(is_closed));
    }

    /// Adds what the queue could not know to the reason for refusing a send.
    pub fn explain_send(&self, error: Error) -> Error {
        self.explain(error, || match self.format.send_queue() {
            Some(queue) if !self.signals_all && !queue.has_signalled() => Backlog::Unsignalled,
            _ => self.send_cq.map_or(Backlog::Unknown, Cq::backlog),
        })
    }

    /// The same for a receive.
    pub fn explain_receive(&self, error: Error) -> Error {
        match error {
            // The stock provider's ENOMEM is peculiar to it, and so is kept to its kind of QP.
            Error::TooManyEntries { count, limit_name, limit } if self.batch.is_some() => {
                Error::AboveLimit {
                    field: "num_sge",
                    value: count,
                    limit_name,
                    limit: limit.into(),
                }
            }
            _ => self.explain(error, || self.receive_cq.map_or(Backlog::Unknown, Cq::backlog)),
        }
    }

    fn explain(&self, error: Error, backlog: impl FnOnce() -> Backlog) -> Error {
        match error {
            Error::QueueFull { .. } | Error::NoRoom { .. }
                if self.batch.is_some() && self.raw.state() == RESET =>
            {
                Error::Misuse { rule: "the QP is in the RESET state" }
            }
            _ => error.with_backlog(backlog),
        }
    }
}

impl<F: Family> Destroy for Qp<F> {
    fn destroy(&self) -> Result<()> {
        let _lock = self.context.lock_to_destroy(Series::Qp);
        self.context.kernel.destroy_qp(&self.raw)?;
        self.sides().for_each(|(cq, subject)| cq.detach(subject));
        Ok(())
    }
}
