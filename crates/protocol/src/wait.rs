//! The table in which a process shows what its threads are waiting for, without a timeout.
//!
//! The card reads it from time to time, so a wait costs no message.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// A thread uses the slot of its id modulo this.
pub const WAIT_SLOTS: usize = 64;

/// Each variant says what its wait's `arguments` are.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    TryFromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(u64)]
pub enum WaitCall {
    /// A descriptor.
    Read = 1,
    /// The address and length of an array of `struct pollfd`.
    Poll,
    /// The address of the `fd_set` for reading, and the number of its bits.
    Select,
    /// An epoll descriptor.
    Epoll,
    /// None. It waits for another thread to end.
    Join,
}

/// A slot whose `call` is 0 is free.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    TryFromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Wait {
    pub call: WaitCall,
    pub thread: u64,
    /// Counts the waits in this slot, so that two alike do not look like one long one.
    pub serial: u64,
    pub arguments: [u64; 2],
}
