//! The handlers of the verbs, with the checks of the kernel's core. Each is a method of [`Call`](crate::state::Call)
//! that takes a typed request, however it came.

mod context;
mod cq;
mod destroy;
mod flow;
mod memory;
mod modify;
mod multicast;
mod qp;
mod query;
mod rss;
mod srq;
mod xrc;
