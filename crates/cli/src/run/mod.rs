//! `ferrule run`: a command, with the software card as its RDMA device.

pub mod environment;
pub mod outlet;
mod recording;
mod relay;
pub mod session;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, thread};

use anyhow::anyhow;
use ferrule_protocol::{
    DEVICE_PAGE_MARK, DEVICE_PAGE_MARK_AT, FOLDER_VARIABLE, RUN_VARIABLE, UNUSED_MARK,
};
use ferrule_server::Folder;
use ferrule_server::control::{Conditions, Control, Order};
use rustix::io::FdFlags;

use self::environment::Environment;
use self::relay::Summary;
use self::session::{Reporting, Session};
use crate::fabric::{BUILD, FabricArg};
use crate::fault::conditions;
use crate::{card, os};

/// These three are as in `env` and `timeout`.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

const UNUSED: &str = "\
ferrule: the run ended and nothing opened the device
  a program finds it only as the run's own user, and with the run's LD_PRELOAD and FERRULE_ variables
  a script that sets LD_PRELOAD must add to it; sudo, ssh, `env -i` and static programs go without it
";

/// Run a command with the software card as its RDMA device
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    card: card::Options,

    #[command(flatten)]
    environment: Environment,

    #[command(flatten)]
    fabric: FabricArg,

    #[command(flatten)]
    reporting: Reporting,

    /// Start the command in gdb, which stops at breakpoints and crashes but not at doorbells
    #[arg(long)]
    gdb: bool,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    conditions: conditions::Options,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let node = args.environment.node.spec()?;
    let conditions = args.conditions.conditions();
    let Session { folder, run, mut control, relay } =
        Session::start(&args.fabric, &args.card, &args.reporting, conditions.clone(), false)?;
    control.ask(&Order::JoinNode(node))?;
    let sender = control.sender()?;
    // An enclosing run's device has not been missed, if a program has asked for another.
    if let (Some(outer), Ok(run)) = (env::var_os(FOLDER_VARIABLE), env::var(RUN_VARIABLE)) {
        let _ = fs::remove_file(Path::new(&outer).join(format!("{UNUSED_MARK}{run}")));
    }
    File::create(folder.unused_mark(run))?;
    let mut command = command(args);
    args.environment.apply(&mut command, &args.fabric, &folder, run);
    let program = command.get_program().to_owned();

    let lease = lease(&folder)?;
    let ward = os::Ward::spawn(command);
    drop(lease);
    let relay = thread::spawn(move || relay.follow(control));
    let status = match ward {
        Ok(ward) => {
            let status = ward.wait(outlet::stop_waiting)?;
            if status.signal().is_some() {
                outlet::stop_waiting();
            }
            if folder.unused_mark(run).exists() && !args.reporting.quiet {
                outlet::say(UNUSED);
            }
            status
        }
        Err(error) => ExitStatus::from_raw(i32::from(refusal(&program, &error)) << 8),
    };
    let _ = fs::remove_file(folder.unused_mark(run));

    // If the card has died, the relay says so.
    let _ = sender.send(&Order::FinishRun);
    let summary = relay.join().map_err(|_| anyhow!("the relay of findings failed"))?;
    conclude(args, &conditions, status, summary)
}

/// A connection for the command's processes to inherit. It keeps the card running for those that
/// outlive the command, even before they have opened the device.
fn lease(folder: &Folder) -> anyhow::Result<OwnedFd> {
    let lease = ferrule_protocol::move_aside(Control::connect(folder, BUILD)?.0.into());
    rustix::io::fcntl_setfd(&lease, FdFlags::empty())?;
    Ok(lease)
}

fn command(args: &Args) -> Command {
    let (mut command, arguments) = match args.gdb {
        true => (gdb(), &args.command[..]),
        false => (Command::new(&args.command[0]), &args.command[1..]),
    };
    command.args(arguments);
    command
}

/// gdb, told to stop at each SIGSEGV but those on a page that has the preload library's mark.
fn gdb() -> Command {
    const SEGV_ACCERR: u8 = 2;
    let page = "((unsigned long) $_siginfo._sifields._sigfault.si_addr & ~0xfffUL)";
    let condition = format!(
        "with language c -- condition $bpnum $_siginfo.si_code != {SEGV_ACCERR} \
         || *(unsigned long *) ({page} + {DEVICE_PAGE_MARK_AT}) != {DEVICE_PAGE_MARK:#x}"
    );
    let mut gdb = Command::new("gdb");
    for setting in ["handle SIGSEGV nostop noprint pass", "catch signal SIGSEGV", &condition] {
        gdb.args(["-ex", setting]);
    }
    gdb.args(["-quiet", "--args"]);
    gdb
}

/// Says why the command did not start, and gives the status that a shell would.
pub fn refusal(program: &OsStr, error: &io::Error) -> u8 {
    eprintln!("ferrule: cannot run {}: {error}", program.display());
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }
}

/// The command's own failure comes first, then ours, then what `--strict` makes of the findings.
fn conclude(
    args: &Args,
    conditions: &Conditions,
    status: ExitStatus,
    summary: anyhow::Result<Summary>,
) -> anyhow::Result<ExitCode> {
    let met_loss = summary.as_ref().is_ok_and(|summary| summary.met_loss);
    if status.success() {
        let verdict = summary.map(|summary| args.reporting.verdict(summary));
        if verdict.as_ref().ok() != Some(&ExitCode::SUCCESS) {
            conditions::tell_seed(conditions, met_loss);
        }
        return verdict;
    }
    conditions::tell_seed(conditions, met_loss);
    if let Err(error) = summary {
        outlet::say(&format!("ferrule: {error:#}\n"));
    }
    if let Some(signal) = status.signal() {
        os::die_by(signal);
    }
    // The first process of a container is immune to its own signals.
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(OWN_FAILURE)))
}
