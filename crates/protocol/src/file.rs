//! How a program's descriptors are recognised as the card's.
//!
//! Every file of the card is the read end of a pipe whose mode bits name its kind. `write`,
//! `ioctl` and `mmap` fail on a pipe by themselves, so the preload library looks at a descriptor
//! only after a failure and keeps no table of them. `dup`, `fork`, `poll` and `close` need no help:
//! the card holds the write end, puts a byte in while events wait, and sees the last close.

use rustix::fs::{FileType, Mode};

/// What a file of the card is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// An open `/dev/infiniband/uverbs0`.
    Verbs = 1,
    /// An open `/dev/infiniband/rdma_cm`.
    ConnectionManager,
    /// A context's asynchronous events.
    AsyncEvents,
    /// A completion channel.
    CompletionEvents,
    /// An [`AsyncEvents`](Self::AsyncEvents) file that has reported the card's death.
    Spent,
}

/// Pipes are created with mode 0600, and set-id and sticky bits mean nothing on them.
const MARK: u32 = 0o7600;

impl FileKind {
    const ALL: [Self; 5] = [
        Self::Verbs,
        Self::ConnectionManager,
        Self::AsyncEvents,
        Self::CompletionEvents,
        Self::Spent,
    ];

    /// The kind that a device node opens as, given its absolute path.
    pub fn of_node(path: &[u8]) -> Option<Self> {
        match path {
            b"/dev/infiniband/uverbs0" => Some(Self::Verbs),
            b"/dev/infiniband/rdma_cm" => Some(Self::ConnectionManager),
            _ => None,
        }
    }

    /// The mode to give a pipe of this kind.
    pub fn mode(self) -> Mode {
        Mode::from_raw_mode(MARK | self as u32)
    }

    /// The kind of the file that has this `st_mode`, if it is one of the card's.
    pub fn of_mode(st_mode: u32) -> Option<Self> {
        let fifo = FileType::Fifo.as_raw_mode();
        Self::ALL.into_iter().find(|kind| st_mode == fifo | kind.mode().as_raw_mode())
    }

    /// The kind whose discriminant is `code`.
    pub fn of_code(code: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u64 == code)
    }

    /// The major and minor number that Linux gives the device node, if this kind has one.
    pub fn device_number(self) -> Option<(u32, u32)> {
        match self {
            Self::Verbs => Some((231, 192)),
            Self::ConnectionManager => Some((10, 58)),
            Self::AsyncEvents | Self::CompletionEvents | Self::Spent => None,
        }
    }
}
