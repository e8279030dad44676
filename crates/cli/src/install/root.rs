//! Changes the files of a system or a staging root. Each change is announced, is skipped if it is
//! already in place, and is atomic, since programs may be starting meanwhile.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::{Builder, NamedTempFile};

use crate::say::say;

/// Whatever the umask: every user's programs must be able to read these.
const FILE_MODE: u32 = 0o644;
const FOLDER_MODE: u32 = 0o755;
const LDCONFIG: &str = "/sbin/ldconfig";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Act,
    DryRun,
    /// Only notes whether anything would change.
    Rehearse,
}

/// Its methods take paths as the installed system will see them.
pub struct Root {
    folder: PathBuf,
    mode: Mode,
    changed: bool,
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut new = NamedTempFile::new_in(parent(path))?;
    new.write_all(bytes)?;
    match unless_missing(fs::metadata(path))? {
        Some(old) => {
            fchown(&new, Some(old.uid()), Some(old.gid()))?;
            new.as_file().set_permissions(old.permissions())?;
        }
        None => new.as_file().set_permissions(Permissions::from_mode(FILE_MODE))?,
    }
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(Into::into)
}

impl Root {
    pub fn open(folder: &Path, dry_run: bool) -> Result<Self> {
        let context = || format!("cannot use {} as the root", folder.display());
        let folder = folder.canonicalize().with_context(context)?;
        ensure!(folder.is_dir(), "{}: it is not a folder", context());
        Ok(Self { folder, mode: if dry_run { Mode::DryRun } else { Mode::Act }, changed: false })
    }

    pub fn rehearsal() -> Result<Self> {
        Ok(Self { mode: Mode::Rehearse, ..Self::open("/".as_ref(), true)? })
    }

    pub fn changed(&self) -> bool {
        self.changed
    }

    fn is_running_system(&self) -> bool {
        self.folder == Path::new("/")
    }

    /// Follows links, and refuses one that leads out of a staging root into the running system.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut place = self.folder.clone();
        for part in path.strip_prefix("/").unwrap_or(path) {
            place.push(part);
            let target = unless_missing(place.canonicalize());
            // The target of an absolute link need not exist on this machine.
            let target = (target.with_context(|| place.display().to_string())?)
                .or_else(|| fs::read_link(&place).ok().filter(|target| target.is_absolute()));
            if let Some(target) = target {
                let inside = target.starts_with(&self.folder);
                ensure!(inside, "{} leads out of {}", place.display(), self.folder.display());
                place = target;
            }
        }
        Ok(place)
    }

    /// Where `path` itself is, even if it is a link.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.resolve(parent(path))?.join(path.file_name().unwrap_or_default()))
    }

    pub fn has(&self, path: &Path) -> Result<bool> {
        Ok(self.locate(path)?.symlink_metadata().is_ok())
    }

    pub fn missing_parents(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut missing = Vec::new();
        for folder in path.ancestors().skip(1) {
            if !self.has(folder)? {
                missing.push(folder.to_owned());
            }
        }
        Ok(missing)
    }

    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let place = self.resolve(path)?;
        unless_missing(fs::read(&place)).with_context(|| format!("cannot read {}", place.display()))
    }

    pub fn files_in(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let place = self.resolve(folder)?;
        let entries = unless_missing(fs::read_dir(&place).and_then(Iterator::collect));
        let entries: Option<Vec<fs::DirEntry>> =
            entries.with_context(|| format!("cannot list {}", place.display()))?;
        let may_be_file =
            |entry: &fs::DirEntry| fs::metadata(entry.path()).map_or(true, |found| found.is_file());
        let files = entries.into_iter().flatten().filter(may_be_file);
        let mut files: Vec<_> = files.map(|entry| folder.join(entry.file_name())).collect();
        files.sort();
        Ok(files)
    }

    fn change(
        &mut self,
        verb: &str,
        place: &Path,
        act: impl FnOnce() -> io::Result<()>,
    ) -> Result<()> {
        let action = format!("{verb} {}", place.display());
        self.changed = true;
        match self.mode {
            Mode::Rehearse => {}
            Mode::DryRun => say(format!("would {action}")),
            Mode::Act => {
                act().map_err(|error| match error.kind() {
                    ErrorKind::PermissionDenied => anyhow!("cannot {action}: run this as root"),
                    _ => anyhow!("cannot {action}: {error}"),
                })?;
                say(action);
            }
        }
        Ok(())
    }

    pub fn create_folder(&mut self, path: &Path) -> Result<()> {
        let place = self.resolve(path)?;
        if place.is_dir() {
            return Ok(());
        }
        self.change("create", &place, || {
            fs::create_dir(&place)?;
            fs::set_permissions(&place, Permissions::from_mode(FOLDER_MODE))
        })
    }

    pub fn write(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let verb = match self.read(path)? {
            Some(old) if old == bytes => return Ok(()),
            Some(_) => "update",
            None => "create",
        };
        let place = self.resolve(path)?;
        self.change(verb, &place, || replace_file(&place, bytes))
    }

    pub fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let place = self.locate(path)?;
        if fs::read_link(&place).is_ok_and(|old| old == target) {
            return Ok(());
        }
        self.change("link", &place, || {
            let new = Builder::new().make_in(parent(&place), |new| symlink(target, new))?;
            Ok(new.persist(&place)?)
        })
    }

    pub fn remove_file(&mut self, path: &Path) -> Result<()> {
        if !self.has(path)? {
            return Ok(());
        }
        let place = self.locate(path)?;
        self.change("remove", &place, || fs::remove_file(&place))
    }

    /// A folder that we made may have come to hold other people's files.
    pub fn remove_folder_if_empty(&mut self, path: &Path) -> Result<()> {
        let place = self.locate(path)?;
        match fs::read_dir(&place).map(Iterator::count) {
            Ok(0) => self.change("remove", &place, || fs::remove_dir(&place)),
            Ok(_) if self.mode == Mode::DryRun => {
                self.change("remove, if empty,", &place, || Ok(()))
            }
            _ => Ok(()),
        }
    }

    /// Also when no file changed, if it can: an earlier run may have stopped just short of this.
    pub fn refresh_loader_cache(&mut self) -> Result<()> {
        let changed = self.changed;
        let can_catch_up = self.mode == Mode::Act && rustix::process::geteuid().is_root();
        if self.is_running_system() && (changed || can_catch_up) {
            self.change("run", LDCONFIG.as_ref(), || match Command::new(LDCONFIG).status()? {
                status if status.success() => Ok(()),
                status => Err(io::Error::other(status.to_string())),
            })?;
        }
        self.changed = changed;
        Ok(())
    }

    pub fn conclude(&self, after_changes: &str, otherwise: &str) {
        if !self.changed {
            say(otherwise);
        } else if self.mode == Mode::Act && self.is_running_system() {
            say(after_changes);
        }
    }
}
