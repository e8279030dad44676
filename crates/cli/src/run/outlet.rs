//! Writes to a run's trace, capture and standard error. A slow reader holds the run's programs up, but
//! cannot keep a run from ending.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::pipe::PIPE_BUF;

const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

static ENDING: AtomicBool = AtomicBool::new(false);

/// From now on, a reader that takes nothing for a second is given up.
pub fn stop_waiting() {
    ENDING.store(true, Ordering::Relaxed);
}

pub fn write(file: impl AsFd, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let mut rest = bytes.as_ref();
    while !rest.is_empty() {
        let is_ending = ENDING.load(Ordering::Relaxed);
        if retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(&PATIENCE)))? > 0 {
            // A pipe that polls as writable takes this much without blocking.
            let piece = &rest[..rest.len().min(PIPE_BUF)];
            rest = &rest[retry_on_intr(|| rustix::io::write(&file, piece))?..];
        } else if is_ending {
            return Err(io::Error::other("nobody reads it, and the run was told to end"));
        }
    }
    Ok(())
}

/// A closed standard error is no reason to stop.
pub fn say(text: &str) {
    let _ = write(io::stderr(), text);
}
