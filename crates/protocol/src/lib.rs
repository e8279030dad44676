//! What the preload library and the software card say to each other.
//!
//! Each process has one `SOCK_SEQPACKET` connection to the card. It sends a [`Request`] and waits
//! for the [`Reply`]. Requests carry the program's raw pointers: the card follows them itself,
//! through the descriptor that came with [`Operation::Hello`].

mod file;
mod message;
pub mod packet;
mod peer;
mod wait;

use std::os::fd::OwnedFd;

pub use file::FileKind;
pub use message::{CmCall, MAX_STORE, Operation, PageKind, Pin, Reply, Request};
pub use peer::peer_of_same_user;
pub use wait::{WAIT_SLOTS, Wait, WaitCall};

/// The variable that names the fabric's folder to the programs of a run.
pub const FOLDER_VARIABLE: &str = "FERRULE_FOLDER";
/// The variable that holds the number of the run to which a program belongs.
pub const RUN_VARIABLE: &str = "FERRULE_RUN";
/// The variable that names the node on which a program runs.
pub const NODE_VARIABLE: &str = "FERRULE_NODE";

/// The socket that programs connect to, inside the fabric's folder.
pub const DEVICE_SOCKET: &str = "device";
/// The folder, inside the fabric's, that has one for each node. Their `sys` and `dev` stand in for
/// parts of the real ones.
pub const NODES: &str = "nodes";

/// With a run's number added, a file in the fabric's folder. The first of the run's programs to look
/// for the device removes it.
pub const UNUSED_MARK: &str = "unused-";
/// The run's number for programs that `ferrule env` has set up. They report to `ferrule up`.
pub const NO_RUN: u64 = 0;

/// A debugger tells a doorbell from a crash by this word, at this offset in each device page.
pub const DEVICE_PAGE_MARK: u64 = u64::from_le_bytes(*b"ferrule\0");
pub const DEVICE_PAGE_MARK_AT: usize = 4088;

/// Renumbers a connection that a program holds unawares, away from the numbers that it may assign.
pub fn move_aside(socket: OwnedFd) -> OwnedFd {
    const OUT_OF_THE_WAY: i32 = 900;
    rustix::io::fcntl_dupfd_cloexec(&socket, OUT_OF_THE_WAY).unwrap_or(socket)
}
