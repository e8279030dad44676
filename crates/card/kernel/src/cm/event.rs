//! The events on an `rdma_cm` channel.

use std::ops::RangeInclusive;

use rustix::io::Errno;
use zerocopy::{Immutable, IntoBytes};

use super::{ConnectionManager, Request, State};
use crate::abi::cm::Event;
use crate::program::zero_extend;
use crate::refusal::Refusal;

/// `enum rdma_cm_event_type`.
#[derive(Clone, Copy)]
pub enum EventType {
    AddressResolved = 0,
    AddressError = 1,
    RouteResolved = 2,
    RouteError = 3,
    ConnectRequest = 4,
    ConnectResponse = 5,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    MulticastJoin = 12,
    TimeWaitExit = 15,
}

/// Whose count of read events an event adds to, besides its id's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Id,
    /// It brings the program the new id `request`.
    Listener {
        request: u32,
    },
    Membership(u32),
}

impl Owner {
    /// The keys of all the events of one id.
    pub fn all_of(id: u32) -> RangeInclusive<(u32, Self)> {
        (id, Self::Id)..=(id, Self::Membership(u32::MAX))
    }
}

impl EventType {
    pub fn plain(self) -> Event {
        Event { event: self as u32, ..Event::default() }
    }

    pub fn with(self, parameters: &(impl IntoBytes + Immutable)) -> Event {
        Event { parameters: zero_extend(parameters.as_bytes()), ..self.plain() }
    }

    pub fn failing(self, errno: Errno) -> Event {
        Event { status: -errno.raw_os_error(), ..self.plain() }
    }
}

impl ConnectionManager {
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
        self.notices.push(file, (id, owner), event);
    }
}

impl Request<'_> {
    pub(super) fn get_event(&mut self, response: u64) -> Result<(), Refusal> {
        let &mut ((id, owner), ref event) =
            self.cm.notices.oldest(self.file).ok_or(Refusal::NoEvent)?;
        self.program.write(response, event)?;
        self.cm.notices.pop(self.file);

        let id = self.id(id)?;
        id.reported = id.reported.wrapping_add(1);
        match (owner, &mut id.state) {
            (Owner::Listener { .. }, State::Listening { room }) => *room += 1,
            (Owner::Membership(handle), _) => {
                self.cm.memberships.entry(handle).and_modify(|membership| membership.reported += 1);
            }
            _ => {}
        }
        Ok(())
    }
}
