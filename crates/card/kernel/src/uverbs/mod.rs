//! The two ways into the verbs: `write`, and ioctl with its native methods and its wrapper for `write` commands.
//! Both only unpack requests and pack responses, around the same handlers in [`crate::verbs`].

mod attributes;
mod commands;
mod methods;

pub use commands::write;
pub use methods::ioctl;
