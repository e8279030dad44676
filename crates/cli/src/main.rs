//! The `ferrule` tool.

mod card;
mod decode;
mod doctor;
mod fabric;
mod fault;
mod generate;
mod install;
mod libraries;
mod node;
mod os;
mod pci;
mod releases;
mod run;
mod say;
mod selftest;
mod status;
mod try_provider;
mod up;
mod verbs;

// With `verbs::abi`, these are the provider's declarations of `verbs.h`. Nothing may link it.
#[allow(dead_code, reason = "the provider uses the rest")]
#[path = "../../../src/completion.rs"]
mod completion;
#[allow(dead_code, reason = "the provider uses the rest")]
#[path = "../../../src/endian.rs"]
mod endian;
#[allow(dead_code, reason = "the provider uses the rest")]
#[path = "../../../src/request/values.rs"]
mod request;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Run RDMA programs on a software ConnectX or InfiniHost card, or use Ferrule on a real one
#[derive(Parser)]
#[command(name = "ferrule", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Up(up::Args),
    Env(run::environment::Args),
    Pci(pci::Args),
    Status(status::Args),
    Fault(fault::Args),
    Decode(decode::Args),
    Doctor(doctor::Args),
    Selftest(selftest::Args),
    Try(try_provider::Args),
    Install(install::InstallArgs),
    Uninstall(install::UninstallArgs),
    Generate(generate::Args),
    #[command(hide = true)]
    Card(card::Args),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => {
            run::main(&args).unwrap_or_else(|error| fail(&error, run::OWN_FAILURE))
        }
        Command::Up(args) => up::main(&args).unwrap_or_else(|error| fail(&error, run::OWN_FAILURE)),
        Command::Env(args) => finish(run::environment::main(&args)),
        Command::Pci(args) => {
            pci::main(&args).unwrap_or_else(|error| fail(&error, run::OWN_FAILURE))
        }
        Command::Status(args) => finish(status::main(&args)),
        Command::Fault(args) => finish(fault::main(&args)),
        Command::Decode(args) => {
            decode::main(&args).unwrap_or_else(|error| fail(&error, decode::UNREADABLE))
        }
        Command::Doctor(args) => finish(doctor::main(&args)),
        Command::Selftest(args) => finish(selftest::main(&args)),
        Command::Try(args) => {
            try_provider::main(&args).unwrap_or_else(|error| fail(&error, run::OWN_FAILURE))
        }
        Command::Install(args) => match install::install(&args) {
            Err(error) if error.is::<releases::Unserved>() => fail(&error, install::UNSERVED),
            outcome => finish(outcome),
        },
        Command::Uninstall(args) => finish(install::uninstall(&args)),
        Command::Generate(args) => finish(generate::main(&args, Cli::command())),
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
