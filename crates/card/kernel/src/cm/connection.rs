//! Request, reply, rejection and disconnection; and for UD, the look-up of a service's QP.

use rustix::io::Errno;

use super::early::ConnectRequest;
use super::event::{EventType, Owner};
use super::id::{Id, Negotiated, State};
use super::manager::{CONSUMER, NO_LISTENER, PrivateData, RejectReason};
use super::request::Request;
use crate::abi::cm::{
    Accept, Connect, ConnectionParameters, DatagramParameters, IdRequest, PRIVATE_DATA, Reject,
};
use crate::abi::qp::{QpType, TWENTY_FOUR_BITS};
use crate::refusal::{CmRefusal, Refusal};

/// The private data that each message has room for. Its receiver always gets that much, padded with zeros.
const REQUEST_DATA: u8 = 56;
const REPLY_DATA: u8 = 196;
const REJECTION_DATA: u8 = 148;
const LOOKUP_DATA: u8 = 180;
const LOOKUP_REPLY_DATA: u8 = 136;

const MAX_RETRIES: u8 = 7;

fn padded(mut data: [u8; PRIVATE_DATA], len: u8, room: u8) -> Result<PrivateData, Refusal> {
    Refusal::unless_within("private_data_len", len, "the room in this message", room)?;
    data[len.into()..].fill(0);
    Ok((data, room))
}

impl ConnectionParameters {
    /// The parameters from the point of view of the other end.
    fn received(&self, room: u8) -> Result<Self, Refusal> {
        let (private_data, private_data_len) =
            padded(self.private_data, self.private_data_len, room)?;
        Ok(Self {
            private_data,
            private_data_len,
            responder_resources: self.initiator_depth,
            initiator_depth: self.responder_resources,
            retry_count: self.retry_count.min(MAX_RETRIES),
            rnr_retry_count: self.rnr_retry_count.min(MAX_RETRIES),
            ..*self
        })
    }
}

impl Negotiated {
    /// Takes over what the peer's request or reply settles.
    fn adopt(&mut self, received: &ConnectionParameters) {
        self.remote_qpn = received.qp_num;
        self.responder_resources = received.responder_resources;
        self.initiator_depth = received.initiator_depth;
        self.rnr_retry = received.rnr_retry_count;
    }
}

/// A first PSN that differs from id to id, so that a QP which is wired to the wrong peer does not work by chance.
fn first_psn(handle: u32) -> u32 {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    handle.wrapping_mul(GOLDEN_RATIO) & TWENTY_FOUR_BITS
}

impl Request<'_> {
    fn note_qp(&mut self, parameters: &ConnectionParameters) {
        self.fabric
            .set_by_rdma_cm(self.process, self.nodes[self.node].device.qp(parameters.qp_num));
    }

    fn establish(&mut self, passive: u32) {
        if self.cm.ids.get(&passive).is_some_and(|id| id.state == State::Accepted) {
            self.cm.set_state(passive, State::Established);
            self.cm.post(passive, EventType::Established.plain());
        }
    }

    /// Makes the passive id for a request from `active`, if the listener's backlog has room.
    fn add_passive_id(
        &mut self,
        listener: u32,
        active: u32,
        received: &ConnectionParameters,
    ) -> Option<u32> {
        let handle = self.cm.fresh_handle().ok()?;
        let Id { source, destination, local, remote, .. } = *self.cm.ids.get(&active)?;
        let listener = self.cm.ids.get_mut(&listener)?;
        let State::Listening { room: room @ 1.. } = &mut listener.state else { return None };
        *room -= 1;

        let (send_psn, receive_psn) = (first_psn(handle), first_psn(active));
        let mut negotiated = Negotiated {
            send_psn,
            receive_psn,
            retry_count: received.retry_count,
            ..Negotiated::default()
        };
        negotiated.adopt(received);
        let passive = Id {
            uid: None,
            state: State::Requested,
            source: destination,
            destination: source,
            local: remote,
            remote: local,
            peer: Some(active),
            negotiated,
            reported: 0,
            ..*listener
        };
        self.cm.add_id(handle, passive);
        self.cm.ids.entry(active).and_modify(|id| {
            id.peer = Some(handle);
            id.negotiated =
                Negotiated { send_psn: receive_psn, receive_psn: send_psn, ..id.negotiated };
        });
        Some(handle)
    }

    pub(super) fn connect(
        &mut self,
        &Connect { ref parameters, id: handle, .. }: &Connect,
    ) -> Result<(), Refusal> {
        let id = self.id(handle)?;
        let (State::RouteResolved, Some(destination)) = (id.state, id.destination) else {
            return Err(id.state.refuse("has just resolved its route").into());
        };
        let room = if id.qp_type == QpType::Ud { LOOKUP_DATA } else { REQUEST_DATA };
        let received = parameters.received(room)?;
        id.state = State::Connecting;
        id.negotiated.retry_count = received.retry_count;
        id.negotiated.responder_resources = parameters.responder_resources;
        self.note_qp(parameters);
        self.deliver(ConnectRequest::new(handle, destination, received));
        Ok(())
    }

    /// Hands a request from an id of this channel to its listener, holds it for one to come, or rejects it.
    pub fn deliver(&mut self, request: ConnectRequest) {
        let ConnectRequest { active: handle, destination, ref received, .. } = request;
        let Ok(mut id) = self.id(handle).copied() else { return };
        id.remote = self.find_remote(id.space, destination).unwrap_or(id.remote);
        self.cm.ids.insert(handle, id);

        if let Err(why) = self.check_path(&id) {
            self.fail_later(why);
            self.cm.close_id(handle);
            self.cm.post(handle, EventType::Unreachable.failing(Errno::TIMEDOUT));
        } else if let Some(listener) = self.cm.listener(id.remote.node, id.space, destination) {
            let event = match id.qp_type {
                QpType::Ud => EventType::ConnectRequest.with(&received.as_datagram()),
                _ => EventType::ConnectRequest.with(received),
            };
            match self.add_passive_id(listener, handle, received) {
                Some(request) => self.cm.post_for(listener, Owner::Listener { request }, event),
                None => {
                    self.fail_later(CmRefusal::Backlog(destination));
                    self.cm.deliver_reject(handle, CONSUMER, None);
                }
            }
        } else if request.can_wait() {
            self.cm.early.hold(request);
        } else {
            self.fail_later(self.missing_listener(&id, destination));
            self.cm.deliver_reject(handle, NO_LISTENER, None);
        }
    }

    /// The passive side replies to a request, or the active side confirms the reply.
    pub(super) fn accept(&mut self, request: &Accept) -> Result<(), Refusal> {
        let Connect { ref parameters, id: handle, .. } = request.connect;
        let id = self.id(handle)?;
        match (id.state, id.peer) {
            (State::Requested, Some(active)) if id.qp_type == QpType::Ud => {
                let (qkey, tos, server, client) =
                    (id.space.qkey(), id.options.tos, id.local, id.remote);
                let received = parameters.received(LOOKUP_REPLY_DATA)?.as_datagram();
                let address = self.ah_attr(client, server, tos)?;
                let answer =
                    DatagramParameters { qp_num: parameters.qp_num, qkey, address, ..received };
                self.cm.close_id(handle);
                self.cm.close_id(active);
                self.cm.post(active, EventType::Established.with(&answer));
            }
            (State::Requested, Some(active)) => {
                let received =
                    ConnectionParameters { retry_count: 0, ..parameters.received(REPLY_DATA)? };
                (id.state, id.uid) = (State::Accepted, Some(request.uid));
                id.negotiated.responder_resources = parameters.responder_resources;
                id.negotiated.initiator_depth = parameters.initiator_depth;
                self.cm.ids.entry(active).and_modify(|id| id.negotiated.adopt(&received));
                self.note_qp(parameters);
                self.cm.set_state(active, State::Replied);
                self.cm.post(active, EventType::ConnectResponse.with(&received));
            }
            (State::Replied, Some(passive)) => {
                id.state = State::Established;
                self.establish(passive);
            }
            (state, _) => return Err(state.refuse("holds a connection request").into()),
        }
        Ok(())
    }

    pub(super) fn reject(&mut self, request: &Reject) -> Result<(), Refusal> {
        let id = self.id(request.id)?;
        if id.state == State::Abandoned {
            return Err(CmRefusal::NothingToReject.into());
        }
        let (State::Connecting | State::Replied | State::Requested | State::Accepted, Some(peer)) =
            (id.state, id.peer)
        else {
            return Err(id.state.refuse("holds a connection request").into());
        };
        let room = if id.qp_type == QpType::Ud { LOOKUP_REPLY_DATA } else { REJECTION_DATA };
        let data = padded(request.private_data, request.private_data_len, room)?;
        let reason = if request.reason == 0 {
            CONSUMER
        } else {
            RejectReason { connected: request.reason.into(), ..CONSUMER }
        };
        self.cm.close_id(request.id);
        self.cm.deliver_reject(peer, reason, Some(data));
        Ok(())
    }

    /// It succeeds, and does nothing, on an id whose connection has ended or is not yet made.
    pub(super) fn disconnect(&mut self, request: IdRequest) -> Result<(), Refusal> {
        let id = self.id(request.id)?;
        match (id.state, id.peer) {
            (State::Established, Some(peer)) => {
                [peer, request.id].into_iter().for_each(|end| self.cm.deliver_disconnect(end))
            }
            (State::Idle | State::Bound | State::AddressResolved | State::RouteResolved, _) => {
                return Err(id.state.refuse("has connected").into());
            }
            _ => {}
        }
        Ok(())
    }

    /// The passive side's QP has received a packet, which is as good as the active side's confirmation.
    pub(super) fn notify(&mut self, request: IdRequest) -> Result<(), Refusal> {
        match self.id(request.id)?.state {
            State::Accepted => self.establish(request.id),
            State::Established => return Err(CmRefusal::Established.into()),
            state => return Err(state.refuse("has been accepted").into()),
        }
        Ok(())
    }
}
