//! Changes the files of a system or a staging root. Each change is announced, is skipped if it is
//! already in place, and is atomic, since programs may be starting meanwhile.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::libraries::DRIVER_STEM;
use crate::say::say;
use crate::verbs::Library;

/// Every user's programs must be able to read what we create.
const UMASK: rustix::fs::Mode = rustix::fs::Mode::WGRP.union(rustix::fs::Mode::WOTH);
/// A file is written in a folder of this name beside its place, and then moved there. The name is
/// fixed so that the next command finds it, and it is a folder because libibverbs reads every file.
const DRAFTS: &str = ".ferrule-draft";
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
    quiet: bool,
    last_announced: String,
    /// Keeps other installers out. It is on the root folder, so that it leaves nothing behind.
    _lock: Option<File>,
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

/// Atomically replaces `place` with what `make` creates at the path that it is given.
fn replace(place: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let drafts = parent(place).join(DRAFTS);
    fs::create_dir(&drafts)?;
    let draft = drafts.join("new");
    let outcome = make(&draft).and_then(|()| fs::rename(&draft, place));
    outcome.and(fs::remove_dir_all(&drafts))
}

fn replace_file(place: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(place, |draft| {
        let mut new = File::create_new(draft)?;
        if let Some(old) = unless_missing(fs::metadata(place))? {
            fchown(&new, Some(old.uid()), Some(old.gid()))?;
            new.set_permissions(old.permissions())?;
        }
        new.write_all(bytes)?;
        new.sync_all()
    })
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("ferrule: waiting for another installer's lock on {}", folder.display());
            file.lock()?;
        }
        outcome => outcome?,
    }
    Ok(file)
}

impl Root {
    /// Waits until no other command is changing it.
    pub fn open(folder: &Path, dry_run: bool) -> Result<Self> {
        let context = || format!("cannot use {} as the root", folder.display());
        let folder = folder.canonicalize().with_context(context)?;
        ensure!(folder.is_dir(), "{}: it is not a folder", context());
        let (mode, _lock) = if dry_run {
            (Mode::DryRun, None)
        } else {
            rustix::process::umask(UMASK);
            (Mode::Act, Some(lock(&folder).with_context(context)?))
        };
        Ok(Self {
            folder,
            mode,
            changed: false,
            quiet: false,
            last_announced: String::new(),
            _lock,
        })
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

    /// The contents of the libibverbs that its programs load, if it has one.
    pub fn libibverbs(&self) -> Result<Option<Vec<u8>>> {
        let file = if self.is_running_system() {
            Library::load().ok().map(|library| library.file())
        } else {
            let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
            let folders = ["/usr/local", "/usr", "/"].into_iter().flat_map(|prefix| {
                [&multiarch, "lib64", "lib"].map(|folder| Path::new(prefix).join(folder))
            });
            let files = folders.map(|folder| self.resolve(&folder.join("libibverbs.so.1")));
            files.flatten().find(|file| file.exists())
        };
        file.map(|file| fs::read(&file).with_context(|| format!("cannot read {}", file.display())))
            .transpose()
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
        if self.mode == Mode::Act {
            act().map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => anyhow!("cannot {action}: run this as root"),
                _ => anyhow!("cannot {action}: {error}"),
            })?;
        }
        self.announce(verb, place);
        Ok(())
    }

    /// The many links for libibverbs' private ABIs share one line.
    fn announce(&mut self, verb: &str, place: &Path) {
        let name = place.file_name().unwrap_or_default().to_string_lossy();
        let all_links = place.with_file_name(format!("{DRIVER_STEM}*.so"));
        let shown = if name.starts_with(DRIVER_STEM) { &all_links } else { place };
        let would = if self.mode == Mode::DryRun { "would " } else { "" };
        let line = format!("{would}{verb} {}", shown.display());
        if self.mode != Mode::Rehearse && !self.quiet && line != self.last_announced {
            say(&line);
            self.last_announced = line;
        }
    }

    /// For changes that a command undoes before it ends.
    pub fn quietly(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.quiet = true;
        let outcome = change(self);
        self.quiet = false;
        outcome
    }

    pub fn create_folder(&mut self, path: &Path) -> Result<()> {
        let place = self.resolve(path)?;
        if place.is_dir() {
            return Ok(());
        }
        self.change("create", &place, || fs::create_dir(&place))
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
        let create = |link: &Path| symlink(target, link);
        let exists = self.has(path)?;
        self.change(
            "link",
            &place,
            || if exists { replace(&place, create) } else { create(&place) },
        )
    }

    /// Removes what a killed [`Self::write`] or [`Self::link`] of `path` left.
    pub fn remove_draft_of(&mut self, path: &Path) -> Result<()> {
        // Nothing was written through a link that leads out of the root.
        for place in [self.locate(path), self.resolve(path)].into_iter().flatten() {
            let drafts = parent(&place).join(DRAFTS);
            if drafts.exists() {
                self.change("remove", &drafts, || fs::remove_dir_all(&drafts))?;
            }
        }
        Ok(())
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
