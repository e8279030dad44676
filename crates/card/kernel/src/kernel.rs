//! The system calls that programs make on the card's files.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem::discriminant;
use std::rc::Rc;
use std::time::Instant;

use ferrule_rings::Doorbell;
use ferrule_transport::{Error, Fabric, FindingKind, ProcessId, QpId, Text};
use rustix::io::Errno;
use rustix::mm::ProtFlags;
use serde::Serialize;

use crate::card::{Card, Config, ConfigError};
use crate::cm::{self, ConnectionManager};
use crate::driver::Page;
use crate::driver::mlx4::CLOCK_OFFSET;
use crate::file::{FileId, FileKind, Files, Handover, Inode, NewFile};
use crate::port::{self, PORTS};
use crate::program::{PAGE, Program, Room, zero_extend};
use crate::refusal::{Refusal, errno_name};
use crate::sysfs::{self, Node, Tree};
use crate::uverbs;
use crate::verbs::{Call, Context, Device, Exchange};

/// The outcome of a system call that succeeds.
#[derive(Debug)]
pub struct Reply {
    pub value: usize,
    pub file: Option<Handover>,
}

/// One card with its drivers. No call blocks: one that would answers `EAGAIN`, and the file later becomes
/// [`readable`](Self::readable).
pub struct Kernel {
    card: Card,
    device: Device,
    cm: ConnectionManager,
    files: Files,
    contexts: HashMap<FileId, Context>,
    programs: HashMap<ProcessId, Rc<Program>>,
    attached: u64,
}

#[derive(Serialize)]
struct CommandRecord<'a> {
    command: &'a str,
    errno: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    qpn: Option<u32>,
}

#[derive(Serialize)]
struct StoreRecord<'a> {
    page: Page,
    offset: u32,
    #[serde(serialize_with = "hex::serialize")]
    bytes: &'a [u8],
}

impl Kernel {
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let model = config.card.model();
        Ok(Self {
            card: config.card,
            device: Device::new(config)?,
            cm: ConnectionManager::new(port::describe(model, cm::PORT), model.link),
            files: Files::default(),
            contexts: HashMap::new(),
            programs: HashMap::new(),
            attached: 0,
        })
    }

    /// What `/sys` has to show. It changes when a port goes up or down.
    pub fn sysfs(&self) -> Tree {
        let (fabric, ports) = (&self.device.fabric, PORTS.map(|number| self.device.port(number)));
        sysfs::tree(
            self.card,
            ports.filter_map(|id| Some((fabric.port_spec(id)?, fabric.port_is_up(id)))),
        )
    }

    pub fn fabric(&self) -> &Fabric {
        &self.device.fabric
    }

    /// For taking its findings and trace.
    pub fn fabric_mut(&mut self) -> &mut Fabric {
        &mut self.device.fabric
    }

    pub fn set_port(&mut self, port: u8, up: bool) -> Result<(), Error> {
        self.device.fabric.set_port_up(self.device.port(port), up)?;
        self.device.serve_interrupts();
        Ok(())
    }

    pub fn fail_qp(&mut self, qpn: u32) -> Result<(), Error> {
        self.device.fabric.fail_qp(Instant::now(), self.device.qp(qpn))?;
        self.device.serve_interrupts();
        Ok(())
    }

    /// When [`Self::tick`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.device.fabric.next_deadline().into_iter().chain(self.cm.deadline()).min()
    }

    pub fn tick(&mut self) {
        let now = Instant::now();
        self.device.fabric.advance(now);
        self.device.serve_interrupts();
        self.cm.advance(now);
    }

    pub fn attach(&mut self, program: Program) -> ProcessId {
        self.attached += 1;
        let process = ProcessId(self.attached);
        self.device.fabric.add_process(process, program.pid, Rc::clone(&program.memory));
        self.programs.insert(process, Rc::new(program));
        process
    }

    /// Names the `/proc` folder of the thread that calls next. Any other thread may have ended.
    pub fn set_caller(&mut self, process: ProcessId, proc_dir: std::os::fd::OwnedFd) {
        if let Some(program) = self.programs.get_mut(&process).and_then(Rc::get_mut) {
            program.proc_dir = proc_dir;
        }
    }

    /// Frees all that a program has left behind.
    pub fn detach(&mut self, process: ProcessId) {
        self.device.fabric.remove_process(process);
        for file in self.files.of_process(process) {
            self.close(file);
        }
        self.programs.remove(&process);
    }

    pub fn open(&mut self, process: ProcessId, node: Node) -> NewFile {
        let file = self
            .files
            .open(process, if node == Node::Uverbs { FileKind::Uverbs } else { FileKind::RdmaCm });
        match node {
            Node::Uverbs => drop(self.contexts.insert(file.id, Context::default())),
            Node::RdmaCm => self.cm.open(file.id),
        }
        file
    }

    /// Says what `fstat` gives for a file's descriptors, so that commands can name it by one.
    pub fn name_file(&mut self, file: FileId, inode: Inode) {
        self.files.name(file, inode);
    }

    /// The last descriptor of a file has been closed.
    pub fn close(&mut self, file: FileId) {
        match self.files.close(file).map(|file| file.kind) {
            Some(FileKind::Uverbs) => {
                self.device.close_context(self.contexts.remove(&file).unwrap_or_default())
            }
            Some(FileKind::RdmaCm) => self.cm.close(file),
            Some(FileKind::AsyncEvents | FileKind::CompletionChannel) => {
                self.device.events.close(file)
            }
            None => {}
        }
        self.device.serve_interrupts();
    }

    pub fn readable(&self, file: FileId) -> bool {
        self.device.events.readable(file) || self.cm.readable(file)
    }

    /// The files that have got an event, or lost their last, since the previous call.
    pub fn take_stirred(&mut self) -> Vec<FileId> {
        self.device
            .events
            .changed_files()
            .drain(..)
            .chain(self.cm.changed_files().drain(..))
            .collect()
    }

    pub fn write(
        &mut self,
        process: ProcessId,
        file: FileId,
        address: u64,
        len: usize,
    ) -> Result<Reply, Errno> {
        let file = match self.caller(process, file)? {
            (program, FileKind::RdmaCm) => {
                self.cm_command(process, &program, file, address, len).map(|()| None)?
            }
            _ => self.command(process, file, "write", |call| uverbs::write(call, address, len))?,
        };
        Ok(Reply { value: len, file })
    }

    pub fn ioctl(
        &mut self,
        process: ProcessId,
        file: FileId,
        request: u64,
        address: u64,
    ) -> Result<Reply, Errno> {
        if self.caller(process, file)?.1 != FileKind::Uverbs {
            return Err(Errno::NOTTY);
        }
        let file =
            self.command(process, file, "ioctl", |call| uverbs::ioctl(call, request, address))?;
        Ok(Reply { value: 0, file })
    }

    pub fn read(
        &mut self,
        process: ProcessId,
        file: FileId,
        address: u64,
        len: usize,
    ) -> Result<Reply, Errno> {
        let (program, FileKind::AsyncEvents | FileKind::CompletionChannel) =
            self.caller(process, file)?
        else {
            return Err(Errno::INVAL);
        };
        let read = self.device.events.read(file, &program, Room { address, len });
        Ok(Reply { value: read.map_err(|refusal| refusal.errno())?, file: None })
    }

    /// Says which of the card's pages a mapping of the device file shows.
    pub fn mmap(
        &mut self,
        process: ProcessId,
        file: FileId,
        offset: u64,
        len: u64,
        prot: u32,
    ) -> Result<Page, Errno> {
        let mut page = Page::Uar;
        self.command(process, file, "mmap", |call| {
            call.require_context()?;
            Refusal::unless_in("the length", len, 1..=PAGE)?;
            let writable =
                ProtFlags::from_bits_retain(prot).intersects(ProtFlags::WRITE | ProtFlags::EXEC);
            page = call.device.model.driver().page(offset / PAGE, writable)?;
            Ok(())
        })?;
        Ok(page)
    }

    /// One store to a page, or a whole BlueFlame copy.
    pub fn store(&mut self, process: ProcessId, page: Page, offset: u32, bytes: &[u8]) {
        let Device { fabric, id, model, .. } = &mut self.device;
        fabric.trace(process, "store", &StoreRecord { page, offset, bytes });
        let doorbell = match page {
            Page::Uar => Doorbell::decode(model.format, offset, bytes),
            Page::BlueFlame => Doorbell::blue_flame(offset, bytes),
            Page::Clock => return,
        };
        match doorbell {
            Ok(doorbell) => fabric.ring(Instant::now(), process, *id, &doorbell),
            Err(fault) => {
                let headline =
                    "the provider made a store to the card that is no doorbell".to_owned();
                self.report(
                    process,
                    FindingKind::StrayDoorbell,
                    discriminant(&fault),
                    None,
                    headline,
                    &fault,
                );
            }
        }
        self.device.serve_interrupts();
    }

    /// What a load of up to 8 bytes from the clock page puts into a register.
    pub fn load(&self, offset: u32, width: usize) -> u64 {
        let clock = self.device.fabric.clock(self.device.id, Instant::now()).to_be_bytes();
        let from_offset = offset
            .checked_sub(CLOCK_OFFSET)
            .and_then(|at| clock.get(at as usize..))
            .unwrap_or_default();
        zero_extend(&from_offset[..width.min(from_offset.len())])
    }

    /// A file serves only the process that opened it, whose memory its queues are in.
    fn caller(&self, process: ProcessId, file: FileId) -> Result<(Rc<Program>, FileKind), Errno> {
        let file = self.files.get(file).ok_or(Errno::BADF)?;
        let program =
            self.programs.get(&process).filter(|_| file.process == process).ok_or(Errno::ACCESS)?;
        Ok((Rc::clone(program), file.kind))
    }

    fn command(
        &mut self,
        process: ProcessId,
        file: FileId,
        verb: &'static str,
        run: impl FnOnce(&mut Call) -> Result<(), Refusal>,
    ) -> Result<Option<Handover>, Errno> {
        let (program, _) = self.caller(process, file)?;
        let mut call = Call {
            device: &mut self.device,
            files: &mut self.files,
            context: self.contexts.get_mut(&file).ok_or(Errno::INVAL)?,
            program: &program,
            process,
            verb,
            subject: None,
            driver: Exchange::default(),
            async_file: None,
            opened: None,
        };
        let outcome = run(&mut call);
        let Call { verb, subject, opened, .. } = call;
        self.device.serve_interrupts();
        self.conclude(process, verb, subject, outcome).map(|()| opened)
    }

    fn cm_command(
        &mut self,
        process: ProcessId,
        program: &Program,
        file: FileId,
        address: u64,
        len: usize,
    ) -> Result<(), Errno> {
        let port_is_up = self.device.fabric.port_is_up(self.device.port(cm::PORT));
        let (cm, files) = (&mut self.cm, &self.files);
        let mut request =
            cm::Request { cm, files, program, file, port_is_up, verb: "write", failure: None };
        let outcome = request.write(address, len);
        let cm::Request { verb, failure, .. } = request;
        if let Some(failure) = failure {
            self.report(
                process,
                FindingKind::CmErrorEvent,
                (verb, discriminant(&failure)),
                None,
                format!("{verb} ends in an error event"),
                &failure,
            );
        }
        self.conclude(process, verb, None, outcome)
    }

    /// Traces a command, and explains its refusal.
    fn conclude(
        &mut self,
        process: ProcessId,
        command: &str,
        qp: Option<QpId>,
        outcome: Result<(), Refusal>,
    ) -> Result<(), Errno> {
        let errno = outcome.as_ref().map_or_else(|refusal| refusal.errno().raw_os_error(), |()| 0);
        self.device.fabric.trace(
            process,
            "command",
            &CommandRecord { command, errno, qpn: qp.map(|qp| qp.number) },
        );
        outcome.map_err(|refusal| {
            if !refusal.is_routine() {
                let headline = format!("{command} failed: {}", errno_name(refusal.errno()));
                self.report(
                    process,
                    FindingKind::RefusedCommand,
                    (command, errno, discriminant(&refusal), refusal.topic()),
                    qp,
                    headline,
                    &refusal,
                );
            }
            refusal.errno()
        })
    }

    fn report(
        &mut self,
        process: ProcessId,
        kind: FindingKind,
        rule: impl Hash,
        qp: Option<QpId>,
        headline: String,
        why: &impl ToString,
    ) {
        let text =
            Text { subject: qp.map(|qp| qp.to_string()), headline, details: why.to_string() };
        self.device.fabric.report(process, kind, rule, text);
    }
}
