//! Carries what the card has to say about a run to its standard error and its files.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use ferrule_protocol::FileKind;
use ferrule_server::Folder;
use ferrule_server::control::{Control, ControlError, Notice};
use ferrule_transport::FindingKind;
use rustix::process::{Pid, Signal, kill_process};

use super::outlet::{self, say};
use super::recording::Recordings;

/// How long a program has, after the card's death, to act on its fatal event.
const GRACE: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Relay {
    folder: Folder,
    quiet: bool,
    allowed: Vec<FindingKind>,
    card_limits: Vec<String>,
    recordings: Recordings,
    programs: Vec<u32>,
}

/// What the card has said about a run that has finished.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub findings: u64,
    pub met_loss: bool,
}

impl Relay {
    pub fn new(folder: Folder, recordings: Recordings, quiet: bool) -> Self {
        let (allowed, card_limits, programs) = Default::default();
        Self { folder, quiet, allowed, card_limits, recordings, programs }
    }

    /// Findings of these kinds are neither printed nor counted.
    pub fn allowing(self, kinds: &[FindingKind]) -> Self {
        Self { allowed: kinds.to_vec(), ..self }
    }

    /// They are the likely cause if the card dies.
    pub fn with_card_limits(self, card_limits: Vec<String>) -> Self {
        Self { card_limits, ..self }
    }

    /// Relays until the run has finished.
    pub fn follow(mut self, mut control: Control) -> anyhow::Result<Summary> {
        let mut summary = Summary::default();
        loop {
            match control.receive() {
                Ok(Notice::Finding { kind: Some(kind), .. }) if self.allowed.contains(&kind) => {}
                Ok(Notice::Finding { text, is_summary, .. }) => {
                    summary.findings += u64::from(!is_summary);
                    self.quiet = self.quiet || outlet::write(io::stderr(), &text).is_err();
                }
                Ok(Notice::Trace(lines)) => self.recordings.trace(&lines),
                Ok(Notice::Packets(packets)) => self.recordings.capture(&packets),
                Ok(Notice::Attached(pid)) => self.programs.push(pid),
                Ok(Notice::Detached(pid)) => self.programs.retain(|&other| other != pid),
                Ok(Notice::MetLoss) => summary.met_loss = true,
                Ok(Notice::Finished) => break,
                Ok(_) => {}
                Err(ControlError::Gone) => {
                    self.mourn()?;
                    bail!("the run lost its card");
                }
                Err(error) => return Err(error.into()),
            }
        }
        // The card hangs up once it has cleaned up, if this run was its last user.
        let _ = control.receive();
        self.recordings.take_error().map(|()| summary)
    }

    /// Reports the card's death, and ends the programs that would wait for it for ever.
    fn mourn(&mut self) -> anyhow::Result<()> {
        match fs::read_to_string(self.folder.crash_report()) {
            Ok(report) => {
                say(&format!("ferrule: the card has crashed, which is a bug: {report}\n"))
            }
            Err(_) => say(&format!(
                "ferrule: the card has died{}; its programs get a fatal device event\n",
                crate::card::under(&self.card_limits)
            )),
        }
        let deadline = Instant::now() + GRACE;
        loop {
            self.programs.retain(|&pid| holds_device(pid));
            if self.programs.is_empty() || Instant::now() > deadline {
                break;
            }
            thread::sleep(CHECK_INTERVAL);
        }
        for pid in self.programs.iter().filter_map(|&pid| Pid::from_raw(pid.cast_signed())) {
            let (number, seconds) = (pid.as_raw_nonzero(), GRACE.as_secs());
            say(&format!(
                "ferrule: ending pid {number}, which still has the device open after {seconds} s\n"
            ));
            let _ = kill_process(pid, Signal::TERM);
        }
        Ok(self.folder.sweep()?)
    }
}

fn holds_device(pid: u32) -> bool {
    let is_device = |entry: fs::DirEntry| {
        fs::metadata(entry.path())
            .is_ok_and(|file| FileKind::of_mode(file.mode()) == Some(FileKind::Verbs))
    };
    // Only the threads that have not ended show the descriptors.
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let descriptors = threads.flat_map(|thread| fs::read_dir(thread.path().join("fd"))).flatten();
    descriptors.flatten().any(is_device)
}
