//! The functions that C calls. Errors become errno here, and nowhere else.
//!
//! They take references to our objects where C passes pointers. That holds because libibverbs calls
//! a context's functions only with objects of that context, and every object starts with its C
//! structure. Objects that attributes name are not covered by that, and go through `lookup`.
#![expect(unsafe_code)]

mod api;
mod connectx;
mod context;
mod cq;
mod lookup;
mod memory;
mod mlx4dv;
mod outcome;
mod queues;
mod receive;
mod register;
mod send;
mod table;
#[cfg(test)]
mod tests;
mod work_request;

pub use send::PostSend;
pub use table::Verbs;
