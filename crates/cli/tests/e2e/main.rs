//! End-to-end tests of the tool and the software card, on the conformance suite's harness. They form
//! one binary, with a module for each topic, so that they link once.

#[macro_use]
#[path = "../../../../tests/conformance/support/mod.rs"]
pub mod support;

mod capture;
mod debuggers;
mod decode;
mod dma;
mod explanations;
mod faults;
mod install;
mod install_safety;
mod limits;
mod namespaces;
mod nodes;
mod owner_tools;
mod pci;
mod process;
mod rdma_cm;
mod reporting;
mod run;
mod selftest;
mod survival;
mod sysfs;
mod up;
