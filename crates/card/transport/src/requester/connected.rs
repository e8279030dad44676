//! One request on an RC, UC or XRC connection: a send, an RDMA write or read, or an atomic.

use std::ops::Range;

use ferrule_rings::{Format, Operation, Payload, ReceiveInfo, ReceiveOpcode, SendRequest};

use super::{Requester, SLICE, Step};
use crate::attributes::psn_after;
use crate::cause::{Discard, DiscardReason, Failure, LocalFault};
use crate::explain::Attempt;
use crate::network::Destination;
use crate::queues::{Progress, QpContext, Stage};
use crate::responder::{ATOMIC_LENGTH, Slice};
use crate::{Access, Answer, QpId};

static NO_PAYLOAD: Payload = Payload::Inline(Vec::new());

impl Requester<'_> {
    /// Sends the next slice of a request, and acts on the answer.
    pub(super) fn send_connected(
        &mut self,
        attempt: Attempt<'_>,
        request: &SendRequest,
        progress: &mut Progress,
    ) -> Step {
        let (from, length) = (attempt.from, request.payload.length());
        if let Err(fault) = self.check_request(from, request) {
            return self.fail_locally(attempt, &fault);
        }
        let range = progress.offset..length.min(progress.offset + SLICE);
        let is_last = range.end == length;
        let outcome = if progress.stage == Stage::Sending {
            progress.psn = from.attributes.sq_psn;
            self.transmit(
                from,
                request,
                Slice { range: range.clone(), is_last, transfer: &mut progress.transfer },
            )
        } else {
            self.send_duplicate(from).map_err(Failure::Discarded)
        };
        let was_executed = outcome.is_ok() || progress.stage == Stage::AckLost;
        let outcome = outcome.and_then(|to| {
            if is_last && from.is_reliable() {
                progress.stage = Stage::AckLost;
                self.traverse_link(from, to)?;
            }
            Ok(())
        });
        let leaves_gap = from.is_reliable()
            && matches!(
                outcome,
                Err(Failure::Discarded(Discard { reason: DiscardReason::Lost, .. }))
            )
            && self.send_duplicate(from).is_ok();
        let is_missed = leaves_gap && !was_executed && self.has_later_request(from.id);
        self.record(from, request, progress.psn, range.clone(), &outcome, is_missed);

        match outcome {
            Ok(()) if !is_last => {
                (progress.offset, progress.retries) = (range.end, None);
                Step::Unfinished
            }
            Ok(()) if from.is_reliable() && !self.network.faults.is_empty() => {
                (progress.stage, progress.retries) = (Stage::AckOnItsWay, None);
                Step::Unfinished
            }
            Ok(()) => self.complete(from.id, request),
            Err(Failure::Local(fault)) => self.fail_locally(attempt, &fault),
            Err(failure) if !from.is_reliable() => {
                self.advance_psn(from, None, length - range.start, from.attributes.path_mtu);
                self.complete_unreliable(attempt, request, Ok(vec![failure]))
            }
            Err(Failure::Nak(nak)) => self.fail_remotely(attempt, &nak),
            Err(Failure::Discarded(discard)) => self.retry(attempt, discard, leaves_gap, progress),
        }
    }

    fn check_request(&self, from: &QpContext, request: &SendRequest) -> Result<(), LocalFault> {
        let length = request.payload.length();
        let limit = self.network.device(from.id.device).map_or(0, |device| device.max_message);
        let is_infinihost = || {
            let sq = self.queues.qps.get(from.id).and_then(|qp| qp.sq.as_ref());
            sq.is_some_and(|sq| sq.ring.geometry().format != Format::Mlx4)
        };
        let is_atomic = matches!(
            request.operation,
            Operation::CompareAndSwap { .. } | Operation::FetchAndAdd { .. }
        );
        if length > limit {
            Err(LocalFault::TooLong { length, limit })
        } else if request.operation.opcode().has_response()
            && from.attributes.max_rd_atomic == 0
            && is_infinihost()
        {
            // A ConnectX keeps the depth as a logarithm, and so takes 0 for 1.
            Err(LocalFault::NoReadDepth)
        } else if is_atomic && length != ATOMIC_LENGTH {
            Err(LocalFault::AtomicResult { length })
        } else {
            Ok(())
        }
    }

    /// Has the peer carry out one slice, and gives that peer.
    fn transmit(
        &mut self,
        from: &QpContext,
        request: &SendRequest,
        slice: Slice<'_>,
    ) -> Result<QpId, Failure> {
        let (length, mtu) = (request.payload.length(), from.attributes.path_mtu);
        let bytes = slice.range.end - slice.range.start;
        let has_response = request.operation.opcode().has_response();
        // The entries for a response are checked only when it arrives.
        let source =
            self.source(from, if has_response { &NO_PAYLOAD } else { &request.payload })?;
        let result =
            has_response.then(|| self.local_buffer(from, &request.payload, Access::LOCAL_WRITE));

        let to = self.network.route_to_peer(&self.queues.qps, from)?.clone();
        let (peer, peer_port) = (to.id, to.port());
        self.traverse_link(from, peer)?;
        let arrival = self.arrival(from, &to, request);
        let mut responder = self.responder(to, request.remote_srq);
        responder.accept(request.remote_srq, length, mtu)?;
        let old = match (request.operation, result) {
            (Operation::Read { remote }, Some(sink)) => {
                responder.read(remote, length, sink, slice).map(|()| None)?
            }
            (Operation::CompareAndSwap { remote, compare, swap }, result) => {
                result.zip(Some(responder.atomic(remote, |old| (old == compare).then_some(swap))?))
            }
            (Operation::FetchAndAdd { remote, add }, result) => {
                result.zip(Some(responder.atomic(remote, |old| Some(old.wrapping_add(add)))?))
            }
            (Operation::Write { remote }, _) => {
                responder.write(remote, &source, slice, None).map(|()| None)?
            }
            (Operation::WriteWithImmediate { remote, .. }, _) => {
                responder.write(remote, &source, slice, Some(arrival)).map(|()| None)?
            }
            _ => responder.send(from.id, None, &source, slice, arrival).map(|()| None)?,
        };
        self.spend(bytes);
        self.advance_psn(from, Some(peer), bytes, mtu);
        let (forth, back) = if has_response { (0, bytes) } else { (bytes, 0) };
        self.count_received(peer_port, forth, mtu);
        if from.is_reliable() {
            self.count_sent(peer_port, back, mtu);
            self.count_received(from.port(), back, mtu);
        }
        if let Some((result, old)) = old {
            result?.write(0, &old.to_ne_bytes()).map_err(LocalFault::Unmapped)?;
        }
        Ok(peer)
    }

    /// Sends a packet that is answered without being carried out. The peer's card answers even if
    /// the QP has gone since, or every program that ends after its last message would fail by chance.
    fn send_duplicate(&mut self, from: &QpContext) -> Result<QpId, Discard> {
        let (port, _) = self.network.switch(from, Destination::of_peer(from))?;
        let to = QpId { device: port.device, number: from.attributes.dest_qpn };
        self.traverse_link(from, to).map(|()| to)
    }

    /// Counts a transmission at the sender's port, and shows it to the tap.
    fn record(
        &mut self,
        from: &QpContext,
        request: &SendRequest,
        psn: u32,
        range: Range<u64>,
        outcome: &Result<(), Failure>,
        is_missed: bool,
    ) {
        let answer = match outcome {
            Err(Failure::Local(_)) => return,
            _ if !from.is_reliable() => Answer::None,
            Ok(()) => Answer::Ack,
            Err(Failure::Nak(nak)) => Answer::Nak(nak.fault.syndrome()),
            Err(Failure::Discarded(discard)) => match discard.reason {
                DiscardReason::NoReceive { min_rnr_timer, .. } => Answer::RnrNak(min_rnr_timer),
                _ if is_missed => Answer::SequenceNak,
                _ => Answer::None,
            },
        };
        let has_response = request.operation.opcode().has_response();
        let bytes = if has_response { 0 } else { range.end - range.start };
        self.count_sent(from.port(), bytes, from.attributes.path_mtu);
        let mut from = from.clone();
        from.attributes.sq_psn = psn;
        self.tap(&from, request, None, range.clone(), answer, |requester| {
            let source = requester.source(&from, &request.payload).ok();
            let source = source.filter(|_| !has_response || answer == Answer::Ack);
            source.and_then(|source| source.to_vec(range).ok()).unwrap_or_default()
        });
    }

    /// Moves the sender's PSN past `length` bytes, and that of the QP that has taken them.
    pub(super) fn advance_psn(
        &mut self,
        from: &QpContext,
        to: Option<QpId>,
        length: u64,
        mtu: u32,
    ) {
        let next = psn_after(from.attributes.sq_psn, length, mtu);
        if let Some(qp) = self.queues.qps.get_mut(from.id) {
            qp.context.attributes.sq_psn = next;
        }
        if let Some(qp) = to.and_then(|to| self.queues.qps.get_mut(to)) {
            qp.context.attributes.rq_psn = next;
        }
    }

    /// What the receive's completion says about a request from `from`.
    pub(super) fn arrival(
        &self,
        from: &QpContext,
        to: &QpContext,
        request: &SendRequest,
    ) -> ReceiveInfo {
        ReceiveInfo {
            kind: match request.operation {
                Operation::SendWithImmediate { immediate } => {
                    ReceiveOpcode::SendWithImmediate(immediate)
                }
                Operation::SendWithInvalidate { rkey } => ReceiveOpcode::SendWithInvalidate(rkey),
                Operation::WriteWithImmediate { immediate, .. } => {
                    ReceiveOpcode::WriteWithImmediate(immediate)
                }
                _ => ReceiveOpcode::Send,
            },
            length: u32::try_from(request.payload.length()).unwrap_or(u32::MAX),
            solicited: request.solicited,
            source_qpn: self.network.wire_qpn(from.id),
            source_lid: self.network.port_spec(from.port()).map_or(0, |port| port.lid),
            service_level: from.attributes.path.service_level,
            pkey_index: to.attributes.pkey_index,
            ..ReceiveInfo::default()
        }
    }
}
