//! The cards of virtual machines. Each belongs to the connection of a `ferrule pci`, which has
//! passed the card the socket that its VMM connects to.

use std::os::fd::OwnedFd;

use ferrule_kernel::{Card, Link, NodeId};
use ferrule_pci::{Board, Connection, Function};
use ferrule_rings::Format;
use ferrule_transport::DeviceId;
use rustix::event::epoll::EventFlags;
use rustix::io::{self, Errno};

use crate::control::Plug;
use crate::event_loop::Server;
use crate::poller::Source;

pub(crate) struct Guest {
    pub listener: Option<OwnedFd>,
    node: NodeId,
    function: Function,
    vmm: Option<Connection>,
    /// Whether the VMM waits for its `ferrule pci` to write out the trace.
    paused: bool,
}

impl Server {
    /// Gives the tool `number` a card for its guest.
    pub fn plug(&mut self, number: u64, plug: &Plug) -> Result<(), String> {
        let card: Card = self.setup.card.parse().map_err(|error| format!("{error}"))?;
        let (model, cqe_size) = (card.model(), self.setup.cqe_size);
        if model.format != Format::Mlx4 {
            return Err(format!("{card} is no ConnectX, and only those can serve a guest"));
        }
        if cqe_size > 64 {
            return Err(format!("a guest's CQEs have 32 or 64 bytes, not {cqe_size}"));
        }
        let guest = u32::try_from(number).map_err(|_| "the fabric has had too many users")?;
        let node =
            self.kernel.admit_guest(plug.node.as_ref()).map_err(|error| error.to_string())?;
        let board = Board {
            device: self.kernel.card_of(node),
            guest,
            node_guid: node.guid(),
            part_id: model.part_id,
            revision: model.hardware_revision,
            firmware: model.firmware,
            board_id: model.board_id,
            fdr: model.link == Link::Fdr,
            large_entries: cqe_size == 64,
            subnet_manager: plug.subnet_manager,
            traced: self.tools.get(&number).is_some_and(|tool| tool.wishes.trace),
        };
        let function = Function::new(self.kernel.fabric_mut(), board);
        let function = function.ok_or("the node's card does not have two ports")?;
        self.guests
            .insert(number, Guest { listener: None, node, function, vmm: None, paused: false });
        Ok(())
    }

    /// The card of a guest that has the fabric to itself.
    pub fn card_of_lone_guest(&self) -> Option<DeviceId> {
        let is_alone = self.guests.len() == 1 && self.programs.is_empty();
        let guest = self.guests.values().next().filter(|_| is_alone)?;
        Some(self.kernel.card_of(guest.node))
    }

    pub fn listen_for_vmm(&mut self, number: u64, listener: Option<OwnedFd>) -> io::Result<()> {
        let guest = self.guests.get_mut(&number).ok_or(Errno::NODEV)?;
        let listener = listener.ok_or(Errno::MFILE)?;
        io::ioctl_fionbio(&listener, true)?;
        self.poller.watch(&listener, Source::VmmListener(number), EventFlags::IN)?;
        guest.listener = Some(listener);
        Ok(())
    }

    /// Takes away the card of the tool `number`, if it has one.
    pub fn remove_guest(&mut self, number: u64) {
        if let Some(guest) = self.guests.remove(&number) {
            guest.function.remove(self.kernel.fabric_mut());
            self.kernel.dismiss_guest(guest.node);
            self.publish();
        }
    }

    /// A card is in one machine at a time, so a second VMM is turned away.
    pub fn admit_vmm(&mut self, number: u64, socket: OwnedFd) {
        if let Some(guest) = self.guests.get_mut(&number).filter(|guest| guest.vmm.is_none())
            && self.poller.watch(&socket, Source::Vmm(number), EventFlags::IN).is_ok()
        {
            (guest.vmm, guest.paused) = (Some(Connection::new(socket)), false);
        }
    }

    pub fn dismiss_vmm(&mut self, number: u64) {
        if let Some(guest) = self.guests.get_mut(&number) {
            guest.vmm = None;
            guest.function.unplug(self.kernel.fabric_mut());
        }
    }

    pub fn serve_vmm(&mut self, number: u64) {
        let Some(Guest { function, vmm: Some(vmm), .. }) = self.guests.get_mut(&number) else {
            return;
        };
        if vmm.serve(function, self.kernel.fabric_mut()).is_err() {
            self.dismiss_vmm(number);
        }
        // The guest's messages may have raised events for programs.
        self.kernel.tick();
        self.publish();
    }

    pub fn interrupt_guests(&mut self) {
        for guest in self.guests.values_mut() {
            guest.function.serve_interrupts(self.kernel.fabric_mut());
        }
    }

    /// Makes a guest wait while its trace is congested, so that the card neither blocks nor loses any.
    pub fn pace_guests(&mut self) {
        for (&number, guest) in &mut self.guests {
            let congested = self.tools.get(&number).is_some_and(|tool| tool.is_congested());
            if let Some(vmm) = guest.vmm.as_ref().filter(|_| congested != guest.paused) {
                let interest = if congested { EventFlags::empty() } else { EventFlags::IN };
                self.poller.change(vmm, Source::Vmm(number), interest);
                guest.paused = congested;
            }
        }
    }
}
