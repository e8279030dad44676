//! The software card as a ConnectX on a virtual machine's PCI bus, for Linux's own mlx4 driver.
//!
//! This is the card's second front. `ferrule_kernel` imitates the driver and calls the transport
//! directly. Here the real driver runs in a guest, and this crate plays the firmware that it talks
//! to. Rings, keys and delivery are the same for both.
//!
//! | Module | Job |
//! |---|---|
//! | `vfio_user` | the VMM's messages |
//! | `function`, `config_space` | the PCI function and its registers |
//! | `hca` | the firmware: commands, and one module for each kind of object |
//! | `memory`, `interrupts` | the guest's RAM, ICM and MTTs; MSI-X and INTx |
//! | `board` | which card this is |
//!
//! Nothing that comes from the guest is trusted, and no message of its VMM. The VMM must only not
//! shrink a file that it has given as RAM.

mod board;
mod config_space;
mod function;
mod hca;
mod interrupts;
mod memory;
mod vfio_user;

pub use board::Board;
pub use function::Function;
pub use hca::guest_of;
pub use vfio_user::Connection;
