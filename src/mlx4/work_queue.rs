//! A work queue: a receive queue on its own, for RSS.

use std::sync::atomic::Ordering;

use super::qp::new_receive_queue;
use super::sizing::{BufferLayout, ReceiveLayout};
use super::wqe::CHUNK;
use super::{ConnectX, abi, send};
use crate::mem::{Purpose, Ring};
use crate::object::{Context, Cq, Destroy, Placement, Series};
use crate::queue::{ReceiveQueue, Source, Subject};
use crate::sys::attributes::{self, WqInit};
use crate::sys::{Blank, Object, objects};
use crate::{Error, Result};

pub type Wq = Object<objects::Wq, State>;

pub struct State {
    pub receive: ReceiveQueue<0>,
    context: &'static Context<ConnectX>,
    pub cq: &'static Cq<ConnectX>,
    _placement: Placement,
}

impl Wq {
    /// Leaves the granted sizes in `init`.
    pub fn create(context: &'static Context<ConnectX>, init: &mut WqInit) -> Result<Box<Self>> {
        Error::only_bits("wq_type", init.wq_type, 0u32)?;
        Error::only_bits("comp_mask", init.comp_mask, WqInit::HAS_FLAGS)?;
        let create_flags =
            if init.comp_mask & WqInit::HAS_FLAGS != 0 { init.create_flags } else { 0 };
        Error::only_bits("create_flags", create_flags, WqInit::SCATTER_FCS)?;
        let limits = &context.limits;
        Error::at_most("max_wr", init.max_wr, "max_qp_wr", limits.max_qp_wr)?;
        Error::at_most("max_sge", init.max_sge, "the device's max_sge", limits.max_sge)?;
        let pd = context.pd(init.pd, "pd")?.ok_or(Error::Missing { field: "pd" })?;
        let cq = context.cq(init.cq, "cq")?.ok_or(Error::Missing { field: "cq" })?;

        // To the card it is a QP, and the kernel gives it a send queue of one chunk.
        let layout = ReceiveLayout::new(init.max_wr, init.max_sge, 0)?;
        let layout = layout.within(limits.max_qp_wr, limits.max_sge);
        let places = BufferLayout::new(CHUNK, 1, Some(&layout));
        let placement = Placement::new(context, Some(pd));
        let buffer = placement.allocate(places.bytes, Purpose::WorkQueue)?;
        send::disown(Ring::new(buffer.clone(), places.send_offset, CHUNK, 1)?.at(0));
        let address = buffer.address();
        let receive =
            new_receive_queue(context, &placement, buffer, places.receive_offset, &layout)?;

        let wq = Blank::new()?;
        let _locks = context.lock_to_create(Series::Qp);
        cq.consumer.lock().routes.reserve()?;
        let range = &context.family.log_wq_range;
        let (record, log_range) = (receive.record.cell().address(), range.load(Ordering::Relaxed));
        let command = abi::CreateWq { buffer: address, record, log_range, zero: [0; 7] };
        let granted = WqInit { max_wr: layout.depth, max_sge: layout.entries, ..*init };
        context.kernel.create_wq(wq.raw(), WqInit { create_flags, ..granted }, command)?;
        // The next ones take their numbers from the range that is now open.
        range.store(0, Ordering::Relaxed);
        *init = granted;

        let wq = wq.finish(State { receive, context, cq, _placement: placement });
        let source = Source::Own(wq.receive.queue().clone());
        cq.consumer.lock().routes.add_receiver(wq.subject(), source);
        Ok(wq)
    }

    fn subject(&self) -> Subject {
        Subject::Receive(self.raw.wq_num())
    }

    pub fn modify(&self, attributes: &attributes::Wq) -> Result<()> {
        self.context.kernel.modify_wq(&self.raw, attributes, abi::ModifyWq::default())?;
        if attributes.is_reset() {
            self.cq.clean(self.subject());
            self.receive.reset();
        }
        Ok(())
    }
}

impl Destroy for Wq {
    fn destroy(&self) -> Result<()> {
        let _lock = self.context.lock_to_destroy(Series::Qp);
        self.context.kernel.destroy_wq(&self.raw)?;
        self.cq.detach(self.subject());
        Ok(())
    }
}
