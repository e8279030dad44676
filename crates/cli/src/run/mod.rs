//! `ferrule run`: a command, with the software card as its RDMA device.

mod outlet;
mod relay;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, thread};

use anyhow::{anyhow, ensure};
use ferrule_protocol::{FOLDER_VARIABLE, RUN_VARIABLE};
use ferrule_server::control::{Control, ControlError, Notice, Order, Wishes};
use ferrule_server::{Folder, limits};
use ferrule_transport::FindingKind;
use rustix::io::FdFlags;

use self::relay::Relay;
use crate::fabric::{BUILD, FABRIC_VARIABLE, FabricArg};
use crate::libraries::Provider;
use crate::{card, libraries, os};

/// These three are as in `env` and `timeout`.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
const STRICT_FAILURE: u8 = 3;

/// Run a command with the software card as its RDMA device
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    card: card::Options,

    /// The provider that drives the card
    #[arg(long, value_enum, ignore_case = true, default_value_t = Provider::Ferrule)]
    provider: Provider,

    #[command(flatten)]
    fabric: FabricArg,

    /// Write each command, doorbell, WQE and completion to FILE, as JSON Lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Exit with status 3 if the command succeeds but the card had a finding
    #[arg(long)]
    strict: bool,

    /// Neither print nor count findings of this name; may be repeated, or a list with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow: Vec<FindingKind>,

    /// Print no findings
    #[arg(long, short)]
    quiet: bool,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the software card runs only on x86_64, and this machine is {}",
        env::consts::ARCH
    );
    let folder = Folder::of(&args.fabric.name)?;
    let (mut control, setup) = card::join(&args.fabric.name, &folder, &args.card)?;
    if !args.quiet {
        warn_of_limits(&setup.limits);
    }
    let relay = Relay::new(folder.clone(), args.trace.as_deref(), args.quiet)?;
    let relay = relay.allowing(&args.allow).with_card_limits(setup.limits);
    let wishes = Wishes { trace: args.trace.is_some(), checks: args.strict || !args.quiet };
    let Notice::RunStarted(run) = control.ask(&Order::StartRun(wishes))? else {
        return Err(ControlError::Garbled.into());
    };
    let sender = control.sender()?;

    let lease = lease(&folder)?;
    let ward = os::Ward::spawn(command(args, &folder, run));
    drop(lease);
    let relay = thread::spawn(move || relay.follow(control));
    let status = match ward {
        Ok(ward) => ward.wait(outlet::stop_waiting)?,
        Err(error) => ExitStatus::from_raw(i32::from(refusal(&args.command[0], &error)) << 8),
    };

    if status.signal().is_some() {
        outlet::stop_waiting();
    }
    // If the card has died, the relay says so.
    let _ = sender.send(&Order::FinishRun);
    let findings = relay.join().map_err(|_| anyhow!("the relay of findings failed"))?;
    conclude(args, status, findings)
}

/// Only a privileged card can lift a hard limit or leave idle scheduling.
fn warn_of_limits(of_card: &[String]) {
    let own = limits::binding();
    let foreign: Vec<_> = of_card.iter().filter(|limit| !own.contains(limit)).cloned().collect();
    if !foreign.is_empty() {
        eprintln!(
            "ferrule: the card runs{}, which it inherited from the fabric's first run and may not \
             lift; start the fabric from a run without that, or choose another --fabric",
            card::under(&foreign)
        );
    }
}

/// A connection for the command's processes to inherit. It keeps the card running for those that
/// outlive the command, even before they have opened the device.
fn lease(folder: &Folder) -> anyhow::Result<OwnedFd> {
    let lease = ferrule_protocol::move_aside(Control::connect(folder, BUILD)?.0.into());
    rustix::io::fcntl_setfd(&lease, FdFlags::empty())?;
    Ok(lease)
}

fn command(args: &Args, folder: &Folder, run: u64) -> Command {
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    libraries::leave_enclosing_run(&mut command);
    command.env(FABRIC_VARIABLE, args.fabric.name.to_string());
    command.env(FOLDER_VARIABLE, folder.path()).env(RUN_VARIABLE, run.to_string());

    let libraries = card::library_folder(folder);
    libraries::select_preload(&mut command, &libraries);
    libraries::select_provider(&mut command, args.provider, &libraries);
    // The fault handler reads a doorbell's value from registers, which valgrind otherwise lets lag.
    libraries::prepend(&mut command, "VALGRIND_OPTS", " ", "--px-default=allregs-at-mem-access");
    // AddressSanitizer refuses to start behind a preloaded library, though ours leaves malloc alone.
    libraries::prepend(&mut command, "ASAN_OPTIONS", ":", "verify_asan_link_order=0");
    command
}

/// Says why the command did not start, and gives the status that a shell would.
pub fn refusal(program: &OsStr, error: &io::Error) -> u8 {
    eprintln!("ferrule: cannot run {}: {error}", program.display());
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }
}

/// The command's own failure comes first, then ours, then what `--strict` makes of the findings.
fn conclude(
    args: &Args,
    status: ExitStatus,
    findings: anyhow::Result<u64>,
) -> anyhow::Result<ExitCode> {
    if status.success() {
        let findings = findings?;
        if !args.strict || findings == 0 {
            return Ok(ExitCode::SUCCESS);
        }
        if !args.quiet {
            let plural = if findings == 1 { "" } else { "s" };
            eprintln!("ferrule: --strict: the card had {findings} finding{plural}");
        }
        return Ok(ExitCode::from(STRICT_FAILURE));
    }
    if let Err(error) = findings {
        outlet::say(&format!("ferrule: {error:#}\n"));
    }
    if let Some(signal) = status.signal() {
        os::die_by(signal);
    }
    // The first process of a container is immune to its own signals.
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(OWN_FAILURE)))
}
