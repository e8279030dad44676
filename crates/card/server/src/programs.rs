//! The connections of programs, and their requests.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use ferrule_kernel::{FileId, NewFile, Node, Page};
use ferrule_protocol::{FileKind, MAX_STORE, Operation, PageKind, Reply, Request, packet};
use ferrule_transport::ProcessId;
use rustix::event::epoll::EventFlags;
use rustix::io::{self, Errno};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::control::Notice;
use crate::event_loop::Server;
use crate::memory::ProgramMemory;
use crate::poller::Source;

struct Program {
    socket: OwnedFd,
    pid: u32,
    /// Set by the program's `Hello`.
    process: Option<ProcessId>,
}

#[derive(Default)]
pub(crate) struct Programs {
    connections: HashMap<u64, Program>,
    runs: HashMap<ProcessId, u64>,
}

impl Programs {
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// The number of the tool connection whose run started the process.
    pub fn run_of(&self, process: ProcessId) -> Option<u64> {
        self.runs.get(&process).copied()
    }
}

/// A reply, and the descriptor that goes with it.
type Answer = (Reply, Option<OwnedFd>);

fn plain(value: u64) -> Answer {
    (Reply::success(value), None)
}

fn narrow<T: TryFrom<u64>>(value: u64) -> io::Result<T> {
    T::try_from(value).map_err(|_| Errno::INVAL)
}

fn kind_of(page: Page) -> PageKind {
    match page {
        Page::Uar => PageKind::Doorbell,
        Page::BlueFlame => PageKind::BlueFlame,
        Page::Clock => PageKind::Clock,
    }
}

fn page_of(kind: u64) -> io::Result<Page> {
    let pages = [Page::Uar, Page::BlueFlame, Page::Clock];
    pages.into_iter().find(|&page| kind_of(page) as u64 == kind).ok_or(Errno::INVAL)
}

impl Server {
    pub fn admit_program(&mut self, socket: OwnedFd, pid: u32) {
        if self.poller.watch(&socket, Source::Program(self.connections), EventFlags::IN).is_ok() {
            self.programs
                .connections
                .insert(self.connections, Program { socket, pid, process: None });
        }
    }

    /// Frees all that a program had, even files that its children hold: its memory has gone.
    pub fn dismiss_program(&mut self, number: u64) {
        let Some(Program { pid, process: Some(process), .. }) =
            self.programs.connections.remove(&number)
        else {
            return;
        };
        self.kernel.detach(process);
        self.files.remove_all_of(process);
        self.publish();
        if let Some(run) =
            self.programs.runs.remove(&process).and_then(|run| self.tools.get_mut(&run))
        {
            run.send(&Notice::Detached(pid));
        }
    }

    pub fn set_program_paused(&self, number: u64, paused: bool) {
        if let Some(program) = self.programs.connections.get(&number) {
            let interest = if paused { EventFlags::empty() } else { EventFlags::IN };
            self.poller.change(&program.socket, Source::Program(number), interest);
        }
    }

    /// Answers one request. A program that breaks the protocol or reads no replies is dismissed.
    pub fn serve_program(&mut self, number: u64) {
        if self.exchange(number).is_err() {
            self.dismiss_program(number);
        }
    }

    /// Makes a program wait for a run's output to drain, if need be, and says whether it must.
    fn pause_while_congested(&mut self, program: u64, run: u64) -> bool {
        let must_wait = self.tools.get_mut(&run).is_some_and(|run| run.holds_back(program));
        if must_wait {
            self.set_program_paused(program, true);
        }
        must_wait
    }

    fn exchange(&mut self, number: u64) -> io::Result<()> {
        let process = self.programs.connections.get(&number).ok_or(Errno::NOTCONN)?.process;
        let own_run = process.and_then(|process| self.programs.run_of(process));
        if own_run.is_some_and(|run| self.pause_while_congested(number, run)) {
            return Ok(());
        }

        let program = self.programs.connections.get(&number).ok_or(Errno::NOTCONN)?;
        let mut buffer = [0; size_of::<Request>() + MAX_STORE];
        let received = match packet::receive(&program.socket, &mut buffer) {
            Err(Errno::AGAIN) => return Ok(()),
            received => received?,
        };
        let (request, data) =
            Request::try_read_from_prefix(&buffer[..received.length]).map_err(|_| Errno::PROTO)?;
        let outcome = match (process, request.operation) {
            (None, Operation::Hello) => {
                self.greet(number, request.arguments[0], received.descriptors)
            }
            (None, _) => return Err(Errno::PROTO),
            (Some(process), _) => self.carry_out(process, &request, data),
        };
        // Before the reply, so that the program finds its events there when it goes on.
        for run in self.publish() {
            // A peer's trace grows with our messages, though the peer itself never calls the card.
            self.pause_while_congested(number, run);
        }

        let (reply, descriptor) = outcome.unwrap_or_else(|errno| (Reply::failure(errno), None));
        let socket = &self.programs.connections.get(&number).ok_or(Errno::NOTCONN)?.socket;
        packet::send(socket, reply.as_bytes(), &[], descriptor.as_ref().map(AsFd::as_fd).as_slice())
    }

    fn greet(
        &mut self,
        number: u64,
        run: u64,
        descriptors: [Option<OwnedFd>; 2],
    ) -> io::Result<Answer> {
        // A program left over from an earlier card may come from another build.
        let run = crate::tools::tool_of_run(run).ok_or(Errno::NODEV)?;
        let [Some(memory), Some(proc_dir)] = descriptors else { return Err(Errno::NFILE) };
        // Reading any other kind of file could block.
        for descriptor in [&memory, &proc_dir] {
            if rustix::fs::fstatfs(descriptor)?.f_type != rustix::fs::PROC_SUPER_MAGIC {
                return Err(Errno::INVAL);
            }
        }
        let program = self.programs.connections.get_mut(&number).ok_or(Errno::NOTCONN)?;
        let (pid, memory) = (program.pid, Rc::new(ProgramMemory::from(memory)));
        let process = self.kernel.attach(ferrule_kernel::Program { pid, memory, proc_dir });
        program.process = Some(process);
        self.programs.runs.insert(process, run);
        if let Some(run) = self.tools.get_mut(&run) {
            run.send(&Notice::Attached(pid));
            self.kernel.fabric_mut().set_traced(process, run.wishes.trace);
            self.kernel.fabric_mut().set_checked(process, run.wishes.checks);
        }
        Ok(plain(0))
    }

    fn carry_out(
        &mut self,
        process: ProcessId,
        request: &Request,
        data: &[u8],
    ) -> io::Result<Answer> {
        let [first, second, third] = request.arguments;
        let file = self.files.find(request.file);
        match request.operation {
            Operation::Hello => Err(Errno::ISCONN),
            Operation::Open => self.open(process, first),
            Operation::Write => {
                let outcome = self.kernel.write(process, file?, first, narrow(second)?);
                self.complete(process, file?, outcome)
            }
            Operation::Read => {
                let outcome = self.kernel.read(process, file?, first, narrow(second)?);
                self.complete(process, file?, outcome)
            }
            Operation::Ioctl => {
                let outcome = self.kernel.ioctl(process, file?, first, second);
                self.complete(process, file?, outcome)
            }
            Operation::Map => {
                let page = self.kernel.mmap(process, file?, first, second, narrow(third)?)?;
                Ok(plain(kind_of(page) as u64))
            }
            Operation::Store => {
                self.kernel.store(process, page_of(first)?, narrow(second)?, data);
                Ok(plain(0))
            }
            Operation::Load => Ok(plain(self.kernel.load(narrow(second)?, narrow(third)?))),
        }
    }

    fn open(&mut self, process: ProcessId, kind: u64) -> io::Result<Answer> {
        let node = match FileKind::of_code(kind) {
            Some(FileKind::Verbs) => Node::Uverbs,
            Some(FileKind::ConnectionManager) => Node::RdmaCm,
            _ => return Err(Errno::NODEV),
        };
        let file = self.kernel.open(process, node);
        Ok((Reply::success(0), Some(self.hand_out(process, file)?)))
    }

    fn complete(
        &mut self,
        process: ProcessId,
        file: FileId,
        outcome: io::Result<ferrule_kernel::Reply>,
    ) -> io::Result<Answer> {
        // The preload library may have taken the pipe's byte while more events wait.
        self.files.set_readable(file, self.kernel.readable(file));
        let outcome = outcome?;
        let value = outcome.value as u64;
        let Some(handover) = outcome.file else { return Ok(plain(value)) };
        let descriptor = self.hand_out(process, handover.file)?;
        let (number_at, number_width) = (handover.number_at, narrow(handover.width as u64)?);
        Ok((Reply { number_at, number_width, ..Reply::success(value) }, Some(descriptor)))
    }

    fn hand_out(&mut self, process: ProcessId, file: NewFile) -> io::Result<OwnedFd> {
        let created = self.files.create(file, process, &mut self.kernel, &self.poller);
        created.inspect_err(|_| self.kernel.close(file.id))
    }
}
