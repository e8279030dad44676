//! The process that runs the checks on one provider.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::checks::{self, Outcome};
use super::loopback::{Choice, Loopback};
use super::timing;
use crate::libraries::Provider;
use crate::verbs::Library;

#[derive(Serialize, Deserialize)]
pub enum Line {
    /// Something about the machine, for the report's heading.
    Fact(String, String),
    Result(String, Outcome),
    /// Why the rest could not run.
    Stopped(String),
}

fn print(line: &Line) {
    println!("{}", serde_json::to_string(line).expect("a line holds only text and numbers"));
}

pub fn main(choice: &Choice, provider: Provider) {
    if let Err(error) = run(choice, provider) {
        print(&Line::Stopped(format!("{error:#}")));
    }
}

fn run(choice: &Choice, provider: Provider) -> Result<()> {
    let library = Library::load()?;
    let (name, context) = choice.open(&library)?;
    let served_by = context.served_by();
    anyhow::ensure!(
        served_by.provider() == Some(provider),
        "{name} is served by {}; `ferrule doctor` may tell why",
        served_by.0.display()
    );
    let loopback = Loopback::new(&context, choice)?;

    let fact = |name: &str, value| print(&Line::Fact(name.to_owned(), value));
    fact("libibverbs", library.release().unwrap_or_else(|| library.file().display().to_string()));
    fact("device", format!("{name}, {}", loopback.device.describe()));
    fact("port", loopback.describe_port());

    let mut record = |title: String, outcome| print(&Line::Result(title, outcome));
    checks::run(&loopback, &mut record);
    timing::run(&loopback, &mut record);
    Ok(())
}
