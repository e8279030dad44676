//! Sets the two providers' results side by side.

use std::fmt::{self, Display, Formatter};
use std::process::Output;

use super::checks::Outcome;
use super::worker::Line;

const TITLE_WIDTH: usize = 46;
const CELL_WIDTH: usize = 14;

/// What one provider's process printed.
#[derive(Default)]
pub struct Column {
    facts: Vec<(String, String)>,
    results: Vec<(String, Outcome)>,
    stopped: Option<String>,
}

impl Column {
    pub fn from_output(output: &Output) -> Self {
        let mut column = Self::default();
        for text in String::from_utf8_lossy(&output.stdout).lines() {
            match serde_json::from_str(text) {
                Ok(Line::Fact(name, value)) => column.facts.push((name, value)),
                Ok(Line::Result(title, outcome)) => column.results.push((title, outcome)),
                Ok(Line::Stopped(reason)) => column.stopped = Some(reason),
                // The stock providers print their diagnostics on stdout.
                Err(_) => eprintln!("{text}"),
            }
        }
        if !output.status.success() {
            column.stopped = Some(format!("the test ended with {}", output.status));
        }
        column
    }

    fn cell(&self, index: usize) -> String {
        match self.results.get(index) {
            Some((_, Outcome::Passed(requests))) => format!("ok ({requests})"),
            Some((_, Outcome::Measured(text) | Outcome::Skipped(text))) => text.clone(),
            Some((_, Outcome::Failed(_))) => "FAILED".to_owned(),
            None => "not run".to_owned(),
        }
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        let failed = self.results.iter().filter_map(|(title, outcome)| match outcome {
            Outcome::Failed(reason) => Some(format!("{title}: {reason}")),
            _ => None,
        });
        failed.chain(self.stopped.clone())
    }
}

pub struct Report {
    pub stock: Column,
    pub ours: Column,
}

impl Report {
    /// What kept both providers from starting, such as there being no device.
    pub fn common_obstacle(&self) -> Option<&str> {
        let same = self.fuller().results.is_empty() && self.stock.stopped == self.ours.stopped;
        self.ours.stopped.as_deref().filter(|_| same)
    }

    pub fn passed(&self) -> bool {
        self.stock.failures().chain(self.ours.failures()).next().is_none()
    }

    fn fuller(&self) -> &Column {
        if self.stock.results.len() > self.ours.results.len() { &self.stock } else { &self.ours }
    }
}

fn row(out: &mut Formatter, title: &str, stock: &str, ours: &str) -> fmt::Result {
    writeln!(out, "{title:TITLE_WIDTH$} {stock:>CELL_WIDTH$} {ours:>CELL_WIDTH$}")
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "ferrule {} self-test", env!("CARGO_PKG_VERSION"))?;
        for (name, value) in &self.fuller().facts {
            writeln!(out, "{name}: {value}")?;
        }
        writeln!(out)?;
        row(out, "check (requests carried out)", "stock", "ferrule")?;
        for (index, (title, _)) in self.fuller().results.iter().enumerate() {
            row(out, title, &self.stock.cell(index), &self.ours.cell(index))?;
        }
        writeln!(out)?;
        for (name, column) in [("stock", &self.stock), ("ferrule", &self.ours)] {
            column.failures().try_for_each(|failure| writeln!(out, "{name}: {failure}"))?;
        }
        if self.passed() { writeln!(out, "Both providers passed.") } else { Ok(()) }
    }
}
