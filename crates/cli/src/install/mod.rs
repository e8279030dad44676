//! `ferrule install` and `uninstall`: make Ferrule the system's provider, and undo that.
//!
//! No file of the stock package is moved or replaced, so its upgrades change nothing, and it still
//! takes over on a libibverbs that our provider does not know. Two things put ours first:
//!
//! - the files of `/etc/libibverbs.d` that name a stock provider name ours ahead of it;
//! - the loader's configuration finds our `libmlx4.so.1` ahead of the stock one.

mod config;
mod root;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::libraries::{Content, PROVIDER_FILES};
use root::Root;

const DEFAULT_PREFIX: &str = "/usr/local";
const RECORD: &str = "/var/lib/ferrule/installed.json";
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

/// What `uninstall` has to remove. It is written first, so that it covers an interrupted install.
#[derive(Serialize, Deserialize)]
struct Record {
    libraries: PathBuf,
    files: BTreeSet<PathBuf>,
    /// Those that did not exist before.
    folders: BTreeSet<PathBuf>,
}

impl Record {
    fn read(root: &Root) -> Result<Option<Self>> {
        let record = root.read(RECORD.as_ref())?.map(|text| serde_json::from_slice(&text));
        if let Some(Ok(record)) = record {
            return Ok(Some(record));
        }
        match Self::recover(root)? {
            None => record.transpose().with_context(|| format!("{RECORD} is damaged; delete it")),
            recovered => Ok(recovered),
        }
    }

    /// Our own driver file tells all but which of the folders above ours were there before.
    fn recover(root: &Root) -> Result<Option<Self>> {
        let text = root.read(OWN_DRIVER_FILE.as_ref())?.unwrap_or_default();
        Ok(config::libraries_named(&text).map(|libraries| Self {
            libraries: libraries.to_owned(),
            files: own_files(libraries).collect(),
            folders: Path::new(RECORD)
                .parent()
                .into_iter()
                .chain([libraries])
                .map(Path::to_owned)
                .collect(),
        }))
    }
}

fn own_files(libraries: &Path) -> impl Iterator<Item = PathBuf> {
    let provider = PROVIDER_FILES.iter().map(|(name, _)| libraries.join(name));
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
        None => Record { libraries, files: BTreeSet::new(), folders: BTreeSet::new() },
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
    for file in record.files.iter().map(PathBuf::as_path).chain([RECORD.as_ref()]) {
        record.folders.extend(root.missing_parents(file)?);
    }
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

fn apply(root: &mut Root, record: &Record) -> Result<()> {
    record.folders.iter().try_for_each(|folder| root.create_folder(folder))?;
    root.write(RECORD.as_ref(), &serde_json::to_vec_pretty(record)?)?;
    for &(name, content) in PROVIDER_FILES {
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
    apply(&mut root, &record)?;
    root.refresh_loader_cache()?;
    root.conclude("Programs started from now on use Ferrule's provider.", "Already installed.");
    Ok(())
}

pub fn uninstall(args: &UninstallArgs) -> Result<()> {
    let mut root = Root::open(&args.target.root, args.target.dry_run)?;
    edit_driver_files(&mut root, config::without_ours)?;
    if let Some(record) = Record::read(&root)? {
        // Sorted, so /etc stops naming the libraries before they go.
        record.files.iter().try_for_each(|file| root.remove_file(file))?;
        root.refresh_loader_cache()?;
        root.remove_file(RECORD.as_ref())?;
        record.folders.iter().rev().try_for_each(|folder| root.remove_folder_if_empty(folder))?;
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
