//! The Linux side of the software card: `ib_uverbs`, `mlx4_ib`, `ib_mthca` and `rdma_ucm`.
//!
//! The server hands each of a program's system calls to the [`Kernel`], which reads and writes the command's buffers in
//! the program's memory, checks it as Linux would, and has `ferrule_transport` carry it out.
//!
//! The modules form layers. Each imports only those above it in this table, which a test checks.
//!
//! | Modules | Job |
//! |---|---|
//! | `abi` | the numbers and layouts of commands |
//! | `model`, `card`, `port` | the cards, their limits and their addresses |
//! | `refusal` | every reason for an errno, with its explanation |
//! | `transitions`, `neighbour` | the QP state machine, and the MAC behind a RoCE GID |
//! | `file`, `mailbox`, `mappings`, `program`, `memlock` | open files, their unread events, and access to the caller |
//! | `acknowledgement`, `events` | completion channels and asynchronous events |
//! | `state` | what the drivers keep for a card, a context and a command |
//! | `driver` | what mlx4 and mthca add to the verbs |
//! | `verbs`, `uverbs` | one handler for each verb, and the unpacking of `write` and ioctl |
//! | `node`, `sysfs` | the machines of a fabric, and what programs see of each |
//! | `cm` | the `rdma_cm` device |
//! | `interrupts`, `report`, `outlook`, `kernel` | system calls, and the events and findings that follow them |
//!
//! It is more lenient than Linux in one way, so that it needs no set-up: it asks for no privilege, and limits locked
//! memory only on request.

mod abi;
mod acknowledgement;
mod card;
mod cm;
mod driver;
mod events;
mod file;
mod interrupts;
mod kernel;
mod mailbox;
mod mappings;
mod memlock;
mod model;
mod neighbour;
mod node;
mod outlook;
mod port;
mod program;
mod refusal;
mod report;
mod state;
mod sysfs;
mod transitions;
mod uverbs;
mod verbs;

pub use card::{Card, Commands, Config, ConfigError};
pub use cm::LibraryCall;
pub use driver::Page;
pub use file::{FileId, FileKind, Inode, NewDescriptor, NewFile};
pub use kernel::{Kernel, Reply};
pub use model::{Limits, Link, Model};
pub use neighbour::Neighbour;
pub use node::{Interface, Namespace, NodeAddress, NodeError, NodeName, NodeSpec, NodeStatus};
pub use outlook::Outlook;
pub use port::NodeId;
pub use program::Program;
pub use refusal::errno_name;
pub use sysfs::{DeviceFile, Entry, Tree};
