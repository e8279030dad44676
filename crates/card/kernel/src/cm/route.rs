//! Paths, and the attributes with which librdmacm takes a QP through its states.

use ferrule_transport::{Access, Gid, LinkLayer, QpState};
use rustix::io::Errno;

use super::address::encode;
use super::event::EventType;
use super::{CmRefusal, ConnectionManager, Id, PORT, PortSpace, Request, State};
use crate::abi::cm::{AddressHandle, Order, PathRecord, QpAttributes, Query, Route};
use crate::port::{DEFAULT_PKEY, NODE_GUID, mtu_code};
use crate::refusal::Refusal;
use crate::verbs::{Mask, QpType, STATES};

/// 4.096 µs shifted by this, about a quarter of a second. An acknowledgement may take twice as long.
const PACKET_LIFE_TIME: u8 = 16;
const HOP_LIMIT: u8 = 64;
/// The selector of a path record's field that says "exactly this".
const EXACTLY: u8 = 2;

impl PortSpace {
    pub(super) fn qkey(self) -> u32 {
        const RDMA_UDP_QKEY: u32 = 0x0123_4567;
        const BROADCAST_GROUP_QKEY: u32 = 0x0b1b;
        if self == PortSpace::Ipoib { BROADCAST_GROUP_QKEY } else { RDMA_UDP_QKEY }
    }
}

impl Id {
    /// An id that is bound to the wildcard address belongs to no device yet.
    pub(super) fn has_device(&self) -> bool {
        self.source.is_some_and(|source| !source.ip().is_unspecified())
    }
}

impl ConnectionManager {
    /// How to reach `gid` and `lid`.
    pub(super) fn address_handle(&self, gid: Gid, lid: u16, tos: u8) -> AddressHandle {
        let local = AddressHandle {
            dlid: lid,
            static_rate: self.link.speed().rate,
            port_num: PORT,
            ..<_>::default()
        };
        if gid.is_multicast() || self.port.link_layer == LinkLayer::Ethernet {
            AddressHandle {
                dgid: gid.0,
                is_global: 1,
                hop_limit: HOP_LIMIT,
                traffic_class: tos,
                ..local
            }
        } else {
            local
        }
    }

    pub(super) fn own_address_handle(&self, tos: u8) -> AddressHandle {
        self.address_handle(self.port.gids[0], self.port.lid, tos)
    }

    fn path_record(&self, id: &Id) -> PathRecord {
        let (gid, lid) = (self.port.gids[0].0, self.port.lid.to_be_bytes());
        let handle = self.own_address_handle(id.options.tos);
        PathRecord {
            dgid: if id.destination.is_some() { gid } else { [0; 16] },
            sgid: gid,
            dlid: lid,
            slid: lid,
            reversible: 1,
            mtu: mtu_code(self.port.mtu).into(),
            pkey: DEFAULT_PKEY.to_be_bytes(),
            hop_limit: handle.hop_limit,
            traffic_class: handle.traffic_class,
            numb_path: 1,
            mtu_selector: EXACTLY,
            rate_selector: EXACTLY,
            rate: handle.static_rate,
            packet_life_time_selector: EXACTLY,
            packet_life_time: PACKET_LIFE_TIME,
            ..PathRecord::default()
        }
    }

    /// Every attribute is filled in; the mask picks those of the transition.
    fn qp_attributes(&self, id: &Id, state: QpState, mask: Mask) -> QpAttributes {
        let reads = Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        let access = match id.state {
            State::Bound | State::AddressResolved | State::RouteResolved => Access::empty(),
            _ if id.terms.responder_resources == 0 => Access::REMOTE_WRITE,
            _ => Access::REMOTE_WRITE | reads,
        };
        QpAttributes {
            mask: (mask | Mask::STATE).bits(),
            qp_state: state as u32,
            path_mtu: mtu_code(self.port.mtu).into(),
            qkey: id.space.qkey(),
            rq_psn: id.terms.receive_psn,
            sq_psn: id.terms.send_psn,
            dest_qp_num: id.terms.remote_qpn,
            qp_access_flags: access.bits(),
            address: self.own_address_handle(id.options.tos),
            max_rd_atomic: id.terms.initiator_depth,
            max_dest_rd_atomic: id.terms.responder_resources,
            port_num: PORT,
            timeout: id.options.ack_timeout.unwrap_or(PACKET_LIFE_TIME + 1),
            retry_cnt: id.terms.retry_count,
            rnr_retry: id.terms.rnr_retry,
            ..QpAttributes::default()
        }
    }
}

impl Request<'_> {
    pub(super) fn resolve_route(&mut self, request: Order) -> Result<(), Refusal> {
        let port_is_up = self.port_is_up;
        let id = self.id(request.id)?;
        if id.state != State::AddressResolved {
            return Err(CmRefusal::state(id.state, "has just resolved its address").into());
        }
        if port_is_up {
            id.state = State::RouteResolved;
            self.cm.post(request.id, EventType::RouteResolved.plain());
        } else {
            self.failure = Some(CmRefusal::PortDown);
            self.cm.post(request.id, EventType::RouteError.failing(Errno::TIMEDOUT));
        }
        Ok(())
    }

    pub(super) fn query_route(&mut self, request: Query) -> Result<(), Refusal> {
        let id = *self.id(request.id)?;
        let mut route = Route {
            source: encode(id.source),
            destination: encode(id.destination),
            ..Route::default()
        };
        if id.has_device() {
            route.node_guid = NODE_GUID.to_be_bytes();
            route.port_num = PORT;
            route.paths[0] = self.cm.path_record(&id);
            route.num_paths =
                (id.destination.is_some() && id.state != State::AddressResolved).into();
        }
        Ok(self.program.write(request.response, &route)?)
    }

    pub(super) fn init_qp_attributes(&mut self, request: Query) -> Result<(), Refusal> {
        let id = *self.id(request.id)?;
        if !id.has_device() {
            return Err(
                CmRefusal::state(id.state, "is bound to one address or has resolved one").into()
            );
        }
        let knows_peer = matches!(
            id.state,
            State::Replied | State::Requested | State::Accepted | State::Established
        );
        let state = STATES.get(request.argument as usize).copied().unwrap_or_default();
        let mask = match state {
            _ if id.qp_type == QpType::Ud => Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY,
            QpState::Init => Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS,
            QpState::ReadyToReceive | QpState::ReadyToSend if knows_peer => {
                id.qp_type.needs_to_reach(state)
            }
            QpState::ReadyToReceive | QpState::ReadyToSend => {
                return Err(
                    CmRefusal::state(id.state, "has a request or a reply from its peer").into()
                );
            }
            _ => return Err(Refusal::Invalid("qp_state is none of INIT, RTR and RTS")),
        };
        Ok(self.program.write(request.response, &self.cm.qp_attributes(&id, state, mask))?)
    }
}
