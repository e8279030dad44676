//! The events on an `rdma_cm` channel.

use std::ops::RangeInclusive;

use rustix::io::Errno;
use zerocopy::{Immutable, IntoBytes};

use crate::abi::cm::Event;
use crate::program::zero_extend;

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

/// The name of an event's type in `rdma_cma.h`, as the program sees it.
pub fn name_of(event: &Event) -> &'static str {
    const NAMES: [(EventType, &str); 12] = [
        (EventType::AddressResolved, "RDMA_CM_EVENT_ADDR_RESOLVED"),
        (EventType::AddressError, "RDMA_CM_EVENT_ADDR_ERROR"),
        (EventType::RouteResolved, "RDMA_CM_EVENT_ROUTE_RESOLVED"),
        (EventType::RouteError, "RDMA_CM_EVENT_ROUTE_ERROR"),
        (EventType::ConnectRequest, "RDMA_CM_EVENT_CONNECT_REQUEST"),
        // librdmacm confirms the reply by itself, and passes this event on under another name.
        (EventType::ConnectResponse, "RDMA_CM_EVENT_ESTABLISHED"),
        (EventType::Unreachable, "RDMA_CM_EVENT_UNREACHABLE"),
        (EventType::Rejected, "RDMA_CM_EVENT_REJECTED"),
        (EventType::Established, "RDMA_CM_EVENT_ESTABLISHED"),
        (EventType::Disconnected, "RDMA_CM_EVENT_DISCONNECTED"),
        (EventType::MulticastJoin, "RDMA_CM_EVENT_MULTICAST_JOIN"),
        (EventType::TimeWaitExit, "RDMA_CM_EVENT_TIMEWAIT_EXIT"),
    ];
    NAMES.iter().find(|&&(kind, _)| kind as u32 == event.event).map_or("", |&(_, name)| name)
}
