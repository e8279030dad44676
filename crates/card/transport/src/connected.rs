//! One request on an RC, UC or XRC connection: a send, an RDMA write or read, or an atomic.

use ferrule_rings::{Arrival, ArrivalKind, Operation, Remote, SendRequest};

use crate::cause::{LocalFault, Refusal, Setback};
use crate::dma::{CopyFault, Cursor, Source, Span};
use crate::qp::Endpoint;
use crate::responder::Responder;
use crate::{Access, Event, Fabric, QpEvent, QpState};

const ATOMIC_LENGTH: u64 = 8;
const PSN_MODULUS: u64 = 1 << 24;

impl Fabric {
    pub(crate) fn send_connected(
        &mut self,
        from: &Endpoint,
        request: &SendRequest,
    ) -> Result<(), Setback> {
        let length = request.payload.length();
        let limit = self.devices.get(from.id.device.0).map_or(0, |device| device.max_message);
        if length > limit {
            return Err(LocalFault::TooLong { length, limit }.into());
        }
        let outcome = match request.operation {
            Operation::Read { remote } => self.read(from, request, remote),
            Operation::CompareAndSwap { remote, compare, swap } => {
                self.atomic(from, request, remote, |old| (old == compare).then_some(swap))
            }
            Operation::FetchAndAdd { remote, add } => {
                self.atomic(from, request, remote, |old| Some(old.wrapping_add(add)))
            }
            Operation::Write { remote } => self.write(from, request, remote, None),
            Operation::WriteWithImmediate { remote, immediate } => {
                self.write(from, request, remote, Some(immediate))
            }
            Operation::SendWithImmediate { immediate } => {
                self.send(from, request, ArrivalKind::SendWithImmediate(immediate))
            }
            Operation::SendWithInvalidate { rkey } => {
                self.send(from, request, ArrivalKind::SendWithInvalidate(rkey))
            }
            _ => self.send(from, request, ArrivalKind::Send),
        };
        let responder = outcome?;
        self.advance_psns(from, &responder, length);
        self.count_received(responder.end.id, length);
        Ok(())
    }

    /// Brings the first packet of a message of `length` bytes to the peer.
    fn reach(
        &mut self,
        from: &Endpoint,
        request: &SendRequest,
        length: u64,
    ) -> Result<Responder, Setback> {
        let to = self.route_to_peer(from)?.clone();
        if let Some(qp) = self.qps.get_mut(&to.id)
            && !std::mem::replace(&mut qp.established, true)
            && to.attributes.state == QpState::ReadyToReceive
        {
            self.events.push(Event::Qp(to.id, QpEvent::Established));
        }
        let to = self.responder(to, request.remote_srq)?;
        let (requester, responder) = (from.attributes.path_mtu, to.end.attributes.path_mtu);
        if requester != responder && length > requester.min(responder).into() {
            return Err(to.refuses(Refusal::MtuMismatch { length, requester, responder }, None));
        }
        Ok(to)
    }

    /// Checks that the responder lets its peer at this memory.
    fn open_target(
        &self,
        to: &Responder,
        remote: Remote,
        length: u64,
        needed: Access,
    ) -> Result<Span, Setback> {
        let attributes = &to.end.attributes;
        let target = if !attributes.access.contains(needed) {
            Err(Refusal::NotEnabled { needed, enabled: attributes.access })
        } else if needed != Access::REMOTE_WRITE && attributes.max_dest_rd_atomic == 0 {
            Err(Refusal::NoReadResources)
        } else if needed == Access::REMOTE_ATOMIC && !remote.address.is_multiple_of(ATOMIC_LENGTH) {
            Err(Refusal::MisalignedAtomic { address: remote.address })
        } else {
            self.keys.remote(to.accessor(), remote, length, needed).map_err(Refusal::Target)
        };
        target.map_err(|refusal| to.refuses(refusal, None))
    }

    fn send(
        &mut self,
        from: &Endpoint,
        request: &SendRequest,
        kind: ArrivalKind,
    ) -> Result<Responder, Setback> {
        let length = request.payload.length();
        let source = self.source(from, &request.payload)?;
        let to = self.reach(from, request, length)?;
        let receive = self.consume(&to)?;
        let receive = self.scatter(&to, receive, None, source)?;
        if let ArrivalKind::SendWithInvalidate(rkey) = kind
            && let Err(fault) = self.keys.invalidate(to.accessor(), rkey, true)
        {
            return Err(to.refuses(Refusal::Invalidate(fault), Some(receive)));
        }
        self.complete_receive(receive, self.arrival(from, &to.end, request, kind));
        Ok(to)
    }

    fn write(
        &mut self,
        from: &Endpoint,
        request: &SendRequest,
        remote: Remote,
        immediate: Option<u32>,
    ) -> Result<Responder, Setback> {
        let length = request.payload.length();
        let source = self.source(from, &request.payload)?;
        let to = self.reach(from, request, length)?;
        let target = self.open_target(&to, remote, length, Access::REMOTE_WRITE)?;
        let receive = immediate.map(|_| self.consume(&to)).transpose()?;
        match self.dma.copy(source, Cursor::new(to.memory(), target.with_ordered_end())) {
            Ok(()) => {}
            Err(CopyFault::Sink(fault)) => {
                return Err(to.refuses(Refusal::TargetUnmapped(fault), receive));
            }
            Err(CopyFault::Source(fault)) => {
                receive.into_iter().for_each(|receive| self.return_receive(receive));
                return Err(LocalFault::Unmapped(fault).into());
            }
        }
        if let Some((receive, immediate)) = receive.zip(immediate) {
            let kind = ArrivalKind::WriteWithImmediate(immediate);
            self.complete_receive(receive, self.arrival(from, &to.end, request, kind));
        }
        Ok(to)
    }

    fn read(
        &mut self,
        from: &Endpoint,
        request: &SendRequest,
        remote: Remote,
    ) -> Result<Responder, Setback> {
        let length = request.payload.length();
        let result = self.local_spans(from, &request.payload, length, Access::LOCAL_WRITE)?;
        let to = self.reach(from, request, length)?;
        let target = self.open_target(&to, remote, length, Access::REMOTE_READ)?;
        let source = Source::Memory(Cursor::new(to.memory(), vec![target]), length);
        match self.dma.copy(source, Cursor::new(from.owner.memory(), result)) {
            Ok(()) => Ok(to),
            Err(CopyFault::Source(fault)) => Err(to.refuses(Refusal::TargetUnmapped(fault), None)),
            Err(CopyFault::Sink(fault)) => Err(LocalFault::Unmapped(fault).into()),
        }
    }

    /// The card is single-threaded, so this is atomic towards its other requests, though not
    /// towards the CPU: `IBV_ATOMIC_HCA`.
    fn atomic(
        &mut self,
        from: &Endpoint,
        request: &SendRequest,
        remote: Remote,
        update: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<Responder, Setback> {
        let length = request.payload.length();
        if length < ATOMIC_LENGTH {
            return Err(LocalFault::AtomicResult { length }.into());
        }
        let result =
            self.local_spans(from, &request.payload, ATOMIC_LENGTH, Access::LOCAL_WRITE)?;
        let to = self.reach(from, request, ATOMIC_LENGTH)?;
        let Span { address, .. } =
            self.open_target(&to, remote, ATOMIC_LENGTH, Access::REMOTE_ATOMIC)?;
        let mut old = [0; size_of::<u64>()];
        (to.memory().read(address, &mut old))
            .and_then(|()| {
                update(u64::from_ne_bytes(old))
                    .map_or(Ok(()), |new| to.memory().write(address, &new.to_ne_bytes()))
            })
            .map_err(|fault| to.refuses(Refusal::TargetUnmapped(fault), None))?;
        Cursor::new(from.owner.memory(), result).write(&old).map_err(LocalFault::Unmapped)?;
        Ok(to)
    }

    fn advance_psns(&mut self, from: &Endpoint, to: &Responder, length: u64) {
        let packets = length.div_ceil(from.attributes.path_mtu.max(1).into()).max(1);
        let next = ((u64::from(from.attributes.sq_psn) + packets) % PSN_MODULUS) as u32;
        if let Some(qp) = self.qps.get_mut(&from.id) {
            qp.end.attributes.sq_psn = next;
        }
        if let Some(qp) = self.qps.get_mut(&to.end.id) {
            qp.end.attributes.rq_psn = next;
        }
    }

    /// What the receive's completion says about a request from `from`.
    pub(crate) fn arrival(
        &self,
        from: &Endpoint,
        to: &Endpoint,
        request: &SendRequest,
        kind: ArrivalKind,
    ) -> Arrival {
        Arrival {
            kind,
            length: u32::try_from(request.payload.length()).unwrap_or(u32::MAX),
            solicited: request.solicited,
            source_qpn: from.id.number,
            source_lid: self.port_spec(from.port()).map_or(0, |port| port.lid),
            service_level: from.attributes.path.service_level,
            pkey_index: to.attributes.pkey_index,
            ..Arrival::default()
        }
    }
}
