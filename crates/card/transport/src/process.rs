//! The programs on the fabric, and the trace of what each does.

use std::cell::Cell;
use std::rc::Rc;

use ferrule_rings::Memory;
use serde::Serialize;

use crate::{Error, Fabric, ProcessId};

/// The pid of a program in a guest, where the card sees doorbell pages and no processes.
pub const NO_PID: u32 = 0;

pub(crate) struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub memory: Rc<dyn Memory>,
    pub exited: Cell<bool>,
    /// Whether to look for bugs that do not fail a request.
    pub checked: Cell<bool>,
    traced: Cell<bool>,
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

/// One JSON object, without a line end.
#[derive(Clone, Debug)]
pub struct TraceLine {
    pub process: ProcessId,
    pub json: String,
}

#[derive(Serialize)]
struct Record<'a, T> {
    event: &'a str,
    pid: u32,
    time_us: u128,
    #[serde(flatten)]
    fields: &'a T,
}

impl Fabric {
    pub fn add_process(&mut self, id: ProcessId, pid: u32, memory: Rc<dyn Memory>) {
        let process = Process {
            id,
            pid,
            memory,
            exited: Cell::new(false),
            checked: Cell::new(true),
            traced: Cell::new(false),
        };
        self.processes.insert(id, Rc::new(process));
    }

    /// Notes that a program has ended, and sums up its repeated findings. Call this *before*
    /// destroying what it left behind, so that its peers hear why their QP or key has gone.
    pub fn remove_process(&mut self, id: ProcessId) {
        if let Some(process) = self.processes.remove(&id) {
            process.exited.set(true);
            self.findings.sum_up(&process);
        }
    }

    /// Turns off, or on again, the search for overlapping and overhanging receives, which costs
    /// time on every message and is wasted on a program whose findings nobody reads.
    pub fn set_checked(&mut self, id: ProcessId, checked: bool) {
        if let Some(process) = self.processes.get(&id) {
            process.checked.set(checked);
        }
    }

    pub fn set_traced(&mut self, id: ProcessId, traced: bool) {
        if let Some(process) = self.processes.get(&id) {
            process.traced.set(traced);
        }
    }

    /// Adds a record to a program's trace, if it has one. `fields` must serialize as a map.
    pub fn trace(&mut self, process: ProcessId, event: &str, fields: &impl Serialize) {
        let Some(process) = self.processes.get(&process).filter(|process| process.traced.get())
        else {
            return;
        };
        let time_us = self.now.duration_since(self.started).as_micros();
        let json = serde_json::to_string(&Record { event, pid: process.pid, time_us, fields })
            .unwrap_or_else(|error| {
                serde_json::json!({ "event": event, "error": error.to_string() }).to_string()
            });
        self.trace.push(TraceLine { process: process.id, json });
    }

    /// The trace records made since the last call, oldest first.
    pub fn take_trace(&mut self) -> Vec<TraceLine> {
        std::mem::take(&mut self.trace)
    }

    pub(crate) fn process(&self, id: ProcessId) -> Result<Rc<Process>, Error> {
        self.processes.get(&id).cloned().ok_or(Error::Unknown("process"))
    }

    pub(crate) fn owner(&self, id: ProcessId, user_handle: u64) -> Result<Owner, Error> {
        Ok(Owner { process: self.process(id)?, user_handle })
    }
}
