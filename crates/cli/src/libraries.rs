//! The two shared objects that the tool carries, and the environment that makes programs load them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use ferrule_protocol::FOLDER_VARIABLE;

use crate::releases;

const PROVIDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libferrule.so"));
const ALIAS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmlx4.so.1"));
const PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libferrule_preload.so"));

const ALIAS_NAME: &str = "libmlx4.so.1";
const PRELOAD_NAME: &str = "libferrule_preload.so";

/// How the names that libibverbs looks for begin. A private ABI's number and `.so` follow.
pub const DRIVER_STEM: &str = "libferrule-rdmav";
/// Set to `stock`, it keeps our provider from taking any device, however it was loaded.
pub const PROVIDER_VARIABLE: &str = "FERRULE_PROVIDER";

const SEARCH_LISTS: [&str; 2] = ["LD_PRELOAD", "LD_LIBRARY_PATH"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Provider {
    Ferrule,
    Stock,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ferrule => "ferrule",
            Self::Stock => "stock",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Content {
    Bytes(&'static [u8]),
    /// A symbolic link to this name in the same folder.
    Link(&'static str),
}

/// The folder from which our provider is loaded.
///
/// The names that libibverbs looks for, one for each private ABI, lead to an empty library that
/// needs ours and has the stock provider's names. With those taken, whatever loads `libmlx4.so.1`
/// or `libmlx4.so` later gets our `mlx4dv` functions, where stock's would corrupt our objects.
///
/// Each file comes after those that it needs.
pub fn provider_files() -> impl Iterator<Item = (String, Content)> {
    let libraries = [
        ("libferrule.so", Content::Bytes(PROVIDER)),
        ("libmlx4.so", Content::Link(ALIAS_NAME)),
        (ALIAS_NAME, Content::Bytes(ALIAS)),
    ];
    let driver = |abi| (format!("{DRIVER_STEM}{abi}.so"), Content::Link(ALIAS_NAME));
    let libraries = libraries.into_iter().map(|(name, content)| (name.to_owned(), content));
    libraries.chain(releases::loadable_abis().map(driver))
}

pub fn write_provider(folder: &Path) -> io::Result<()> {
    provider_files().try_for_each(|(name, content)| match content {
        Content::Bytes(bytes) => fs::write(folder.join(name), bytes),
        Content::Link(target) => symlink(target, folder.join(name)),
    })
}

pub fn write_preload(folder: &Path) -> io::Result<()> {
    fs::write(folder.join(PRELOAD_NAME), PRELOAD)
}

/// Makes `provider` come first, whichever the system prefers. Ours is taken from `folder`.
pub fn select_provider(command: &mut Command, provider: Provider, folder: &Path) {
    match provider {
        Provider::Stock => {
            command.env("RDMAV_DRIVERS", "mlx4:mthca");
        }
        Provider::Ferrule => {
            command.env("RDMAV_DRIVERS", folder.join("libferrule")).env_remove(PROVIDER_VARIABLE);
            prepend(command, "LD_LIBRARY_PATH", ":", folder);
        }
    }
}

pub fn select_preload(command: &mut Command, folder: &Path) {
    // Last, because the libraries that a user preloads must see the calls that ours ends.
    let ours = folder.join(PRELOAD_NAME).into();
    let entries: Vec<_> = current(command, "LD_PRELOAD").into_iter().chain([ours]).collect();
    command.env("LD_PRELOAD", entries.join(OsStr::new(":")));
}

/// Takes the libraries of an enclosing `ferrule run` out of the command's environment.
pub fn leave_enclosing_run(command: &mut Command) {
    let Some(outer) = env::var_os(FOLDER_VARIABLE).filter(|outer| !outer.is_empty()) else {
        return;
    };
    for name in SEARCH_LISTS {
        let Some(list) = current(command, name) else { continue };
        let entries = list.as_bytes().split(|&byte| byte == b':').map(OsStr::from_bytes);
        let kept: Vec<_> = entries.filter(|entry| !Path::new(entry).starts_with(&outer)).collect();
        if kept.is_empty() {
            command.env_remove(name);
        } else {
            command.env(name, kept.join(OsStr::new(":")));
        }
    }
}

/// Puts `entry` first in a variable that holds a list.
pub fn prepend(command: &mut Command, name: &str, separator: &str, entry: impl Into<OsString>) {
    let entries: Vec<_> = [entry.into()].into_iter().chain(current(command, name)).collect();
    command.env(name, entries.join(OsStr::new(separator)));
}

/// The value that the command would get, unless it is empty.
fn current(command: &Command, name: &str) -> Option<OsString> {
    let changed = command.get_envs().find(|(changed, _)| *changed == name);
    let value = changed.map_or_else(|| env::var_os(name), |(_, value)| value.map(OsStr::to_owned));
    value.filter(|value| !value.is_empty())
}
