//! Request, reply, rejection and disconnection; and for UD, the look-up of a service's QP.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::event::{EventType, Owner};
use super::{CmRefusal, ConnectionManager, Id, Request, State};
use crate::abi::cm::{
    Accept, Connect, ConnectionParameters, DatagramParameters, Event, Order, PRIVATE_DATA, Reject,
};
use crate::refusal::Refusal;
use crate::verbs::{QpType, TWENTY_FOUR_BITS};

/// The private data that each message has room for. Its receiver always gets that much, padded with zeros.
const REQUEST_DATA: u8 = 56;
const REPLY_DATA: u8 = 196;
const REJECTION_DATA: u8 = 148;
const LOOKUP_DATA: u8 = 180;
const LOOKUP_REPLY_DATA: u8 = 136;

const MAX_RETRIES: u8 = 7;
/// Long enough for a packet's life and its acknowledgement.
const TIME_WAIT: Duration = Duration::from_secs(4);

/// Why a request ends without a connection: the status of the event on a connected id, and that on a UD one.
#[derive(Clone, Copy)]
struct Reason {
    connected: i32,
    datagram: i32,
}

const TIMED_OUT: Reason = Reason { connected: 4, datagram: 2 };
const NO_LISTENER: Reason = Reason { connected: 8, datagram: 1 };
const CONSUMER: Reason = Reason { connected: 28, datagram: 2 };

/// What one end has agreed with the other.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub remote_qpn: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
}

type PrivateData = ([u8; PRIVATE_DATA], u8);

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

    fn as_datagram(&self) -> DatagramParameters {
        let Self { private_data, private_data_len, .. } = *self;
        DatagramParameters { private_data, private_data_len, ..DatagramParameters::default() }
    }
}

impl Terms {
    /// Takes over what the peer's request or reply settles.
    fn heed(&mut self, received: &ConnectionParameters) {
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

impl ConnectionManager {
    fn set_state(&mut self, handle: u32, state: State) {
        self.ids.entry(handle).and_modify(|id| id.state = state);
    }

    /// Ends `handle`'s side of a connection, and gives its peer.
    fn part(&mut self, handle: u32) -> Option<u32> {
        let id = self.ids.get_mut(&handle)?;
        id.state = State::Closed;
        id.peer.take()
    }

    fn turn_down(&mut self, handle: u32, reason: Reason, data: Option<PrivateData>) {
        self.part(handle);
        let (private_data, private_data_len) = data.unwrap_or(([0; PRIVATE_DATA], 0));
        let parameters = ConnectionParameters {
            private_data,
            private_data_len,
            ..ConnectionParameters::default()
        };
        let event = match self.ids.get(&handle).map(|id| id.qp_type) {
            Some(QpType::Ud) => Event {
                status: reason.datagram,
                ..EventType::Unreachable.with(&parameters.as_datagram())
            },
            _ => Event { status: reason.connected, ..EventType::Rejected.with(&parameters) },
        };
        self.post(handle, event);
    }

    fn hang_up(&mut self, handle: u32) {
        self.part(handle);
        self.post(handle, EventType::Disconnected.plain());
        self.time_wait.push_back((Instant::now() + TIME_WAIT, handle));
    }

    /// Tells the peer, if any, of an id that is being destroyed.
    pub(super) fn abandon_connection(&mut self, handle: u32) {
        let Some(&Id { state, peer: Some(peer), .. }) = self.ids.get(&handle) else { return };
        match state {
            State::Established => self.hang_up(peer),
            State::Connecting => self.turn_down(peer, TIMED_OUT, None),
            _ => self.turn_down(peer, CONSUMER, None),
        }
    }

    fn establish(&mut self, passive: u32) {
        if self.ids.get(&passive).is_some_and(|id| id.state == State::Accepted) {
            self.set_state(passive, State::Established);
            self.post(passive, EventType::Established.plain());
        }
    }

    /// Makes the passive id for a request from `active`, if the listener's backlog has room.
    fn spawn(
        &mut self,
        listener: u32,
        active: u32,
        received: &ConnectionParameters,
    ) -> Option<u32> {
        let handle = self.fresh_handle().ok()?;
        let Id { source, destination, .. } = *self.ids.get(&active)?;
        let listener = self.ids.get_mut(&listener)?;
        let State::Listening { room: room @ 1.. } = &mut listener.state else { return None };
        *room -= 1;

        let (send_psn, receive_psn) = (first_psn(handle), first_psn(active));
        let mut terms =
            Terms { send_psn, receive_psn, retry_count: received.retry_count, ..Terms::default() };
        terms.heed(received);
        let passive = Id {
            uid: None,
            state: State::Requested,
            source: destination,
            destination: source,
            peer: Some(active),
            terms,
            reported: 0,
            ..*listener
        };
        self.add_id(handle, passive);
        self.ids.entry(active).and_modify(|id| {
            id.peer = Some(handle);
            id.terms = Terms { send_psn: receive_psn, receive_psn: send_psn, ..id.terms };
        });
        Some(handle)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.time_wait.front().map(|&(deadline, _)| deadline)
    }

    pub fn advance(&mut self, now: Instant) {
        while let Some((_, handle)) = self.time_wait.pop_front_if(|(deadline, _)| *deadline <= now)
        {
            self.post(handle, EventType::TimeWaitExit.plain());
        }
    }
}

impl Request<'_> {
    pub(super) fn connect(
        &mut self,
        &Connect { ref parameters, id: handle, .. }: &Connect,
    ) -> Result<(), Refusal> {
        let id = self.id(handle)?;
        let (State::RouteResolved, Some(destination)) = (id.state, id.destination) else {
            return Err(CmRefusal::state(id.state, "has just resolved its route").into());
        };
        let (space, is_datagram) = (id.space, id.qp_type == QpType::Ud);
        let received = parameters.received(if is_datagram { LOOKUP_DATA } else { REQUEST_DATA })?;
        id.state = State::Connecting;
        id.terms.retry_count = received.retry_count;
        id.terms.responder_resources = parameters.responder_resources;

        if !self.port_is_up {
            self.failure = Some(CmRefusal::PortDown);
            self.cm.part(handle);
            self.cm.post(handle, EventType::Unreachable.failing(Errno::TIMEDOUT));
        } else if let Some(listener) = self.cm.listener(space, destination) {
            let kind = EventType::ConnectRequest;
            let event =
                if is_datagram { kind.with(&received.as_datagram()) } else { kind.with(&received) };
            match self.cm.spawn(listener, handle, &received) {
                Some(request) => self.cm.post_for(listener, Owner::Listener { request }, event),
                None => {
                    self.failure = Some(CmRefusal::Backlog(destination));
                    self.cm.turn_down(handle, CONSUMER, None);
                }
            }
        } else {
            self.failure = Some(CmRefusal::NoListener(destination));
            self.cm.turn_down(handle, NO_LISTENER, None);
        }
        Ok(())
    }

    /// The passive side replies to a request, or the active side confirms the reply.
    pub(super) fn accept(&mut self, request: &Accept) -> Result<(), Refusal> {
        let Connect { ref parameters, id: handle, .. } = request.connect;
        let id = self.id(handle)?;
        match (id.state, id.peer) {
            (State::Requested, Some(active)) if id.qp_type == QpType::Ud => {
                let (qkey, tos) = (id.space.qkey(), id.options.tos);
                let received = parameters.received(LOOKUP_REPLY_DATA)?.as_datagram();
                let address = self.cm.own_address_handle(tos);
                let answer =
                    DatagramParameters { qp_num: parameters.qp_num, qkey, address, ..received };
                self.cm.part(handle);
                self.cm.part(active);
                self.cm.post(active, EventType::Established.with(&answer));
            }
            (State::Requested, Some(active)) => {
                let received =
                    ConnectionParameters { retry_count: 0, ..parameters.received(REPLY_DATA)? };
                (id.state, id.uid) = (State::Accepted, Some(request.uid));
                id.terms.responder_resources = parameters.responder_resources;
                id.terms.initiator_depth = parameters.initiator_depth;
                self.cm.ids.entry(active).and_modify(|id| id.terms.heed(&received));
                self.cm.set_state(active, State::Replied);
                self.cm.post(active, EventType::ConnectResponse.with(&received));
            }
            (State::Replied, Some(passive)) => {
                id.state = State::Established;
                self.cm.establish(passive);
            }
            (state, _) => return Err(CmRefusal::state(state, "holds a connection request").into()),
        }
        Ok(())
    }

    pub(super) fn reject(&mut self, request: &Reject) -> Result<(), Refusal> {
        let id = self.id(request.id)?;
        let (State::Connecting | State::Replied | State::Requested | State::Accepted, Some(peer)) =
            (id.state, id.peer)
        else {
            return Err(CmRefusal::state(id.state, "holds a connection request").into());
        };
        let room = if id.qp_type == QpType::Ud { LOOKUP_REPLY_DATA } else { REJECTION_DATA };
        let data = padded(request.private_data, request.private_data_len, room)?;
        let reason = if request.reason == 0 {
            CONSUMER
        } else {
            Reason { connected: request.reason.into(), ..CONSUMER }
        };
        self.cm.part(request.id);
        self.cm.turn_down(peer, reason, Some(data));
        Ok(())
    }

    /// It succeeds, and does nothing, on an id whose connection has ended or is not yet made.
    pub(super) fn disconnect(&mut self, request: Order) -> Result<(), Refusal> {
        let id = self.id(request.id)?;
        match (id.state, id.peer) {
            (State::Established, Some(peer)) => {
                [peer, request.id].into_iter().for_each(|end| self.cm.hang_up(end))
            }
            (State::Idle | State::Bound | State::AddressResolved | State::RouteResolved, _) => {
                return Err(CmRefusal::state(id.state, "has connected").into());
            }
            _ => {}
        }
        Ok(())
    }

    /// The passive side's QP has received a packet, which is as good as the active side's confirmation.
    pub(super) fn notify(&mut self, request: Order) -> Result<(), Refusal> {
        match self.id(request.id)?.state {
            State::Accepted => self.cm.establish(request.id),
            State::Established => return Err(CmRefusal::Established.into()),
            state => return Err(CmRefusal::state(state, "has been accepted").into()),
        }
        Ok(())
    }
}
