//! A fabric that one test has to itself, and the commands that run on it as an ordinary user.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;

use super::{Output, Process, guest, library, program, rounds};

const NOBODY: u32 = 65534;
const DEFAULT_LIMIT: Duration = Duration::from_secs(120);
/// An emulated CPU on a busy host takes minutes over the longest cases.
const LIMIT_IN_GUEST: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    ConnectX3,
    ConnectX2,
    Roce,
    Arbel,
    Tavor,
}

impl Card {
    pub fn name(self) -> &'static str {
        match self {
            Self::ConnectX3 => "connectx3",
            Self::ConnectX2 => "connectx2",
            Self::Roce => "connectx3-roce",
            Self::Arbel => "arbel",
            Self::Tavor => "tavor",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Ferrule,
    Stock,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ferrule => "ferrule",
            Self::Stock => "stock",
        }
    }
}

pub struct Fabric {
    pub card: Card,
    pub provider: Provider,
    home: TempDir,
}

/// The user that commands run as, if it is not the one who runs the tests. A guest stays root,
/// since Linux keeps raw packets from other users.
fn stand_in() -> Option<u32> {
    (rustix::process::geteuid().is_root() && guest::card().is_none()).then_some(NOBODY)
}

fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command
}

impl Fabric {
    pub fn new(card: Card, provider: Provider) -> Self {
        let home = TempDir::with_prefix("e2e-").unwrap();
        chown(&home, stand_in(), stand_in()).unwrap();
        Self { card, provider, home }
    }

    /// The commands' home, temporary and working folder. It goes when the fabric does.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn name(&self) -> &str {
        self.home().file_name().and_then(OsStr::to_str).unwrap()
    }

    /// Brings a file or a folder into the home, since the checkout may be closed to the user.
    pub fn stage(&self, source: impl AsRef<Path>) -> PathBuf {
        let source = source.as_ref();
        if guest::card().is_some() {
            return source.to_owned();
        }
        let staged = self.home().join(source.file_name().unwrap());
        if !staged.exists() && fs::hard_link(source, &staged).is_err() {
            // A copy written by this process could be held open by another thread's fork, and
            // would then refuse to run.
            let copied = Command::new("cp").arg("-a").arg(source).arg(&staged).status().unwrap();
            assert!(copied.success(), "cannot copy {}", source.display());
        }
        staged
    }

    /// A command outside `ferrule run`, with the fabric's user and environment.
    pub fn plain(&self, program: impl AsRef<OsStr>) -> Job<'_> {
        Job {
            fabric: self,
            run_flags: None,
            words: vec![program.as_ref().into()],
            env: Vec::new(),
            preloads: Vec::new(),
            served_by: None,
            limit: if guest::card().is_some() { LIMIT_IN_GUEST } else { DEFAULT_LIMIT },
        }
    }

    /// `ferrule SUBCOMMAND --fabric NAME`.
    pub fn tool(&self, subcommand: &str) -> Job<'_> {
        self.plain(self.ferrule()).args([subcommand, "--fabric", self.name()])
    }

    /// A command under `ferrule run`, which is expected to open the device.
    pub fn job(&self, program: impl AsRef<OsStr>) -> Job<'_> {
        let job = Job { run_flags: Some(Vec::new()), ..self.plain(program) };
        job.preload("witness").served_by(Some(self.provider))
    }

    /// One `CASE` of `programs/SOURCE.c`, under `ferrule run`.
    pub fn case(&self, source: &str, case: &str) -> Job<'_> {
        self.job(self.stage(program(source))).args([case])
    }

    /// The tool, where the user can run it.
    pub fn ferrule(&self) -> PathBuf {
        self.stage(env!("CARGO_BIN_EXE_ferrule"))
    }
}

/// A command that has not started yet.
#[derive(Clone)]
#[must_use]
pub struct Job<'a> {
    fabric: &'a Fabric,
    /// `None` outside `ferrule run`.
    run_flags: Option<Vec<OsString>>,
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    preloads: Vec<PathBuf>,
    served_by: Option<Provider>,
    limit: Duration,
}

impl<'a> Job<'a> {
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Options for `ferrule run` itself.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let all = self.run_flags.as_mut().expect("the job runs under `ferrule run`");
        all.extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Puts a program such as valgrind, with its options, in front of the command.
    pub fn under(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words.splice(..0, words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Preloads `programs/preload/NAME.c`.
    pub fn preload(mut self, name: &str) -> Self {
        self.preloads.push(self.fabric.stage(library(name)));
        self
    }

    /// Who must serve the device, if not the fabric's provider. `None`: nothing is seen to open it.
    pub fn served_by(self, served_by: Option<Provider>) -> Self {
        Self { served_by, ..self }
    }

    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    pub fn spawn(self) -> Process<'a> {
        let fabric = self.fabric;
        let mut command = match &self.run_flags {
            Some(_) if guest::card().is_some() => guest::command(fabric.provider, &self.words[0]),
            Some(flags) => {
                let mut run = clean_command(fabric.ferrule());
                run.args(["run", "--card", fabric.card.name(), "--fabric", fabric.name()]);
                run.args(["--provider", fabric.provider.name()]);
                run.args(rounds::conditions()).args(flags).arg("--").arg(&self.words[0]);
                run
            }
            None => clean_command(&self.words[0]),
        };
        command.args(&self.words[1..]).current_dir(fabric.home());
        let label = format!("{command:?}");

        command.env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
        for name in ["HOME", "TMPDIR", "FERRULE_TMPDIR"] {
            command.env(name, fabric.home());
        }
        if !self.preloads.is_empty() {
            command.env("LD_PRELOAD", env::join_paths(&self.preloads).unwrap());
        }
        command.envs(self.env);
        if let Some(user) = stand_in() {
            command.uid(user).gid(user);
        }
        Process::start(fabric, command, label, self.served_by, self.limit)
    }

    /// Runs to the end, whatever the exit status.
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs to the end, and asserts [`Output::passed`].
    #[track_caller]
    pub fn passes(self) -> Output {
        self.run().passed()
    }

    /// As [`Self::passes`], and the card found no fault with the provider, nor a buffer that the
    /// case changed in flight.
    #[track_caller]
    pub fn conforms(self) -> Output {
        let output = self.passes();
        assert!(!output.blames_the_provider(), "{output}");
        assert!(!output.stderr.contains("[buffer-changed]"), "{output}");
        output
    }
}
