//! From the card's interrupts to the events that programs read.

use ferrule_transport::{Event, Fabric, QpEvent};

use crate::events::{EventSource, EventType, Events};
use crate::node::Nodes;

pub fn serve(fabric: &mut Fabric, nodes: &mut Nodes, events: &mut Events) {
    nodes.gid_changes.drain(..).for_each(|port| events.broadcast(port, EventType::GidChange));
    for interrupt in fabric.take_events() {
        let (source, event_type) = match interrupt {
            Event::Completion(cq) => (EventSource::Completions(cq), None),
            Event::CqError(cq) => (EventSource::Cq(cq), Some(EventType::CqError)),
            Event::SrqLimitReached(srq) => {
                (EventSource::Srq(srq), Some(EventType::SrqLimitReached))
            }
            Event::SrqError(srq) => (EventSource::Srq(srq), Some(EventType::SrqError)),
            Event::Qp(wq, QpEvent::Fatal)
                if nodes
                    .with_card(wq.device)
                    .is_some_and(|node| node.device.wqs.contains_key(&wq.number)) =>
            {
                (EventSource::WorkQueue(wq), Some(EventType::WqFatal))
            }
            Event::Qp(qp, event) => (EventSource::Qp(qp), Some(event.into())),
            Event::PortActive(port) | Event::PortError(port) => {
                let is_up = matches!(interrupt, Event::PortActive(_));
                events.broadcast(
                    port,
                    if is_up { EventType::PortActive } else { EventType::PortError },
                );
                nodes.changed.extend(nodes.with_card(port.device).map(|node| node.device.node));
                continue;
            }
        };
        events.raise(source, event_type);
    }
}

impl From<QpEvent> for EventType {
    fn from(event: QpEvent) -> Self {
        match event {
            QpEvent::Fatal => Self::QpFatal,
            QpEvent::RequestError => Self::QpRequestError,
            QpEvent::AccessError => Self::QpAccessError,
            QpEvent::Established => Self::Established,
            QpEvent::SendQueueDrained => Self::SendQueueDrained,
            QpEvent::LastWqeReached => Self::LastWqeReached,
        }
    }
}
