//! Connects a QP of this host to one of the peer, or to another of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;

use super::end::{End, Endpoint, PairAttr, QKEY, Role, Service, Side, Step};
use super::host::{Host, HostInfo};
use super::peer::Peer;
use super::transfer::split;
use crate::request::Opcode;
use crate::verbs::{Ah, Operands, Request};

/// The destination QP of every multicast datagram.
const MULTICAST_QPN: u32 = 0xff_ffff;

/// The hosts under test.
pub struct Rig<'a> {
    pub host: &'a Host<'a>,
    /// `None` in loopback.
    pub peer: Option<&'a Peer>,
    routes_multicast: OnceLock<bool>,
}

/// The near end makes the requests.
pub struct Pair<'a> {
    pub attr: PairAttr,
    pub near: &'a End<'a>,
    pub far: &'a dyn Side,
    pub remote: Endpoint,
    ah: Option<&'a Ah<'a>>,
}

impl<'a> Rig<'a> {
    pub fn new(host: &'a Host, peer: Option<&'a Peer>) -> Self {
        Self { host, peer, routes_multicast: OnceLock::new() }
    }

    /// An InfiniBand switch forwards only the groups that the subnet manager was told of, and we
    /// tell it of none. So between hosts, a datagram is sent first to see whether it arrives.
    pub fn routes_multicast(&self) -> bool {
        const ROOM: u32 = 64;
        let is_lost = |pair: &Pair| {
            pair.far.run(&[Step::PostReceives(vec![split(&(0..ROOM), 1)])])?;
            pair.near.execute(pair.request(Opcode::Send))?;
            Ok(pair.far.run(&[Step::AwaitCompletion]).is_err())
        };
        // Any other failure is left for the checks to report.
        let probe =
            || !self.with_pair(self.attr(Service::Multicast, ROOM), is_lost).unwrap_or(false);
        self.peer.is_none()
            || self.host.info.is_ethernet
            || *self.routes_multicast.get_or_init(probe)
    }

    pub fn far_info(&self) -> &HostInfo {
        self.peer.map_or(&self.host.info, |peer| &peer.info)
    }

    pub fn both(&self, have: fn(&HostInfo) -> bool) -> bool {
        have(&self.host.info) && have(self.far_info())
    }

    pub fn mtu_bytes(&self) -> u32 {
        self.host.info.mtu_bytes().min(self.far_info().mtu_bytes())
    }

    /// The smallest WQEs, and a multicast group that no other pair has.
    pub fn attr(&self, service: Service, largest_message: u32) -> PairAttr {
        static GROUPS: AtomicU8 = AtomicU8::new(0);
        let serial = GROUPS.fetch_add((service == Service::Multicast).into(), Ordering::Relaxed);
        let group = self.host.multicast_gid(serial);
        PairAttr { service, max_sge: 1, max_inline_data: 0, largest_message, group }
    }

    pub fn with_pair<T>(&self, attr: PairAttr, test: impl FnOnce(&Pair) -> Result<T>) -> Result<T> {
        let host = self.host;
        let path = match attr.service {
            Service::Ud => Some(host.path_to(self.far_info())),
            Service::Multicast => Some(host.path_to_group(attr.group)),
            _ => None,
        };
        let ah = path.map(|path| host.pd.create_ah(path)).transpose()?;
        host.with_end(attr, Role::Requester, |near| {
            let run = |far: &dyn Side, remote: Endpoint| {
                near.connect(self.far_info(), remote.qpn)?;
                test(&Pair { attr, near, far, remote, ah: ah.as_ref() })
            };
            let qpn = near.qp.number();
            match self.peer {
                Some(peer) => peer.open(attr, qpn).and_then(|(far, remote)| run(&far, remote)),
                None => host.with_end(attr, Role::Responder, |far| {
                    far.connect(&host.info, qpn)?;
                    run(far, far.endpoint())
                }),
            }
        })
    }
}

impl<'a> Pair<'a> {
    /// A request that reaches the far end as a send does.
    pub fn request(&self, opcode: Opcode) -> Request<'a> {
        let is_multicast = self.attr.service == Service::Multicast;
        let qpn = if is_multicast { MULTICAST_QPN } else { self.remote.qpn };
        let operands = self.ah.map_or(Operands::None, |ah| Operands::Ud { ah, qpn, qkey: QKEY });
        Request { operands, remote_srqn: self.remote.srqn, ..Request::new(opcode) }
    }

    /// A read or a write, at an offset in the far end's buffer.
    pub fn rdma(&self, opcode: Opcode, offset: u32) -> Request<'a> {
        let Endpoint { addr, rkey, .. } = self.remote;
        let operands = Operands::Rdma { addr: addr + u64::from(offset), rkey };
        Request { operands, ..self.request(opcode) }
    }
}
