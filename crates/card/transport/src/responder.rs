//! The receiving end of a request: checks it, takes a receive, moves the bytes and completes.

use std::ops::Range;

use ferrule_rings::{Outcome, ReceiveInfo, ReceiveOpcode, RemoteAddress, Service};

use crate::cause::{DiscardReason, Failure, LocalFault, Nak, ResponderFault};
use crate::dma::{Buffer, CopyFault, Dma, Source, Transfer};
use crate::explain::Explainer;
use crate::network::Network;
use crate::process::Owner;
use crate::protection::{Accessor, Keys};
use crate::queues::{Incoming, QpContext, Queues, RecvSide, RqTarget, TakenReceive};
use crate::reports::Reports;
use crate::{Access, Event, QpEvent, QpId, QpState};

pub(crate) const GRH_LENGTH: usize = 40;
pub(crate) const ATOMIC_LENGTH: u64 = 8;

/// What a UD receive gets in its first 40 bytes.
pub(crate) enum Header {
    /// Nothing: they stay as they were.
    Local,
    Global([u8; GRH_LENGTH]),
}

/// The part of a message that goes in one step.
pub(crate) struct Slice<'a> {
    pub range: Range<u64>,
    pub is_last: bool,
    pub transfer: &'a mut Transfer,
}

/// A QP that has taken in a request, with the parts of its card that it works on.
pub(crate) struct Responder<'a> {
    pub qp: QpContext,
    pub target: Option<RqTarget>,
    pub network: &'a Network,
    pub keys: &'a mut Keys,
    pub queues: &'a mut Queues,
    pub dma: &'a mut Dma,
    pub reports: &'a mut Reports,
}

impl Responder<'_> {
    /// The SRQ that an XRC request names: its PD and its process stand in for the target QP's.
    fn xrc_srq(&self) -> Option<&RqTarget> {
        self.target.as_ref().filter(|target| target.service == Service::Xrc)
    }

    fn accessor(&self) -> Accessor {
        Accessor { qp: self.qp.id, pd: self.xrc_srq().map_or(self.qp.pd, |srq| srq.pd) }
    }

    fn owner(&self) -> &Owner {
        self.xrc_srq().map_or(&self.qp.owner, |srq| &srq.owner)
    }

    pub fn nak(&self, fault: ResponderFault, receive: Option<TakenReceive>) -> Failure {
        if fault.may_mean_process_exit() && self.owner().is_gone() {
            return self.qp.discards(DiscardReason::Dying).into();
        }
        Failure::Nak(Box::new(Nak { responder: self.qp.name(), fault, receive }))
    }

    /// The checks that every request on a connection passes.
    pub fn accept(
        &mut self,
        remote_srq: Option<u32>,
        length: u64,
        mtu: u32,
    ) -> Result<(), Failure> {
        if let Some(qp) = self.queues.qps.get_mut(self.qp.id)
            && !std::mem::replace(&mut qp.established, true)
            && self.qp.attributes.state == QpState::ReadyToReceive
        {
            self.reports.events.push(Event::Qp(self.qp.id, QpEvent::Established));
        }
        if let (RecvSide::XrcTarget { .. }, Some(number), None) =
            (&self.qp.recv, remote_srq, &self.target)
        {
            return Err(self.nak(ResponderFault::NoSuchSrq { number }, None));
        }
        let (requester, responder) = (mtu, self.qp.attributes.path_mtu);
        if requester != responder && length > requester.min(responder).into() {
            return Err(
                self.nak(ResponderFault::MtuMismatch { length, requester, responder }, None)
            );
        }
        Ok(())
    }

    /// Checks that the peer may reach this memory.
    fn open(
        &self,
        remote: RemoteAddress,
        length: u64,
        needed: Access,
    ) -> Result<Buffer, ResponderFault> {
        let attributes = &self.qp.attributes;
        let is_enabled = attributes.access.contains(needed);
        let is_read = needed != Access::REMOTE_WRITE;
        let lacks_resources = is_read && attributes.max_dest_rd_atomic == 0;
        if self.qp.by_rdma_cm && is_read && (lacks_resources || !is_enabled) {
            Err(ResponderFault::NoReadsAgreed)
        } else if !is_enabled {
            Err(ResponderFault::NotEnabled { needed, enabled: attributes.access })
        } else if lacks_resources {
            Err(ResponderFault::NoReadResources)
        } else if needed == Access::REMOTE_ATOMIC && !remote.address.is_multiple_of(ATOMIC_LENGTH) {
            Err(ResponderFault::MisalignedAtomic { address: remote.address })
        } else {
            let span = self.keys.remote(self.accessor(), remote, length, needed);
            Ok(Buffer::new(
                &self.owner().process.memory,
                vec![span.map_err(ResponderFault::Target)?],
            ))
        }
    }

    /// The receive for a send: a new one at its start, and after that the one that it is filling.
    fn take_receive(&mut self, continued: Option<(QpId, u64)>) -> Result<TakenReceive, Failure> {
        match (self.queues.qps.get_mut(self.qp.id).and_then(|qp| qp.incoming.take()), continued) {
            (Some(held), Some(place)) if (held.from, held.received) == place => {
                return Ok(held.receive);
            }
            (Some(abandoned), _) => self.queues.rqs.give_back(abandoned.receive),
            (None, _) => {}
        }
        if continued.is_some() {
            return Err(self.qp.discards(DiscardReason::Interrupted).into());
        }
        let target = self.target.as_ref();
        target.and_then(|target| self.queues.rqs.take(target, self.keys, self.reports)).ok_or_else(
            || {
                let (rq, min_rnr_timer) =
                    (target.map(|target| target.rq), self.qp.attributes.min_rnr_timer);
                self.qp.discards(DiscardReason::NoReceive { rq, min_rnr_timer }).into()
            },
        )
    }

    /// Takes a slice of a send. A datagram goes behind the room for its `header`.
    pub fn send(
        &mut self,
        from: QpId,
        header: Option<&Header>,
        source: &Source<'_>,
        slice: Slice<'_>,
        arrival: ReceiveInfo,
    ) -> Result<(), Failure> {
        let receive =
            self.take_receive((slice.range.start > 0).then_some((from, slice.range.start)))?;
        let length = source.length();
        let needed = length + header.map_or(0, |_| GRH_LENGTH as u64);
        let sink = match self.open_receive(&receive, length, needed, header) {
            Ok(sink) => sink,
            Err(fault) => return Err(self.nak(fault, Some(receive))),
        };
        match self.dma.copy(source, &sink, slice.transfer, slice.range.end) {
            Ok(()) => {}
            Err(CopyFault::Source(fault)) => {
                self.queues.rqs.give_back(receive);
                return Err(LocalFault::Unmapped(fault).into());
            }
            Err(CopyFault::Sink(fault)) => {
                return Err(self.nak(ResponderFault::ScatterUnmapped(fault), Some(receive)));
            }
        }
        if !slice.is_last {
            if let Some(qp) = self.queues.qps.get_mut(self.qp.id) {
                qp.incoming = Some(Box::new(Incoming { from, received: slice.range.end, receive }));
            }
            return Ok(());
        }
        Explainer::new(self.network, self.keys, self.queues, self.reports)
            .check_receive(&receive, length, needed);
        if let ReceiveOpcode::SendWithInvalidate(rkey) = arrival.kind
            && let Err(fault) = self.keys.invalidate(self.accessor(), rkey, true)
        {
            return Err(self.nak(ResponderFault::Invalidate(fault), Some(receive)));
        }
        self.queues.retire_receive(&receive, Outcome::Received(arrival), self.reports);
        self.count(length);
        Ok(())
    }

    /// Takes a datagram or a frame, which is one packet.
    pub fn deliver(
        &mut self,
        from: QpId,
        header: Option<&Header>,
        bytes: &[u8],
        arrival: ReceiveInfo,
    ) -> Result<(), Failure> {
        let whole = Slice {
            range: 0..bytes.len() as u64,
            is_last: true,
            transfer: &mut Transfer::default(),
        };
        self.send(from, header, &Source::Inline(bytes), whole, arrival)
    }

    /// Checks a receive for `needed` bytes, and returns the place for the last `length` of them.
    fn open_receive(
        &self,
        TakenReceive { target, posted, .. }: &TakenReceive,
        length: u64,
        needed: u64,
        header: Option<&Header>,
    ) -> Result<Buffer, ResponderFault> {
        let request = (posted.request.as_ref())
            .map_err(|malformed| ResponderFault::MalformedReceive(malformed.clone()))?;
        let capacity = request.capacity();
        if needed > capacity {
            return Err(ResponderFault::ReceiveTooSmall {
                length,
                capacity,
                datagram: header.is_some(),
            });
        }
        let by = Accessor { qp: target.qp, pd: target.pd };
        let spans = self.keys.list(by, &request.scatter, needed, Access::LOCAL_WRITE);
        let mut sink =
            Buffer::new(&target.owner.process.memory, spans.map_err(ResponderFault::Scatter)?);
        if let Some(Header::Global(bytes)) = header {
            sink.write(0, bytes).map_err(ResponderFault::ScatterUnmapped)?;
        }
        sink.skip(needed - length);
        Ok(sink)
    }

    /// Takes a slice of an RDMA write, which has an `arrival` if it carries immediate data.
    pub fn write(
        &mut self,
        remote: RemoteAddress,
        source: &Source<'_>,
        slice: Slice<'_>,
        arrival: Option<ReceiveInfo>,
    ) -> Result<(), Failure> {
        let length = source.length();
        let arrival = arrival.filter(|_| slice.is_last);
        let sink = match self.open(remote, length, Access::REMOTE_WRITE) {
            Ok(sink) => sink,
            Err(fault) => {
                // The rkey is in the first packet, and the immediate data, which takes a receive,
                // in the last. Only when these are one packet does a bad rkey fail a receive.
                let takes_receive = arrival.is_some()
                    && self.qp.is_reliable()
                    && length <= self.qp.attributes.path_mtu.into()
                    && matches!(fault, ResponderFault::Target(_));
                let receive = takes_receive.then(|| self.take_receive(None)).transpose()?;
                return Err(self.nak(fault, receive));
            }
        };
        let receive = arrival.map(|_| self.take_receive(None)).transpose()?;
        match self.dma.copy(source, &sink, slice.transfer, slice.range.end) {
            Ok(()) => {}
            Err(CopyFault::Sink(fault)) => {
                return Err(self.nak(ResponderFault::TargetUnmapped(fault), receive));
            }
            Err(CopyFault::Source(fault)) => {
                receive.into_iter().for_each(|receive| self.queues.rqs.give_back(receive));
                return Err(LocalFault::Unmapped(fault).into());
            }
        }
        if let Some((receive, arrival)) = receive.zip(arrival) {
            self.queues.retire_receive(&receive, Outcome::Received(arrival), self.reports);
        }
        if slice.is_last {
            self.count(length);
        }
        Ok(())
    }

    /// Answers a slice of an RDMA read. A fault in the requester's own entries shows only when
    /// the response arrives, so the responder's checks come first.
    pub fn read(
        &mut self,
        remote: RemoteAddress,
        length: u64,
        sink: Result<Buffer, LocalFault>,
        slice: Slice<'_>,
    ) -> Result<(), Failure> {
        let source = self
            .open(remote, length, Access::REMOTE_READ)
            .map_err(|fault| self.nak(fault, None))?;
        match self.dma.copy(&Source::Memory(source), &sink?, slice.transfer, slice.range.end) {
            Ok(()) => {}
            Err(CopyFault::Source(fault)) => {
                return Err(self.nak(ResponderFault::TargetUnmapped(fault), None));
            }
            Err(CopyFault::Sink(fault)) => return Err(LocalFault::Unmapped(fault).into()),
        }
        if slice.is_last {
            self.count(length);
        }
        Ok(())
    }

    /// Returns the old value. The card is single-threaded, so this is atomic towards its other
    /// requests, though not towards the CPU: `IBV_ATOMIC_HCA`.
    pub fn atomic(
        &mut self,
        remote: RemoteAddress,
        update: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<u64, Failure> {
        let word = self
            .open(remote, ATOMIC_LENGTH, Access::REMOTE_ATOMIC)
            .map_err(|fault| self.nak(fault, None))?;
        let unmapped = |fault| self.nak(ResponderFault::TargetUnmapped(fault), None);
        let mut bytes = [0; _];
        word.read(0, &mut bytes).map_err(unmapped)?;
        let old = u64::from_ne_bytes(bytes);
        if let Some(new) = update(old) {
            word.write(0, &new.to_ne_bytes()).map_err(unmapped)?;
        }
        self.count(ATOMIC_LENGTH);
        Ok(old)
    }

    fn count(&mut self, length: u64) {
        self.reports.counters.traffic.count_received(length);
        if let Some(qp) = self.queues.qps.get_mut(self.qp.id) {
            qp.traffic.count_received(length);
        }
    }
}
