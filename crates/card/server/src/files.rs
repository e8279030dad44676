//! The pipes behind the files that programs hold; `ferrule_protocol::FileKind` says why pipes.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};

use ferrule_kernel::{FileId, Kernel, NewFile};
use ferrule_protocol::FileKind;
use ferrule_transport::ProcessId;
use rustix::event::epoll::EventFlags;
use rustix::fs::{Mode, OFlags};
use rustix::io::{self, ioctl_fionread};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use crate::mishaps::check_reserve;
use crate::poller::{Poller, Source};

/// The least that a pipe can have. Larger ones would use up the user's allowance.
const PIPE_SIZE: usize = 4096;

struct Pipe {
    writer: OwnedFd,
    inode: u64,
    owner: ProcessId,
}

#[derive(Default)]
pub(crate) struct Files {
    pipes: HashMap<FileId, Pipe>,
    by_inode: HashMap<u64, FileId>,
}

fn mark_of(kind: ferrule_kernel::FileKind) -> FileKind {
    match kind {
        ferrule_kernel::FileKind::Uverbs => FileKind::Verbs,
        ferrule_kernel::FileKind::RdmaCm => FileKind::ConnectionManager,
        ferrule_kernel::FileKind::AsyncEvents => FileKind::AsyncEvents,
        ferrule_kernel::FileKind::CompletionChannel => FileKind::CompletionEvents,
    }
}

impl Files {
    /// Makes the program's descriptor for a file that the kernel has opened.
    pub fn create(
        &mut self,
        file: NewFile,
        owner: ProcessId,
        kernel: &mut Kernel,
        poller: &Poller,
    ) -> io::Result<OwnedFd> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        check_reserve(&writer)?;
        fcntl_setpipe_size(&writer, PIPE_SIZE)?;
        rustix::fs::fcntl_setfl(&writer, OFlags::NONBLOCK)?;
        rustix::fs::fchmod(&writer, mark_of(file.kind).mode())?;
        let status = rustix::fs::fstat(&writer)?;
        poller.watch(&writer, Source::File(file.id.0), EventFlags::empty())?;
        kernel.name_file(file.id, (status.st_dev, status.st_ino));
        self.by_inode.insert(status.st_ino, file.id);
        self.pipes.insert(file.id, Pipe { writer, inode: status.st_ino, owner });
        Ok(reader)
    }

    /// A file and its owner. One that is not here belonged to a process that has ended.
    pub fn find(&self, inode: u64) -> Option<(FileId, ProcessId)> {
        let file = *self.by_inode.get(&inode)?;
        Some((file, self.pipes.get(&file)?.owner))
    }

    /// Returns the file's owner, if it was open.
    pub fn remove(&mut self, file: FileId) -> Option<ProcessId> {
        let pipe = self.pipes.remove(&file)?;
        self.by_inode.remove(&pipe.inode);
        Some(pipe.owner)
    }

    pub fn any_of(&self, process: ProcessId) -> bool {
        self.pipes.values().any(|pipe| pipe.owner == process)
    }

    pub fn remove_all_of(&mut self, process: ProcessId) {
        for (_, pipe) in self.pipes.extract_if(|_, pipe| pipe.owner == process) {
            self.by_inode.remove(&pipe.inode);
        }
    }

    /// Makes a file poll as readable, waking edge-triggered pollers too, or as not readable.
    pub fn set_readable(&self, file: FileId, readable: bool) {
        let Some(Pipe { writer, .. }) = self.pipes.get(&file) else { return };
        // This fails for a pipe without readers, which is about to be closed.
        let _ = replace_token(writer, readable);
    }
}

/// Leaves one new byte in a pipe, or none. The old one goes last, so the pipe never looks empty in
/// between. A program that takes both asks for its event next, and that puts a byte back.
fn replace_token(writer: &OwnedFd, wanted: bool) -> io::Result<()> {
    let had_token = ioctl_fionread(writer)? > 0;
    if wanted {
        io::write(writer, &[0])?;
    }
    if had_token {
        // Keeping a read end for this would hide the program's last close.
        let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
        io::read(
            rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?,
            &mut [0],
        )?;
    }
    Ok(())
}
