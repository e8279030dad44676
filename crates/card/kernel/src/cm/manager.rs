//! The ids of all nodes, their events, and the ways in which a connection ends.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ferrule_transport::ProcessId;

use super::bindings::{Bindings, Service};
use super::early::{ConnectRequest, EarlyRequests};
use super::event::{EventType, Owner};
use super::id::{Id, PortSpace, State};
use crate::abi::cm::{ConnectionParameters, DatagramParameters, Event, PRIVATE_DATA};
use crate::abi::qp::QpType;
use crate::file::FileId;
use crate::mailbox::Mailboxes;
use crate::port::NodeId;
use crate::refusal::{CmRefusal, Refusal};

const MAX_IDS: usize = 1 << 20;
/// Long enough for a packet's life and its acknowledgement.
const TIME_WAIT: Duration = Duration::from_secs(4);

/// Why a request ends without a connection: the status of the event on a connected id, and that on a UD one.
#[derive(Clone, Copy)]
pub struct RejectReason {
    pub connected: i32,
    pub datagram: i32,
}

const TIMED_OUT: RejectReason = RejectReason { connected: 4, datagram: 2 };
pub const NO_LISTENER: RejectReason = RejectReason { connected: 8, datagram: 1 };
pub const CONSUMER: RejectReason = RejectReason { connected: 28, datagram: 2 };

/// The bytes, and how many of them the message holds.
pub type PrivateData = ([u8; PRIVATE_DATA], u8);

pub struct Membership {
    pub id: u32,
    /// The address of librdmacm's structure for it.
    pub uid: u64,
    /// Events that the program has read.
    pub reported: u32,
}

/// Why a call that succeeded ends in an error event.
pub struct Failure {
    pub process: ProcessId,
    pub verb: &'static str,
    pub why: CmRefusal,
}

#[derive(Default)]
pub struct ConnectionManager {
    pub(super) ids: HashMap<u32, Id>,
    by_file: BTreeSet<(FileId, u32)>,
    pub(super) memberships: HashMap<u32, Membership>,
    /// Each id with each of its memberships.
    pub(super) joined: BTreeSet<(u32, u32)>,
    last_handle: u32,
    pub(super) bindings: Bindings,
    pub(super) early: EarlyRequests,
    pub(super) events: Mailboxes<(u32, Owner), Event>,
    /// For each id, the events that the program has read and may not have acknowledged, oldest first.
    pub(super) unacknowledged: HashMap<u32, Vec<&'static str>>,
    /// Closed connections, in the order in which their time-wait ends.
    time_wait: VecDeque<(Instant, u32)>,
    pub failures: Vec<Failure>,
}

impl ConnectionParameters {
    pub(super) fn as_datagram(&self) -> DatagramParameters {
        let Self { private_data, private_data_len, .. } = *self;
        DatagramParameters { private_data, private_data_len, ..DatagramParameters::default() }
    }
}

impl ConnectionManager {
    pub fn open(&mut self, file: FileId) {
        self.events.open(file);
    }

    pub fn close(&mut self, file: FileId) {
        self.events.close(file);
        while let Some(&(_, handle)) = self.by_file.range((file, 0)..=(file, u32::MAX)).next() {
            self.destroy(handle);
        }
    }

    pub fn readable(&self, file: FileId) -> bool {
        !self.events.is_empty(file)
    }

    pub fn changed_files(&mut self) -> &mut Vec<FileId> {
        &mut self.events.changed
    }

    pub fn deadline(&self) -> Option<Instant> {
        let time_wait = self.time_wait.front().map(|&(deadline, _)| deadline);
        time_wait.into_iter().chain(self.early.deadline()).min()
    }

    pub fn advance(&mut self, now: Instant) {
        self.early.advance(now);
        while let Some((_, handle)) = self.time_wait.pop_front_if(|(deadline, _)| *deadline <= now)
        {
            self.post(handle, EventType::TimeWaitExit.plain());
        }
    }

    /// The early requests to deliver again, each with the process and the channel of its id.
    pub fn take_due_requests(&mut self) -> Vec<(ProcessId, FileId, ConnectRequest)> {
        let with_sender = |request: ConnectRequest| {
            self.ids.get(&request.active).map(|id| (id.process, id.file, request))
        };
        self.early.due.drain(..).filter_map(with_sender).collect()
    }

    pub(super) fn handles_on(&self, file: FileId) -> impl Iterator<Item = u32> {
        self.by_file.range((file, 0)..=(file, u32::MAX)).map(|&(_, handle)| handle)
    }

    pub(super) fn has_time_wait_on(&self, file: FileId) -> bool {
        self.time_wait.iter().any(|&(_, handle)| self.by_file.contains(&(file, handle)))
    }

    pub(super) fn add_id(&mut self, handle: u32, id: Id) {
        self.by_file.insert((id.file, handle));
        self.ids.insert(handle, id);
    }

    pub(super) fn move_id(&mut self, handle: u32, file: FileId) {
        let Some(&id) = self.ids.get(&handle) else { return };
        self.by_file.remove(&(id.file, handle));
        self.add_id(handle, Id { file, ..id });
    }

    pub(super) fn fresh_handle(&mut self) -> Result<u32, Refusal> {
        if self.ids.len() + self.memberships.len() >= MAX_IDS {
            return Err(Refusal::Exhausted {
                what: "rdma_cm ids and memberships",
                limit: MAX_IDS as u64,
            });
        }
        loop {
            self.last_handle = self.last_handle.wrapping_add(1);
            if !self.ids.contains_key(&self.last_handle)
                && !self.memberships.contains_key(&self.last_handle)
            {
                return Ok(self.last_handle);
            }
        }
    }

    pub(super) fn destroy(&mut self, handle: u32) {
        self.abandon_connection(handle);
        let Some(id) = self.ids.remove(&handle) else { return };
        if let Some(source) = id.source {
            self.bindings.release((id.local.node, id.space, source.port()), handle);
        }
        self.by_file.remove(&(id.file, handle));
        self.unacknowledged.remove(&handle);
        for (_, group) in self.joined.extract_if((handle, 0)..=(handle, u32::MAX), |_| true) {
            self.memberships.remove(&group);
        }
        for ((_, owner), _) in self.events.remove(id.file, Owner::all_of(handle)) {
            if let Owner::Listener { request } = owner {
                self.destroy(request);
            }
        }
    }

    pub(super) fn holders(&self, service: Service) -> impl Iterator<Item = (u32, &Id)> {
        self.bindings.holders(service).filter_map(|handle| Some((handle, self.ids.get(&handle)?)))
    }

    pub(super) fn listener(
        &self,
        node: NodeId,
        space: PortSpace,
        address: SocketAddr,
    ) -> Option<u32> {
        let mut holders = self.holders((node, space, address.port()));
        holders
            .find(|(_, id)| id.is_listening() && id.covers(address.ip()))
            .map(|(handle, _)| handle)
    }

    pub(super) fn post(&mut self, id: u32, event: Event) {
        self.post_for(id, Owner::Id, event);
    }

    /// An id that the program has not yet accepted gets no events; its accept fails instead.
    pub(super) fn post_for(&mut self, id: u32, owner: Owner, event: Event) {
        let Some((file, Some(uid))) = self.ids.get(&id).map(|id| (id.file, id.uid)) else { return };
        let event = match owner {
            Owner::Id => Event { uid, id, ..event },
            Owner::Listener { request } => Event { uid, id: request, ..event },
            Owner::Membership(membership) => Event { id: membership, ..event },
        };
        self.events.push(file, (id, owner), event);
    }

    pub(super) fn set_state(&mut self, handle: u32, state: State) {
        self.ids.entry(handle).and_modify(|id| id.state = state);
    }

    /// Ends `handle`'s side of a connection.
    pub(super) fn close_id(&mut self, handle: u32) {
        self.ids.entry(handle).and_modify(|id| (id.state, id.peer) = (State::Closed, None));
    }

    /// Tells `handle` that its request or its reply has been turned down.
    pub(super) fn deliver_reject(
        &mut self,
        handle: u32,
        reason: RejectReason,
        data: Option<PrivateData>,
    ) {
        let Some(&Id { qp_type, state, .. }) = self.ids.get(&handle) else { return };
        self.close_id(handle);
        if state != State::Connecting {
            self.set_state(handle, State::Abandoned);
        }
        let (private_data, private_data_len) = data.unwrap_or(([0; PRIVATE_DATA], 0));
        let parameters = ConnectionParameters {
            private_data,
            private_data_len,
            ..ConnectionParameters::default()
        };
        let event = match qp_type {
            QpType::Ud => Event {
                status: reason.datagram,
                ..EventType::Unreachable.with(&parameters.as_datagram())
            },
            _ => Event { status: reason.connected, ..EventType::Rejected.with(&parameters) },
        };
        self.post(handle, event);
    }

    pub(super) fn deliver_disconnect(&mut self, handle: u32) {
        self.close_id(handle);
        self.post(handle, EventType::Disconnected.plain());
        self.time_wait.push_back((Instant::now() + TIME_WAIT, handle));
    }

    /// Tells the peer, if any, of an id that is being destroyed.
    fn abandon_connection(&mut self, handle: u32) {
        let Some(&Id { state, source, peer: Some(peer), .. }) = self.ids.get(&handle) else {
            return;
        };
        if let (State::Requested, Some(address), Some(active)) =
            (state, source, self.ids.get(&peer))
        {
            let why = CmRefusal::Unanswered(address);
            self.failures.push(Failure { process: active.process, verb: "rdma_connect", why });
        }
        if let (State::Replied, Some(passive)) = (state, self.ids.get(&peer)) {
            self.failures.push(Failure {
                process: passive.process,
                verb: "rdma_accept",
                why: CmRefusal::PeerGone,
            });
        }
        match state {
            State::Established => self.deliver_disconnect(peer),
            State::Connecting => self.deliver_reject(peer, TIMED_OUT, None),
            _ => self.deliver_reject(peer, CONSUMER, None),
        }
    }
}
