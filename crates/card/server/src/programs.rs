//! The connections of programs, and their requests.

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use ferrule_kernel::{DeviceFile, FileId, LibraryCall, Neighbour, NewFile, NodeId, Page};
use ferrule_protocol::{
    CmCall, FileKind, MAX_STORE, Operation, PageKind, Pin, Reply, Request, packet,
};
use ferrule_rings::Memory;
use ferrule_transport::{Finding, FindingKind, Gid, ProcessId};
use rustix::event::epoll::EventFlags;
use rustix::io::{self, Errno};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::control::Notice;
use crate::event_loop::Server;
use crate::memory::ProgramMemory;
use crate::mishaps::{check_reserve, out_of_descriptors};
use crate::poller::Source;
use crate::threads::Threads;

const MAX_REASON: u64 = 1024;

struct Connection {
    socket: OwnedFd,
    pid: u32,
    /// Set by the program's `Hello`.
    process: Option<ProcessId>,
}

struct Program {
    pid: u32,
    /// The number of the tool connection whose run started the process.
    run: u64,
    /// Absent from the time that the program closes its socket until it next calls the card.
    connection: Option<u64>,
    memory: Rc<ProgramMemory>,
    threads: Threads,
}

#[derive(Default)]
pub(crate) struct Programs {
    connections: HashMap<u64, Connection>,
    attached: HashMap<ProcessId, Program>,
}

impl Programs {
    pub fn is_empty(&self) -> bool {
        self.connections.is_empty() && self.attached.is_empty()
    }

    pub fn threads(&self) -> impl Iterator<Item = (ProcessId, &Threads)> {
        self.attached.iter().map(|(&process, program)| (process, &program.threads))
    }

    pub fn run_of(&self, process: ProcessId) -> Option<u64> {
        self.attached.get(&process).map(|program| program.run)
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

/// Reading any other kind of file could block.
fn of_proc(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    let is_proc = rustix::fs::fstatfs(&descriptor)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
    if is_proc { Ok(descriptor) } else { Err(Errno::INVAL) }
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
                .insert(self.connections, Connection { socket, pid, process: None });
        }
    }

    pub fn dismiss_program(&mut self, number: u64) {
        let connection = self.programs.connections.remove(&number);
        let Some(process) = connection.and_then(|connection| connection.process) else { return };
        if let Some(program) = self.programs.attached.get_mut(&process) {
            program.connection = None;
        }
        self.detach_if_done(process);
    }

    /// Frees all that a program without a connection had, once it has closed its files. If it has
    /// ended, that includes files that its children hold: its memory has gone.
    pub fn detach_if_done(&mut self, process: ProcessId) {
        let Some(Program { pid, run, connection: None, threads, .. }) =
            self.programs.attached.get(&process)
        else {
            return;
        };
        if threads.are_running() && self.files.any_of(process) {
            return;
        }
        let (pid, run) = (*pid, *run);
        self.kernel.detach(process);
        self.files.remove_all_of(process);
        self.publish();
        self.programs.attached.remove(&process);
        if let Some(run) = self.tools.get_mut(&run) {
            run.send(&Notice::Detached(pid));
        }
    }

    pub fn set_program_paused(&self, number: u64, paused: bool) {
        if let Some(program) = self.programs.connections.get(&number) {
            let interest = if paused { EventFlags::empty() } else { EventFlags::IN };
            self.poller.change(&program.socket, Source::Program(number), interest);
        }
    }

    /// Answers one request. A program that breaks the protocol or reads no replies is cut off.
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
            (None, Operation::Hello) => self
                .named_node(data)
                .and_then(|node| self.greet(number, node, request.arguments, received.descriptors)),
            (_, Operation::WatchCounters) => self.named_node(data).map(|node| {
                self.kernel.watch_counters(node);
                plain(0)
            }),
            (None, _) => return Err(Errno::PROTO),
            (Some(process), _) => {
                if let [Some(folder), _] = received.descriptors {
                    self.kernel.set_caller(process, of_proc(folder)?);
                }
                self.carry_out(process, &request, data)
            }
        };
        // Before the reply, so that the program finds its events there when it goes on.
        for run in self.publish() {
            // A peer's trace grows with our messages, though the peer itself never calls the card.
            self.pause_while_congested(number, run);
        }

        let (mut reply, descriptor) = outcome.unwrap_or_else(|errno| (Reply::failure(errno), None));
        let newest = process.and_then(|process| self.kernel.fabric().pins(process)?.take_newest());
        if let Some((number, Range { start, end })) = newest {
            reply.pin = Pin { number, start, end };
        }
        let socket = &self.programs.connections.get(&number).ok_or(Errno::NOTCONN)?.socket;
        packet::send(socket, reply.as_bytes(), &[], descriptor.as_ref().map(AsFd::as_fd).as_slice())
    }

    fn named_node(&self, name: &[u8]) -> io::Result<NodeId> {
        let name = str::from_utf8(name).ok().and_then(|name| name.parse().ok());
        name.and_then(|name| self.kernel.find_node(&name).ok()).ok_or(Errno::NODEV)
    }

    fn greet(
        &mut self,
        number: u64,
        node: NodeId,
        [run, resumed, wait_table]: [u64; 3],
        descriptors: [Option<OwnedFd>; 2],
    ) -> io::Result<Answer> {
        let run = self.tool_of_run(run).ok_or(Errno::NODEV)?;
        let pid = self.programs.connections.get(&number).ok_or(Errno::NOTCONN)?.pid;
        let known = self.programs.attached.get_mut(&ProcessId(resumed));
        let process = match known.filter(|program| program.pid == pid) {
            Some(program) => {
                program.connection.and_then(|old| self.programs.connections.remove(&old));
                ProcessId(resumed)
            }
            None => self.attach(pid, run, node, wait_table, descriptors)?,
        };
        self.programs
            .attached
            .entry(process)
            .and_modify(|program| program.connection = Some(number));
        self.programs.connections.entry(number).and_modify(|own| own.process = Some(process));
        Ok(plain(process.0))
    }

    fn attach(
        &mut self,
        pid: u32,
        run: u64,
        node: NodeId,
        wait_table: u64,
        descriptors: [Option<OwnedFd>; 2],
    ) -> io::Result<ProcessId> {
        let (memory, proc_dir) = match descriptors {
            [Some(memory), Some(folder)] if check_reserve(&folder).is_ok() => {
                (Rc::new(ProgramMemory::from(of_proc(memory)?)), of_proc(folder)?)
            }
            _ => {
                if let Some(run) = self.tools.get_mut(&run) {
                    let (kind, text) = (FindingKind::CardLimit, out_of_descriptors());
                    let (process, severity) = (ProcessId(0), kind.severity());
                    run.tell(&Finding {
                        process,
                        node: None,
                        pid,
                        kind: Some(kind),
                        severity,
                        text,
                    });
                }
                return Err(Errno::NFILE);
            }
        };
        let threads = Threads::new(memory.clone(), wait_table, &proc_dir)?;
        let process = self
            .kernel
            .attach(node, ferrule_kernel::Program { pid, memory: memory.clone(), proc_dir });
        let program = Program { pid, run, connection: None, memory, threads };
        self.waits.watch();
        self.programs.attached.insert(process, program);
        if let Some(run) = self.tools.get_mut(&run) {
            run.send(&Notice::Attached(pid));
            self.kernel.fabric_mut().set_traced(process, run.wishes.trace);
            self.kernel.fabric_mut().set_checked(process, run.wishes.checks);
        }
        self.apply_conditions(run, process);
        Ok(process)
    }

    /// The file that a request names, which must be the process's own.
    fn own_file(&mut self, process: ProcessId, inode: u64) -> io::Result<FileId> {
        let found = self.files.find(inode);
        match found {
            Some((file, owner)) if owner == process => return Ok(file),
            // The caller may have taken the byte that tells the owner of an event.
            Some((file, _)) => self.files.set_readable(file, self.kernel.readable(file)),
            None => {}
        }
        let owner = found.and_then(|(_, owner)| self.programs.attached.get(&owner));
        self.report_inherited_file(process, owner.map(|owner| owner.pid));
        Err(Errno::ACCESS)
    }

    fn carry_out(
        &mut self,
        process: ProcessId,
        request: &Request,
        data: &[u8],
    ) -> io::Result<Answer> {
        let [first, second, third] = request.arguments;
        let on_file = request.operation.is_on_a_file();
        let file = if on_file { self.own_file(process, request.file) } else { Err(Errno::BADF) };
        match request.operation {
            Operation::Hello | Operation::WatchCounters => Err(Errno::ISCONN),
            Operation::ResolveNeighbour => {
                let dgid = Gid(data.try_into().map_err(|_| Errno::INVAL)?);
                let Neighbour { mac: [a, b, c, d, e, f], vlan } = self.kernel.resolve_neighbour(
                    process,
                    narrow(first)?,
                    narrow(second)?,
                    dgid,
                )?;
                let [high, low] = vlan.unwrap_or(u16::MAX).to_be_bytes();
                Ok(plain(u64::from_be_bytes([a, b, c, d, e, f, high, low])))
            }
            Operation::CmRefusal => {
                let call = match CmCall::try_read_from_bytes(first.as_bytes())
                    .map_err(|_| Errno::INVAL)?
                {
                    CmCall::Connect => LibraryCall::Connect,
                    CmCall::Accept => LibraryCall::Accept,
                    CmCall::CreateQp => LibraryCall::CreateQp,
                };
                self.kernel.explain_library_refusal(process, call, second, third);
                Ok(plain(0))
            }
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
            Operation::ListRings => {
                let rings = self.kernel.fabric().ring_pages(process).into_iter();
                let list = rings.take(narrow(second)?).map(|pages| [pages.start, pages.end]);
                let list: Vec<_> = list.collect();
                let program = self.programs.attached.get(&process).ok_or(Errno::NOTCONN)?;
                program.memory.write(first, list.as_bytes()).map_err(|_| Errno::FAULT)?;
                Ok(plain(list.len() as u64))
            }
            Operation::InheritedQueue => {
                self.report_inherited_queue(process);
                Ok(plain(0))
            }
            Operation::RefusedWithholding => {
                self.report_refused_withholding(process, first, second);
                Ok(plain(0))
            }
            Operation::WithheldFault => {
                self.report_withheld_fault(process, first);
                Ok(plain(0))
            }
            Operation::ProviderRefusal => {
                let program = self.programs.attached.get(&process).ok_or(Errno::NOTCONN)?;
                let mut reason = vec![0; narrow(second.min(MAX_REASON))?];
                program.memory.read(first, &mut reason).map_err(|_| Errno::FAULT)?;
                let errno = narrow(third).ok().filter(|errno| (1..4096).contains(errno));
                let errno = Errno::from_raw_os_error(errno.ok_or(Errno::INVAL)?);
                self.report_provider_refusal(process, errno, &String::from_utf8_lossy(&reason));
                Ok(plain(0))
            }
            Operation::Unmap => {
                let mut pins = self.kernel.fabric().pins(process).ok_or(Errno::NOTCONN)?;
                pins.unmap(first..second, third);
                Ok(plain(0))
            }
        }
    }

    fn open(&mut self, process: ProcessId, kind: u64) -> io::Result<Answer> {
        let device = match FileKind::of_code(kind) {
            Some(FileKind::Verbs) => DeviceFile::Uverbs,
            Some(FileKind::ConnectionManager) => DeviceFile::RdmaCm,
            _ => return Err(Errno::NODEV),
        };
        let file = self.kernel.open(process, device);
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
        created.inspect_err(|&errno| {
            self.kernel.close(file.id);
            if matches!(errno, Errno::NFILE | Errno::MFILE) {
                let text = out_of_descriptors();
                self.kernel.fabric_mut().report(process, FindingKind::CardLimit, (), text);
            }
        })
    }
}
