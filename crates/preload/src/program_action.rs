//! The program's own action for SIGSEGV, from the time that ours took its place.

use libc::sigaction;
use rustix::process::{Pid, getpid};

use crate::fork::NewChild;
use crate::lock::Lock;
use crate::mask::with_signals_blocked;

struct Stored {
    action: Option<sigaction>,
    /// The process whose action this is. A child of `vfork` shares the memory but not the action.
    owner: Option<Pid>,
}

static STORED: Lock<Stored> = Lock::new(Stored { action: None, owner: None });

pub fn take_over(child: &NewChild) {
    STORED.take_over(child, |stored| stored.owner = Some(getpid()));
}

/// Runs `change` on the action, which is `None` while the kernel still holds it.
pub fn with<T>(change: impl FnOnce(&mut Option<sigaction>) -> T) -> T {
    with_signals_blocked(|| {
        STORED.with(|Stored { action, owner }| {
            let is_own = *owner.get_or_insert_with(getpid) == getpid();
            if is_own { change(action) } else { change(&mut action.clone()) }
        })
    })
}
