//! End-to-end tests: C programs and packaged tools under `ferrule run`, on the stock provider and
//! on ours. They form one binary, with a module for each topic, so that they link once.

#[macro_use]
pub mod support;

mod batches;
mod commands;
mod completions;
mod direct;
mod domains;
mod ethernet;
mod events;
mod explanations;
mod extended_cq;
mod failures;
mod formats;
mod harness;
mod install;
mod life_cycle;
mod loading;
mod locks;
mod middleware;
mod observer;
mod owner_tools;
mod process;
mod pyverbs;
mod queues;
mod rdma_cm;
mod reasons;
mod refusals;
mod releases;
mod reporting;
mod rings;
mod run;
mod sizing;
mod stock_faults;
mod survival;
mod traffic;
mod utilities;
mod variants;
mod windows;
mod xrc;
