//! The library that forwards a program's device accesses to the software card.
//!
//! `ferrule run` loads it with `LD_PRELOAD`. It knows no command and no ring format.
//!
//! - `interpose`: the C library functions that it stands in front of.
//! - `device`: system calls on the card's files, as requests over the `connection`.
//! - `pages`, `trap`, `instruction`: device pages, whose accesses fault and are forwarded.
//! - `program_action`: where all other faults go.
//! - `settings`: what `ferrule run` left in the environment.
//!
//! Any of this may run in a signal handler or under a program's own allocator, so only set-up
//! allocates, and system calls go through rustix, which has no cancellation points.

#![cfg(target_arch = "x86_64")]

mod connection;
mod device;
mod instruction;
mod interpose;
mod pages;
mod program_action;
mod settings;
mod trap;
