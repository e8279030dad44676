//! A running command with a time limit, and what it left behind.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open, waitid,
};

use super::{Fabric, Provider};

const CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// A command in a process group of its own, which is killed when this is dropped.
pub struct Process<'a> {
    fabric: &'a Fabric,
    child: Child,
    reaped: bool,
    serial: u32,
    label: String,
    served_by: Option<Provider>,
    deadline: Instant,
}

fn log_path(fabric: &Fabric, serial: u32, kind: &str) -> PathBuf {
    fabric.home().join(format!("{serial}.{kind}"))
}

impl<'a> Process<'a> {
    pub(super) fn start(
        fabric: &'a Fabric,
        mut command: Command,
        label: String,
        served_by: Option<Provider>,
        limit: Duration,
    ) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let serial = STARTED.fetch_add(1, Ordering::Relaxed);
        let log = |kind| {
            File::options().create(true).append(true).open(log_path(fabric, serial, kind)).unwrap()
        };
        let child = command
            .env("WITNESS_FILE", log_path(fabric, serial, "witness"))
            .stdin(Stdio::piped())
            .stdout(log("stdout"))
            .stderr(log("stderr"))
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("{label}: {error}"));
        let deadline = Instant::now() + limit;
        Self { fabric, child, reaped: false, serial, label, served_by, deadline }
    }

    /// The id of the process that was started, and of its group.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Signals the whole group.
    pub fn signal(&self, signal: Signal) {
        kill_process_group(self.pid(), signal).unwrap();
    }

    /// Writes a line to its standard input.
    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn stdout(&self) -> String {
        self.log("stdout")
    }

    pub fn stderr(&self) -> String {
        self.log("stderr")
    }

    /// Leaves the process unreaped, so that its group's id cannot pass to a stranger.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), options).unwrap().is_some()
    }

    /// Waits for something that must happen before the process ends.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut happened: impl FnMut() -> bool) {
        loop {
            let too_late = self.has_ended() || Instant::now() > self.deadline;
            if happened() {
                return;
            }
            let Self { label, .. } = self;
            assert!(!too_late, "waited in vain for {what}: {label}\n{}", self.transcript());
            thread::sleep(CHECK_INTERVAL);
        }
    }

    /// Waits for text on either of its outputs.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_until(text, || self.stdout().contains(text) || self.stderr().contains(text));
    }

    /// Closes its standard input and waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        drop(self.child.stdin.take());
        self.sleep_until_the_end();
        self.wait_until("the end", || self.has_ended());
        Output {
            status: self.reap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            libraries: self.log("witness").lines().map(PathBuf::from).collect(),
            label: self.label.clone(),
            served_by: self.served_by,
        }
    }

    /// Or until the deadline. Waking every few milliseconds would take much of a guest's one CPU.
    fn sleep_until_the_end(&self) {
        let Ok(pidfd) = pidfd_open(self.pid(), PidfdFlags::empty()) else { return };
        let left = self.deadline.saturating_duration_since(Instant::now()).try_into().unwrap();
        // The caller goes on waiting if this is cut short.
        let _ = poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&left));
    }

    fn reap(&mut self) -> ExitStatus {
        // A group with nothing left alive is no error.
        let _ = kill_process_group(self.pid(), Signal::KILL);
        self.reaped = true;
        self.child.wait().unwrap()
    }

    fn log(&self, kind: &str) -> String {
        let bytes = fs::read(log_path(self.fabric, self.serial, kind)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn transcript(&self) -> String {
        transcript(&self.stdout(), &self.stderr())
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        if !self.reaped {
            if thread::panicking() {
                eprintln!("still running: {}\n{}", self.label, self.transcript());
            }
            self.reap();
        }
    }
}

fn transcript(stdout: &str, stderr: &str) -> String {
    format!("--- stdout\n{stdout}--- stderr\n{stderr}")
}

/// Displays as the command with all that it printed, for the message of an assertion.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// The libraries that served the devices it opened.
    pub libraries: BTreeSet<PathBuf>,
    label: String,
    served_by: Option<Provider>,
}

fn provider_in(library: &Path) -> Option<Provider> {
    match library.file_name()?.to_str()?.split(['.', '-']).next()? {
        "libferrule" => Some(Provider::Ferrule),
        "libmlx4" | "libmthca" => Some(Provider::Stock),
        _ => None,
    }
}

impl Output {
    /// Asserts an exit status of 0, and that the expected provider served the device.
    #[track_caller]
    pub fn passed(self) -> Self {
        self.exited_with(0)
    }

    #[track_caller]
    pub fn exited_with(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        let mut served: Vec<_> = self.libraries.iter().map(|path| provider_in(path)).collect();
        served.dedup();
        let expected = Vec::from_iter(self.served_by.map(Some));
        assert_eq!(served, expected, "the device was served by {:?}: {self}", self.libraries);
        self
    }

    /// Whether the card reported a ring or doorbell that breaks its rules, even if it carried on.
    pub fn blames_the_provider(&self) -> bool {
        self.stderr.contains("a fault in the provider")
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}: {self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}: {self}");
        self
    }

    #[track_caller]
    pub fn stderr_is_empty(self) -> Self {
        assert!(self.stderr.is_empty(), "stderr is not empty: {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n{}", self.label, self.status, transcript(&self.stdout, &self.stderr))
    }
}
