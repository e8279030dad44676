//! Binding, listening, and finding the node that owns an address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use rustix::io::Errno;

use super::event::EventType;
use super::id::{Id, NodePort, PortSpace, State};
use super::request::Request;
use super::sockaddr::decode;
use crate::abi::cm::{Bind, IdRequest, ResolveAddress};
use crate::node::loopback_like;
use crate::refusal::{CmRefusal, Refusal};

const MAX_BACKLOG: u32 = 1024;

impl Request<'_> {
    /// Makes `id` the new value of `handle`, unless another id stands in the way of its address.
    fn claim(&mut self, handle: u32, id: Id, wanted: SocketAddr) -> Result<(), CmRefusal> {
        let (id, service) =
            (Id { source: Some(wanted), ..id }, (self.node, id.space, wanted.port()));
        let rival = self
            .cm
            .holders(service)
            .find(|&(holder, other)| holder != handle && id.conflicts_with(other));
        if let Some(holder) = rival.and_then(|(_, other)| other.source) {
            return Err(CmRefusal::InUse { wanted, holder });
        }
        self.cm.bindings.hold(service, handle);
        self.cm.ids.insert(handle, id);
        Ok(())
    }

    fn bind_to(&mut self, handle: u32, mut address: SocketAddr) -> Result<(), CmRefusal> {
        let (id, ip) = (*self.id(handle)?, address.ip());
        if id.state != State::Idle {
            return Err(id.state.refuse("has no address yet"));
        }
        if !ip.is_unspecified() && !self.nodes.is_local(self.node, self.program, ip) {
            return Err(match (self.nodes.given_to(ip), &self.nodes[self.node].name) {
                (Some(owner), _) => CmRefusal::OtherNodes { ip, owner: self.nodes[owner].label() },
                (None, name) if name.is_default() => CmRefusal::NotLocal(ip),
                (None, name) => CmRefusal::NotThisNodes { ip, node: name.to_string() },
            });
        }
        if address.port() == 0 {
            address.set_port(self.cm.bindings.ephemeral_port(self.node, id.space)?);
        }
        let local = self.active_port(self.node);
        self.claim(handle, Id { state: State::Bound, local, remote: local, ..id }, address)
    }

    pub(super) fn bind(&mut self, request: Bind) -> Result<(), Refusal> {
        Ok(self.bind_to(request.id, decode(request.address)?)?)
    }

    pub(super) fn listen(
        &mut self,
        IdRequest { id: handle, argument: backlog }: IdRequest,
    ) -> Result<(), Refusal> {
        if self.id(handle)?.state == State::Idle {
            self.bind_to(handle, (Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        let id = *self.id(handle)?;
        let (State::Bound, Some(address)) = (id.state, id.source) else {
            return Err(id.state.refuse("is only bound").into());
        };
        self.nodes.look_at_namespace(self.node, self.program);
        let room = if (1..MAX_BACKLOG).contains(&backlog) { backlog } else { MAX_BACKLOG };
        self.claim(handle, Id { state: State::Listening { room }, ..id }, address)?;
        self.cm.early.listener_has_come(address.port());
        Ok(())
    }

    /// The port through which `destination` is reached. Of nodes that share the address, one that listens comes first.
    pub(super) fn find_remote(
        &self,
        space: PortSpace,
        destination: SocketAddr,
    ) -> Option<NodePort> {
        let owners = self.nodes.owners(self.node, self.program, destination.ip());
        let listening =
            owners.iter().find(|&&node| self.cm.listener(node, space, destination).is_some());
        listening.or(owners.first()).map(|&node| self.active_port(node))
    }

    pub(super) fn resolve_address(&mut self, request: ResolveAddress) -> Result<(), Refusal> {
        let mut destination = decode(request.destination)?;
        if self.id(request.id)?.state == State::Idle {
            let any: IpAddr = if destination.is_ipv4() { [0; 4].into() } else { [0_u8; 16].into() };
            self.bind_to(request.id, decode(request.source).unwrap_or((any, 0).into()))?;
        }
        if destination.ip().is_unspecified() {
            destination.set_ip(loopback_like(destination.ip()));
        }
        let (id, ip) = (*self.id(request.id)?, destination.ip());
        let (State::Bound, Some(mut source)) = (id.state, id.source) else {
            return Err(id.state.refuse("is new or only bound").into());
        };
        if source.is_ipv4() != ip.is_ipv4() {
            return Err(CmRefusal::MixedFamilies(source.ip(), ip).into());
        }
        let local = self.active_port(self.node);
        let remote =
            if ip.is_multicast() { Some(local) } else { self.find_remote(id.space, destination) };
        let Some(remote) = remote else {
            self.fail_later(self.unknown_address(ip));
            self.cm.post(request.id, EventType::AddressError.failing(Errno::HOSTUNREACH));
            return Ok(());
        };
        if source.ip().is_unspecified() {
            source.set_ip(match self.nodes.is_local(self.node, self.program, ip) {
                true => ip,
                false => self.nodes[self.node].source_towards(ip),
            });
        }
        let (state, source, destination) =
            (State::AddressResolved, Some(source), Some(destination));
        *self.id(request.id)? = Id { state, source, destination, local, remote, ..id };
        self.cm.post(request.id, EventType::AddressResolved.plain());
        Ok(())
    }

    fn unknown_address(&self, ip: IpAddr) -> CmRefusal {
        if let IpAddr::V4(v4) = ip
            && let swapped = Ipv4Addr::from_bits(v4.to_bits().swap_bytes()).into()
            && !self.nodes.owners(self.node, self.program, swapped).is_empty()
        {
            return CmRefusal::SwappedAddress { ip, swapped };
        }
        if self.nodes.iter().nth(1).is_some() {
            CmRefusal::NoNode(ip)
        } else {
            CmRefusal::NotLocal(ip)
        }
    }

    /// Why a request finds no listener, with the nearest thing to one.
    pub(super) fn missing_listener(&self, id: &Id, address: SocketAddr) -> CmRefusal {
        let (node, space, port) = (id.remote.node, id.space, address.port());
        let listens = |node, space, port| {
            self.cm.listener(node, space, SocketAddr::new(address.ip(), port)).is_some()
        };
        let holder_on = |node| self.cm.holders((node, space, port)).map(|(_, holder)| holder);
        let elsewhere = || {
            let mut others = self.nodes.iter().filter(|other| other.device.node != node);
            others.find(|other| holder_on(other.device.node).any(Id::is_listening))
        };
        let advice = if let Some(other) =
            PortSpace::ALL.into_iter().find(|&other| listens(node, other, port))
        {
            format!(
                "an id in {} listens there, and this one is in {}; give rdma_create_id the same on both sides",
                other.name(),
                space.name()
            )
        } else if listens(node, space, port.swap_bytes()) {
            format!(
                "an id listens on port {}, which is {port} with its bytes swapped; one side lacks htons",
                port.swap_bytes()
            )
        } else if let Some(bound) =
            holder_on(node).find(|holder| holder.is_listening()).and_then(|holder| holder.source)
        {
            format!(
                "the listener on that port is bound to {}; connect to that, or bind it to the wildcard address",
                bound.ip()
            )
        } else if holder_on(node).any(|holder| holder.state == State::Bound) {
            "an id is bound to that port, and has not called rdma_listen".to_owned()
        } else if let Some(other) = elsewhere() {
            format!(
                "that address leads to {}, and the listener on that port is on {}",
                self.nodes[node].label(),
                other.label()
            )
        } else {
            "start the server first, on the same fabric and with the same kind of id".to_owned()
        };
        CmRefusal::NoListener { address, advice }
    }
}
