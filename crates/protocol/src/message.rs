//! The two messages of a process's connection.

use rustix::io::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The most bytes that follow a [`Operation::Store`]: half a BlueFlame register.
pub const MAX_STORE: usize = 256;

/// What a [`Request`] asks for. Each variant lists its `arguments`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Operation {
    /// The run's number, the process's if it has lost an earlier connection, and the address of its
    /// table of [`Wait`](crate::Wait)s. Comes first, with descriptors for the process's memory and
    /// the thread's `/proc` folder. The reply's value is the process's number. Later requests from
    /// another thread bring that thread's folder. The node's name follows.
    Hello = 1,
    /// The [`FileKind`](crate::FileKind) of a device node. The reply brings the file.
    Open,
    /// Address and length.
    Write,
    /// Address and length.
    Read,
    /// The request number and its argument.
    Ioctl,
    /// Offset, length and protection. The reply's value is a [`PageKind`].
    Map,
    /// The [`PageKind`], and the offset in the page. The bytes follow.
    Store,
    /// The [`PageKind`], the offset in the page, and the width.
    Load,
    /// The address and capacity of an array, for the start and end of the pages of each ring that
    /// the process polls or receives on. The reply's value is how many the card wrote.
    ListRings,
    /// No arguments. This child of a fork has used a ring or a device page of its parent's.
    InheritedQueue,
    /// The address of a fault on memory that was withheld from this child of a fork.
    WithheldFault,
    /// The address and length of a part of huge pages, which Linux would not withhold from children.
    RefusedWithholding,
    /// The start and end of pages that leave the process, and the last [`Pin`] that came before.
    Unmap,
    /// The address and length of the provider's reason for refusing a call, and its `errno`.
    ProviderRefusal,
    /// The port and the index of the source GID. The destination GID follows. The reply's value is
    /// the MAC and then the VLAN id, big-endian.
    ResolveNeighbour,
    /// A [`CmCall`] that librdmacm has refused, and its first two arguments.
    CmRefusal,
    /// Has the card keep a node's counters in sysfs up to date. The node's name follows. It needs no `Hello`.
    WatchCounters,
}

impl Operation {
    pub fn is_on_a_file(self) -> bool {
        matches!(self, Self::Write | Self::Read | Self::Ioctl | Self::Map)
    }
}

/// A system call on one of the card's files, or an access to one of its pages.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Request {
    pub operation: Operation,
    /// The inode number of the file's pipe, where the operation is on a file.
    pub file: u64,
    pub arguments: [u64; 3],
}

/// The outcome of a [`Request`].
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Reply {
    pub value: u64,
    /// Zero on success.
    pub errno: i32,
    /// With a descriptor that a command created: how many bytes its number takes in the response.
    pub number_width: u32,
    /// The address in the program where that number goes.
    pub number_at: u64,
    pub pin: Pin,
}

/// Memory that a command has registered. The card must hear when it is unmapped.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Pin {
    /// A process's registrations are numbered from 1. Zero means that there was none.
    pub number: u64,
    pub start: u64,
    pub end: u64,
}

impl Reply {
    pub fn success(value: u64) -> Self {
        Self { value, ..Self::default() }
    }

    pub fn failure(errno: Errno) -> Self {
        Self { errno: errno.raw_os_error(), ..Self::default() }
    }

    pub fn result(&self) -> Result<u64, Errno> {
        if self.errno == 0 { Ok(self.value) } else { Err(Errno::from_raw_os_error(self.errno)) }
    }
}

/// How accesses to a device page reach the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u64)]
pub enum PageKind {
    /// Each store is sent at once.
    Doorbell,
    /// The stores that copy one descriptor are sent together.
    BlueFlame,
    /// The card answers each load.
    Clock,
}

/// A function of librdmacm that checks its arguments by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u64)]
pub enum CmCall {
    Connect,
    Accept,
    CreateQp,
}
