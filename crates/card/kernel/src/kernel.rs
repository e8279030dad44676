//! The system calls that programs make on the card's files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{self, discriminant};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use ferrule_rings::Doorbell;
use ferrule_transport::{DeviceId, Fabric, FindingKind, Gid, ProcessId, Text};
use rustix::io::Errno;
use rustix::mm::ProtFlags;
use serde::Serialize;

use crate::card::{Card, Config, ConfigError};
use crate::cm::{self, ConnectionManager, LibraryCall};
use crate::driver::mlx4::CLOCK_OFFSET;
use crate::driver::{self, Page};
use crate::events::Events;
use crate::file::{FileId, FileKind, Files, Inode, NewDescriptor, NewFile};
use crate::memlock::PinnedBytes;
use crate::neighbour::{self, Neighbour};
use crate::node::{Node, NodeError, NodeName, NodeSpec, NodeStatus, Nodes};
use crate::outlook::{Judge, Outlook};
use crate::port::NodeId;
use crate::program::{PAGE, Program, UserBuffer, zero_extend};
use crate::refusal::Refusal;
use crate::state::{Call, Context, Udata};
use crate::sysfs::{self, DeviceFile, Tree, WatchedCounters};
use crate::{interrupts, report, uverbs};

/// The outcome of a system call that succeeds.
#[derive(Debug)]
pub struct Reply {
    pub value: usize,
    pub file: Option<NewDescriptor>,
}

/// The cards of a fabric's nodes, with their drivers. No call blocks: one that would answers `EAGAIN`, and the file
/// later becomes [`readable`](Self::readable).
pub struct Kernel {
    card: Card,
    fabric: Fabric,
    nodes: Nodes,
    events: Events,
    cm: ConnectionManager,
    files: Files,
    contexts: HashMap<FileId, Context>,
    programs: HashMap<ProcessId, (NodeId, Program)>,
    pinned: HashMap<ProcessId, PinnedBytes>,
    watched: BTreeMap<NodeId, WatchedCounters>,
    attached: u64,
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
        let mut fabric = Fabric::new(Instant::now());
        Ok(Self {
            card: config.card,
            nodes: Nodes::new(config, &mut fabric)?,
            fabric,
            events: Events::default(),
            cm: ConnectionManager::default(),
            files: Files::default(),
            contexts: HashMap::new(),
            programs: HashMap::new(),
            pinned: HashMap::new(),
            watched: BTreeMap::new(),
            attached: 0,
        })
    }

    /// Finds or makes the node of a run.
    pub fn join_node(&mut self, spec: &NodeSpec) -> Result<NodeId, NodeError> {
        self.nodes.join(spec, &mut self.fabric).inspect(|_| self.settle())
    }

    /// Finds or makes the node of a guest, whose own driver runs the card.
    pub fn admit_guest(&mut self, name: Option<&NodeName>) -> Result<NodeId, NodeError> {
        self.nodes.admit_guest(name, &mut self.fabric)
    }

    pub fn dismiss_guest(&mut self, node: NodeId) {
        self.nodes.dismiss_guest(node, &mut self.fabric);
    }

    /// The node on which a program that gives this name runs.
    pub fn find_node(&self, name: &NodeName) -> Result<NodeId, NodeError> {
        self.nodes.of_program(name)
    }

    pub fn card_of(&self, node: NodeId) -> DeviceId {
        self.nodes[node].device.id
    }

    pub fn node_status(&self) -> Vec<NodeStatus> {
        self.nodes.iter().map(Node::status).collect()
    }

    /// From now on, a node's counters are among the changes of its sysfs. That costs time on every message.
    pub fn watch_counters(&mut self, node: NodeId) {
        self.watched.entry(node).or_default();
    }

    /// What `/sys` shows on each node that is new or has changed since the last call.
    pub fn take_changed_sysfs(&mut self) -> Vec<(NodeName, Tree)> {
        let changed = mem::take(&mut self.nodes.changed);
        let Self { card, nodes, fabric, watched, .. } = self;
        let whole = changed.into_iter().map(|id| (id, sysfs::tree(*card, &nodes[id], fabric)));
        let counters = watched
            .iter_mut()
            .map(|(&id, shown)| (id, shown.changes(*card, &nodes[id].device, fabric)));
        let trees = whole.chain(counters).filter(|(_, tree)| !tree.is_empty());
        trees.map(|(id, tree)| (nodes[id].name.clone(), tree)).collect()
    }

    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// For taking its findings and trace, and for the cards of guests.
    pub fn fabric_mut(&mut self) -> &mut Fabric {
        &mut self.fabric
    }

    /// When [`Self::tick`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        [self.fabric.next_deadline(), self.cm.deadline(), self.events.waits.deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn tick(&mut self) {
        let now = Instant::now();
        self.fabric.advance(now);
        self.cm.advance(now);
        let program_of = |process| self.programs.get(&process).map(|(_, program)| program);
        for (process, text) in self.events.waits.take_stuck(now, program_of) {
            self.fabric.report(
                process,
                FindingKind::UnacknowledgedEvents,
                text.headline.clone(),
                text,
            );
        }
        self.settle();
    }

    /// Passes on the interrupts, connection requests and failures that the last step has caused.
    fn settle(&mut self) {
        interrupts::serve(&mut self.fabric, &mut self.nodes, &mut self.events);
        for (process, file, request) in self.cm.take_due_requests() {
            if let Some(mut sender) = self.cm_request(process, file, "rdma_connect") {
                sender.deliver(request);
            }
        }
        for failure in mem::take(&mut self.cm.failures) {
            report::error_event(&mut self.fabric, &failure);
        }
    }

    pub fn attach(&mut self, node: NodeId, program: Program) -> ProcessId {
        self.attached += 1;
        let process = ProcessId(self.attached);
        self.fabric.add_process(process, program.pid, Rc::clone(&program.memory));
        self.fabric.set_process_node(process, self.card_of(node));
        self.programs.insert(process, (node, program));
        process
    }

    /// Holds a program to its `RLIMIT_MEMLOCK`.
    pub fn enforce_memlock(&mut self, process: ProcessId) {
        self.pinned.entry(process).or_default();
    }

    /// Answers `ibv_resolve_eth_l2_from_gid`, which would ask the machine's own network.
    pub fn resolve_neighbour(
        &mut self,
        process: ProcessId,
        port: u8,
        sgid_index: u8,
        dgid: Gid,
    ) -> Result<Neighbour, Errno> {
        let &(node, _) = self.programs.get(&process).ok_or(Errno::NODEV)?;
        neighbour::resolve(&self.fabric, self.nodes[node].device.port(port), sgid_index, dgid)
            .map_err(|refusal| {
                report::refusal(&mut self.fabric, process, "ibv_create_ah", None, &refusal)
            })
    }

    /// Explains a call that librdmacm has refused by itself, with the arguments that it had.
    pub fn explain_library_refusal(
        &mut self,
        process: ProcessId,
        call: LibraryCall,
        id: u64,
        argument: u64,
    ) {
        if let Some((_, program)) = self.programs.get(&process)
            && let Err(refusal) = call.check(program, &self.card.model().limits, id, argument)
            && !matches!(refusal, Refusal::Fault(_))
        {
            report::refusal(&mut self.fabric, process, call.verb(), None, &refusal);
        }
    }

    /// Names the `/proc` folder of the thread that calls next. Any other thread may have ended.
    pub fn set_caller(&mut self, process: ProcessId, proc_dir: OwnedFd) {
        if let Some((_, program)) = self.programs.get_mut(&process) {
            program.proc_dir = proc_dir;
        }
    }

    /// Frees all that a program has left behind.
    pub fn detach(&mut self, process: ProcessId) {
        self.fabric.remove_process(process);
        for file in self.files.of_process(process) {
            self.close(file);
        }
        self.programs.remove(&process);
        self.pinned.remove(&process);
    }

    pub fn open(&mut self, process: ProcessId, path: DeviceFile) -> NewFile {
        let kind = if path == DeviceFile::Uverbs { FileKind::Uverbs } else { FileKind::RdmaCm };
        let file = self.files.open(process, kind);
        match path {
            DeviceFile::Uverbs => drop(self.contexts.insert(file.id, Context::default())),
            DeviceFile::RdmaCm => self.cm.open(file.id),
        }
        file
    }

    /// Says what `fstat` gives for a file's descriptors, so that commands can name it by one.
    pub fn name_file(&mut self, file: FileId, inode: Inode) {
        self.files.name(file, inode);
    }

    /// The last descriptor of a file has been closed.
    pub fn close(&mut self, file: FileId) {
        let Some(closed) = self.files.close(file) else { return };
        match closed.kind {
            FileKind::Uverbs => {
                if let Some(mut call) = self.call(closed.process, file, "close") {
                    call.close_context();
                }
                self.contexts.remove(&file);
            }
            FileKind::RdmaCm => self.cm.close(file),
            FileKind::AsyncEvents | FileKind::CompletionChannel => self.events.close(file),
        }
        self.settle();
    }

    pub fn readable(&self, file: FileId) -> bool {
        self.events.readable(file) || self.cm.readable(file)
    }

    /// Whether a wait on these files can end. `blocked` has the processes of which every thread waits for the card.
    pub fn outlook(
        &mut self,
        process: ProcessId,
        awaited: &[FileId],
        blocked: &BTreeSet<ProcessId>,
    ) -> Outlook {
        if awaited.iter().any(|&file| self.readable(file)) {
            return Outlook::MayEnd;
        }
        let Self { fabric, events, cm, files, .. } = self;
        Judge { fabric, events, cm, files, blocked }.outlook(process, awaited)
    }

    /// The files that have got an event, or lost their last, since the previous call.
    pub fn take_changed_files(&mut self) -> Vec<FileId> {
        self.events.changed_files().drain(..).chain(self.cm.changed_files().drain(..)).collect()
    }

    pub fn write(
        &mut self,
        process: ProcessId,
        file: FileId,
        address: u64,
        len: usize,
    ) -> Result<Reply, Errno> {
        let file = match self.kind_of(process, file)? {
            FileKind::RdmaCm => self.cm_command(process, file, address, len).map(|()| None)?,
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
        if self.kind_of(process, file)? != FileKind::Uverbs {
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
        let (FileKind::AsyncEvents | FileKind::CompletionChannel, Some((_, program))) =
            (self.kind_of(process, file)?, self.programs.get(&process))
        else {
            return Err(Errno::INVAL);
        };
        let read = self.events.read(file, program, UserBuffer { address, len });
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
            page = driver::of(call.device.model).page(offset / PAGE, writable)?;
            Ok(())
        })?;
        Ok(page)
    }

    /// One store to a page, or a whole BlueFlame copy.
    pub fn store(&mut self, process: ProcessId, page: Page, offset: u32, bytes: &[u8]) {
        let Some(&(node, _)) = self.programs.get(&process) else { return };
        self.fabric.trace(process, "store", &StoreRecord { page, offset, bytes });
        let doorbell = match page {
            Page::Uar => Doorbell::decode(self.card.model().format, offset, bytes),
            Page::BlueFlame => Doorbell::blue_flame(offset, bytes),
            Page::Clock => return,
        };
        match doorbell {
            Ok(doorbell) => {
                self.fabric.ring(Instant::now(), process, self.nodes[node].device.id, &doorbell)
            }
            Err(fault) => {
                let headline =
                    "the provider made a store to the card that is no doorbell".to_owned();
                let text = Text { subject: None, headline, details: fault.to_string() };
                self.fabric.report(process, FindingKind::StrayDoorbell, discriminant(&fault), text);
            }
        }
        self.settle();
    }

    /// What a load of up to 8 bytes from the clock page puts into a register. All cards keep the same time.
    pub fn load(&self, offset: u32, width: usize) -> u64 {
        let clock = self.fabric.clock(self.card_of(NodeId::DEFAULT), Instant::now()).to_be_bytes();
        let from_offset = offset
            .checked_sub(CLOCK_OFFSET)
            .and_then(|at| clock.get(at as usize..))
            .unwrap_or_default();
        zero_extend(&from_offset[..width.min(from_offset.len())])
    }

    /// A file serves only the process that opened it, whose memory its queues are in.
    fn kind_of(&self, process: ProcessId, file: FileId) -> Result<FileKind, Errno> {
        let file = self.files.get(file).ok_or(Errno::BADF)?;
        if file.process == process { Ok(file.kind) } else { Err(Errno::ACCESS) }
    }

    fn call(&mut self, process: ProcessId, file: FileId, verb: &'static str) -> Option<Call<'_>> {
        let (node, program) = self.programs.get(&process)?;
        Some(Call {
            device: &mut self.nodes[*node].device,
            fabric: &mut self.fabric,
            events: &mut self.events,
            files: &mut self.files,
            context: self.contexts.get_mut(&file)?,
            program,
            process,
            verb,
            pinned: self.pinned.get(&process),
            charges: Vec::new(),
            qp: None,
            udata: Udata::default(),
            async_file: None,
            opened: None,
        })
    }

    fn command(
        &mut self,
        process: ProcessId,
        file: FileId,
        verb: &'static str,
        run: impl FnOnce(&mut Call) -> Result<(), Refusal>,
    ) -> Result<Option<NewDescriptor>, Errno> {
        self.kind_of(process, file)?;
        let mut call = self.call(process, file, verb).ok_or(Errno::INVAL)?;
        let outcome = run(&mut call);
        let Call { verb, qp, opened, .. } = call;
        self.settle();
        report::command(&mut self.fabric, process, verb, qp, outcome).map(|()| opened)
    }

    fn cm_request(
        &mut self,
        process: ProcessId,
        file: FileId,
        verb: &'static str,
    ) -> Option<cm::Request<'_>> {
        let &(node, ref program) = self.programs.get(&process)?;
        Some(cm::Request {
            cm: &mut self.cm,
            nodes: &mut self.nodes,
            fabric: &mut self.fabric,
            waits: &mut self.events.waits,
            files: &self.files,
            program,
            process,
            node,
            file,
            verb,
        })
    }

    fn cm_command(
        &mut self,
        process: ProcessId,
        file: FileId,
        address: u64,
        len: usize,
    ) -> Result<(), Errno> {
        let mut request = self.cm_request(process, file, "write").ok_or(Errno::ACCESS)?;
        let outcome = request.write(address, len);
        let verb = request.verb;
        self.settle();
        report::command(&mut self.fabric, process, verb, None, outcome)
    }
}
