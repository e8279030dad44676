//! The end of an object: when the program destroys it, when its creation fails halfway, or when its context closes.

use std::mem;

use crate::abi::object::ObjectType;
use crate::abi::uverbs::EventsReported;
use crate::events::EventSource;
use crate::refusal::Refusal;
use crate::state::{Call, Object, ObjectData};

impl Call<'_> {
    /// Adds an object whose number is already taken, and destroys it again unless `finish` succeeds.
    pub fn create(
        &mut self,
        kind: ObjectType,
        number: u32,
        detail: ObjectData,
        uses: Vec<u32>,
        finish: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<u32, Refusal> {
        let handle = self.add_object(kind, number, detail, uses);
        match finish(self) {
            Ok(()) => Ok(handle),
            Err(refusal) => self.destroy(kind, handle).and(Err(refusal)),
        }
    }

    pub fn destroy(&mut self, kind: ObjectType, handle: u32) -> Result<EventsReported, Refusal> {
        let &Object { number, ref detail, .. } = self.context.objects.unused(kind, handle)?;
        if let ObjectData::Groups(groups) = detail
            && let Some(&gid) = groups.keys().next()
        {
            return Err(Refusal::Attached(gid));
        }
        self.release(kind, number)?;
        if kind == ObjectType::Wq {
            // The WQs of a table must be created in one go, so a gap ends their range.
            self.device.give_back_range(&mut self.context.wq_range);
        }

        let object = self.context.objects.remove(handle);
        self.release_detail(&object);
        let mut reported = EventsReported::default();
        for subscription in object.subscriptions {
            let count = self.events.unsubscribe_and_await(subscription, self.process, self.program);
            match subscription.source {
                EventSource::Completions(_) => reported.completions = count,
                _ => reported.asynchronous = count,
            }
        }
        Ok(reported)
    }

    pub fn close_context(&mut self) {
        for object in mem::take(&mut self.context.objects).into_teardown_order() {
            // Its windows have gone before it, so not even a region refuses.
            let _ = self.release(object.kind, object.number);
            self.release_detail(&object);
            for subscription in object.subscriptions {
                self.events.unsubscribe(subscription);
            }
        }
        self.device.give_back_range(&mut self.context.wq_range);
        self.device.contexts -= u32::from(self.context.started);
    }

    /// Takes an object off the card, and frees its number. Only a region can refuse, while windows are bound to it.
    fn release(&mut self, kind: ObjectType, number: u32) -> Result<(), Refusal> {
        let Self { device, fabric, .. } = self;
        match kind {
            ObjectType::Pd => device.pd_numbers.give_back(number),
            ObjectType::Mr => {
                fabric.deregister_region(device.id, number)?;
                device.keys -= 1;
            }
            ObjectType::Mw => {
                fabric.free_window(device.id, number);
                device.keys -= 1;
            }
            ObjectType::Cq => {
                fabric.destroy_cq(device.cq(number));
                device.cq_numbers.give_back(number);
            }
            ObjectType::Srq => {
                fabric.destroy_srq(device.srq(number));
                device.srq_numbers.give_back(number);
            }
            ObjectType::Qp => self.release_qp(number)?,
            ObjectType::Wq => {
                fabric.destroy_qp(device.qp(number));
                device.wqs.remove(&number);
                device.qp_numbers.give_back(number);
            }
            ObjectType::Xrcd => device.close_xrcd(number),
            ObjectType::RwqIndTable | ObjectType::Flow => {}
        }
        Ok(())
    }

    fn release_detail(&mut self, object: &Object) {
        match &object.detail {
            ObjectData::Groups(groups) => {
                groups.keys().for_each(|&gid| self.device.uncount_member(gid))
            }
            ObjectData::Flow(flow) => self.fabric.destroy_flow(*flow),
            _ => {}
        }
    }

    fn release_qp(&mut self, number: u32) -> Result<(), Refusal> {
        let (qp, _) = self.find_qp(number)?;
        qp.handles -= 1;
        if qp.handles > 0 {
            return Ok(());
        }
        let wq_table = qp.wq_table.filter(|_| qp.holds_wqs);
        self.device.qps.remove(&number);
        self.fabric.destroy_qp(self.device.qp(number));
        self.device.qp_numbers.give_back(number);
        wq_table.map_or(Ok(()), |wq_table| self.bring_down_wqs(wq_table))
    }
}
