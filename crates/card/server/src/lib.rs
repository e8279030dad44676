//! The software card's process: its sockets, clients and event loop.
//!
//! One thread sleeps in `epoll` and never waits for a client. Its clients are of three kinds:
//! `programs`, whose preload library forwards system calls and doorbells; `guests`, whose VMMs
//! forward accesses to a PCI function; and `tools`, the
//! `ferrule` commands, among them the runs that get the findings and the trace.

mod capture;
pub mod control;
mod event_loop;
mod faults;
mod files;
mod folder;
mod guests;
pub mod limits;
mod memory;
mod mishaps;
mod poller;
mod programs;
mod status;
mod threads;
mod tools;
mod tree;
mod waits;

pub use event_loop::serve;
pub use folder::{FabricName, Folder, FolderError, PARENT_VARIABLE};
