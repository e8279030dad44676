//! `ferrule fault`: failures on demand, for testing a program's error paths.

use std::num::ParseIntError;

use ferrule_server::control::{Injection, Order};

use crate::fabric::FabricArg;

/// Take a port down or up, or fail a QP, on a running fabric
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    fabric: FabricArg,
    #[command(subcommand)]
    fault: Fault,
}

#[derive(Clone, Copy, clap::Subcommand)]
enum Fault {
    /// Take a port down, as if its cable were pulled
    PortDown { port: u8 },
    /// Bring a port up again
    PortUp { port: u8 },
    /// Put a QP in the error state, with a fatal event
    FailQp {
        /// Its number, in decimal or as 0x hex; `ferrule status` lists them
        #[arg(value_parser = parse_number)]
        qp: u32,
    },
}

fn parse_number(text: &str) -> Result<u32, ParseIntError> {
    let text = text.trim().to_ascii_lowercase();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16))
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let injection = match args.fault {
        Fault::PortDown { port } => Injection::Port { number: port, up: false },
        Fault::PortUp { port } => Injection::Port { number: port, up: true },
        Fault::FailQp { qp } => Injection::FailQp { number: qp },
    };
    args.fabric.connect()?.ask(&Order::Inject(injection))?;
    Ok(())
}
