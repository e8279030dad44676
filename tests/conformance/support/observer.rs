//! Watches a fabric's card from outside, as `ferrule status` and `/proc` show it.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Fabric, Job, Output, Process};

/// A run that does nothing, and so keeps the card and its counters for as long as it lives.
pub struct Observer<'a> {
    fabric: &'a Fabric,
    pub run: Process<'a>,
}

impl<'a> Observer<'a> {
    pub fn new(fabric: &'a Fabric) -> Self {
        let run =
            shell(fabric, "test -e /dev/infiniband; echo \"$FERRULE_FOLDER\"; exec cat").spawn();
        run.wait_for("\n");
        Self { fabric, run }
    }

    pub fn folder(&self) -> PathBuf {
        self.run.stdout().trim_end().into()
    }

    pub fn status(&self) -> Value {
        status_of(self.fabric)
    }

    pub fn counter(&self, name: &str) -> u64 {
        let status = self.status();
        status["counters"][name].as_u64().unwrap_or_else(|| panic!("no counter {name} in {status}"))
    }

    pub fn card(&self) -> Pid {
        card_of(self.fabric)
    }

    pub fn kill_card(&self) {
        kill_process(self.card(), Signal::KILL).unwrap();
    }

    /// The card's open descriptors, and its resident anonymous memory in KiB.
    pub fn footprint(&self) -> (usize, u64) {
        let card = PathBuf::from(format!("/proc/{}", self.card().as_raw_nonzero()));
        let status = fs::read_to_string(card.join("status")).unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let resident = resident.trim_end_matches("kB").trim().parse().unwrap();
        (fs::read_dir(card.join("fd")).unwrap().count(), resident)
    }

    pub fn end(self) -> Output {
        self.run.wait()
    }
}

fn status_of(fabric: &Fabric) -> Value {
    serde_json::from_str(&fabric.tool("status").args(["--json"]).passes().stdout).unwrap()
}

/// The process of a running card.
pub fn card_of(fabric: &Fabric) -> Pid {
    Pid::from_raw(status_of(fabric)["pid"].as_i64().unwrap().try_into().unwrap()).unwrap()
}

/// A shell script under `ferrule run` that opens no device.
pub fn shell<'a>(fabric: &'a Fabric, script: &str) -> Job<'a> {
    fabric.job("sh").args(["-c", script]).served_by(None)
}

/// The folders of fabrics that are in a test's home.
pub fn leftovers(fabric: &Fabric) -> Vec<PathBuf> {
    let entries = fs::read_dir(fabric.home()).unwrap().map(|entry| entry.unwrap());
    let folders =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("ferrule-"));
    folders.map(|entry| entry.path()).collect()
}
