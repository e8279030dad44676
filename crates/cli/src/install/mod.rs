//! `ferrule install` and `uninstall`: make Ferrule the system's provider, and undo that.
//!
//! No file of the stock package is moved or replaced, so its upgrades change nothing, and it still
//! takes over on a libibverbs that our provider does not know. Two things put ours first:
//!
//! - the files of `/etc/libibverbs.d` that name a stock provider name ours ahead of it;
//! - the loader's configuration finds our `libmlx4.so.1` ahead of the stock one.

mod config;
mod record;
mod root;

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

use crate::libraries::{Content, provider_files};
use crate::releases;
use record::Record;
use root::Root;

/// The exit status of `install` beside a libibverbs that the provider cannot serve.
pub const UNSERVED: u8 = 3;

const DEFAULT_PREFIX: &str = "/usr/local";
const DRIVER_FOLDER: &str = "/etc/libibverbs.d";
/// Loads our provider where no stock one is installed.
const OWN_DRIVER_FILE: &str = "/etc/libibverbs.d/ferrule.driver";
/// The loader reads its folder in sorted order.
const LOADER_FILE: &str = "/etc/ld.so.conf.d/00-ferrule.conf";

#[derive(clap::Args)]
pub struct Target {
    /// Print the changes without making them
    #[arg(long)]
    dry_run: bool,
    /// Work on a staging root instead of the running system, and leave ldconfig to its installer
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    root: PathBuf,
}

/// Make every program on this machine use Ferrule's provider
///
/// It takes effect as programs start, and can be repeated. `ferrule uninstall` undoes it.
#[derive(clap::Args)]
pub struct InstallArgs {
    #[command(flatten)]
    target: Target,
    /// Put the provider in FOLDER/lib/ferrule [default: as last time, or /usr/local]
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<PathBuf>,
}

/// Go back to the stock provider, undoing `ferrule install`
#[derive(clap::Args)]
pub struct UninstallArgs {
    #[command(flatten)]
    target: Target,
}

fn own_files(libraries: &Path) -> impl Iterator<Item = PathBuf> {
    let provider = provider_files().map(|(name, _)| libraries.join(name));
    provider.chain([OWN_DRIVER_FILE, LOADER_FILE].map(PathBuf::from))
}

/// The folder goes into configuration files that have no quoting.
fn library_folder(prefix: &Path) -> Result<PathBuf> {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+".contains(c);
    ensure!(
        prefix.is_absolute()
            && prefix.to_str().is_some_and(|text| text.chars().all(is_plain))
            && prefix.components().all(|part| part != Component::ParentDir),
        "--prefix must be an absolute path of letters, digits and `._-+`, without `..`"
    );
    Ok(prefix.join("lib/ferrule").components().collect())
}

/// Works out the record of an installation, and refuses one that could not be finished or undone.
fn plan(root: &Root, prefix: Option<&Path>) -> Result<Record> {
    let libraries = library_folder(prefix.unwrap_or(DEFAULT_PREFIX.as_ref()))?;
    let mut record = match Record::read(root)? {
        Some(earlier) if prefix.is_some() && earlier.libraries != libraries => anyhow::bail!(
            "already installed in {}; run `ferrule uninstall` first",
            earlier.libraries.display()
        ),
        Some(earlier) => earlier,
        None => Record::new(libraries),
    };
    // These are edited last, when it would be too late to find that one cannot be read.
    for file in root.files_in(DRIVER_FOLDER.as_ref())? {
        root.read(&file)?;
    }
    let files: Vec<_> = own_files(&record.libraries).collect();
    for file in files.iter().filter(|file| !record.files.contains(*file)) {
        ensure!(!root.has(file)?, "{} is in the way, and is not ours to replace", file.display());
    }
    record.files.extend(files);
    record.add_missing_folders(root)?;
    Ok(record)
}

/// Passes each of libibverbs' configuration files but our own through `edit`.
fn edit_driver_files(root: &mut Root, edit: impl Fn(&[u8]) -> Vec<u8>) -> Result<()> {
    for file in root.files_in(DRIVER_FOLDER.as_ref())? {
        if let Some(text) = root.read(&file)?.filter(|_| file != Path::new(OWN_DRIVER_FILE)) {
            root.write(&file, &edit(&text))?;
        }
    }
    Ok(())
}

/// Removes what a killed command left half written, beside any file that either command writes.
fn sweep(root: &mut Root, record: Option<&Record>) -> Result<()> {
    let mut files = root.files_in(DRIVER_FOLDER.as_ref())?;
    files.extend(record::copies());
    files.extend(record.iter().flat_map(|record| record.files.iter().cloned()));
    files.iter().try_for_each(|file| root.remove_draft_of(file))
}

fn apply(root: &mut Root, record: &Record) -> Result<()> {
    record.save(root)?;
    for (name, content) in provider_files() {
        let path = record.libraries.join(name);
        match content {
            Content::Bytes(bytes) => root.write(&path, bytes)?,
            Content::Link(target) => root.link(&path, target.as_ref())?,
        }
    }
    let line = config::driver_line(&record.libraries);
    root.write(LOADER_FILE.as_ref(), format!("{}\n", record.libraries.display()).as_bytes())?;
    root.write(OWN_DRIVER_FILE.as_ref(), format!("{line}\n").as_bytes())?;
    edit_driver_files(root, |text| config::with_ours_first(text, &line))
}

pub fn install(args: &InstallArgs) -> Result<()> {
    let mut root = Root::open(&args.target.root, args.target.dry_run)?;
    let record = plan(&root, args.prefix.as_deref())?;
    let served = root.libibverbs()?.map_or(Ok(()), |library| releases::check(&library));
    // An earlier installation is renewed all the same, since libibverbs goes on loading it.
    if served.is_ok() || Record::read(&root)?.is_some() {
        sweep(&mut root, Some(&record))?;
        apply(&mut root, &record)?;
        root.refresh_loader_cache()?;
    }
    served?;
    root.conclude("Programs started from now on use Ferrule's provider.", "Already installed.");
    Ok(())
}

pub fn uninstall(args: &UninstallArgs) -> Result<()> {
    let mut root = Root::open(&args.target.root, args.target.dry_run)?;
    let record = Record::read(&root);
    sweep(&mut root, record.as_ref().ok().and_then(Option::as_ref))?;
    edit_driver_files(&mut root, config::without_ours)?;
    if let Some(record) = record? {
        // Nothing may name the libraries any more when they go.
        let (libraries, settings): (Vec<_>, Vec<_>) =
            record.files.iter().partition(|file| file.starts_with(&record.libraries));
        settings.iter().try_for_each(|file| root.remove_file(file))?;
        root.refresh_loader_cache()?;
        libraries.iter().try_for_each(|file| root.remove_file(file))?;
        record.erase(&mut root)?;
    }
    root.conclude("Programs started from now on use the stock provider.", "Not installed.");
    Ok(())
}

pub enum State {
    Absent,
    Complete(PathBuf),
    /// From another build of the tool, or changed since.
    Stale(PathBuf),
}

/// Whether installing again would change anything on the running system.
pub fn state() -> Result<State> {
    let mut root = Root::rehearsal()?;
    if Record::read(&root)?.is_none() {
        return Ok(State::Absent);
    }
    let record = plan(&root, None)?;
    apply(&mut root, &record)?;
    Ok(if root.changed() { State::Stale } else { State::Complete }(record.libraries))
}
