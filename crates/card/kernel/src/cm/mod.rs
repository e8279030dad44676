//! The `rdma_cm` device. Both ends of every connection are in this process, so the messages of the InfiniBand
//! connection manager become changes of state and events. It opens no socket.
//!
//! `id`, `event`, `early` and `bindings` are plain data, and `manager` holds it for all nodes. `commands` hands each
//! [`Request`] to `channel`, `address`, `route`, `connection` or `multicast`.

mod address;
mod bindings;
mod channel;
mod commands;
mod connection;
mod early;
mod event;
mod id;
mod library;
mod manager;
mod multicast;
mod request;
mod route;
mod sockaddr;
mod wait;

pub use library::LibraryCall;
pub use manager::{ConnectionManager, Failure};
pub use request::Request;
