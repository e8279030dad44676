//! What `ferrule run` and `ferrule up` share: a place on a fabric, and what the card reports to it.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use ferrule_server::control::{Conditions, Control, ControlError, Notice, Order, Wishes};
use ferrule_server::{Folder, limits};
use ferrule_transport::FindingKind;

use super::outlet::say;
use super::recording::Recordings;
use super::relay::{Relay, Summary};
use crate::card;
use crate::fabric::FabricArg;

const STRICT_FAILURE: u8 = 3;

#[derive(clap::Args)]
pub struct Reporting {
    /// Write each command, doorbell, WQE and completion to FILE, as JSON Lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Write the packets that the run sends and receives to FILE, for Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Exit with status 3 if nothing else fails but the card had a finding
    #[arg(long)]
    strict: bool,

    /// Neither print nor count findings of this name; may be repeated, or a list with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow: Vec<FindingKind>,

    /// Print no findings
    #[arg(long, short)]
    pub quiet: bool,
}

impl Reporting {
    /// The exit status, where nothing else has failed.
    pub fn verdict(&self, Summary { findings, .. }: Summary) -> ExitCode {
        if !self.strict || findings == 0 {
            return ExitCode::SUCCESS;
        }
        if !self.quiet {
            let plural = if findings == 1 { "" } else { "s" };
            say(&format!("ferrule: --strict: the card had {findings} finding{plural}\n"));
        }
        ExitCode::from(STRICT_FAILURE)
    }
}

pub struct Session {
    pub folder: Folder,
    pub run: u64,
    pub control: Control,
    pub relay: Relay,
}

impl Session {
    /// With `hosts`, the programs that `ferrule env` has set up report here.
    pub fn start(
        fabric: &FabricArg,
        card: &card::Options,
        Reporting { trace, pcap, strict, allow, quiet }: &Reporting,
        conditions: Conditions,
        hosts: bool,
    ) -> anyhow::Result<Self> {
        ensure!(
            cfg!(target_arch = "x86_64"),
            "the software card runs only on x86_64, and this machine is {}",
            env::consts::ARCH
        );
        let folder = Folder::of(&fabric.name)?;
        let mut recordings = Recordings::open(trace.as_deref(), pcap.as_deref())?;
        let (mut control, setup) = card::join(&fabric.name, &folder, card)?;
        if !quiet {
            warn_of_limits(&setup.limits);
        }
        recordings.begin()?;
        let relay = Relay::new(folder.clone(), recordings, *quiet);
        let relay = relay.allowing(allow).with_card_limits(setup.limits);
        let wishes = Wishes {
            trace: trace.is_some(),
            capture: pcap.is_some(),
            checks: *strict || !quiet,
            hosts,
            conditions,
        };
        let Notice::RunStarted(run) = control.ask(&Order::StartRun(wishes))? else {
            return Err(ControlError::Garbled.into());
        };
        Ok(Self { folder, run, control, relay })
    }
}

/// Only a privileged card can lift a hard limit or leave idle scheduling.
fn warn_of_limits(of_card: &[String]) {
    let own = limits::binding();
    let foreign: Vec<_> = of_card.iter().filter(|limit| !own.contains(limit)).cloned().collect();
    if !foreign.is_empty() {
        say(&format!(
            "ferrule: the card runs{}, which it inherited from the fabric's first run and may not \
             lift; start the fabric with `ferrule up` first, or choose another --fabric\n",
            card::under(&foreign)
        ));
    }
}
