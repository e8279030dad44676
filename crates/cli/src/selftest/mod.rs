//! `ferrule selftest`: loopback traffic on the stock provider and on ours, and a report.
//!
//! Each provider is tried in a process of its own, which prints a line of JSON for each result,
//! so a crash costs only the results that had not come yet.

mod checks;
mod loopback;
mod report;
mod timing;
mod transfer;
mod worker;

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::libraries::{self, Provider};
use crate::try_provider;
use loopback::Choice;
use report::{Column, Report};

/// Check a card in loopback with the stock provider and with Ferrule's, and print a report
///
/// It needs an active port, and sends nothing to other machines. To try it without a card:
/// ferrule run -- ferrule selftest
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Be the process that tries this provider.
    #[arg(long, hide = true)]
    worker: Option<Provider>,
}

pub fn main(args: &Args) -> Result<()> {
    if let Some(provider) = args.worker {
        worker::main(&args.choice, provider);
        return Ok(());
    }
    let report = Report { stock: column(Provider::Stock)?, ours: column(Provider::Ferrule)? };
    if let Some(obstacle) = report.common_obstacle() {
        anyhow::bail!("{obstacle}");
    }
    write!(io::stdout(), "{report}").context("cannot print the report")?;
    ensure!(report.passed(), "the self-test failed");
    Ok(())
}

fn column(provider: Provider) -> Result<Column> {
    let name = provider.to_possible_value().context("the provider has no name")?;
    let mut worker = Command::new(env::current_exe()?);
    worker.args(["selftest", "--worker", name.get_name()]).args(env::args_os().skip(2));
    libraries::select_provider(&mut worker, provider, &try_provider::cached_folder()?);
    let output = worker.stderr(Stdio::inherit()).output().context("cannot start the test")?;
    Ok(Column::from_output(&output))
}
