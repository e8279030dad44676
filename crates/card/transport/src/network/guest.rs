//! What a card needs when a virtual machine's own driver runs it: that driver takes the card's
//! interrupts, and uses QP0 and QP1 for management datagrams.

use std::collections::BTreeMap;

use super::Network;
use crate::{DeviceId, Event, PortId, QpId};

/// The LID of a packet for whatever port is at the other end of the cable.
pub(crate) const PERMISSIVE_LID: u16 = 0xffff;
/// QP0 and QP1 of each of the two ports.
const SPECIAL_QPS: u32 = 4;

#[derive(Default)]
pub(crate) struct Guest {
    pub events: Vec<Event>,
    /// The card's own number for QP0 of port 1. QP0 of port 2 and the two QP1s follow it.
    pub special_qps: Option<u32>,
    /// By port number.
    pub filters: BTreeMap<u8, PortFilter>,
}

/// What a guest's driver has told an Ethernet port to take in.
#[derive(Clone, Debug, Default)]
pub struct PortFilter {
    /// A longer frame would overrun the driver's receives.
    pub longest_frame: Option<usize>,
    /// The MACs that RoCE packets may have, besides the port's own.
    pub macs: Vec<[u8; 6]>,
}

impl Event {
    fn device(self) -> DeviceId {
        match self {
            Self::Completion(cq) | Self::CqError(cq) => cq.device,
            Self::Qp(qp, _) => qp.device,
            Self::SrqLimitReached(srq) | Self::SrqError(srq) => srq.device,
            Self::PortActive(port) | Self::PortError(port) => port.device,
        }
    }
}

impl PortId {
    /// To a subnet manager, a card's two ports are cabled to each other.
    pub(super) fn cabled_to(self) -> Self {
        Self { number: if self.number == 1 { 2 } else { 1 }, ..self }
    }
}

impl Network {
    pub fn guest_mut(&mut self, device: DeviceId) -> Option<&mut Guest> {
        self.device_mut(device)?.guest.as_mut()
    }

    pub fn set_guest_events_aside(&mut self, events: &mut Vec<Event>) {
        events.retain(|&event| {
            self.guest_mut(event.device()).map(|guest| guest.events.push(event)).is_none()
        });
    }

    /// The QP that takes the packets that arrive at `port` for `qpn`.
    pub(super) fn addressed_qp(&self, port: PortId, qpn: u32) -> QpId {
        let number = match (qpn, self.special_qps(port.device)) {
            (0 | 1, Some(first)) => first + 2 * qpn + u32::from(port.number) - 1,
            _ => qpn,
        };
        QpId { device: port.device, number }
    }

    /// The source QP number in a QP's packets.
    pub fn wire_qpn(&self, id: QpId) -> u32 {
        match self.special_qps(id.device).and_then(|first| id.number.checked_sub(first)) {
            Some(index) if index < SPECIAL_QPS => index / 2,
            _ => id.number,
        }
    }

    fn filter(&self, port: PortId) -> Option<&PortFilter> {
        self.device(port.device)?.guest.as_ref()?.filters.get(&port.number)
    }

    pub fn takes_frame(&self, port: PortId, length: usize) -> bool {
        let longest = self.filter(port).and_then(|filter| filter.longest_frame);
        longest.is_none_or(|longest| length <= longest)
    }

    pub fn has_mac(&self, port: PortId, mac: [u8; 6]) -> bool {
        self.port_spec(port).is_some_and(|spec| spec.mac == mac)
            || self.filter(port).is_some_and(|filter| filter.macs.contains(&mac))
    }

    fn special_qps(&self, device: DeviceId) -> Option<u32> {
        self.device(device)?.guest.as_ref()?.special_qps
    }
}
