//! The end of an object: when the program destroys it, when its creation fails halfway, or when its context closes.

use ferrule_transport::EventSource;

use super::objects::{Detail, Object};
use super::{Call, Context, Device, Kind};
use crate::abi::uverbs::Reported;
use crate::refusal::Refusal;

impl Device {
    /// Takes an object off the card, and frees its number. Only a region can refuse, while windows are bound to it.
    fn release(
        &mut self,
        &Object { kind, number, ref detail, .. }: &Object,
    ) -> Result<(), Refusal> {
        match kind {
            Kind::Pd => self.pd_numbers.give_back(number),
            Kind::Mr => {
                self.fabric.deregister_region(self.id, number)?;
                self.keys -= 1;
            }
            Kind::Mw => {
                self.fabric.free_window(self.id, number);
                self.keys -= 1;
            }
            Kind::Cq => {
                self.fabric.destroy_cq(self.cq(number));
                self.cq_numbers.give_back(number);
            }
            Kind::Srq => {
                self.fabric.destroy_srq(self.srq(number));
                self.srq_numbers.give_back(number);
            }
            Kind::Qp => self.release_qp(number)?,
            Kind::Wq => {
                self.fabric.destroy_qp(self.qp(number));
                self.wqs.remove(&number);
                self.qp_numbers.give_back(number);
            }
            Kind::Xrcd => self.close_xrcd(number),
            Kind::Table | Kind::Flow => {}
        }
        match detail {
            Detail::Groups(groups) => groups.keys().for_each(|&gid| self.uncount_member(gid)),
            Detail::Flow(flow) => self.fabric.destroy_flow(*flow),
            _ => {}
        }
        Ok(())
    }

    fn release_qp(&mut self, number: u32) -> Result<(), Refusal> {
        let (qp, _) = self.find_qp(number)?;
        qp.handles -= 1;
        if qp.handles > 0 {
            return Ok(());
        }
        let spread = qp.spread.filter(|_| qp.holds_wqs);
        self.qps.remove(&number);
        self.fabric.destroy_qp(self.qp(number));
        self.qp_numbers.give_back(number);
        spread.map_or(Ok(()), |spread| self.bring_down_wqs(spread))
    }

    pub fn close_context(&mut self, mut context: Context) {
        for object in context.objects.into_teardown_order() {
            // Its windows have gone before it, so not even a region refuses.
            let _ = self.release(&object);
            for subscription in object.subscriptions {
                self.events.unsubscribe(subscription);
            }
        }
        self.give_back_range(&mut context.wq_range);
        self.contexts -= u32::from(context.started);
    }
}

impl Call<'_> {
    /// Adds an object whose number is already taken, and destroys it again unless `finish` succeeds.
    pub(super) fn create(
        &mut self,
        kind: Kind,
        number: u32,
        detail: Detail,
        uses: Vec<u32>,
        finish: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<u32, Refusal> {
        let handle = self.context.objects.add(kind, number, detail, uses);
        match finish(self) {
            Ok(()) => Ok(handle),
            Err(refusal) => self.destroy(kind, handle).and(Err(refusal)),
        }
    }

    pub fn destroy(&mut self, kind: Kind, handle: u32) -> Result<Reported, Refusal> {
        let object = self.context.objects.unused(kind, handle)?;
        if let Detail::Groups(groups) = &object.detail
            && let Some(&gid) = groups.keys().next()
        {
            return Err(Refusal::Attached(gid));
        }
        self.device.release(object)?;
        if kind == Kind::Wq {
            // The WQs of a table must be created in one go, so a gap ends their range.
            self.device.give_back_range(&mut self.context.wq_range);
        }

        let mut reported = Reported::default();
        for subscription in self.context.objects.remove(handle).subscriptions {
            let Some(subscriber) = self.device.events.unsubscribe(subscription) else { continue };
            let (source, count) = (subscription.source, subscriber.reported);
            self.device.fabric.check_acknowledged(
                self.process,
                subscriber.user_handle,
                source,
                count,
            );
            match source {
                EventSource::Completions(_) => reported.completions = count,
                _ => reported.asynchronous = count,
            }
        }
        Ok(reported)
    }
}
