//! The programs on the fabric.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use fastrand::Rng;
use ferrule_rings::Memory;

use crate::{FindingKind, Pins, ProcessId, QpId, RunId, Text};

/// The pid of a program in a guest, where the card sees doorbell pages and no processes.
pub const NO_PID: u32 = 0;

/// No verb gives the limit of `max_inline_data`, so programs such as libfabric find it by trial.
#[derive(Default)]
pub(crate) enum InlineProbe {
    #[default]
    None,
    /// A QP was refused for its size. This is a finding if the program ends without another.
    Refused(Text),
    Answered,
}

pub(crate) struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub memory: Rc<dyn Memory>,
    pub pins: RefCell<Pins>,
    pub node: RefCell<Option<Rc<str>>>,
    pub run: Cell<Option<RunId>>,
    pub exited: Cell<bool>,
    /// Whether to look for bugs that do not fail a request.
    pub checked: Cell<bool>,
    /// Findings that say nothing of this process.
    pub ignored: Cell<&'static [FindingKind]>,
    pub traced: Cell<bool>,
    /// Whether the card waits before it acts on a send doorbell.
    pub late: Cell<bool>,
    pub send_doorbells: Cell<u64>,
    pub inline_probe: RefCell<InlineProbe>,
    /// While its sends are held back, the QPs that have one to make.
    pub held: RefCell<Option<Vec<QpId>>>,
    /// Seeds each new QP's own choices, so that they do not depend on what other QPs do.
    pub rng: RefCell<Rng>,
}

impl Process {
    pub fn new(id: ProcessId, pid: u32, memory: Rc<dyn Memory>) -> Self {
        Self {
            id,
            pid,
            memory,
            pins: RefCell::default(),
            node: RefCell::default(),
            run: Cell::new(None),
            exited: Cell::new(false),
            checked: Cell::new(true),
            ignored: Cell::new(&[]),
            traced: Cell::new(false),
            late: Cell::new(false),
            send_doorbells: Cell::new(0),
            inline_probe: RefCell::default(),
            held: RefCell::default(),
            rng: RefCell::new(Rng::with_seed(id.0)),
        }
    }

    pub fn node(&self) -> Option<String> {
        self.node.borrow().as_deref().map(str::to_owned)
    }
}

/// The program that made a queue, and the address of its `ibv_` object for that queue.
#[derive(Clone)]
pub(crate) struct Owner {
    pub process: Rc<Process>,
    pub user_handle: u64,
}

impl Owner {
    pub fn memory(&self) -> &dyn Memory {
        &*self.process.memory
    }

    /// A dying program loses its memory before the card hears of its end. After a failed access,
    /// this tells that from a bad address.
    pub fn is_gone(&self) -> bool {
        let lost_memory = || self.memory().read(self.user_handle, &mut [0]).is_err();
        self.process.exited.get() || self.process.pid != NO_PID && lost_memory()
    }
}
