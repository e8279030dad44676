//! `ferrule pci`: the software card as a PCI function, for a virtual machine.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use ferrule_kernel::NodeName;
use ferrule_server::control::{Conditions, Order, Plug};
use rustix::fs::Mode;

use crate::fabric::FabricArg;
use crate::run::outlet;
use crate::run::session::{Reporting, Session};
use crate::{card, os};

/// Serve a ConnectX to a virtual machine over vfio-user, until interrupted
#[derive(clap::Args)]
#[command(mut_arg("commands", |commands| commands.hide(true)))]
pub struct Args {
    /// The Unix socket to create, for the VMM to connect to
    socket: PathBuf,

    #[command(flatten)]
    card: card::Options,

    #[command(flatten)]
    fabric: FabricArg,

    /// The guest's name on the fabric [default: the first of guest1, guest2, ... that is free]
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,

    /// Leave InfiniBand ports in INIT, for a subnet manager in the guest to bring up
    #[arg(long)]
    subnet_manager: bool,

    #[command(flatten)]
    reporting: Reporting,
}

/// A socket's file, which is removed on drop unless something else has taken its place.
struct SocketFile<'a> {
    path: &'a Path,
    inode: u64,
}

impl Drop for SocketFile<'_> {
    fn drop(&mut self) {
        if fs::symlink_metadata(self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(self.path);
        }
    }
}

/// Replaces a socket that a killed server has left behind, and nothing else.
fn listen(path: &Path) -> anyhow::Result<(UnixListener, SocketFile<'_>)> {
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            bail!("it exists, and is not a socket");
        }
        match UnixStream::connect(path) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            _ => bail!("another program is listening there"),
        }
    }
    // Whoever connects is on the fabric, so only its user may at first.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let listener = UnixListener::bind(path)?;
    Ok((listener, SocketFile { path, inode: fs::symlink_metadata(path)?.ino() }))
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let Session { mut control, relay, .. } =
        Session::start(&args.fabric, &args.card, &args.reporting, Conditions::default(), false)?;
    control
        .ask(&Order::Plug(Plug { node: args.node.clone(), subnet_manager: args.subnet_manager }))?;

    let sender = control.sender()?;
    os::on_stop_signal(move || {
        outlet::stop_waiting();
        // If the card has died, the relay says so.
        let _ = sender.send(&Order::FinishRun);
    });
    // The socket comes last, so that whoever waits for it finds the card ready.
    let (listener, _file) = listen(&args.socket)
        .with_context(|| format!("cannot create the socket {}", args.socket.display()))?;
    control.send_with(&Order::Listen, &[listener.as_fd()])?;
    drop(listener);
    Ok(args.reporting.verdict(relay.follow(control)?))
}
