//! Open files. The server makes their descriptors.

use std::collections::{BTreeSet, HashMap};

use ferrule_transport::ProcessId;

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
pub struct NewDescriptor {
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
    by_process: BTreeSet<(ProcessId, FileId)>,
    issued: u64,
}

impl Files {
    pub fn open(&mut self, process: ProcessId, kind: FileKind) -> NewFile {
        self.issued += 1;
        let id = FileId(self.issued);
        self.open.insert(id, OpenFile { process, kind, inode: None });
        self.by_process.insert((process, id));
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
        self.by_process.remove(&(file.process, id));
        if let Some(inode) = file.inode {
            self.by_inode.remove(&inode);
        }
        Some(file)
    }

    pub fn get(&self, id: FileId) -> Option<OpenFile> {
        self.open.get(&id).copied()
    }

    pub fn of_process(&self, process: ProcessId) -> Vec<FileId> {
        let all = (process, FileId(0))..=(process, FileId(u64::MAX));
        self.by_process.range(all).map(|&(_, id)| id).collect()
    }

    /// The file with this inode, if it is of this kind.
    pub fn find(&self, inode: Inode, kind: FileKind) -> Option<FileId> {
        let id = *self.by_inode.get(&inode)?;
        (self.get(id)?.kind == kind).then_some(id)
    }
}
