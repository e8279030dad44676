//! The files that a run records to: its trace and its packet capture.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use ferrule_capture::{Packet, PcapNg};

use super::outlet;

pub struct Recordings {
    trace: Option<Recording>,
    capture: Option<Recording>,
    pcapng: PcapNg,
}

struct Recording {
    file: File,
    /// Begins the message of any error.
    failure: String,
    /// After an error, nothing more is written.
    outcome: io::Result<()>,
}

impl Recording {
    fn open(what: &str, path: &Path) -> anyhow::Result<Self> {
        let failure = format!("cannot write the {what} to {}", path.display());
        ensure!(path != "-", "{failure}: the standard output is the command's; name a file");
        let file = File::options().write(true).create(true).truncate(false).open(path);
        Ok(Self { file: file.context(failure.clone())?, failure, outcome: Ok(()) })
    }

    fn empty(&self) -> io::Result<()> {
        if self.file.metadata()?.is_file() { self.file.set_len(0) } else { Ok(()) }
    }

    /// A capture that anything else writes to cannot be read.
    fn claim(&self, trace: Option<&Self>) -> anyhow::Result<()> {
        let own = self.file.metadata()?;
        if own.rdev() != 0 {
            // A device, such as /dev/null, is anybody's.
            return Ok(());
        }
        if let Some(trace) = trace.map(|trace| trace.file.metadata()).transpose()? {
            ensure!((trace.dev(), trace.ino()) != (own.dev(), own.ino()), "the trace goes there");
        }
        let is_taken = matches!(self.file.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_taken, "another run is writing it");
        Ok(())
    }
}

impl Recordings {
    /// Leaves what the files hold, in case the run is refused.
    pub fn open(trace: Option<&Path>, capture: Option<&Path>) -> anyhow::Result<Self> {
        let trace = trace.map(|path| Recording::open("trace", path)).transpose()?;
        let capture = capture.map(|path| Recording::open("capture", path)).transpose()?;
        if let Some(capture) = &capture {
            capture.claim(trace.as_ref()).context(capture.failure.clone())?;
        }
        Ok(Self { trace, capture, pcapng: PcapNg::new()? })
    }

    /// Empties the files, and writes the capture's header.
    pub fn begin(&mut self) -> anyhow::Result<()> {
        for recording in self.trace.iter().chain(&self.capture) {
            recording.empty().context(recording.failure.clone())?;
        }
        self.capture(&[]);
        self.take_error()
    }

    pub fn trace(&mut self, lines: &str) {
        if let Some(Recording { file, outcome: outcome @ Ok(()), .. }) = &mut self.trace {
            *outcome = outlet::write(file, lines);
        }
    }

    pub fn capture(&mut self, packets: &[Packet]) {
        if let Some(Recording { file, outcome: outcome @ Ok(()), .. }) = &mut self.capture {
            *outcome = self.pcapng.encode(packets).and_then(|bytes| outlet::write(file, bytes));
        }
    }

    /// Fails if a write has failed.
    pub fn take_error(&mut self) -> anyhow::Result<()> {
        for Recording { failure, outcome, .. } in self.trace.iter_mut().chain(&mut self.capture) {
            std::mem::replace(outcome, Ok(())).context(failure.clone())?;
        }
        Ok(())
    }
}
