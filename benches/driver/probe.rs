//! Builds the tool and the C probe, and runs probes on software cards.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};

use crate::rows::{Row, Unit};
use crate::shapes::is_infinihost;

const SOURCES: &str = "benches/probe";
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const C_FLAGS: &str = "-std=gnu11 -D_GNU_SOURCE -O2 -g -pthread -rdynamic \
                       -Wall -Wextra -Wno-missing-field-initializers -Werror";

#[derive(Clone, PartialEq)]
pub enum Provider {
    Stock,
    /// The one that the tool carries.
    Ferrule,
    File(PathBuf),
}

/// A provider, and the tool whose software card it runs on.
#[derive(Clone)]
pub struct Build {
    pub name: String,
    pub tool: PathBuf,
    pub provider: Provider,
}

pub fn build_tool() -> Result<PathBuf> {
    run(Command::new(env!("CARGO")).args(["build", "--release", "--package", "ferrule-cli"]))?;
    Ok(Path::new(SCRATCH).with_file_name("release").join("ferrule"))
}

/// The program is named after its sources, so it is compiled again only when they change.
pub fn build_probe() -> Result<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(SOURCES)?.flatten().map(|file| file.path()).collect();
    files.sort();
    let mut hasher = DefaultHasher::new();
    (C_FLAGS, files.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?).hash(&mut hasher);
    let probe = Path::new(SCRATCH).join(format!("probe-{:016x}", hasher.finish()));
    if !probe.exists() {
        fs::create_dir_all(SCRATCH)?;
        files.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
        let mut cc = Command::new("cc");
        run(cc.args(C_FLAGS.split(' ')).args(files).args(["-libverbs", "-o"]).arg(&probe))?;
    }
    Ok(probe)
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Where stock lacks a feature, it does the same work without it.
fn stock_lacks(card: &str, word: &str) -> bool {
    matches!(word, "wr_api" | "thread_domain") || (word == "extended_cq" && is_infinihost(card))
}

/// A software card that runs until this is dropped.
pub struct Fabric {
    name: String,
    build: Build,
    /// A run of `cat`, which ends when its stdin is closed.
    keeper: Child,
}

impl Fabric {
    pub fn start(build: &Build, card: &str) -> Result<Self> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("bench-{}-{}", process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let mut keeper = Command::new(&build.tool)
            .args(["run", "--quiet", "--card", card, "--fabric", &name, "--", "cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", build.tool.display()))?;
        // The echo shows that the card is up.
        writeln!(keeper.stdin.as_ref().context("cat has no stdin")?)?;
        let echo = keeper.stdout.as_mut().context("cat has no stdout")?.read_exact(&mut [0]);
        echo.with_context(|| format!("{} did not start a card", build.tool.display()))?;
        Ok(Self { name, build: build.clone(), keeper })
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let _ = self.keeper.wait();
    }
}

/// A probe that sets its workload up, and then sleeps until it is asked for a number.
pub struct Probe {
    child: Child,
    answers: BufReader<ChildStdout>,
    /// Its stderr, which matters only if it fails: some workloads draw findings on purpose.
    log: PathBuf,
    build: Build,
}

impl Probe {
    /// Returns at once, so that several can set up together. Call `await_ready` next.
    pub fn start(program: &Path, fabric: &Fabric, row: &Row, workload: &str) -> Result<Self> {
        let build = &fabric.build;
        let log = Path::new(SCRATCH).join(&fabric.name).with_extension("log");
        let (provider, library) = match &build.provider {
            Provider::Stock => ("stock", Path::new("")),
            Provider::Ferrule => ("ferrule", Path::new("")),
            Provider::File(library) => ("stock", library.as_path()),
        };
        let lacks = |word| build.provider == Provider::Stock && stock_lacks(row.card, word);
        let mut child = Command::new(&build.tool)
            .args(["run", "--provider", provider, "--fabric", &fabric.name])
            // The card's checks would only slow the set-up of a row that leaves the card out.
            .args((row.unit == Unit::Nanoseconds).then_some("--quiet"))
            .arg("--")
            .args([program, library])
            .args(workload.split(',').filter(|word| !word.is_empty() && !lacks(word)))
            .env("PROBE_TOOL", &build.tool)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("the probe has no stdout")?);
        Ok(Self { child, answers, log, build: build.clone() })
    }

    pub fn await_ready(&mut self) -> Result<()> {
        let loaded = PathBuf::from(self.answer()?);
        let is_ours = loaded.ends_with("libferrule.so");
        let is_right = match &self.build.provider {
            Provider::Stock => !is_ours,
            Provider::Ferrule => is_ours,
            Provider::File(library) => loaded == *library,
        };
        ensure!(is_right, "wanted {}, but {} served the device", self.build.name, loaded.display());
        Ok(())
    }

    pub fn sample(&mut self) -> Result<f64> {
        self.ask("sample")
    }

    pub fn instructions(&mut self) -> Result<f64> {
        self.ask("instructions")
    }

    fn ask(&mut self, command: &str) -> Result<f64> {
        writeln!(self.child.stdin.as_ref().context("the probe has no stdin")?, "{command}")?;
        Ok(self.answer()?.parse()?)
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            let (status, log) = (self.child.wait()?, fs::read_to_string(&self.log)?);
            bail!("the probe on {} ended with {status}\n{}", self.build.name, log.trim_end());
        }
        Ok(line.trim_end().to_owned())
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // Waiting closes the probe's stdin, which ends it.
        let _ = self.child.wait();
        let _ = fs::remove_file(&self.log);
    }
}
