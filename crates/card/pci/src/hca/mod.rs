//! The firmware: it carries out the driver's commands on the fabric, and turns the fabric's events
//! into EQ entries.

mod call;
mod capabilities;
mod command;
mod cq;
mod eq;
mod flow_rule;
mod mad;
mod mpt;
mod objects;
mod port;
mod qp;
mod qp_context;
mod srq;
mod steering;
mod uar;
mod users;

use std::rc::Rc;
use std::time::{Duration, Instant};

use ferrule_transport::{DeviceId, Event, Fabric, FindingKind, PortId, ProcessId, Text};
use serde::Serialize;
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::command::Hcr;
pub use self::users::guest_of;

use self::call::Call;
use self::capabilities::InitHca;
use self::command::{Opcode, Outcome, Refusal, Reply, Status};
use self::eq::{Eqe, EventType};
use self::mad::{Agent, Attribute, Mad};
use self::objects::Objects;
use self::port::Port;
use self::uar::BlueFlame;
use self::users::Users;
use crate::board::{Board, PAGE};
use crate::memory::GuestMemory;

const DESCRIPTION: &[u8] = b"Ferrule software ConnectX";

/// One of MAP_ICM's entries.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct IcmPages {
    icm_address: U64,
    /// The low bits hold the logarithm of the number of pages.
    bus_address: U64,
}

#[derive(Serialize)]
struct CommandRecord<'a> {
    command: &'a str,
    modifier: u32,
    status: u8,
}

pub(crate) struct Hca {
    board: Board,
    memory: Rc<GuestMemory>,
    users: Users,
    ports: [Port; 2],
    description: Attribute,
    blue_flame: BlueFlame,
    /// Present from INIT_HCA to CLOSE_HCA.
    objects: Option<Objects>,
}

impl Hca {
    pub fn new(fabric: &mut Fabric, board: Board, memory: Rc<GuestMemory>) -> Option<Self> {
        let mut port = |number| {
            let factory = fabric.port_spec(PortId { device: board.device, number })?.clone();
            Some(Port::new(fabric, &board, number, factory))
        };
        let ports = [port(1)?, port(2)?];
        fabric.give_to_guest(board.device);
        Some(Self {
            users: Users::new(fabric, &board, Rc::clone(&memory)),
            description: std::array::from_fn(|at| DESCRIPTION.get(at).copied().unwrap_or(0)),
            blue_flame: BlueFlame::default(),
            objects: None,
            board,
            memory,
            ports,
        })
    }

    pub fn device(&self) -> DeviceId {
        self.board.device
    }

    /// The process that stands for the guest's driver.
    pub fn driver(&self) -> ProcessId {
        self.users.driver
    }

    /// Forgets all that a driver has set up, but for ICM.
    pub fn close(&mut self, fabric: &mut Fabric) {
        if let Some(objects) = self.objects.take() {
            let (hcr, device, ethernet) =
                (Hcr::default(), self.device(), self.ports[0].is_ethernet());
            let (memory, users) = (&*self.memory, &mut self.users);
            objects.destroy(&mut Call { hcr, fabric, memory, users, device, ethernet });
        }
        self.users.restart_driver(fabric);
        self.ports.iter_mut().for_each(|port| port.reset(fabric, &self.board));
        self.blue_flame = BlueFlame::default();
    }

    /// Carries out the command in `hcr`, and leaves its outcome there.
    pub fn execute(&mut self, fabric: &mut Fabric, hcr: &mut Hcr) {
        let opcode = Opcode::from_code(hcr.code());
        let outcome = opcode
            .ok_or_else(|| Status::BadOpcode.because("the card has no such command"))
            .and_then(|opcode| self.dispatch(fabric, opcode, *hcr))
            .and_then(|reply| hcr.deliver(reply, &self.memory));
        let status = outcome.as_ref().map_or_else(|refusal| refusal.status as u8, |()| 0);

        let command = match opcode {
            Some(opcode) => format!("{opcode:?}"),
            None => format!("command {:#x}", hcr.code()),
        };
        let record = CommandRecord { command: &command, modifier: hcr.modifier.get(), status };
        fabric.trace(self.users.driver, "command", &record);
        if let Err(Refusal { reason, .. }) = outcome {
            let headline = format!("{command} failed: firmware status {status:#x}");
            let text = Text { subject: None, headline, details: reason };
            fabric.report(self.users.driver, FindingKind::RefusedCommand, (command, status), text);
        }

        // The driver frees a queue as soon as it hears that the card has let go of it, so the
        // queue's last events come first.
        self.post_events(fabric);
        if hcr.wants_event() {
            self.post(&Eqe::command(hcr.token, status, hcr.output));
        }
        hcr.finish(status);
    }

    /// Posts the fabric's events, and gives the interrupts that are due.
    pub fn take_vectors(&mut self, fabric: &mut Fabric) -> Vec<u8> {
        self.post_events(fabric);
        let eqs = self.objects.as_mut().map(|objects| &mut objects.eqs);
        eqs.map(|eqs| std::mem::take(&mut eqs.vectors)).unwrap_or_default()
    }

    fn dispatch(&mut self, fabric: &mut Fabric, opcode: Opcode, hcr: Hcr) -> Outcome<Reply> {
        use Opcode::*;
        let (board, memory, ethernet) = (&self.board, &*self.memory, self.ports[0].is_ethernet());
        let (device, users) = (board.device, &mut self.users);
        let mut call = Call { hcr, fabric, memory, users, device, ethernet };
        match opcode {
            QUERY_FW => Ok(capabilities::query_fw(board)),
            QUERY_DEV_CAP => Ok(capabilities::query_dev_cap(board, ethernet)),
            QUERY_ADAPTER => Ok(capabilities::query_adapter(board)),
            QUERY_HCA => Ok(capabilities::query_hca(clock_mhz(fabric, device))),
            QUERY_PORT => Ok(self.ports[port_index(&hcr)?].query()),
            SET_PORT => self.ports[port_index(&hcr)?].set(&mut call).map(Reply::from),
            MAD_IFC => self.answer_mad(fabric, &hcr),
            SET_NODE => hcr.inbox(memory).map(|text| self.description = text).map(Reply::from),

            // The firmware needs no memory, and a port's link does not wait for its driver.
            MAP_FA | UNMAP_FA | RUN_FW | MAP_ICM_AUX | UNMAP_ICM_AUX | MOD_STAT_CFG | NOP
            | HW_HEALTH_CHECK | INIT_PORT | CLOSE_PORT | SET_VLAN_FLTR | SET_MCAST_FLTR => {
                Ok(Reply::None)
            }
            // These count errors and congestion, of which the card's wire has none.
            DIAG_RPRT | DUMP_ETH_STATS => Ok(Reply::mailbox(&())),

            SET_ICM_SIZE => Ok(Reply::Value(1)),
            MAP_ICM => map_icm(memory, &hcr).map(Reply::from),
            UNMAP_ICM => {
                memory.unmap_icm(hcr.input.get(), u64::from(hcr.modifier.get()) * PAGE);
                Ok(Reply::None)
            }

            INIT_HCA if self.objects.is_none() => {
                let setup: InitHca = hcr.inbox(memory)?;
                memory.mtt_base.set(setup.mtt_base.get());
                self.objects = Some(Objects::new(&setup));
                Ok(Reply::None)
            }
            CLOSE_HCA => {
                self.close(fabric);
                Ok(Reply::None)
            }
            _ => match &mut self.objects {
                Some(objects) => objects.execute(&mut call, opcode),
                None => Err(Status::BadSystemState.because("INIT_HCA must come first")),
            },
        }
    }

    fn answer_mad(&mut self, fabric: &mut Fabric, hcr: &Hcr) -> Outcome<Reply> {
        let (arrival, mut mad) = (port_index(hcr)?, hcr.inbox::<Mad>(&self.memory)?);
        let were_active = self.ports.each_ref().map(Port::is_active);
        let Self { board, description, ports, .. } = self;
        Agent { fabric, board, description, ports, arrival }.answer(&mut mad);
        self.post_port_changes(were_active);
        Ok(Reply::mailbox(&mad))
    }

    fn post_events(&mut self, fabric: &mut Fabric) {
        for event in fabric.take_guest_events(self.board.device) {
            match event {
                Event::Completion(cq) => {
                    let Some(Objects { eqs, cqs, .. }) = &mut self.objects else { continue };
                    if let Some(eqn) = cqs.eq_of(cq.number) {
                        eqs.post(&self.memory, eqn, &Eqe::about(EventType::Completion, cq.number));
                    }
                }
                Event::CqError(cq) => self.post(&Eqe::cq_overrun(cq.number)),
                Event::Qp(qp, event) => self.post(&Eqe::about(event.into(), qp.number)),
                Event::SrqError(srq) => self.post(&Eqe::about(EventType::SrqError, srq.number)),
                Event::SrqLimitReached(srq) => {
                    self.post(&Eqe::about(EventType::SrqLimit, srq.number));
                }
                Event::PortActive(id) => self.set_link(id, true),
                Event::PortError(id) => self.set_link(id, false),
            }
        }
    }

    fn set_link(&mut self, id: PortId, up: bool) {
        let were_active = self.ports.each_ref().map(Port::is_active);
        self.ports.iter_mut().filter(|port| port.id == id).for_each(|port| port.set_link(up));
        self.post_port_changes(were_active);
    }

    fn post_port_changes(&mut self, were_active: [bool; 2]) {
        for (index, was_active) in were_active.into_iter().enumerate() {
            let port = &self.ports[index];
            if port.is_active() != was_active {
                self.post(&Eqe::port_change(port.id.number, port.is_active()));
            }
        }
    }

    fn post(&mut self, eqe: &Eqe) {
        if let Some(objects) = &mut self.objects {
            objects.eqs.post_asynchronous(&self.memory, eqe);
        }
    }
}

/// The port that the low byte of a command's modifier names, counted from 0.
fn port_index(hcr: &Hcr) -> Outcome<usize> {
    match hcr.modifier.to_bytes() {
        [.., number @ 1..=2] => Ok(usize::from(number) - 1),
        [.., number] => Err(Status::BadParameter.because(format!("there is no port {number}"))),
    }
}

fn clock_mhz(fabric: &Fabric, device: DeviceId) -> u16 {
    let now = Instant::now();
    let ticks = fabric.clock(device, now + Duration::from_millis(1)) - fabric.clock(device, now);
    u16::try_from(ticks / 1000).unwrap_or(u16::MAX)
}

fn map_icm(memory: &GuestMemory, hcr: &Hcr) -> Outcome {
    let entries = hcr.inbox::<[IcmPages; 256]>(memory)?;
    let bad = |reason| Status::BadParameter.because(reason);
    for entry in entries.get(..hcr.modifier.get() as usize).ok_or(bad("the list is too long"))? {
        let (start, log_pages) =
            (entry.bus_address.get() & !(PAGE - 1), entry.bus_address.get() % 64);
        let end = PAGE.checked_mul(1 << log_pages).and_then(|size| start.checked_add(size));
        let end = end.ok_or(bad("the pages run past the end of the bus"))?;
        if !memory.map_icm(entry.icm_address.get(), start..end) {
            return Err(Status::ExceedsLimit.because("ICM is in too many pieces"));
        }
    }
    Ok(())
}
