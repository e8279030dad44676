//! The files that stand in for the card's part of `/sys` and `/dev`.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ferrule_kernel::{DeviceFile, Entry, Kernel, NodeName};

/// One tree for each node.
pub(crate) struct Trees {
    folder: PathBuf,
    by_node: HashMap<NodeName, Tree>,
}

impl Trees {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, by_node: HashMap::new() }
    }

    pub fn update(&mut self, kernel: &mut Kernel) -> io::Result<()> {
        kernel.take_changed_sysfs().into_iter().try_for_each(|(node, entries)| {
            let root = self.folder.join(node.to_string());
            let tree =
                self.by_node.entry(node).or_insert_with(|| Tree { root, written: HashMap::new() });
            tree.update(entries)
        })
    }
}

struct Tree {
    root: PathBuf,
    written: HashMap<PathBuf, Entry>,
}

impl Tree {
    /// Writes the entries, by their paths below `/sys`, that are new or have changed.
    fn update(&mut self, entries: Vec<(PathBuf, Entry)>) -> io::Result<()> {
        // The preload library opens a device file, but `stat` must find a character device there.
        let devices = DeviceFile::ALL.map(|file| {
            (file.path().trim_start_matches('/').into(), Entry::Link("/dev/null".into()))
        });
        let entries = entries.into_iter().map(|(path, entry)| (Path::new("sys").join(path), entry));
        for (path, entry) in entries.chain(devices) {
            match self.written.get(&path) {
                Some(written) if *written == entry => continue,
                Some(_) => {
                    // Programs may be reading it.
                    let draft = Path::new("draft");
                    self.place(draft, &entry)?;
                    fs::rename(self.root.join(draft), self.root.join(&path))?;
                }
                None => self.place(&path, &entry)?,
            }
            self.written.insert(path, entry);
        }
        Ok(())
    }

    fn place(&self, path: &Path, entry: &Entry) -> io::Result<()> {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
        match entry {
            Entry::File(text) => fs::write(path, text),
            Entry::Link(target) => symlink(target, path),
        }
    }
}
