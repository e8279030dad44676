//! Carries what the card has to say about a run to its standard error and its trace file.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ferrule_protocol::FileKind;
use ferrule_server::Folder;
use ferrule_server::control::{Control, ControlError, Notice};
use ferrule_transport::FindingKind;
use rustix::process::{Pid, Signal, kill_process};

use super::outlet::{self, say};

/// How long a program has, after the card's death, to act on its fatal event.
const GRACE: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Relay {
    folder: Folder,
    quiet: bool,
    allowed: Vec<FindingKind>,
    card_limits: Vec<String>,
    /// The file, until a write to it has failed.
    trace: Option<(PathBuf, io::Result<File>)>,
    programs: Vec<u32>,
}

impl Relay {
    pub fn new(folder: Folder, trace: Option<&Path>, quiet: bool) -> anyhow::Result<Self> {
        let create = |path: &Path| {
            let file = File::create(path).with_context(|| trace_failure(path))?;
            anyhow::Ok((path.to_owned(), Ok(file)))
        };
        let trace = trace.map(create).transpose()?;
        let (allowed, card_limits, programs) = Default::default();
        Ok(Self { folder, quiet, allowed, card_limits, trace, programs })
    }

    /// Findings of these kinds are neither printed nor counted.
    pub fn allowing(self, kinds: &[FindingKind]) -> Self {
        Self { allowed: kinds.to_vec(), ..self }
    }

    /// They are the likely cause if the card dies.
    pub fn with_card_limits(self, card_limits: Vec<String>) -> Self {
        Self { card_limits, ..self }
    }

    /// Relays until the run has finished, and returns the number of findings.
    pub fn follow(mut self, mut control: Control) -> anyhow::Result<u64> {
        let mut findings = 0;
        loop {
            match control.receive() {
                Ok(Notice::Finding { kind: Some(kind), .. }) if self.allowed.contains(&kind) => {}
                Ok(Notice::Finding { text, is_summary, .. }) => {
                    findings += u64::from(!is_summary);
                    self.quiet = self.quiet || outlet::write(io::stderr(), &text).is_err();
                }
                Ok(Notice::Trace(lines)) => self.record(&lines),
                Ok(Notice::Attached(pid)) => self.programs.push(pid),
                Ok(Notice::Detached(pid)) => self.programs.retain(|&other| other != pid),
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
        match self.trace {
            Some((path, Err(error))) => Err(error).context(trace_failure(&path)),
            _ => Ok(findings),
        }
    }

    fn record(&mut self, lines: &str) {
        if let Some((_, trace)) = &mut self.trace
            && let Ok(file) = trace
            && let Err(error) = outlet::write(file, lines)
        {
            *trace = Err(error);
        }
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

fn trace_failure(path: &Path) -> String {
    format!("cannot write the trace to {}", path.display())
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
