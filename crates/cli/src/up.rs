//! `ferrule up`: a fabric that lives without a command.

use std::process::ExitCode;

use ferrule_server::control::Order;

use crate::fabric::FabricArg;
use crate::fault::conditions;
use crate::run::outlet;
use crate::run::session::{Reporting, Session};
use crate::say::say;
use crate::{card, os};

/// Keep a fabric alive until interrupted, for programs that `ferrule env` sets up
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    card: card::Options,

    #[command(flatten)]
    fabric: FabricArg,

    #[command(flatten)]
    reporting: Reporting,

    #[command(flatten)]
    conditions: conditions::Options,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let conditions = args.conditions.conditions();
    // Its programs fail out of its sight.
    conditions::tell_seed(&conditions, false);
    let Session { control, relay, .. } =
        Session::start(&args.fabric, &args.card, &args.reporting, conditions, true)?;
    let sender = control.sender()?;
    os::on_stop_signal(move || {
        outlet::stop_waiting();
        // If the card has died, the relay says so.
        let _ = sender.send(&Order::FinishRun);
    });
    let name = &args.fabric.name;
    say(format!("fabric {name} is up; to join it: eval \"$(ferrule env --fabric={name})\""));
    Ok(args.reporting.verdict(relay.follow(control)?))
}
