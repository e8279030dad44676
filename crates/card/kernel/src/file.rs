//! Open files. The server makes their descriptors; events stay here until the program reads them, because those of a
//! destroyed object must vanish.

use std::collections::{HashMap, VecDeque};

use ferrule_transport::ProcessId;

use crate::program::Program;

/// An open file. No value is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Uverbs,
    RdmaCm,
    AsyncEvents,
    CompletionChannel,
}

#[derive(Clone, Copy, Debug)]
pub struct NewFile {
    pub id: FileId,
    pub kind: FileKind,
}

/// A file that a command has opened, and where the program expects its descriptor's number.
#[derive(Clone, Copy, Debug)]
pub struct Handover {
    pub file: NewFile,
    pub number_at: u64,
    /// 4 or 8 bytes.
    pub width: usize,
}

/// `st_dev` and `st_ino`: what a file is, whichever descriptor names it.
pub type Inode = (u64, u64);

#[derive(Clone, Copy)]
pub(crate) struct OpenFile {
    pub process: ProcessId,
    pub kind: FileKind,
    inode: Option<Inode>,
}

#[derive(Default)]
pub(crate) struct Files {
    open: HashMap<FileId, OpenFile>,
    by_inode: HashMap<Inode, FileId>,
    issued: u64,
}

impl Files {
    pub fn open(&mut self, process: ProcessId, kind: FileKind) -> NewFile {
        self.issued += 1;
        let id = FileId(self.issued);
        self.open.insert(id, OpenFile { process, kind, inode: None });
        NewFile { id, kind }
    }

    pub fn name(&mut self, id: FileId, inode: Inode) {
        if let Some(file) = self.open.get_mut(&id) {
            file.inode = Some(inode);
            self.by_inode.insert(inode, id);
        }
    }

    pub fn close(&mut self, id: FileId) -> Option<OpenFile> {
        let file = self.open.remove(&id)?;
        if let Some(inode) = file.inode {
            self.by_inode.remove(&inode);
        }
        Some(file)
    }

    pub fn get(&self, id: FileId) -> Option<OpenFile> {
        self.open.get(&id).copied()
    }

    pub fn of_process(&self, process: ProcessId) -> Vec<FileId> {
        self.open.iter().filter(|(_, file)| file.process == process).map(|(&id, _)| id).collect()
    }

    /// The file behind a program's descriptor, if it is of this kind.
    pub fn behind(&self, program: &Program, descriptor: i32, kind: FileKind) -> Option<FileId> {
        let id = *self.by_inode.get(&program.inode(descriptor)?)?;
        (self.get(id)?.kind == kind).then_some(id)
    }
}

/// The unread events of some files.
pub(crate) struct Mailboxes<T> {
    boxes: HashMap<FileId, VecDeque<T>>,
    /// Files that have got an event or lost their last.
    pub stirred: Vec<FileId>,
}

impl<T> Default for Mailboxes<T> {
    fn default() -> Self {
        Self { boxes: HashMap::new(), stirred: Vec::new() }
    }
}

impl<T> Mailboxes<T> {
    pub fn open(&mut self, file: FileId) {
        self.boxes.insert(file, VecDeque::new());
    }

    pub fn close(&mut self, file: FileId) {
        self.boxes.remove(&file);
        self.stirred.retain(|&stirred| stirred != file);
    }

    pub fn oldest(&self, file: FileId) -> Option<&T> {
        self.boxes.get(&file)?.front()
    }

    /// Lets `edit` change the events of `file`, if it is still open.
    pub fn edit<R>(&mut self, file: FileId, edit: impl FnOnce(&mut VecDeque<T>) -> R) -> Option<R> {
        let events = self.boxes.get_mut(&file)?;
        let before = events.len();
        let result = edit(events);
        if events.len() > before || (events.is_empty() && before > 0) {
            self.stirred.push(file);
        }
        Some(result)
    }

    /// Takes out the events that are `unwanted`, in order.
    pub fn remove(&mut self, file: FileId, unwanted: impl Fn(&T) -> bool) -> VecDeque<T> {
        let split = |events: &mut VecDeque<T>| {
            let (removed, kept) = events.drain(..).partition(unwanted);
            *events = kept;
            removed
        };
        self.edit(file, split).unwrap_or_default()
    }
}
