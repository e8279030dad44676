//! What happens to packets between two cards: the faults that users have asked for, the ports'
//! counters, and the tap.

use std::ops::Range;

use ferrule_rings::{AddressVector, SendRequest, Service};

use super::{Requester, Step, leaves_the_card};
use crate::attributes::packets;
use crate::cause::{Discard, DiscardReason, LocalFault};
use crate::explain::Attempt;
use crate::network::{Destination, Endpoint, Link};
use crate::queues::{Progress, QpContext, Stage};
use crate::{Answer, Exchange, PortCounters, PortId, QpId};

impl Requester<'_> {
    /// The one port and QP that a request is for.
    fn destination(&self, from: &QpContext, request: &SendRequest) -> Option<(PortId, QpId)> {
        let destination = match &request.datagram {
            Some(datagram) => Destination::of_datagram(
                &self.address_vector(from, datagram.route).ok()?,
                datagram.qpn,
            ),
            None if from.service == Service::RawPacket => return None,
            None => Destination::of_peer(from),
        };
        self.network.resolve(from, destination)
    }

    fn endpoint(&self, qp: QpId) -> Endpoint {
        Endpoint { qp, run: self.queues.qps.context(qp).and_then(|qp| qp.owner.process.run.get()) }
    }

    fn link(&self, from: &QpContext, to: Option<QpId>) -> Link {
        if self.network.faults.is_empty() {
            return Link::default();
        }
        let to = to.map(|to| self.endpoint(to));
        self.network.faults.link(self.endpoint(from.id), to, from.is_reliable())
    }

    /// Fails a request that was chosen to fail, and holds one back while its packets are on their
    /// way. Gives `None` if the request is to be sent now.
    pub(super) fn apply_faults(
        &mut self,
        attempt: Attempt<'_>,
        request: &SendRequest,
        progress: &mut Progress,
        is_new: bool,
    ) -> Option<Step> {
        let (from, now) = (attempt.from, self.queues.timers.now);
        if std::mem::take(&mut progress.resend) {
            progress.sent = now;
        }
        if !self.network.faults.is_empty() && leaves_the_card(request) {
            let to = self.destination(from, request).map(|(_, qp)| qp);
            let (sender, receiver) = (self.endpoint(from.id), to.map(|to| self.endpoint(to)));
            let faults = &mut self.network.faults;
            if is_new
                && let Some(syndrome) = faults.count_request(sender, receiver, from.is_reliable())
            {
                return Some(self.fail_locally(attempt, &LocalFault::Injected(syndrome)));
            }
            let one_way = self.link(from, to).delay;
            // A response's bytes must not be seen before it has come back.
            let is_back =
                progress.stage == Stage::AckOnItsWay || request.operation.opcode().has_response();
            let arrives = progress.sent + one_way * if is_back { 2 } else { 1 };
            if let Some(step) = self.await_packet(attempt, one_way, arrives, progress.sent) {
                return Some(step);
            }
        }
        (progress.stage == Stage::AckOnItsWay).then(|| self.complete(from.id, request))
    }

    /// Decides whether one message, or one acknowledgement, gets through the faults on its path.
    pub(super) fn traverse_link(&mut self, from: &QpContext, to: QpId) -> Result<(), Discard> {
        let link = self.link(from, Some(to));
        if link.partitioned {
            Err(DiscardReason::Partitioned.into())
        } else if link.loss > 0.0
            && self.queues.qps.sq_mut(from.id).is_some_and(|sq| sq.losses.f64() < link.loss)
        {
            Err(DiscardReason::Lost.into())
        } else {
            Ok(())
        }
    }

    pub(super) fn has_later_request(&self, id: QpId) -> bool {
        self.queues.qps.get(id).is_some_and(|qp| qp.sends_waiting() > 1)
    }

    /// Counts something at the port of a QP.
    pub(super) fn count_at(&mut self, qp: QpId, add: impl FnOnce(&mut PortCounters)) {
        if let Some(qp) = self.queues.qps.context(qp) {
            self.network.count(qp.port(), add);
        }
    }

    pub(super) fn count_sent(&mut self, port: PortId, bytes: u64, mtu: u32) {
        self.network.count(port, |counters| {
            counters.packets_sent += packets(bytes, mtu);
            counters.bytes_sent += bytes;
        });
    }

    pub(super) fn count_received(&mut self, port: PortId, bytes: u64, mtu: u32) {
        self.network.count(port, |counters| {
            counters.packets_received += packets(bytes, mtu);
            counters.bytes_received += bytes;
        });
    }

    /// Shows a transmission to the capture, if one is running. Every transmission comes by here.
    pub(super) fn tap(
        &mut self,
        from: &QpContext,
        request: &SendRequest,
        datagram: Option<(AddressVector, u32)>,
        range: Range<u64>,
        answer: Answer,
        payload: impl FnOnce(&Self) -> Vec<u8>,
    ) {
        if self.reports.tap.is_none() || self.network.exit_port(from).is_err() {
            return;
        }
        let to = self.destination(from, request);
        let exchange = Exchange {
            time: self.reports.uptime,
            requester: from.id,
            source_qpn: self.network.wire_qpn(from.id),
            process: from.process(),
            service: from.service,
            attributes: from.attributes,
            request: request.clone(),
            datagram,
            responder_port: to.map(|(port, _)| port),
            receivers: Vec::from_iter(
                to.and_then(|(_, qp)| self.queues.qps.context(qp)).map(QpContext::process),
            ),
            range,
            payload: payload(self),
            answer,
        };
        self.reports.tap.get_or_insert_default().push(exchange);
    }
}
