//! What a card needs when a virtual machine's own driver runs it: that driver takes the card's
//! interrupts, sets its ports' addresses, and uses QP0 and QP1 for management datagrams.

use crate::{DeviceId, Error, Event, Fabric, PortId, PortSpec, QpId};

/// The LID of a packet for whatever port is at the other end of the cable.
pub(crate) const PERMISSIVE_LID: u16 = 0xffff;
/// QP0 and QP1 of each of the two ports.
const SPECIAL_QPS: u32 = 4;

#[derive(Default)]
pub(crate) struct Guest {
    events: Vec<Event>,
    /// The card's own number for QP0 of port 1. QP0 of port 2 and the two QP1s follow it.
    special_qps: Option<u32>,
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
    pub(crate) fn cabled_to(self) -> Self {
        Self { number: if self.number == 1 { 2 } else { 1 }, ..self }
    }
}

impl Fabric {
    /// From now on, the card's interrupts wait for [`Self::take_guest_events`].
    pub fn give_to_guest(&mut self, device: DeviceId) {
        if let Some(device) = self.devices.get_mut(device.0) {
            device.guest = Some(Guest::default());
        }
    }

    /// The interrupts of a guest's card since the last call, oldest first.
    pub fn take_guest_events(&mut self, device: DeviceId) -> Vec<Event> {
        self.set_guest_events_aside();
        self.guest_mut(device).map(|guest| std::mem::take(&mut guest.events)).unwrap_or_default()
    }

    /// Says which of a guest's QPs are QP0 and QP1, by the number of the first.
    pub fn set_special_qps(&mut self, device: DeviceId, first: Option<u32>) {
        if let Some(guest) = self.guest_mut(device) {
            guest.special_qps = first;
        }
    }

    /// Gives a port other addresses, as a subnet manager or a guest's IP stack does.
    pub fn set_port_spec(&mut self, id: PortId, spec: PortSpec) -> Result<(), Error> {
        let index = usize::from(id.number).checked_sub(1);
        let port = index.and_then(|index| self.devices.get_mut(id.device.0)?.ports.get_mut(index));
        port.ok_or(Error::Unknown("port"))?.spec = spec;
        Ok(())
    }

    /// A guest's driver says this when it attaches a QP to a group, not when it creates the QP.
    pub fn set_block_loopback(&mut self, id: QpId, block: bool) {
        if let Some(qp) = self.qps.get_mut(&id) {
            qp.end.block_loopback = block;
        }
    }

    pub(crate) fn set_guest_events_aside(&mut self) {
        let devices = &mut self.devices;
        self.events.retain(|&event| {
            let guest = devices.get_mut(event.device().0).and_then(|device| device.guest.as_mut());
            guest.map(|guest| guest.events.push(event)).is_none()
        });
    }

    /// The QP that takes the packets that arrive at `port` for `qpn`.
    pub(crate) fn addressed_qp(&self, port: PortId, qpn: u32) -> QpId {
        let number = match (qpn, self.special_qps(port.device)) {
            (0 | 1, Some(first)) => first + 2 * qpn + u32::from(port.number) - 1,
            _ => qpn,
        };
        QpId { device: port.device, number }
    }

    /// The source QP number in a QP's packets.
    pub(crate) fn wire_qpn(&self, id: QpId) -> u32 {
        match self.special_qps(id.device).and_then(|first| id.number.checked_sub(first)) {
            Some(index) if index < SPECIAL_QPS => index / 2,
            _ => id.number,
        }
    }

    fn special_qps(&self, device: DeviceId) -> Option<u32> {
        self.devices.get(device.0)?.guest.as_ref()?.special_qps
    }

    fn guest_mut(&mut self, device: DeviceId) -> Option<&mut Guest> {
        self.devices.get_mut(device.0)?.guest.as_mut()
    }
}
