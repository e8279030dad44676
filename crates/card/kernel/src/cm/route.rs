//! Paths, and the attributes with which librdmacm takes a QP through its states.

use ferrule_transport::{Access, Gid, LinkLayer, QpState};
use rustix::io::Errno;

use super::event::EventType;
use super::id::{Id, NodePort, State};
use super::request::Request;
use super::sockaddr::encode;
use crate::abi::cm::{AddressHandle, IdQuery, IdRequest, PathRecord, QpAttributes, Route};
use crate::abi::qp::QpType;
use crate::port::{DEFAULT_PKEY, mtu_code};
use crate::refusal::Refusal;
use crate::transitions::{QpAttrMask, STATES};

/// 4.096 µs shifted by this, about a quarter of a second. An acknowledgement may take twice as long.
const PACKET_LIFE_TIME: u8 = 16;
const HOP_LIMIT: u8 = 64;
/// The selector of a path record's field that says "exactly this".
const EXACTLY: u8 = 2;

impl Request<'_> {
    /// How to reach `gid` and `lid` from the port `from`.
    pub(super) fn ah_attr_to(
        &self,
        from: NodePort,
        gid: Gid,
        lid: u16,
        tos: u8,
    ) -> Result<AddressHandle, Refusal> {
        let static_rate = self.nodes[from.node].device.model.link.speed().rate;
        let local = AddressHandle { dlid: lid, static_rate, port_num: from.port, ..<_>::default() };
        Ok(if gid.is_multicast() || self.port_spec(from)?.link_layer == LinkLayer::Ethernet {
            AddressHandle {
                dgid: gid.0,
                is_global: 1,
                hop_limit: HOP_LIMIT,
                traffic_class: tos,
                ..local
            }
        } else {
            local
        })
    }

    pub(super) fn ah_attr(
        &self,
        from: NodePort,
        to: NodePort,
        tos: u8,
    ) -> Result<AddressHandle, Refusal> {
        let to = self.port_spec(to)?;
        self.ah_attr_to(from, to.gids[0], to.lid, tos)
    }

    fn path_record(&self, id: &Id) -> Result<PathRecord, Refusal> {
        let (local, remote) = (self.port_spec(id.local)?, self.port_spec(id.remote)?);
        let handle = self.ah_attr(id.local, id.remote, id.options.tos)?;
        Ok(PathRecord {
            dgid: if id.destination.is_some() { remote.gids[0].0 } else { [0; 16] },
            sgid: local.gids[0].0,
            dlid: remote.lid.to_be_bytes(),
            slid: local.lid.to_be_bytes(),
            reversible: 1,
            mtu: mtu_code(local.mtu).into(),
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
        })
    }

    /// Every attribute is filled in; the mask picks those of the transition.
    fn qp_attributes(
        &self,
        id: &Id,
        state: QpState,
        mask: QpAttrMask,
    ) -> Result<QpAttributes, Refusal> {
        let reads = Access::REMOTE_READ | Access::REMOTE_ATOMIC;
        let access = match id.state {
            State::Bound | State::AddressResolved | State::RouteResolved => Access::empty(),
            _ if id.negotiated.responder_resources == 0 => Access::REMOTE_WRITE,
            _ => Access::REMOTE_WRITE | reads,
        };
        Ok(QpAttributes {
            mask: (mask | QpAttrMask::STATE).bits(),
            qp_state: state as u32,
            path_mtu: mtu_code(self.port_spec(id.local)?.mtu).into(),
            qkey: id.space.qkey(),
            rq_psn: id.negotiated.receive_psn,
            sq_psn: id.negotiated.send_psn,
            dest_qp_num: id.negotiated.remote_qpn,
            qp_access_flags: access.bits(),
            address: self.ah_attr(id.local, id.remote, id.options.tos)?,
            max_rd_atomic: id.negotiated.initiator_depth,
            max_dest_rd_atomic: id.negotiated.responder_resources,
            port_num: id.local.port,
            timeout: id.options.ack_timeout.unwrap_or(PACKET_LIFE_TIME + 1),
            retry_cnt: id.negotiated.retry_count,
            rnr_retry: id.negotiated.rnr_retry,
            ..QpAttributes::default()
        })
    }

    pub(super) fn resolve_route(&mut self, request: IdRequest) -> Result<(), Refusal> {
        let mut id = *self.id(request.id)?;
        if id.state != State::AddressResolved {
            return Err(id.state.refuse("has just resolved its address").into());
        }
        id.remote = self.active_port(id.remote.node);
        if let Err(why) = self.check_path(&id) {
            self.fail_later(why);
            self.cm.post(request.id, EventType::RouteError.failing(Errno::TIMEDOUT));
        } else {
            *self.id(request.id)? = Id { state: State::RouteResolved, ..id };
            self.cm.post(request.id, EventType::RouteResolved.plain());
        }
        Ok(())
    }

    pub(super) fn query_route(&mut self, request: IdQuery) -> Result<(), Refusal> {
        let id = *self.id(request.id)?;
        let mut route = Route {
            source: encode(id.source),
            destination: encode(id.destination),
            ..Route::default()
        };
        if id.has_device() {
            route.node_guid = self.node.guid().to_be_bytes();
            route.port_num = id.local.port;
            route.paths[0] = self.path_record(&id)?;
            route.num_paths =
                (id.destination.is_some() && id.state != State::AddressResolved).into();
        }
        Ok(self.program.write(request.response, &route)?)
    }

    pub(super) fn init_qp_attributes(&mut self, request: IdQuery) -> Result<(), Refusal> {
        let id = *self.id(request.id)?;
        if !id.has_device() {
            return Err(id.state.refuse("is bound to one address or has resolved one").into());
        }
        let knows_peer = matches!(
            id.state,
            State::Replied | State::Requested | State::Accepted | State::Established
        );
        let state = STATES.get(request.argument as usize).copied().unwrap_or_default();
        let mask = match state {
            _ if id.qp_type == QpType::Ud => {
                QpAttrMask::PKEY_INDEX | QpAttrMask::PORT | QpAttrMask::QKEY
            }
            QpState::Init => QpAttrMask::PKEY_INDEX | QpAttrMask::PORT | QpAttrMask::ACCESS_FLAGS,
            QpState::ReadyToReceive | QpState::ReadyToSend if knows_peer => {
                id.qp_type.needs_to_reach(state)
            }
            QpState::ReadyToReceive | QpState::ReadyToSend => {
                return Err(id.state.refuse("has a request or a reply from its peer").into());
            }
            _ => return Err(Refusal::Invalid("qp_state is none of INIT, RTR and RTS")),
        };
        Ok(self.program.write(request.response, &self.qp_attributes(&id, state, mask)?)?)
    }
}
