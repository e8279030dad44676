//! Starting a fabric's card, which is this program again, as the hidden `ferrule card`.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, panic, thread};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrule_kernel::{Card, Commands, Config};
use ferrule_server::control::{Control, ControlError, Setup};
use ferrule_server::{FabricName, Folder, limits};

use crate::fabric::{BUILD, FabricArg};
use crate::{libraries, os};

/// How long to keep trying while other runs start or end the fabric's card.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

// What a fabric is started with. An option that is left out agrees with any running card.
#[derive(clap::Args)]
pub struct Options {
    /// The card to play [default: connectx3, or the one that the fabric has]
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(Card::ALL.map(Card::name)).try_map(|name| name.parse::<Card>()))]
    card: Option<Card>,

    /// How the kernel takes commands [default: ioctl]
    #[arg(long, ignore_case = true, value_name = "CALL", value_parser = PossibleValuesParser::new(["ioctl", "write"]).map(|name| name.to_lowercase()))]
    commands: Option<String>,

    /// The size of a ConnectX-3's completion entries: 32, 64, 128 or 256 [default: 64]
    #[arg(long, value_name = "BYTES")]
    cqe_size: Option<u32>,
}

#[derive(clap::Args)]
#[group(id = "card_process")]
pub struct Args {
    #[command(flatten)]
    fabric: FabricArg,
    #[command(flatten)]
    options: Options,
}

impl Options {
    fn config(&self) -> Config {
        let by_write = self.commands.as_deref() == Some("write");
        let commands = if by_write { Commands::Write } else { Commands::Ioctl };
        Config { card: self.card.unwrap_or_default(), commands, cqe_size: self.cqe_size }
    }

    /// The options that were given, each with its value.
    fn given(&self) -> [Option<(&'static str, String)>; 3] {
        [
            self.card.map(|card| ("--card", card.to_string())),
            self.commands.clone().map(|commands| ("--commands", commands)),
            self.cqe_size.map(|size| ("--cqe-size", size.to_string())),
        ]
    }

    fn agree_with(&self, fabric: &FabricName, setup: &Setup) -> anyhow::Result<()> {
        let running = [setup.card.clone(), setup.commands.clone(), setup.cqe_size.to_string()];
        for (given, running) in self.given().into_iter().zip(running) {
            let Some((option, wanted)) = given else { continue };
            ensure!(
                wanted == running,
                "fabric {fabric} is running with {option} {running}, not {wanted}; choose another --fabric"
            );
        }
        Ok(())
    }
}

/// Where a card keeps the libraries that its programs load.
pub fn library_folder(folder: &Folder) -> PathBuf {
    folder.path().join("lib")
}

/// Connects to the fabric's card, starting one if none is running.
pub fn join(
    fabric: &FabricName,
    folder: &Folder,
    options: &Options,
) -> anyhow::Result<(Control, Setup)> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let outcome = match Control::connect(folder, BUILD) {
            Err(ControlError::Gone) => start(fabric, options)?,
            outcome => outcome,
        };
        if !matches!(outcome, Err(ControlError::Gone)) {
            let (control, setup) = outcome?;
            options.agree_with(fabric, &setup)?;
            return Ok((control, setup));
        }
        let path = folder.path().display();
        ensure!(Instant::now() < deadline, "{path} is locked by a card that does not answer");
        thread::sleep(RETRY_INTERVAL);
    }
}

/// The words that add a card's limits to a sentence about its failure.
pub fn under(limits: &[String]) -> String {
    if limits.is_empty() { String::new() } else { format!(" under {}", limits.join(", ")) }
}

/// The new card's standard input is its first connection, so it never lacks a user. If another
/// card has the folder, the new one hangs up and ends.
fn start(
    fabric: &FabricName,
    options: &Options,
) -> anyhow::Result<Result<(Control, Setup), ControlError>> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(env::current_exe()?);
    command.arg("card").arg(format!("--fabric={fabric}"));
    for (option, value) in options.given().into_iter().flatten() {
        command.args([option, &value]);
    }
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    command.env_remove("LD_PRELOAD");
    let mut card = command.spawn().context("cannot start the card")?;
    drop(command);

    let outcome = Control::greeted(ours, BUILD);
    if matches!(outcome, Err(ControlError::Gone)) {
        let status = card.wait()?;
        let limits = under(&limits::binding());
        ensure!(status.success(), "the card failed to start{limits} ({status})");
    }
    Ok(outcome)
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let folder = Folder::of(&args.fabric.name)?;
    os::become_daemon()?;
    let report = folder.crash_report();
    panic::set_hook(Box::new(move |panic| drop(fs::write(&report, panic.to_string()))));

    let first_user = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(fs::File::open("/dev/null")?)?;
    let furnish = || {
        let libraries = library_folder(&folder);
        fs::create_dir(&libraries)?;
        libraries::write_preload(&libraries)?;
        libraries::write_provider(&libraries)
    };
    Ok(ferrule_server::serve(&folder, args.options.config(), BUILD, first_user, furnish)?)
}
