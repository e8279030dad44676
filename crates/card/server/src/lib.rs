//! The software card's process: its sockets, clients and event loop.
//!
//! One thread sleeps in `epoll` and never waits for a client. Its clients are of two kinds:
//! `programs`, whose preload library forwards system calls and doorbells, and `tools`, the
//! `ferrule` commands, among them the runs that get the findings and the trace.

pub mod control;
mod event_loop;
mod files;
mod folder;
mod memory;
mod poller;
mod programs;
mod status;
mod tools;
mod tree;

use std::os::fd::AsFd;

pub use event_loop::serve;
pub use folder::{FabricName, Folder, FolderError};

/// The id of the process at the other end of a socket, if it belongs to our own user.
fn peer_of_same_user(socket: impl AsFd) -> Option<u32> {
    let peer = rustix::net::sockopt::socket_peercred(socket).ok()?;
    (peer.uid == rustix::process::geteuid()).then(|| peer.pid.as_raw_pid().cast_unsigned())
}
