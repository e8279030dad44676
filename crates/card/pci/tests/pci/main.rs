//! The PCI function under a small VMM and driver of the tests' own. Linux's driver runs it in the
//! guest tests.

mod driver;
mod ethernet;
mod firmware;
mod garbage;
mod vmm;
