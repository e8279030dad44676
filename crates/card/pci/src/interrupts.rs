//! Interrupts, each of which is a write to an eventfd of the VMM's.

use std::os::fd::OwnedFd;

use crate::board::MSIX_VECTORS;

#[derive(Default)]
pub(crate) struct Interrupts {
    pub intx: [Option<OwnedFd>; 1],
    pub msix: [Option<OwnedFd>; MSIX_VECTORS as usize],
    /// INTx is a level, which stays up until the driver clears it.
    line_is_up: bool,
}

impl Interrupts {
    pub fn raise(&mut self, vector: u8) {
        if self.msix.iter().any(Option::is_some) {
            signal(self.msix.get(usize::from(vector)).and_then(Option::as_ref));
        } else {
            self.line_is_up = true;
            self.unmask_line();
        }
    }

    pub fn clear_line(&mut self) {
        self.line_is_up = false;
    }

    /// The VMM masks INTx when it delivers it, and unmasks it when the guest has served it.
    pub fn unmask_line(&self) {
        signal(self.intx[0].as_ref().filter(|_| self.line_is_up));
    }
}

fn signal(eventfd: Option<&OwnedFd>) {
    if let Some(eventfd) = eventfd {
        // An eventfd refuses this only if it is already signalled.
        let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
    }
}
