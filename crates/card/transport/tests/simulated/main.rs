//! The fabric on a simulated clock, where waits and costs can be asserted exactly.

mod crowds;
mod faults;
mod lab;
mod late;
mod slices;
