//! Addresses and ports: binding, listening and resolving.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::ops::RangeInclusive;

use rustix::io::Errno;
use rustix::net::AddressFamily;
use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::event::EventType;
use super::{CmRefusal, ConnectionManager, Id, PortSpace, Request, State};
use crate::abi::cm::{Bind, Order, RawAddress, ResolveAddress};
use crate::program::Program;
use crate::refusal::Refusal;

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32_768..=60_999;
const MAX_BACKLOG: u32 = 1024;

/// `sockaddr_in6`, whose flow label is where `sockaddr_in` has its address.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Sockaddr {
    family: u16,
    port: U16,
    ipv4: [u8; 4],
    ipv6: [u8; 16],
    scope: u32,
}

pub fn decode(raw: RawAddress) -> Result<SocketAddr, CmRefusal> {
    let Sockaddr { family, port, ipv4, ipv6, scope } = transmute!(raw);
    match AddressFamily::from_raw(family) {
        AddressFamily::INET => Ok((ipv4, port.get()).into()),
        AddressFamily::INET6 => Ok(SocketAddrV6::new(ipv6.into(), port.get(), 0, scope).into()),
        _ => Err(CmRefusal::Family(family)),
    }
}

pub fn encode(address: Option<SocketAddr>) -> RawAddress {
    let of = |family: AddressFamily, port: u16| Sockaddr {
        family: family.as_raw(),
        port: port.into(),
        ..<_>::default()
    };
    transmute!(match address {
        None => Sockaddr::default(),
        Some(SocketAddr::V4(v4)) =>
            Sockaddr { ipv4: v4.ip().octets(), ..of(AddressFamily::INET, v4.port()) },
        Some(SocketAddr::V6(v6)) => {
            Sockaddr {
                ipv6: v6.ip().octets(),
                scope: v6.scope_id(),
                ..of(AddressFamily::INET6, v6.port())
            }
        }
    })
}

/// Whether an interface in the program's network namespace has this address.
fn is_local(program: &Program, ip: IpAddr) -> bool {
    let lines = |path| program.proc_lines(path).into_iter().flatten();
    match ip.to_canonical() {
        ip if ip.is_loopback() => true,
        IpAddr::V4(ip) => {
            // Each address has a line, and below it one for each of its routes.
            let leaf = format!("|-- {ip}");
            let mut below_it = false;
            lines("net/fib_trie").any(|line| {
                let is_route = line.trim_start().starts_with('/');
                below_it = if is_route { below_it } else { line.ends_with(&leaf) };
                below_it && line.ends_with("/32 host LOCAL")
            })
        }
        IpAddr::V6(ip) => {
            lines("net/if_inet6").any(|line| line.starts_with(&format!("{:032x}", ip.to_bits())))
        }
    }
}

fn loopback_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

impl Id {
    /// Whether what it is bound to takes in `ip`.
    fn covers(&self, ip: IpAddr) -> bool {
        self.source.is_some_and(|source| match source.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => ip.is_ipv4(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => ip.is_ipv6() || !self.options.one_family,
            bound => bound == ip,
        })
    }

    /// Whether the two cannot hold one port. A wildcard keeps out even addresses that it does not cover.
    fn conflicts_with(&self, other: &Id) -> bool {
        let (Some(ours), Some(theirs)) = (self.source, other.source) else { return false };
        let one_family = |id: &Id, source: SocketAddr| source.is_ipv4() || id.options.one_family;
        let apart = ours.is_ipv4() != theirs.is_ipv4()
            && one_family(self, ours)
            && one_family(other, theirs);
        let (ours, theirs) = (ours.ip(), theirs.ip());
        let overlap = ours == theirs || ours.is_unspecified() || theirs.is_unspecified();
        overlap && !apart && !(self.shares_its_port() && other.shares_its_port())
    }

    fn shares_its_port(&self) -> bool {
        self.options.reuse_address && !matches!(self.state, State::Listening { .. })
    }
}

/// The ids that hold each port.
#[derive(Default)]
pub struct Bindings {
    holders: HashMap<(PortSpace, u16), Vec<u32>>,
    last_ephemeral: u16,
}

impl Bindings {
    fn ephemeral_port(&mut self, space: PortSpace) -> Result<u16, CmRefusal> {
        let first = *EPHEMERAL_PORTS.start().max(&(self.last_ephemeral + 1));
        let mut in_turn = (first..=*EPHEMERAL_PORTS.end()).chain(EPHEMERAL_PORTS);
        let port = in_turn
            .find(|&port| !self.holders.contains_key(&(space, port)))
            .ok_or(CmRefusal::NoPort)?;
        self.last_ephemeral = port;
        Ok(port)
    }

    pub(super) fn release(&mut self, handle: u32, id: &Id) {
        let Some(key) = id.source.map(|source| (id.space, source.port())) else { return };
        let holders = self.holders.entry(key).or_default();
        holders.retain(|&holder| holder != handle);
        if holders.is_empty() {
            self.holders.remove(&key);
        }
    }
}

impl ConnectionManager {
    fn holders(&self, space: PortSpace, port: u16) -> impl Iterator<Item = (u32, &Id)> {
        let handles = self.bindings.holders.get(&(space, port)).into_iter().flatten();
        handles.filter_map(|handle| Some((*handle, self.ids.get(handle)?)))
    }

    pub(super) fn listener(&self, space: PortSpace, address: SocketAddr) -> Option<u32> {
        let serves =
            |id: &Id| matches!(id.state, State::Listening { .. }) && id.covers(address.ip());
        self.holders(space, address.port()).find(|(_, id)| serves(id)).map(|(handle, _)| handle)
    }

    /// Makes `id` the new value of `handle`, unless another id stands in the way of its address.
    fn claim(&mut self, handle: u32, id: Id, wanted: SocketAddr) -> Result<(), CmRefusal> {
        let id = Id { source: Some(wanted), ..id };
        for (_, other) in
            self.holders(id.space, wanted.port()).filter(|&(other, _)| other != handle)
        {
            if let Some(holder) = other.source.filter(|_| id.conflicts_with(other)) {
                return Err(CmRefusal::InUse { wanted, holder });
            }
        }
        let holders = self.bindings.holders.entry((id.space, wanted.port())).or_default();
        if !holders.contains(&handle) {
            holders.push(handle);
        }
        self.ids.insert(handle, id);
        Ok(())
    }
}

impl Request<'_> {
    fn bind_to(&mut self, handle: u32, mut address: SocketAddr) -> Result<(), CmRefusal> {
        let id = *self.id(handle)?;
        if id.state != State::Idle {
            return Err(CmRefusal::state(id.state, "has no address yet"));
        }
        if !address.ip().is_unspecified() && !is_local(self.program, address.ip()) {
            return Err(CmRefusal::NotLocal(address.ip()));
        }
        if address.port() == 0 {
            address.set_port(self.cm.bindings.ephemeral_port(id.space)?);
        }
        self.cm.claim(handle, Id { state: State::Bound, ..id }, address)
    }

    pub(super) fn bind(&mut self, request: Bind) -> Result<(), Refusal> {
        Ok(self.bind_to(request.id, decode(request.address)?)?)
    }

    pub(super) fn listen(
        &mut self,
        Order { id: handle, argument: backlog }: Order,
    ) -> Result<(), Refusal> {
        if self.id(handle)?.state == State::Idle {
            self.bind_to(handle, (Ipv4Addr::UNSPECIFIED, 0).into())?;
        }
        let id = *self.id(handle)?;
        let (State::Bound, Some(address)) = (id.state, id.source) else {
            return Err(CmRefusal::state(id.state, "is only bound").into());
        };
        let room = if (1..MAX_BACKLOG).contains(&backlog) { backlog } else { MAX_BACKLOG };
        Ok(self.cm.claim(handle, Id { state: State::Listening { room }, ..id }, address)?)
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
        let (ip, program) = (destination.ip(), self.program);
        let id = self.id(request.id)?;
        let (State::Bound, Some(source)) = (id.state, &mut id.source) else {
            return Err(CmRefusal::state(id.state, "is new or only bound").into());
        };
        if source.is_ipv4() != ip.is_ipv4() {
            return Err(CmRefusal::MixedFamilies(source.ip(), ip).into());
        }
        if !ip.is_multicast() && !is_local(program, ip) {
            self.failure = Some(CmRefusal::NotLocal(ip));
            self.cm.post(request.id, EventType::AddressError.failing(Errno::HOSTUNREACH));
            return Ok(());
        }
        if source.ip().is_unspecified() {
            source.set_ip(if ip.is_multicast() { loopback_like(ip) } else { ip });
        }
        (id.state, id.destination) = (State::AddressResolved, Some(destination));
        self.cm.post(request.id, EventType::AddressResolved.plain());
        Ok(())
    }
}
