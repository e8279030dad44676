//! The library that forwards a program's device accesses to the software card.
//!
//! `ferrule run` loads it with `LD_PRELOAD`. It knows no command. Of a WQE it reads only the
//! size, to tell where a BlueFlame copy ends.
//!
//! - `interpose`: the C library functions that it stands in front of.
//! - `device`: system calls on the card's files, as requests over the `connection`.
//! - `pages`, `trap`, `instruction`, `stack`: device pages, whose accesses fault and are forwarded.
//! - `program_action`, `mask`: where all other faults go.
//! - `pins`, `page_set`, `maps`: registered memory that the program unmaps.
//! - `waits`: what each thread is waiting for.
//! - `refusals`: the provider's reasons, for the card to report.
//! - `fork`, `inherited`, `lock`: what a child must not share with its parent.
//! - `settings`: what `ferrule run` left in the environment.
//!
//! Any of this may run in a signal handler or under a program's own allocator, so only set-up
//! allocates, and system calls go through rustix, which has no cancellation points.

#![cfg(target_arch = "x86_64")]

mod connection;
mod device;
mod fork;
mod inherited;
mod instruction;
mod interpose;
mod lock;
mod maps;
mod mask;
mod page_set;
mod pages;
mod pins;
mod program_action;
mod raw;
mod refusals;
mod settings;
mod stack;
mod trap;
mod waits;
