//! The guest's programs, as far as the card can tell them apart: each has a UAR page of its own.
//!
//! To the transport each is a process, so that its findings are counted and told on their own. One
//! more process stands for the driver, which owns the kernel's QPs, the SRQs and the memory keys.

use std::collections::HashMap;
use std::rc::Rc;

use ferrule_transport::{DeviceId, Fabric, FindingKind, NO_PID, ProcessId};

use crate::board::Board;
use crate::memory::GuestMemory;

/// Set in a guest's process ids, above the guest's number and 32 bits of serial number.
const IN_GUEST: u64 = 1 << 63;

/// The [`Board::guest`] that a process runs in, if any.
pub fn guest_of(process: ProcessId) -> Option<u32> {
    u32::try_from(process.0.checked_sub(IN_GUEST)? >> u32::BITS).ok()
}

/// Packets that nobody took. Network stacks and subnet managers send many, and expect to lose them.
const ROUTINE_LOSSES: &[FindingKind] = {
    use FindingKind::{NoListener, NoReceive, PeerGone, PeerNotReady, PortDown, WrongAddress};
    &[NoListener, NoReceive, PeerGone, PeerNotReady, PortDown, WrongAddress]
};

struct User {
    process: ProcessId,
    queues: usize,
}

pub(super) struct Users {
    pub driver: ProcessId,
    by_uar: HashMap<u32, User>,
    serial: u32,
    device: DeviceId,
    memory: Rc<GuestMemory>,
    traced: bool,
}

impl Users {
    pub fn new(fabric: &mut Fabric, board: &Board, memory: Rc<GuestMemory>) -> Self {
        let driver = ProcessId(IN_GUEST | u64::from(board.guest) << u32::BITS);
        let users = Self {
            driver,
            by_uar: HashMap::new(),
            serial: 0,
            device: board.device,
            memory,
            traced: board.traced,
        };
        users.start_driver(fabric);
        users
    }

    /// Counts one more queue whose doorbell is on the page `uar`, and gives its owner.
    pub fn add_queue(&mut self, fabric: &mut Fabric, uar: u32) -> ProcessId {
        if let Some(user) = self.by_uar.get_mut(&uar) {
            user.queues += 1;
            return user.process;
        }
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let process = ProcessId(self.driver.0 | u64::from(self.serial));
        self.start(fabric, process);
        self.by_uar.insert(uar, User { process, queues: 1 });
        process
    }

    /// A program has ended, for the card, when its last queue has gone.
    pub fn remove_queue(&mut self, fabric: &mut Fabric, uar: u32) {
        let Some(user) = self.by_uar.get_mut(&uar) else { return };
        user.queues -= 1;
        if user.queues == 0 {
            fabric.remove_process(user.process);
            self.by_uar.remove(&uar);
        }
    }

    pub fn owner_of(&self, uar: u32) -> ProcessId {
        self.by_uar.get(&uar).map_or(self.driver, |user| user.process)
    }

    /// Sums up the driver's findings, so that the next driver's are told afresh.
    pub fn restart_driver(&self, fabric: &mut Fabric) {
        fabric.remove_process(self.driver);
        self.start_driver(fabric);
    }

    fn start_driver(&self, fabric: &mut Fabric) {
        self.start(fabric, self.driver);
        fabric.set_checked(self.driver, false);
        fabric.ignore_findings(self.driver, ROUTINE_LOSSES);
    }

    fn start(&self, fabric: &mut Fabric, process: ProcessId) {
        fabric.add_process(process, NO_PID, self.memory.clone());
        fabric.set_process_node(process, self.device);
        fabric.set_traced(process, self.traced);
    }
}
