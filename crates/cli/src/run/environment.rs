//! The variables that put a program on a fabric, and `ferrule env`, which prints them.

use std::env;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use ferrule_protocol::{FOLDER_VARIABLE, NO_RUN, NODE_VARIABLE, RUN_VARIABLE};
use ferrule_server::control::Order;
use ferrule_server::{Folder, PARENT_VARIABLE};

use crate::fabric::{FABRIC_VARIABLE, FabricArg};
use crate::libraries::Provider;
use crate::node::NodeArgs;
use crate::{card, libraries};

#[derive(clap::Args)]
pub struct Environment {
    /// The provider that drives the card
    #[arg(long, value_enum, ignore_case = true, default_value_t = Provider::Ferrule)]
    provider: Provider,

    #[command(flatten)]
    pub node: NodeArgs,
}

impl Environment {
    pub fn apply(&self, command: &mut Command, fabric: &FabricArg, folder: &Folder, run: u64) {
        libraries::leave_enclosing_run(command);
        command
            .env(FABRIC_VARIABLE, fabric.name.to_string())
            .env(NODE_VARIABLE, self.node.node.to_string());
        command.env(FOLDER_VARIABLE, folder.path()).env(RUN_VARIABLE, run.to_string());

        let libraries = card::library_folder(folder);
        libraries::select_preload(command, &libraries);
        libraries::select_provider(command, self.provider, &libraries);
        // The fault handler reads a doorbell's value from registers, which valgrind otherwise lets lag.
        libraries::prepend(command, "VALGRIND_OPTS", " ", "--px-default=allregs-at-mem-access");
        // AddressSanitizer refuses to start behind a preloaded library, though ours leaves malloc alone.
        libraries::prepend(command, "ASAN_OPTIONS", ":", "verify_asan_link_order=0");
    }
}

/// Print the environment variables that put a program on a running fabric
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    environment: Environment,

    #[command(flatten)]
    fabric: FabricArg,

    /// Print bare NAME=VALUE lines, for an IDE or an env file, instead of a shell's commands
    #[arg(long)]
    plain: bool,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    let node = args.environment.node.spec()?;
    args.fabric.connect()?.ask(&Order::JoinNode(node))?;
    let folder = Folder::of(&args.fabric.name)?;
    let mut settings = Command::new("");
    args.environment.apply(&mut settings, &args.fabric, &folder, NO_RUN);
    if let (Some(_), Some(parent)) = (env::var_os(PARENT_VARIABLE), folder.path().parent()) {
        settings.env(PARENT_VARIABLE, parent);
    }

    let mut text = Vec::new();
    for (name, value) in settings.get_envs() {
        let (name, value) = (name.as_bytes(), value.unwrap_or_default().as_bytes());
        if args.plain {
            anyhow::ensure!(!value.contains(&b'\n'), "{} holds a line end", name.escape_ascii());
            text.extend([name, b"=", value, b"\n"].concat());
        } else {
            let quoted = shlex::bytes::try_quote(value)?;
            text.extend([b"export ", name, b"=", &quoted[..], b"\n"].concat());
        }
    }
    Ok(io::stdout().write_all(&text)?)
}
