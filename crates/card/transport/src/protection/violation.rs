//! Why a key does not open the memory that a request names, and how to say so.

use std::fmt;
use std::mem::{Discriminant, discriminant};

use super::Access;
use crate::finding::Count;
use crate::{FindingKind, QpId};

/// How a key that once was valid ceased to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    Deregistered,
    WindowFreed,
    Exited { pid: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyFault {
    Unknown,
    /// The key with its bytes reversed is a live one.
    Swapped,
    Released(Release),
    StaleTag {
        current: u32,
    },
    Unbound,
    WindowAsLocalKey,
    OtherQp(QpId),
    OtherDomain {
        key_pd: u32,
        queue_pd: u32,
    },
    Rights {
        needed: Access,
        granted: Access,
    },
    Bounds {
        start: u64,
        length: u64,
    },
    Unmapped {
        address: u64,
    },
}

/// The part of a request that names the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Entry {
        index: usize,
        length: u32,
    },
    Remote,
    AddressVector,
    /// The part of a region that a window is to cover.
    Binding,
    /// Only a key, to be invalidated or bound.
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Violation {
    pub place: Place,
    pub key: u32,
    pub address: u64,
    /// The bytes to be accessed.
    pub length: u64,
    pub fault: KeyFault,
}

impl Violation {
    pub fn kind(&self) -> FindingKind {
        match (self.fault, self.place) {
            (KeyFault::Unmapped { .. }, _) => FindingKind::UnmappedMemory,
            (_, Place::Remote) => FindingKind::BadRkey,
            _ => FindingKind::BadLkey,
        }
    }

    /// Equal for violations that break the same rule.
    pub fn rule(&self) -> Discriminant<KeyFault> {
        discriminant(&self.fault)
    }

    fn write_place(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self { address, length, .. } = self;
        match self.place {
            Place::Entry { index, length: whole } => writeln!(
                f,
                "entry {index} is {address:#x} + {whole}, and the message needs {} of it",
                Count(length, "byte")
            ),
            Place::Remote => writeln!(f, "the remote memory asked for is {address:#x} + {length}"),
            Place::AddressVector => writeln!(
                f,
                "this card reads the address handle, at {address:#x}, when it sends: keep it until the send completes"
            ),
            Place::Binding => writeln!(f, "the window is to cover {address:#x} + {length}"),
            Place::Key => Ok(()),
        }
    }

    fn write_bounds(
        &self,
        f: &mut fmt::Formatter<'_>,
        key: &str,
        start: u64,
        length: u64,
    ) -> fmt::Result {
        write!(f, "its region ({key}) is {start:#x} + {length}, which ")?;
        match self.address.checked_sub(start) {
            None => writeln!(f, "starts {} too late", Count(start - self.address, "byte"))?,
            Some(offset) => {
                let excess = offset.saturating_add(self.length).saturating_sub(length);
                writeln!(f, "ends {} too soon", Count(excess, "byte"))?;
            }
        }
        write!(f, "correct the address or the length, or register a region that covers them")
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_place(f)?;
        let name = if matches!(self.place, Place::Remote | Place::Key) { "rkey" } else { "lkey" };
        let key = format!("{name} {:#x}", self.key);
        match self.fault {
            KeyFault::Unknown => {
                write!(
                    f,
                    "no region has {key}\nuse the {name} of the ibv_mr that covers this memory"
                )
            }
            KeyFault::Swapped => write!(
                f,
                "no region has {key}, but with its bytes swapped it is {:#x}, which would match\n\
                 verbs takes keys in host byte order: check htonl and ntohl where the key is exchanged",
                self.key.swap_bytes()
            ),
            KeyFault::Released(Release::Deregistered) => write!(
                f,
                "the region with {key} was deregistered\nkeep a region until every request that uses it has completed"
            ),
            KeyFault::Released(Release::WindowFreed) => write!(
                f,
                "the window with {key} was freed\nkeep a window until every request that uses it has completed"
            ),
            KeyFault::Released(Release::Exited { pid }) => {
                write!(
                    f,
                    "{key} was released when pid {pid} exited\nget a key from the process that is the peer now"
                )
            }
            KeyFault::StaleTag { current } => write!(
                f,
                "{key} is not the current key of its memory window, which is {current:#x}\n\
                 each bind gives a window a new rkey: pass that on once the bind has completed"
            ),
            KeyFault::Unbound => {
                write!(
                    f,
                    "the window with {key} was invalidated, or has not been bound\nbind it before it is used"
                )
            }
            KeyFault::WindowAsLocalKey => {
                write!(
                    f,
                    "{key} belongs to a memory window, which serves remote access only\nuse the region's lkey"
                )
            }
            KeyFault::OtherQp(qp) => write!(
                f,
                "the type 2 window with {key} was bound through {qp}, and serves no other QP\n\
                 bind it through the QP that the request arrives on"
            ),
            KeyFault::OtherDomain { key_pd, queue_pd } => write!(
                f,
                "{key} belongs to PD {key_pd}, but the queue that uses it to PD {queue_pd}\n\
                 use memory registered in the queue's protection domain"
            ),
            KeyFault::Rights { needed, granted } => {
                write!(
                    f,
                    "{key} was granted {granted}\nadd {} to its access flags",
                    needed - granted
                )
            }
            KeyFault::Unmapped { address } => write!(
                f,
                "the memory at {address:#x} was unmapped or freed after {key} was registered, so whatever is there now is not the region's\n\
                 a real card would go on using the old pages: deregister memory before freeing it"
            ),
            KeyFault::Bounds { start, length } => self.write_bounds(f, &key, start, length),
        }
    }
}
