//! A fabric's folder: its name, who may use it, and which card owns it.
//!
//! The card holds a lock on the folder for as long as it lives. Whoever gets the lock may clear
//! out what a killed card left, and only the holder removes the folder.

use std::fs::{self, DirBuilder, File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt};

use rustix::process::geteuid;

pub const PARENT_VARIABLE: &str = "FERRULE_TMPDIR";
/// Not `TMPDIR` or `XDG_RUNTIME_DIR`: those differ between one user's terminals, jobs and logins.
const DEFAULT_PARENT: &str = "/tmp";

const CONTROL_SOCKET: &str = "control";
const CRASH_REPORT: &str = "crash";
const MAX_NAME: usize = 40;
const MAX_SOCKET_PATH: usize = 107;

/// The name of a fabric, fit to be part of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FabricName(String);

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("a fabric's name is 1 to {MAX_NAME} letters, digits, '.', '_' and '-'")]
    Name,
    #[error("{0} is too long a path for a socket; shorten the fabric's name or {PARENT_VARIABLE}")]
    TooLong(PathBuf),
    #[error(
        "the loader would split {0} at a space, ':' or ';'; set {PARENT_VARIABLE} to a folder without one"
    )]
    Separator(PathBuf),
    #[error("{0} is not a folder that only you can open; remove it, or set {PARENT_VARIABLE}")]
    NotPrivate(PathBuf),
    #[error("{0} is mounted noexec, so libraries cannot be loaded from it; set {PARENT_VARIABLE}")]
    NoExec(PathBuf),
    #[error("cannot use {0}: {1}")]
    Io(PathBuf, io::Error),
}

impl FromStr for FabricName {
    type Err = FolderError;

    fn from_str(text: &str) -> Result<Self, FolderError> {
        let name = text.trim().to_ascii_lowercase();
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let valid = (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(allowed);
        if valid { Ok(Self(name)) } else { Err(FolderError::Name) }
    }
}

impl fmt::Display for FabricName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where a fabric's sockets, libraries and sysfs tree are while its card runs.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(fabric: &FabricName) -> Result<Self, FolderError> {
        let parent = env::var_os(PARENT_VARIABLE).filter(|value| !value.is_empty());
        let parent = PathBuf::from(parent.unwrap_or(DEFAULT_PARENT.into()));
        let parent = parent.canonicalize().map_err(|error| FolderError::Io(parent, error))?;
        let folder = Self(parent.join(format!("ferrule-{}-{fabric}", geteuid().as_raw())));
        let socket = folder.control_socket();
        if socket.as_os_str().len() > MAX_SOCKET_PATH {
            return Err(FolderError::TooLong(socket));
        }
        if parent.as_os_str().as_bytes().iter().any(|byte| b" :;".contains(byte)) {
            return Err(FolderError::Separator(parent));
        }
        let mount = rustix::fs::statvfs(&parent).map_err(|error| folder.error(error.into()))?;
        if mount.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
            return Err(FolderError::NoExec(parent));
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn control_socket(&self) -> PathBuf {
        self.0.join(CONTROL_SOCKET)
    }

    /// The file in which a card that panics says why.
    pub fn crash_report(&self) -> PathBuf {
        self.0.join(CRASH_REPORT)
    }

    /// A file that stays for as long as no program of the run has looked for the device.
    pub fn unused_mark(&self, run: u64) -> PathBuf {
        self.0.join(format!("{}{run}", ferrule_protocol::UNUSED_MARK))
    }

    pub(crate) fn error(&self, error: io::Error) -> FolderError {
        FolderError::Io(self.0.clone(), error)
    }

    /// The folder's metadata, if it exists. One that others could have filled is an error.
    pub(crate) fn inspect(&self) -> Result<Option<Metadata>, FolderError> {
        let is_private = |found: &Metadata| {
            found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0
        };
        match fs::symlink_metadata(&self.0) {
            Ok(found) if is_private(&found) => Ok(Some(found)),
            Ok(_) => Err(FolderError::NotPrivate(self.0.clone())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.error(error)),
        }
    }

    /// Takes the folder, empty, unless another card has it or is just removing it.
    pub(crate) fn claim(&self) -> Result<Option<Claim>, FolderError> {
        match DirBuilder::new().mode(0o700).create(&self.0) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(self.error(error)),
            _ => self.inspect()?,
        };
        let lock = match File::open(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| self.error(error))?,
        };
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(self.error(error)),
        }
        let locked = lock.metadata().map_err(|error| self.error(error))?;
        if self.inspect()?.is_none_or(|found| found.ino() != locked.ino()) {
            return Ok(None);
        }
        let claim = Claim { folder: self.clone(), _lock: lock };
        self.clear().map_err(|error| self.error(error))?;
        Ok(Some(claim))
    }

    /// Removes what a card that died left behind, unless a new one has moved in.
    pub fn sweep(&self) -> Result<(), FolderError> {
        self.claim().map(drop)
    }

    fn clear(&self) -> io::Result<()> {
        fs::read_dir(&self.0)?.try_for_each(|entry| match entry? {
            entry if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path()),
            entry => fs::remove_file(entry.path()),
        })
    }
}

/// The ownership of a folder. Dropping it removes the folder.
pub(crate) struct Claim {
    folder: Folder,
    _lock: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // If this fails, the next card of the fabric clears the folder.
        let _ = fs::remove_dir_all(self.folder.path());
    }
}
