//! The connections of `ferrule` commands, and their orders.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::{mem, process};

use ferrule_kernel::NodeSpec;
use ferrule_protocol::packet::{self, Received};
use ferrule_transport::{Finding, RunId, Scope, Severity};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use crate::control::{Notice, Order, Wishes, append_line};
use crate::event_loop::Server;
use crate::poller::Source;

const CHUNK: usize = 4096;
/// An order lists the addresses of a network namespace, which can be many.
const LONGEST_ORDER: usize = 1 << 20;
/// With this much unsent, the programs that add to a run's output wait, and so do its orders.
const CONGESTED: usize = 1 << 20;
/// A run's number is the card's pid above this many bits of its connection's number.
const RUN_BITS: u32 = 40;

pub(crate) struct Tool {
    socket: UnixStream,
    interest: EventFlags,
    inbox: Vec<u8>,
    /// The one that came with the latest orders.
    descriptor: Option<OwnedFd>,
    outbox: VecDeque<u8>,
    pub wishes: Wishes,
    pub programs_seeded: u64,
    pub met_loss: bool,
    /// Lines that will go out as one notice.
    trace: String,
    /// The programs that wait for the outbox to drain.
    held_back: Vec<u64>,
    finished: bool,
}

impl Tool {
    pub fn send(&mut self, notice: &Notice) {
        if !self.finished {
            let mut line = Vec::new();
            append_line(&mut line, notice);
            self.outbox.extend(line);
        }
    }

    pub fn tell(&mut self, finding: &Finding) {
        let (text, is_summary) = (format!("{finding}\n"), finding.severity == Severity::Summary);
        self.send(&Notice::Finding { text, kind: finding.kind, is_summary });
    }

    pub fn trace(&mut self, line: &str) {
        self.trace.extend([line, "\n"]);
    }

    fn send_trace(&mut self) {
        if !self.trace.is_empty() {
            let lines = mem::take(&mut self.trace);
            self.send(&Notice::Trace(lines));
        }
    }

    pub fn is_congested(&self) -> bool {
        self.outbox.len() > CONGESTED
    }

    /// Whether a program that adds output must wait, so that the card neither blocks nor loses any.
    pub fn holds_back(&mut self, program: u64) -> bool {
        if self.is_congested() {
            self.held_back.push(program);
        }
        self.is_congested()
    }

    fn read_orders(&mut self) -> io::Result<Vec<Order>> {
        let mut chunk = [0; CHUNK];
        match packet::receive(&self.socket, &mut chunk) {
            Ok(Received { length, descriptors: [descriptor, _] }) => {
                self.inbox.extend(&chunk[..length]);
                self.descriptor = descriptor;
            }
            Err(Errno::AGAIN) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut orders = Vec::new();
        while let Some(end) = self.inbox.iter().position(|&byte| byte == b'\n') {
            orders.push(serde_json::from_slice(self.inbox.drain(..=end).as_slice())?);
        }
        if self.inbox.len() > LONGEST_ORDER {
            Err(ErrorKind::InvalidData.into())
        } else {
            Ok(orders)
        }
    }

    /// Sends what the socket takes. Returns whether the connection is still of use.
    fn flush(&mut self) -> bool {
        self.send_trace();
        while !self.outbox.is_empty() {
            match self.socket.write(self.outbox.as_slices().0) {
                Ok(length) => drop(self.outbox.drain(..length)),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        !self.finished
    }

    fn wanted_interest(&self) -> EventFlags {
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, !self.is_congested());
        interest.set(EventFlags::OUT, !self.outbox.is_empty());
        interest
    }
}

impl Server {
    /// The connection that a program of this run reports to, which may have closed. A program
    /// left over from an earlier card has none, since it may come from another build.
    pub fn tool_of_run(&self, run: u64) -> Option<u64> {
        if run == ferrule_protocol::NO_RUN {
            let hosts = self.tools.iter().filter(|(_, tool)| tool.wishes.hosts);
            return Some(hosts.map(|(&number, _)| number).max().unwrap_or_default());
        }
        (run >> RUN_BITS == u64::from(process::id())).then_some(run % (1 << RUN_BITS))
    }

    pub fn admit_tool(&mut self, socket: OwnedFd) {
        let interest = EventFlags::IN;
        if self.poller.watch(&socket, Source::Tool(self.connections), interest).is_err() {
            return;
        }
        let mut tool = Tool {
            socket: socket.into(),
            interest,
            inbox: Vec::new(),
            descriptor: None,
            outbox: format!("{}\n", self.build).into_bytes().into(),
            wishes: Wishes::default(),
            programs_seeded: 0,
            met_loss: false,
            trace: String::new(),
            held_back: Vec::new(),
            finished: false,
        };
        tool.send(&Notice::Ready(self.setup.clone()));
        self.tools.insert(self.connections, tool);
    }

    pub fn dismiss_tool(&mut self, number: u64) {
        self.remove_guest(number);
        self.kernel.fabric_mut().heal(Scope::Run(RunId(number)));
        if let Some(tool) = self.tools.remove(&number) {
            tool.held_back.iter().for_each(|&program| self.set_program_paused(program, false));
            self.leaving.push(tool);
            self.update_capture();
        }
    }

    pub fn flush_tools(&mut self) {
        let (mut done, mut released) = (Vec::new(), Vec::new());
        for (&number, tool) in &mut self.tools {
            if !tool.flush() {
                done.push(number);
            }
            if !tool.is_congested() {
                released.append(&mut tool.held_back);
            }
            if tool.interest != tool.wanted_interest() {
                tool.interest = tool.wanted_interest();
                self.poller.change(&tool.socket, Source::Tool(number), tool.interest);
            }
        }
        released.into_iter().for_each(|program| self.set_program_paused(program, false));
        done.into_iter().for_each(|number| self.dismiss_tool(number));
    }

    pub fn serve_tool(&mut self, number: u64) {
        let Some(tool) = self.tools.get_mut(&number).filter(|tool| !tool.is_congested()) else {
            return;
        };
        match tool.read_orders() {
            Ok(orders) => orders.into_iter().for_each(|order| self.obey(number, order)),
            Err(_) => self.dismiss_tool(number),
        }
    }

    fn obey(&mut self, number: u64, order: Order) {
        let notice = match order {
            Order::StartRun(wishes) => {
                let Some(tool) = self.tools.get_mut(&number) else { return };
                tool.wishes = wishes;
                self.update_capture();
                self.start_conditions(number);
                Notice::RunStarted(u64::from(process::id()) << RUN_BITS | number)
            }
            Order::FinishRun => {
                self.remove_guest(number);
                let Some(tool) = self.tools.get_mut(&number) else { return };
                tool.send_trace();
                if tool.met_loss {
                    tool.send(&Notice::MetLoss);
                }
                Notice::Finished
            }
            Order::JoinNode(spec) => {
                self.join_node(&spec).map_or_else(Notice::Failed, |()| Notice::Done)
            }
            Order::Status { json } => Notice::Status(self.status(json)),
            Order::Plug(plug) => {
                self.plug(number, &plug).map_or_else(Notice::Failed, |()| Notice::Done)
            }
            Order::Listen => {
                let listener = self.tools.get_mut(&number).and_then(|tool| tool.descriptor.take());
                let Err(errno) = self.listen_for_vmm(number, listener) else { return };
                Notice::Failed(format!("the card cannot listen for a VMM: {errno}"))
            }
            Order::Inject(target, injection) => {
                self.inject(&target, injection).map_or_else(Notice::Failed, |()| Notice::Done)
            }
        };
        if let Some(tool) = self.tools.get_mut(&number) {
            tool.send(&notice);
            tool.finished |= matches!(notice, Notice::Finished);
        }
    }

    fn join_node(&mut self, spec: &NodeSpec) -> Result<(), String> {
        self.kernel.join_node(spec).map_err(|error| error.to_string())?;
        let updated = self.trees.update(&mut self.kernel);
        self.publish();
        updated
            .map_err(|error| format!("cannot write the sysfs tree of node {}: {error}", spec.name))
    }
}
