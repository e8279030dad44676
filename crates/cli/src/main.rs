//! The `ferrule` tool.

mod card;
mod decode;
mod fabric;
mod fault;
mod libraries;
mod os;
mod run;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Run RDMA programs on a software ConnectX or InfiniHost card
#[derive(Parser)]
#[command(name = "ferrule", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Status(status::Args),
    Fault(fault::Args),
    Decode(decode::Args),
    #[command(hide = true)]
    Card(card::Args),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => {
            run::main(&args).unwrap_or_else(|error| fail(&error, run::OWN_FAILURE))
        }
        Command::Status(args) => finish(status::main(&args)),
        Command::Fault(args) => finish(fault::main(&args)),
        Command::Decode(args) => {
            decode::main(&args).unwrap_or_else(|error| fail(&error, decode::UNREADABLE))
        }
        Command::Card(args) => finish(card::main(&args)),
    }
}

fn finish(outcome: Result<(), impl Into<anyhow::Error>>) -> ExitCode {
    outcome.map_or_else(|error| fail(&error.into(), 1), |()| ExitCode::SUCCESS)
}

fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    eprintln!("ferrule: {error:#}");
    ExitCode::from(status)
}
