//! The card's life: taking its folder, serving until its last user has gone, and leaving.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use ferrule_kernel::{Commands, Config, FileId, Kernel};
use ferrule_protocol::{DEVICE_SOCKET, NODES};
use ferrule_transport::ProcessId;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::capture::Capture;
use crate::control::{Notice, Setup, append_line};
use crate::files::Files;
use crate::folder::{Claim, Folder};
use crate::guests::Guest;
use crate::poller::{Poller, Ready, Source};
use crate::programs::Programs;
use crate::tools::Tool;
use crate::tree::Trees;
use crate::waits::Waits;

const BACKLOG: i32 = 4096;

pub(crate) struct Server {
    /// First, so that the folder has gone by the time that anybody sees the card hang up.
    _claim: Claim,
    pub kernel: Kernel,
    pub setup: Setup,
    pub build: String,
    pub trees: Trees,
    pub poller: Poller,
    pub files: Files,
    pub programs: Programs,
    pub waits: Waits,
    pub tools: HashMap<u64, Tool>,
    /// By the number of their tool.
    pub guests: HashMap<u64, Guest>,
    /// Tools that are done with, whose connections close at the end of the turn.
    pub leaving: Vec<Tool>,
    /// Present while a run captures.
    pub capture: Option<Capture>,
    program_listener: OwnedFd,
    tool_listener: OwnedFd,
    /// Given up for a moment to turn a client away when descriptors have run out.
    spare_descriptor: Option<OwnedFd>,
    pub connections: u64,
}

/// Plays the card of the fabric in `folder` until it has no user, or returns at once if another
/// card does. `furnish` adds to the folder before anybody is served. `first_user` is a tool's
/// connection, which also hears why the card could not start.
pub fn serve(
    folder: &Folder,
    config: Config,
    build: &str,
    mut first_user: UnixStream,
    furnish: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    match Server::start(folder, config, build, furnish) {
        Ok(Some(mut server)) => {
            first_user.set_nonblocking(true)?;
            server.connections += 1;
            server.admit_tool(first_user.into());
            server.run()
        }
        Ok(None) => Ok(()),
        Err(error) => {
            let mut farewell = format!("{build}\n").into_bytes();
            append_line(&mut farewell, &Notice::Failed(format!("cannot start the card: {error}")));
            first_user.write_all(&farewell)
        }
    }
}

fn listen(path: &Path, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::UNIX, kind, SocketFlags::NONBLOCK, None)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

impl Server {
    fn start(
        folder: &Folder,
        config: Config,
        build: &str,
        furnish: impl FnOnce() -> io::Result<()>,
    ) -> Result<Option<Self>, Box<dyn std::error::Error>> {
        let commands = match config.commands {
            Commands::Ioctl => "ioctl".to_owned(),
            Commands::Write => "write".to_owned(),
        };
        let setup = Setup {
            card: config.card.to_string(),
            commands,
            cqe_size: config.checked_cqe_size()?,
            limits: crate::limits::binding(),
        };
        let Some(claim) = folder.claim()? else { return Ok(None) };

        let in_folder = |error| folder.error(error);
        let tool_listener =
            listen(&folder.control_socket(), SocketType::STREAM).map_err(in_folder)?;
        let program_listener =
            listen(&folder.path().join(DEVICE_SOCKET), SocketType::SEQPACKET).map_err(in_folder)?;
        let mut kernel = Kernel::new(config)?;
        let mut trees = Trees::new(folder.path().join(NODES));
        trees.update(&mut kernel).and_then(|()| furnish()).map_err(in_folder)?;

        let poller = Poller::new()?;
        poller.watch(&tool_listener, Source::ToolListener, EventFlags::IN)?;
        poller.watch(&program_listener, Source::ProgramListener, EventFlags::IN)?;
        Ok(Some(Self {
            _claim: claim,
            kernel,
            setup,
            build: build.to_owned(),
            trees,
            poller,
            files: Files::default(),
            programs: Programs::default(),
            waits: Waits::default(),
            tools: HashMap::new(),
            guests: HashMap::new(),
            leaving: Vec::new(),
            capture: None,
            spare_descriptor: Some(tool_listener.try_clone()?),
            program_listener,
            tool_listener,
            connections: 0,
        }))
    }

    fn run(mut self) -> io::Result<()> {
        let mut ready = Ready::new();
        loop {
            self.flush_tools();
            if self.is_unused() {
                return Ok(());
            }
            self.leaving.clear();
            self.pace_guests();
            self.release_senders();
            let deadline = self.kernel.deadline().into_iter().chain(self.waits.deadline()).min();
            self.poller.wait(&mut ready, deadline)?;
            self.kernel.tick();
            self.look_at_waits();
            // A program that closes a file and then sends a request expects that order.
            ready.hung_up().for_each(|source| self.on_hang_up(source));
            // A command that starts after the last one has ended gets a new card, with its own options.
            if self.is_unused() {
                return Ok(());
            }
            self.publish();
            ready.active().for_each(|source| self.on_activity(source));
        }
    }

    fn is_unused(&self) -> bool {
        self.tools.is_empty() && self.programs.is_empty()
    }

    fn on_hang_up(&mut self, source: Source) {
        match source {
            Source::Program(number) => self.dismiss_program(number),
            Source::Tool(number) => self.dismiss_tool(number),
            Source::File(number) => {
                if let Some(owner) = self.files.remove(FileId(number)) {
                    self.kernel.close(FileId(number));
                    self.detach_if_done(owner);
                }
            }
            Source::Vmm(number) => self.dismiss_vmm(number),
            Source::VmmListener(number) => self.dismiss_tool(number),
            Source::ProgramListener | Source::ToolListener => {}
        }
    }

    fn on_activity(&mut self, source: Source) {
        match source {
            Source::Program(number) => self.serve_program(number),
            Source::Tool(number) => self.serve_tool(number),
            Source::Vmm(number) => self.serve_vmm(number),
            Source::ProgramListener | Source::ToolListener | Source::VmmListener(_) => {
                self.accept(source)
            }
            Source::File(_) => {}
        }
    }

    fn accept(&mut self, source: Source) {
        let listener = match source {
            Source::VmmListener(number) => {
                self.guests.get(&number).and_then(|guest| guest.listener.as_ref())
            }
            Source::ToolListener => Some(&self.tool_listener),
            _ => Some(&self.program_listener),
        };
        let Some(listener) = listener else { return };
        let socket = match net::accept_with(listener, SocketFlags::NONBLOCK) {
            Ok(socket) => socket,
            Err(Errno::MFILE | Errno::NFILE) => {
                self.spare_descriptor = None;
                drop(net::accept(listener));
                self.spare_descriptor = self.tool_listener.try_clone().ok();
                return;
            }
            Err(_) => return,
        };
        // A VMM often runs as another user, and the mode of its socket's file says who may connect.
        if let Source::VmmListener(number) = source {
            return self.admit_vmm(number, socket);
        }
        let Some(pid) = ferrule_protocol::peer_of_same_user(&socket) else { return };
        self.connections += 1;
        match source {
            Source::ToolListener => self.admit_tool(socket),
            _ => self.admit_program(socket, pid),
        }
    }

    /// The tool connection that hears of a process.
    pub fn run_of(&self, process: ProcessId) -> Option<u64> {
        ferrule_pci::guest_of(process).map(u64::from).or_else(|| self.programs.run_of(process))
    }

    /// Passes on what the kernel has to say: events to files, findings, packets and the trace to runs.
    /// Returns the runs that were given some trace.
    pub fn publish(&mut self) -> BTreeSet<u64> {
        self.interrupt_guests();
        // These are counters, which no program waits for. A full disk must not stop the card.
        let _ = self.trees.update(&mut self.kernel);
        for file in self.kernel.take_changed_files() {
            self.files.set_readable(file, self.kernel.readable(file));
        }
        for finding in self.kernel.fabric_mut().take_findings() {
            if let Some(run) = self.run_of(finding.process).and_then(|run| self.tools.get_mut(&run))
            {
                run.tell(&finding);
            }
        }
        self.publish_packets();
        let mut traced = BTreeSet::new();
        for line in self.kernel.fabric_mut().take_trace() {
            if let Some(number) = self.run_of(line.process)
                && let Some(run) = self.tools.get_mut(&number)
            {
                run.trace(&line.json);
                traced.insert(number);
            }
        }
        traced
    }
}
