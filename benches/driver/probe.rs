//! Builds the tool and the C probe, and runs one probe on a software card of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};

use crate::rows::Subject;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/probe");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const C_FLAGS: &str = "-std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -pthread -rdynamic";

pub struct Programs {
    ferrule: PathBuf,
    probe: PathBuf,
}

impl Programs {
    pub fn build() -> Result<Self> {
        let ferrule = Path::new(SCRATCH).with_file_name("release").join("ferrule");
        let mut cargo = Command::new(env!("CARGO"));
        run(cargo.args(["build", "--release", "--workspace"]))?;

        let probe = Path::new(SCRATCH).join("probe");
        let mut sources: Vec<_> =
            fs::read_dir(SOURCES)?.flatten().map(|file| file.path()).collect();
        sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
        sources.sort();
        let mut cc = Command::new("cc");
        run(cc.args(C_FLAGS.split(' ')).args(sources).args(["-libverbs", "-o"]).arg(&probe))?;
        Ok(Self { ferrule, probe })
    }
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// A probe that has set its workload up, and sleeps until it is asked for a number.
pub struct Probe {
    child: Child,
    answers: BufReader<ChildStdout>,
    /// Its stderr, which matters only if it fails: some workloads draw findings on purpose.
    log: PathBuf,
}

impl Probe {
    pub fn start(programs: &Programs, subject: &Subject) -> Result<Self> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let fabric = format!("bench-{}-{}", process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let log = Path::new(SCRATCH).join(&fabric).with_extension("log");
        let mut child = Command::new(&programs.ferrule)
            .args(["run", "--card", subject.card, "--provider", subject.provider])
            .args(["--fabric", &fabric])
            .args(subject.quiet.then_some("--quiet"))
            .arg("--")
            .arg(&programs.probe)
            .args(subject.workload.split(' '))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn()
            .with_context(|| format!("cannot start {}", programs.ferrule.display()))?;
        let answers = BufReader::new(child.stdout.take().context("the probe has no stdout")?);

        let mut probe = Self { child, answers, log };
        let loaded = probe.answer()?;
        ensure!(loaded == subject.provider, "wanted {}, but {loaded} loaded", subject.provider);
        Ok(probe)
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
            let status = self.child.wait()?;
            bail!("the probe ended with {status}\n{}", fs::read_to_string(&self.log)?.trim_end());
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
