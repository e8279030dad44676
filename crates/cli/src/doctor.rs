//! `ferrule doctor`: what a verbs program would find on this machine, and how to fix what is wrong.

use std::io::ErrorKind;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use ferrule_protocol::FOLDER_VARIABLE;
use rustix::process::{Resource, getrlimit};

use crate::install::{self, State};
use crate::libraries::{PROVIDER_VARIABLE, Provider};
use crate::releases;
use crate::say::say;
use crate::verbs::{self, Context, Device, Library};

const KERNEL_DEVICES: &str = "/sys/class/infiniband";
const VERBS_MODULE: &str = "/sys/class/infiniband_verbs";
const MIB: u64 = 1 << 20;
/// Less than this stops common programs, MPI among them.
const ENOUGH_MEMLOCK: u64 = 64 * MIB;
const RAISE_MEMLOCK: &str = "add `* - memlock unlimited` to /etc/security/limits.conf and log in \
    again, or give a service LimitMEMLOCK=infinity";
const PERFTEST: [&str; 2] = [
    "its 2026 releases (version 6.28 on) stop on any Mellanox card but mlx5, with either provider:",
    "\"Failed to query device capabilities\". Use an earlier release, such as Debian 12's",
];
const PACKAGES: &str = "libibverbs1 and ibverbs-providers on Debian, libibverbs on Fedora";

/// Show the libibverbs release, the devices and their providers, and how to fix what is wrong
///
/// The exit status is 1 if something needs fixing.
#[derive(clap::Args)]
pub struct Args {}

#[derive(Default)]
struct Examination {
    problems: u32,
    /// Whether `ferrule install` is in effect, and nothing in the environment overrides it.
    expects_ours: bool,
}

fn show(subject: &str, text: impl AsRef<str>) {
    say(format!("{subject:12} {}", text.as_ref()));
}

fn wants_stock() -> bool {
    env::var(PROVIDER_VARIABLE).is_ok_and(|name| name.trim().eq_ignore_ascii_case("stock"))
}

pub fn main(_: &Args) -> Result<()> {
    let mut examination = Examination::default();
    show("ferrule", env!("CARGO_PKG_VERSION"));
    examination.installation();
    if wants_stock() {
        show("", format!("{PROVIDER_VARIABLE}=stock leaves every device to the stock provider"));
    }
    let has_devices = examination.library().is_some_and(|library| examination.devices(&library));
    examination.memlock(has_devices && env::var_os(FOLDER_VARIABLE).is_none());
    show("perftest", PERFTEST[0]);
    show("", PERFTEST[1]);
    ensure!(examination.problems == 0, "problems found: {}", examination.problems);
    Ok(())
}

impl Examination {
    fn problem(&mut self, what: impl AsRef<str>, fix: impl AsRef<str>) {
        self.problems += 1;
        show("  problem:", what);
        show("  fix:", fix);
    }

    fn installation(&mut self) {
        // sudo does not search the folder that `cargo install` uses.
        let tool = env::current_exe().unwrap_or("ferrule".into());
        let tool = tool.to_string_lossy();
        let install = format!("sudo {} install", shlex::try_quote(&tool).unwrap_or_default());
        match install::state() {
            Ok(State::Absent) => show("installed", format!("no (`{install}` switches to Ferrule)")),
            Ok(State::Complete(folder)) => {
                show("installed", folder.to_string_lossy());
                self.expects_ours = env::var_os("RDMAV_DRIVERS").is_none() && !wants_stock();
            }
            Ok(State::Stale(folder)) => {
                show("installed", folder.to_string_lossy());
                self.problem("it is another build, or has been changed", install);
            }
            Err(error) => {
                show("installed", "unknown");
                self.problem(format!("{error:#}"), format!("correct that, then: {install}"));
            }
        }
    }

    fn library(&mut self) -> Option<Library> {
        let library = match Library::load() {
            Ok(library) => library,
            Err(error) => {
                show("libibverbs", "missing");
                self.problem(
                    format!("{:#}", anyhow::Error::new(error)),
                    format!("install {PACKAGES}"),
                );
                return None;
            }
        };
        let release = library.release();
        let shown = release.as_deref().unwrap_or("unknown");
        show("libibverbs", format!("release {shown}, {}", library.file().display()));
        if let Ok(Err(unserved)) = fs::read(library.file()).map(|file| releases::check(&file)) {
            self.problem(
                unserved.to_string(),
                "upgrade whichever of Ferrule and libibverbs is behind",
            );
        }
        Some(library)
    }

    /// Returns whether there are any.
    fn devices(&mut self, library: &Library) -> bool {
        // Listing fails where the kernel has no verbs support; sysfs tells that case apart.
        let devices = library.devices().unwrap_or_default();
        devices.iter().for_each(|device| self.device(device));

        let in_kernel = fs::read_dir(KERNEL_DEVICES).into_iter().flatten().flatten();
        let mut unclaimed: Vec<_> = in_kernel.map(|entry| entry.file_name()).collect();
        unclaimed.retain(|name| devices.iter().all(|device| *name != *device.name));
        for name in &unclaimed {
            show(&name.to_string_lossy(), "known to the kernel, but not to libibverbs");
            if Path::new(VERBS_MODULE).exists() {
                self.problem("no provider claims it", format!("install {PACKAGES}"));
            } else {
                self.problem("the kernel's verbs module is not loaded", "sudo modprobe ib_uverbs");
            }
        }
        let any = !devices.is_empty() || !unclaimed.is_empty();
        if !any {
            show("devices", "none (`ferrule run -- COMMAND` gives a program the software card)");
            show("", "if a card is fitted, load its driver: sudo modprobe mlx4_ib, or ib_mthca");
        }
        any
    }

    fn device(&mut self, device: &Device) {
        let Err(error) = device.open().and_then(|context| self.describe(&device.name, &context))
        else {
            return;
        };
        show(&device.name, "cannot be used");
        let fix = match error.cause.kind() {
            ErrorKind::PermissionDenied => "allow reading and writing /dev/infiniband/uverbs*",
            ErrorKind::NotFound => {
                "create /dev/infiniband: install rdma-core, or pass it to the container"
            }
            _ => "look for the driver's message in dmesg",
        };
        self.problem(error.to_string(), fix);
    }

    fn describe(&mut self, name: &str, context: &Context) -> verbs::Result<()> {
        let attributes = context.attributes()?;
        show(name, attributes.describe());
        let file = context.served_by();
        let provider = match file.provider() {
            Some(Provider::Ferrule) => "Ferrule",
            Some(Provider::Stock) => "the stock provider",
            None => "the provider of another family",
        };
        show("", format!("served by {provider}, {}", file.0.display()));
        if self.expects_ours && file.provider() == Some(Provider::Stock) {
            self.problem(
                "Ferrule is installed, but did not take this device",
                "see any message above, and whether LD_LIBRARY_PATH brings another libibverbs",
            );
        }
        self.ports(context, attributes.phys_port_cnt)
    }

    fn ports(&mut self, context: &Context, count: u8) -> verbs::Result<()> {
        let mut any_active = false;
        for number in 1..=count {
            let port = context.port(number)?;
            let state = if port.is_active() { "active" } else { "not active" };
            show("", format!("port {number}: {}, {state}", port.link()));
            any_active |= port.is_active();
        }
        if !any_active {
            let fix = "check the cable; InfiniBand also needs a subnet manager, such as opensm";
            self.problem("no port is active", fix);
        }
        Ok(())
    }

    /// Only a real card pins memory, and the limit does not bind root.
    fn memlock(&mut self, has_real_card: bool) {
        let Some(limit) = getrlimit(Resource::Memlock).current else {
            return show("memlock", "unlimited");
        };
        show("memlock", format!("{} KiB", limit / 1024));
        if limit >= ENOUGH_MEMLOCK || rustix::process::geteuid().is_root() {
            return;
        }
        if has_real_card {
            self.problem("queues and registered memory will soon exceed this", RAISE_MEMLOCK);
        } else {
            show("", format!("too low for a real card: {RAISE_MEMLOCK}"));
        }
    }
}
