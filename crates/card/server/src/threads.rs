//! What a program's threads are waiting for, from its table of waits and its `/proc` folder.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use ferrule_protocol::{FileKind, WAIT_SLOTS, Wait, WaitCall};
use ferrule_rings::Memory;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, statat};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::memory::ProgramMemory;

/// A wait on more is not looked into, since that would hold the card up.
const MAX_DESCRIPTORS: usize = 1024;
/// Room for that many in an epoll descriptor's `fdinfo`.
const MAX_TEXT: u64 = 128 * 1024;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PollFd {
    descriptor: i32,
    events: i16,
    returned: i16,
}

pub(crate) struct Threads {
    memory: Rc<ProgramMemory>,
    /// The address of the table.
    table: u64,
    /// `/proc/PID/task`.
    folder: OwnedFd,
}

impl Threads {
    pub fn new(
        memory: Rc<ProgramMemory>,
        table: u64,
        thread_folder: &OwnedFd,
    ) -> rustix::io::Result<Self> {
        let folder =
            openat(thread_folder, "..", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { memory, table, folder })
    }

    /// Whether the program still has its memory.
    pub fn are_running(&self) -> bool {
        self.memory.read(self.table, &mut [0]).is_ok()
    }

    pub fn count(&self) -> usize {
        let entries = Dir::read_from(&self.folder).into_iter().flatten().flatten();
        entries.filter(|entry| !entry.file_name().to_bytes().starts_with(b".")).count()
    }

    pub fn waits(&self) -> Vec<Wait> {
        let mut table = [0; WAIT_SLOTS * size_of::<Wait>()];
        let _ = self.memory.read(self.table, &mut table);
        table.chunks(size_of::<Wait>()).flat_map(Wait::try_read_from_bytes).collect()
    }

    /// False for a thread that was cancelled in its wait, or that a debugger has stopped.
    pub fn is_asleep(&self, wait: &Wait) -> bool {
        let status = self.read(wait, "status").unwrap_or_default();
        status.lines().any(|line| line.starts_with("State:\tS"))
    }

    /// For each descriptor that can end a wait, its inode if it is one of the card's files.
    pub fn inodes(&self, wait: &Wait) -> Option<Vec<Option<u64>>> {
        let inode = |descriptor| {
            let path = format!("{}/fd/{descriptor}", wait.thread);
            let status = statat(&self.folder, path, AtFlags::empty()).ok()?;
            FileKind::of_mode(status.st_mode).map(|_| status.st_ino)
        };
        let descriptors = self.descriptors(wait).filter(|all| all.len() <= MAX_DESCRIPTORS)?;
        Some(descriptors.into_iter().map(inode).collect())
    }

    fn descriptors(&self, wait: &Wait) -> Option<Vec<u64>> {
        let [first, second] = wait.arguments;
        let count = usize::try_from(second).ok().filter(|&count| count <= MAX_DESCRIPTORS)?;
        Some(match wait.call {
            WaitCall::Join => Vec::new(),
            WaitCall::Read => vec![first],
            WaitCall::Poll => {
                let mut list = vec![PollFd::default(); count];
                self.memory.read(first, list.as_mut_bytes()).ok()?;
                list.iter().flat_map(|entry| u64::try_from(entry.descriptor)).collect()
            }
            WaitCall::Select => {
                let mut set = vec![0_u8; count.div_ceil(8)];
                self.memory.read(first, &mut set).ok()?;
                let members = (0..count).filter(|bit| set[bit / 8] >> (bit % 8) & 1 != 0);
                members.map(|bit| bit as u64).collect()
            }
            WaitCall::Epoll => {
                let member =
                    |line: &str| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok();
                self.read(wait, &format!("fdinfo/{first}"))?.lines().filter_map(member).collect()
            }
        })
    }

    /// A file in the waiting thread's folder.
    fn read(&self, wait: &Wait, name: &str) -> Option<String> {
        let path = format!("{}/{name}", wait.thread);
        let file = openat(&self.folder, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
        io::read_to_string(File::from(file).take(MAX_TEXT)).ok()
    }
}
