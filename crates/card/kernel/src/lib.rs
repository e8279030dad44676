//! The Linux side of the software card: `ib_uverbs`, `mlx4_ib`, `ib_mthca` and `rdma_ucm`.
//!
//! The server hands each of a program's system calls to the [`Kernel`], which reads and writes the command's buffers in
//! the program's memory, checks it as Linux would, and has `ferrule_transport` carry it out.
//!
//! | Module | Job |
//! |---|---|
//! | `card`, `model`, `port`, `sysfs` | the models, their limits and addresses, and how programs find them |
//! | `kernel`, `file`, `program` | system calls, open files, and access to the caller |
//! | `abi`, `uverbs` | the layouts of commands, and their unpacking from `write` and ioctl |
//! | `verbs`, `driver` | one handler for each verb, and what mlx4 and mthca add to it |
//! | `events` | completion channels and asynchronous events |
//! | `cm` | the `rdma_cm` device |
//! | `refusal` | every reason for an errno, with its explanation |
//!
//! It is more lenient than Linux in one way, so that it needs no set-up: it asks for no privilege, and has no limit on
//! locked memory.

mod abi;
mod card;
mod cm;
mod driver;
mod events;
mod file;
mod kernel;
mod mailbox;
mod mappings;
mod model;
mod numbers;
mod port;
mod program;
mod refusal;
mod sysfs;
mod uverbs;
mod verbs;

pub use card::{Card, Commands, Config, ConfigError};
pub use driver::Page;
pub use file::{FileId, FileKind, Handover, Inode, NewFile};
pub use kernel::{Kernel, Reply};
pub use model::{Limits, Link, Model};
pub use program::Program;
pub use sysfs::{Entry, Node, Tree};
