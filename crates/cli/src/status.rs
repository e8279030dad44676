//! `ferrule status`: what is on a running fabric.

use std::io::{self, ErrorKind, Write};

use ferrule_server::control::{ControlError, Notice, Order};

use crate::fabric::FabricArg;

/// List a running fabric's ports, processes, QPs, CQs and counters
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    fabric: FabricArg,

    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let Notice::Status(text) = args.fabric.connect()?.ask(&Order::Status { json: args.json })?
    else {
        return Err(ControlError::Garbled.into());
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
