//! The provider's conformance suite: C programs and packaged tools on the software card, with the
//! stock provider and with ours. It is one binary, with a module for each topic, so that it links once.

#[macro_use]
pub mod support;

mod batches;
mod commands;
mod completions;
mod direct;
mod domains;
mod ethernet;
mod events;
mod extended_cq;
mod failures;
mod formats;
mod harness;
mod kernel_commands;
mod life_cycle;
mod loading;
mod locks;
mod middleware;
mod pyverbs;
mod queues;
mod reasons;
mod refusals;
mod releases;
mod responses;
mod rings;
mod sizing;
mod stock_faults;
mod traffic;
mod utilities;
mod variants;
mod windows;
mod xrc;
