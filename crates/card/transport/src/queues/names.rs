//! How findings speak of requests: by their `wr_id`, which can be read only until the program has
//! seen their completion.

use ferrule_rings::{Posted, SendRequest, Slot};

use super::{Queues, RqId, TakenReceive};
use crate::finding::Count;
use crate::wr_id::{Role, find_wr_id, name};
use crate::{QpId, QpState};

impl Queues {
    /// Such as "RDMA write wr_id 7".
    pub fn name_send(&self, id: QpId, posted: &Posted<SendRequest>) -> String {
        let wr_id = self.qps.get(id).and_then(|qp| {
            let geometry = qp.sq.as_ref()?.ring.geometry();
            find_wr_id(
                &qp.context.owner,
                geometry.format,
                Role::Send,
                &geometry.extent,
                posted.slot,
            )
        });
        match &posted.request {
            Ok(request) => name(request.operation.opcode(), wr_id, posted.slot),
            Err(_) => name("request", wr_id, posted.slot),
        }
    }

    pub fn name_taken(&self, receive: &TakenReceive) -> String {
        let slot = receive.posted.slot;
        name("receive", self.receive_wr_id(receive.target.rq, slot), slot)
    }

    /// Names a receive by its `wr_id` only if it still waits: otherwise its slot may have been reused.
    pub fn name_waiting(&self, id: RqId, slot: Slot) -> String {
        let waits =
            self.rqs.get(id).is_some_and(|rq| rq.waiting.iter().any(|posted| posted.slot == slot));
        name("receive", self.receive_wr_id(id, slot).filter(|_| waits), slot)
    }

    fn receive_wr_id(&self, id: RqId, slot: Slot) -> Option<u64> {
        let rq = self.rqs.get(id)?;
        let geometry = rq.ring.geometry();
        let role = if geometry.shared { Role::Shared } else { Role::Receive };
        find_wr_id(&rq.owner, geometry.format, role, &geometry.extent, slot)
    }

    /// Ties the flushes to come to a failure. The oldest send of `requester` is the one that fails.
    pub fn describe_flush(&self, id: QpId, state: QpState, requester: Option<QpId>) -> String {
        let sends = self.qps.get(id).map_or(0, |qp| qp.sends_waiting());
        let sends = sends.saturating_sub((requester == Some(id)).into());
        let receives = self.rqs.get(RqId::Own(id)).filter(|_| state == QpState::Error);
        let flushed = match sends + receives.map_or(0, |rq| rq.waiting.len()) {
            0 => "any later request".to_owned(),
            count => format!("{} and any later one", Count(count as u64, "more request")),
        };
        format!("the QP goes to state {state}, which flushes {flushed}")
    }
}
