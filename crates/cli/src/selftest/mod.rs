//! `ferrule selftest`: traffic on the stock provider and on ours, and a report.
//!
//! Each provider is tried in a process of its own, which prints a line of JSON for each result,
//! so a crash costs only the results that had not come yet.

mod checks;
mod end;
mod host;
mod pair;
mod peer;
mod report;
mod serve;
mod soak;
mod timing;
mod transfer;
mod worker;

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::libraries::Provider;
use crate::try_provider;
use host::Choice;
use report::{Column, Report};

/// Check a card with the stock provider and with Ferrule's, and print a report
///
/// It needs an active port, and runs in loopback unless it is given a peer. To try it without a
/// card: ferrule run -- ferrule selftest
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Then repeat the checks in several threads, for this long with each provider
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// Send to another host. COMMAND starts ferrule there, as in --peer 'ssh node2 ferrule'
    #[arg(long, value_name = "COMMAND", value_parser = not_blank)]
    peer: Option<String>,
    /// The peer's device [default: its first ConnectX-2/3 or InfiniHost]
    #[arg(long, value_name = "NAME", requires = "peer")]
    peer_device: Option<String>,
    /// The peer's port [default: its first active one]
    #[arg(long, value_name = "NUMBER", requires = "peer")]
    peer_port: Option<u8>,
    /// The entry of the peer's GID table [default: as --gid-index]
    #[arg(long, value_name = "INDEX", requires = "peer")]
    peer_gid_index: Option<u8>,
    /// Be the far host, with this provider.
    #[arg(long, hide = true)]
    serve: Option<Provider>,
    /// Be the process that has this provider loaded.
    #[arg(long, hide = true)]
    worker: Option<Provider>,
}

fn not_blank(command: &str) -> Result<String> {
    ensure!(!command.trim().is_empty(), "give a command, such as 'ssh node2 ferrule'");
    Ok(command.to_owned())
}

impl Args {
    fn peer_choice(&self) -> Choice {
        let gid_index = self.peer_gid_index.unwrap_or(self.choice.gid_index);
        Choice { device: self.peer_device.clone(), port: self.peer_port, gid_index }
    }
}

pub fn main(args: &Args) -> Result<()> {
    match (args.worker, args.serve) {
        (Some(provider), Some(_)) => serve::main(provider),
        (None, Some(provider)) => Err(worker(provider)?.exec()).context("cannot start the test"),
        (Some(provider), None) => {
            worker::main(args, provider);
            Ok(())
        }
        (None, None) => compare_providers(),
    }
}

fn compare_providers() -> Result<()> {
    let report = Report { stock: column(Provider::Stock)?, ours: column(Provider::Ferrule)? };
    if let Some(obstacle) = report.common_obstacle() {
        anyhow::bail!("{obstacle}");
    }
    write!(io::stdout(), "{report}").context("cannot print the report")?;
    ensure!(report.passed(), "the self-test failed");
    Ok(())
}

/// This command again, in a process that will load `provider`.
fn worker(provider: Provider) -> Result<Command> {
    let mut worker = Command::new(env::current_exe()?);
    worker.args(["selftest", "--worker", provider.name()]).args(env::args_os().skip(2));
    try_provider::select(&mut worker, provider)?;
    Ok(worker)
}

fn column(provider: Provider) -> Result<Column> {
    let output = worker(provider)?.stderr(Stdio::inherit()).output();
    Ok(Column::from_output(&output.context("cannot start the test")?))
}
