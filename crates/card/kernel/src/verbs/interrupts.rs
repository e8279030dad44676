//! From the card's interrupts to the events that programs read.

use ferrule_transport::{Event, EventSource, QpEvent};

use super::Device;
use crate::events::EventType;

impl Device {
    /// Turns the card's interrupts into events for programs.
    pub fn serve_interrupts(&mut self) {
        for interrupt in self.fabric.take_events() {
            let (source, event_type) = match interrupt {
                Event::Completion(cq) => (EventSource::Completions(cq), None),
                Event::CqError(cq) => (EventSource::Cq(cq), Some(EventType::CqError)),
                Event::SrqLimitReached(srq) => {
                    (EventSource::Srq(srq), Some(EventType::SrqLimitReached))
                }
                Event::SrqError(srq) => (EventSource::Srq(srq), Some(EventType::SrqError)),
                Event::Qp(wq, QpEvent::Fatal) if self.wqs.contains_key(&wq.number) => {
                    (EventSource::WorkQueue(wq), Some(EventType::WqFatal))
                }
                Event::Qp(qp, event) => (EventSource::Qp(qp), Some(event.into())),
                Event::PortActive(port) => {
                    self.events.broadcast(port.number, EventType::PortActive);
                    continue;
                }
                Event::PortError(port) => {
                    self.events.broadcast(port.number, EventType::PortError);
                    continue;
                }
            };
            self.events.raise(source, event_type);
        }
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
