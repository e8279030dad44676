//! The list of what `uninstall` has to remove.
//!
//! It is on disk before the first change and until after the last, so it covers a command that was
//! killed at any step. Its own folder may be among those changes. While folders come and go, a copy
//! therefore waits in the nearest folder above that is not ours.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::root::Root;
use super::{OWN_DRIVER_FILE, config, own_files};

const RECORD: &str = "/var/lib/ferrule/installed.json";
const COPY_NAME: &str = ".ferrule-installed.json";

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub libraries: PathBuf,
    pub files: BTreeSet<PathBuf>,
    /// Those that did not exist before.
    folders: BTreeSet<PathBuf>,
}

/// The record's folder and those above it, nearest first.
fn homes() -> impl Iterator<Item = &'static Path> {
    Path::new(RECORD).ancestors().skip(1)
}

pub fn copies() -> impl Iterator<Item = PathBuf> {
    homes().map(|folder| folder.join(COPY_NAME))
}

impl Record {
    pub fn new(libraries: PathBuf) -> Self {
        Self { libraries, files: BTreeSet::new(), folders: BTreeSet::new() }
    }

    pub fn read(root: &Root) -> Result<Option<Self>> {
        let mut damage = None;
        // A copy is never older than the record.
        for file in copies().chain([RECORD.into()]) {
            match root.read(&file)?.map(|text| serde_json::from_slice(&text)) {
                Some(Ok(record)) => return Ok(Some(record)),
                Some(Err(error)) => damage = Some((file, error)),
                None => {}
            }
        }
        match (Self::recover(root)?, damage) {
            (None, Some((file, error))) => {
                Err(error).context(format!("{} is damaged; delete it", file.display()))
            }
            (recovered, _) => Ok(recovered),
        }
    }

    /// Our own driver file tells all but which of the folders above ours were there before.
    fn recover(root: &Root) -> Result<Option<Self>> {
        let text = root.read(OWN_DRIVER_FILE.as_ref())?.unwrap_or_default();
        Ok(config::libraries_named(&text).map(|libraries| Self {
            libraries: libraries.to_owned(),
            files: own_files(libraries).collect(),
            folders: homes().take(1).map(Path::to_owned).chain([libraries.into()]).collect(),
        }))
    }

    /// Adds the folders that the files and the record itself need, and that do not exist yet.
    pub fn add_missing_folders(&mut self, root: &Root) -> Result<()> {
        let files = self.files.iter().map(PathBuf::as_path).chain([RECORD.as_ref()]);
        let parents: BTreeSet<_> = files.filter_map(Path::parent).collect();
        for folder in parents.into_iter().flat_map(Path::ancestors) {
            if !root.has(folder)? {
                self.folders.insert(folder.to_owned());
            }
        }
        Ok(())
    }

    /// Creates the folders, and writes the record.
    pub fn save(&self, root: &mut Root) -> Result<()> {
        let mut all_exist = true;
        for folder in &self.folders {
            all_exist &= root.has(folder)?;
        }
        if !all_exist {
            self.write_copy(root)?;
            self.folders.iter().try_for_each(|folder| root.create_folder(folder))?;
        }
        root.write(RECORD.as_ref(), &serde_json::to_vec_pretty(self)?)?;
        remove_copies(root)
    }

    /// Removes the record, and the folders.
    pub fn erase(&self, root: &mut Root) -> Result<()> {
        self.write_copy(root)?;
        root.remove_file(RECORD.as_ref())?;
        self.folders.iter().rev().try_for_each(|folder| root.remove_folder_if_empty(folder))?;
        remove_copies(root)
    }

    fn write_copy(&self, root: &mut Root) -> Result<()> {
        for folder in homes().filter(|&folder| !self.folders.contains(folder)) {
            if root.has(folder)? {
                let text = serde_json::to_vec_pretty(self)?;
                return root.quietly(|root| root.write(&folder.join(COPY_NAME), &text));
            }
        }
        Ok(())
    }
}

fn remove_copies(root: &mut Root) -> Result<()> {
    root.quietly(|root| copies().try_for_each(|copy| root.remove_file(&copy)))
}
